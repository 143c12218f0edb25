//! Charges each read of the store. The engine hands its parts no other source.

use atmiq_proto::model::{Result, Serial, Timestamp};

use crate::{
    Body, BodySource, Entry, LogSource, Mark, PageLimit, PassedOver, RecordVersion, TopicId,
    core::Budget,
};

/// Finding a position is a binary search over all serials.
const ROWS_PER_SEARCH: u64 = i64::BITS as u64;

pub(crate) struct Metered<'a> {
    source: &'a mut dyn BodySource,
    budget: Budget,
}

impl Budget {
    /// `source`, with all that it gives charged.
    pub fn meter<'a>(&self, source: &'a mut dyn BodySource) -> Metered<'a> {
        let budget = self.clone();
        Metered { source, budget }
    }
}

impl Metered<'_> {
    /// A read that finds nothing has still looked.
    fn charge<T: Rows>(&self, read: Result<T>) -> Result<T> {
        let (rows, bytes) = read
            .as_ref()
            .map_or((0, 0), |found| (found.count(), found.bytes()));
        self.budget.read(rows.max(1), bytes);
        read
    }
}

trait Rows {
    fn count(&self) -> u64 {
        1
    }

    fn bytes(&self) -> u64;
}

impl Rows for Body {
    fn bytes(&self) -> u64 {
        self.content.size() as u64
    }
}

impl Rows for Entry {
    fn bytes(&self) -> u64 {
        self.size()
    }
}

impl Rows for RecordVersion {
    fn bytes(&self) -> u64 {
        self.record.size()
    }
}

impl Rows for Mark {
    fn bytes(&self) -> u64 {
        0
    }
}

impl<T: Rows> Rows for Option<T> {
    fn bytes(&self) -> u64 {
        self.as_ref().map_or(0, T::bytes)
    }
}

impl<T: Rows> Rows for Vec<T> {
    fn count(&self) -> u64 {
        self.len() as u64
    }

    fn bytes(&self) -> u64 {
        self.iter().map(T::bytes).sum()
    }
}

macro_rules! charged {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $rows:ty;)*) => {$(
        fn $name(&mut self, $($argument: $type),*) -> Result<$rows> {
            let read = self.source.$name($($argument),*);
            self.charge(read)
        }
    )*};
}

#[deny(clippy::missing_trait_methods)]
impl BodySource for Metered<'_> {
    charged! {
        fn body(message: Serial) -> Body;
    }

    fn body_at_hand(&mut self, message: Serial) -> Option<Result<Body>> {
        let read = self.source.body_at_hand(message)?;
        Some(self.charge(read))
    }
}

#[deny(clippy::missing_trait_methods)]
impl LogSource for Metered<'_> {
    charged! {
        fn entries(topic: Option<TopicId>, after: Serial, limit: PageLimit) -> Vec<Entry>;
        fn marks(topic: TopicId, after: Serial, rows: usize) -> Vec<Mark>;
        fn record(topic: TopicId, key: &str, as_of: Serial) -> Option<Entry>;
        fn records(topic: TopicId, after: Serial, through: Serial, limit: PageLimit) -> Vec<RecordVersion>;
        fn ended(after: Serial, limit: PageLimit) -> Vec<RecordVersion>;
        fn record_by_serial(serial: Serial) -> Option<Entry>;
        fn expiring(after: Option<(Timestamp, Serial)>, limit: PageLimit) -> Vec<Entry>;
    }

    fn position_at(&mut self, time: Timestamp) -> Result<Serial> {
        self.budget.read(ROWS_PER_SEARCH, 0);
        self.source.position_at(time)
    }

    fn take_passed_over(&mut self) -> Vec<PassedOver> {
        self.source.take_passed_over()
    }
}
