//! What a client asks for.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewClient {
    pub group: String,
    pub application: String,
    pub is_shared: bool,
    pub keeps_publisher_order: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventSubscription {
    pub id: i32,
    /// It may end in `*`.
    pub type_name: String,
    pub filter: Option<String>,
    /// False for one of format 1, whose patterns match bytes.
    pub matches_characters: bool,
}

impl EventSubscription {
    /// Compares the name and filter as text, and ignores the id.
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.type_name, &self.filter) == (&other.type_name, &other.filter)
    }
}
