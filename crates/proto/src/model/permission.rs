//! What an `[[allow]]` rule can grant.

use std::fmt;

/// What `coordinate` calls this daemon, as a resource of another coordinator.
pub const OWN_RESOURCE: &str = "atmiq";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Permission {
    Enqueue,
    Dequeue,
    Publish,
    Subscribe,
    Advertise,
    Call,
    Coordinate,
    Administer,
}

/// Its key in a rule.
impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Enqueue => "enqueue",
            Self::Dequeue => "dequeue",
            Self::Publish => "publish",
            Self::Subscribe => "subscribe",
            Self::Advertise => "advertise",
            Self::Call => "call",
            Self::Coordinate => "coordinate",
            Self::Administer => "administer",
        })
    }
}
