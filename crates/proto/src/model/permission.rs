//! What an `[[allow]]` rule can grant.

use derive_more::Display;

/// What `coordinate` calls this daemon, as a resource of another coordinator.
pub const OWN_RESOURCE: &str = "atmiq";

/// It is shown as its key in a rule.
#[derive(Clone, Copy, Debug, Display, PartialEq)]
#[display(rename_all = "lowercase")]
pub enum Permission {
    Enqueue,
    Dequeue,
    Browse,
    Publish,
    Subscribe,
    Advertise,
    Call,
    Coordinate,
    Administer,
}

impl Permission {
    pub fn includes(self, other: Self) -> bool {
        self == other || (self, other) == (Self::Dequeue, Self::Browse)
    }
}
