//! What an `[[allow]]` rule can grant.

use std::fmt;

use serde::Serialize;

/// What `coordinate` calls this daemon, as a resource of another coordinator.
pub const OWN_RESOURCE: &str = "atmiq";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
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
        self.serialize(f)
    }
}
