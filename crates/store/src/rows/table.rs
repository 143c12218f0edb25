//! The tables, which both stores have column for column.

use std::fmt;

use super::checksum::{
    Checksum,
    Field::{Column as C, Constant, Time},
};

macro_rules! tables {
    ($($table:ident $name:literal by $key:literal, $column:literal sums $fields:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub(crate) enum Table { $($table),* }

        impl Table {
            pub const ALL: [Self; 11] = [$(Self::$table),*];

            pub fn name(self) -> &'static str {
                [$($name),*][self as usize]
            }

            /// The name of its first column.
            pub fn key(self) -> &'static str {
                [$($key),*][self as usize]
            }

            pub fn checksum(self) -> Checksum {
                match self { $(Self::$table => Checksum { column: $column, fields: &$fields }),* }
            }
        }
    };
}

// The order is format: a table's number is part of a backup's digest. It is also the order of a
// backup's rows, so the log comes before the topics that total it.
tables! {
    Meta "meta" by "store_id", 3 sums [C(0), C(1), C(2)];
    Space "space" by "name", 3 sums [C(0), C(1), C(2)];
    Queue "queue" by "id", 3 sums [C(0), C(1), C(2)];
    Branch "branch" by "serial", 2 sums [C(0), C(1)];
    Decision "decision" by "serial", 2 sums [C(0), C(1)];
    Outcome "outcome" by "serial", 1 sums [C(0)];
    Message "message" by "serial",
        10 sums [C(0), C(1), C(2), C(3), C(4), C(5), Time(6), Time(7), C(8), C(9)];
    Body "body" by "serial", 9 sums [C(0), C(1), C(2), C(3), C(4), C(5), C(6), C(7), C(8), C(10)];
    Log "log" by "serial", 8 sums [C(0), C(1), C(2), C(3), C(4), Time(5), C(9), C(11), C(10), C(12)];
    // As the entry that published it would be, had that replaced nothing.
    Record "record" by "serial",
        6 sums [C(0), C(1), Constant(0), C(3), C(4), Time(5), C(7), C(8), Constant(-1), Constant(-1)];
    State "state" by "key", 2 sums [Constant(0), C(1)];
}

/// The log's second checksum, over what retention reads.
pub(super) const MARK: Checksum = Checksum {
    column: 7,
    fields: &[C(0), C(1), C(3), C(6)],
};

impl Table {
    /// What a start reads, in the order that the engine needs.
    pub const LOADED: [Self; 7] = {
        use Table::{Branch, Decision, Message, Outcome, Queue, Space, State};
        [Space, Queue, Branch, Message, Outcome, Decision, State]
    };
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
