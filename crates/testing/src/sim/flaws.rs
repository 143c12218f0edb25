//! Stores that are wrong on purpose, for the simulator to catch.

use std::rc::Rc;

use atmiq_engine::{
    Body, BodySource, Change, Entry, LogSource, Mark, Meta, PageLimit, Record, RecordVersion, Room,
    TopicId,
};
use atmiq_proto::model::{Result, Serial, Timestamp};
use atmiq_store::{SqliteStore, Store, StoreError, Tidying};

use super::wedges::Wedge;

type Stored<T = ()> = std::result::Result<T, StoreError>;

#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    RepliesBeforeSync,
    PrepareIsNotStored,
    Wedge(Wedge),
    /// The engine sees to this one.
    ReplySkipsAChange,
    /// The disk sees to these.
    JournalIsNotSynced,
    JournalIsReusedBeforeSqliteSyncs,
    CheckpointDoesNotSync,
}

impl Flaw {
    pub fn spoil(self, store: SqliteStore) -> Box<dyn Store> {
        match self {
            Self::RepliesBeforeSync | Self::PrepareIsNotStored | Self::Wedge(_) => {
                Box::new(Flawed {
                    flaw: self,
                    store,
                    unwritten: Vec::new(),
                    failure: None,
                })
            }
            _ => Box::new(store),
        }
    }

    /// Whether a sync of this file, by the applier or by the commit loop, is to do nothing.
    pub fn skips_sync(self, name: &str, is_applier: bool) -> bool {
        match self {
            Self::JournalIsNotSynced => name.ends_with("-redo"),
            Self::JournalIsReusedBeforeSqliteSyncs => is_applier && name.ends_with("-wal"),
            Self::CheckpointDoesNotSync => is_applier && name.ends_with(".db"),
            _ => false,
        }
    }
}

struct Flawed {
    flaw: Flaw,
    store: SqliteStore,
    unwritten: Vec<Change>,
    failure: Option<StoreError>,
}

impl Flawed {
    /// Catches up before any other use, so that only a crash can show the flaw.
    fn store(&mut self) -> &mut SqliteStore {
        let changes = std::mem::take(&mut self.unwritten);
        if !changes.is_empty() {
            self.failure = self.store.commit(&changes).err();
        }
        &mut self.store
    }
}

impl Store for Flawed {
    fn meta(&mut self) -> Stored<Meta> {
        self.store().meta()
    }

    fn load(&mut self, visit: &mut dyn FnMut(Record) -> Result<()>) -> Stored {
        self.store().load(visit)
    }

    fn commit(&mut self, changes: &[Change]) -> Stored {
        self.store();
        self.failure.take().map_or(Ok(()), Err)?;
        let mut changes = changes.to_vec();
        match self.flaw {
            Flaw::RepliesBeforeSync => self.unwritten = std::mem::take(&mut changes),
            Flaw::PrepareIsNotStored => changes
                .retain(|change| !matches!(change, Change::PutBranch(_) | Change::DeleteBranch(_))),
            Flaw::Wedge(wedge) => wedge.check(&mut self.store, &changes)?,
            _ => {}
        }
        self.store.commit(&changes)
    }

    fn room(&self) -> Option<Rc<dyn Room>> {
        match self.flaw {
            Flaw::Wedge(wedge) => self.store.room().map(|room| wedge.spoil(room)),
            _ => self.store.room(),
        }
    }

    fn tidy(&mut self, promised: u64) -> Stored<Tidying> {
        self.store().tidy(promised)
    }

    fn close(&mut self, promised: u64) -> Stored {
        self.store().close(promised)
    }
}

macro_rules! pass_on {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&mut self, $($argument: $type),*) -> Result<$result> {
            self.store().$name($($argument),*)
        }
    )*};
}

impl BodySource for Flawed {
    pass_on! {
        body(message: Serial) -> Body;
    }
}

impl LogSource for Flawed {
    pass_on! {
        entries(topic: Option<TopicId>, after: Serial, limit: PageLimit) -> Vec<Entry>;
        marks(topic: TopicId, after: Serial, rows: usize) -> Vec<Mark>;
        position_at(time: Timestamp) -> Serial;
        record(topic: TopicId, key: &str, as_of: Serial) -> Option<Entry>;
        records(topic: TopicId, after: Serial, through: Serial, limit: PageLimit) -> Vec<RecordVersion>;
        ended(after: Serial, limit: PageLimit) -> Vec<RecordVersion>;
        record_by_serial(serial: Serial) -> Option<Entry>;
        expiring(after: Option<(Timestamp, Serial)>, limit: PageLimit) -> Vec<Entry>;
    }
}
