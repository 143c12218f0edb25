//! What an operator sees of a queue itself, and does to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::QueueStatus;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum QueueCall {
    Show,
    Create(BTreeMap<String, String>),
    /// `None` gives a key back to the configuration file.
    Set(BTreeMap<String, Option<String>>),
    SetPaused(bool),
    /// It must be empty. Unless `for_real`, this only asks whether anything else is in the way.
    Delete {
        for_real: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub key: String,
    pub value: String,
    /// By an operator's command, and so ahead of the configuration file.
    pub is_stored: bool,
}

/// The queue as the call left it, or as it was before its deletion.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueueReply {
    pub status: QueueStatus,
    pub settings: Vec<Setting>,
    /// Stored settings that are not used, since the file contradicts them.
    pub ignored: BTreeMap<String, String>,
}
