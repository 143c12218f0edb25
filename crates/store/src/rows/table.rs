//! The tables, which both stores have column for column.

use std::fmt;

/// Its number is format: it is part of a backup's digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Table {
    Meta = 0,
    Space = 1,
    Queue = 2,
    Branch = 3,
    Decision = 4,
    Outcome = 5,
    Message = 6,
    Body = 7,
    Log = 8,
    Record = 9,
    State = 10,
}

impl Table {
    /// By number, which is a backup's order. The log comes before the topics that total it.
    pub const ALL: [Self; 11] = [
        Self::Meta,
        Self::Space,
        Self::Queue,
        Self::Branch,
        Self::Decision,
        Self::Outcome,
        Self::Message,
        Self::Body,
        Self::Log,
        Self::Record,
        Self::State,
    ];

    /// What a start reads, in the order that the engine needs.
    pub const LOADED: [Self; 7] = [
        Self::Space,
        Self::Queue,
        Self::Branch,
        Self::Message,
        Self::Outcome,
        Self::Decision,
        Self::State,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Meta => "meta",
            Self::Space => "space",
            Self::Queue => "queue",
            Self::Branch => "branch",
            Self::Decision => "decision",
            Self::Outcome => "outcome",
            Self::Message => "message",
            Self::Body => "body",
            Self::Log => "log",
            Self::Record => "record",
            Self::State => "state",
        }
    }

    /// The name of its first column.
    pub fn key(self) -> &'static str {
        match self {
            Self::Meta => "store_id",
            Self::Space => "name",
            Self::Queue => "id",
            Self::State => "key",
            _ => "serial",
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
