//! The default store: one SQLite database, with a journal in front of it.
//!
//! A commit is one write to the [`journal`]. Its changes wait in a [`Backlog`], through which all
//! reads go, until the [`applier`] has put some thousands of them in the database.

mod applier;
mod backlog;
mod commit;
mod connection;
mod create;
mod files;
pub(crate) mod guard;
mod heap;
pub(crate) mod journal;
pub(crate) mod large;
pub(crate) mod links;
mod open;
pub(crate) mod pages;
mod read;
mod reader;
mod recovery;
mod reserve;
mod snapshot;
#[cfg(test)]
mod tests;
mod topics;
mod vfs;
mod wal;
mod watch;
mod write;
mod writes;

use std::{cell::RefCell, path::Path, rc::Rc, sync::Arc};

use atmiq_engine::{
    Body, BodySource, Change, Entry, LogSource, Mark, Meta, PageLimit, PassedOver, Record,
    RecordVersion, Room, TopicId,
};
use atmiq_proto::model::{self, ErrorKind, Serial, Timestamp};

use self::{
    applier::Applier,
    commit::Shortfall,
    files::Files,
    journal::Journal,
    large::LargeBodies,
    reader::Reader,
    reserve::{Reserve, reflink},
    snapshot::Snapshot,
    watch::Watch,
    writes::Writes,
};
pub(crate) use self::{
    backlog::Backlog,
    connection::Connection,
    open::{APPLICATION_ID, BACKUP_ID, PAGE_SIZE, SCHEMA, check_format, open_read_only},
    read::{by_serial, verify_schema, verify_structure},
    recovery::recover,
    wal::{Wal, word},
};
pub use self::{open::Options, reserve::Sizes, watch::FolderOwner};
use crate::{
    BodyReader, Export, Result, Store, StoreError, Tidying, Wake, Wakeup, store::pass_on_log_reads,
};

/// The engine holds the other reference, as its [`Room`].
pub struct SqliteStore(Rc<RefCell<State>>);

struct State {
    writes: Writes,
    applier: Applier,
    reader: Reader,
    journal: Journal,
    large: LargeBodies,
    /// What the applier is at work on, and what has been committed since.
    applying: Option<Arc<Backlog>>,
    fresh: Backlog,
    /// What has been applied, while its memory is being freed.
    spent: Box<dyn Iterator<Item = ()>>,
    shortfall: Shortfall,
    reserve: Reserve,
    backup: Option<Arc<Export>>,
    /// Met outside a commit. The next one fails with it.
    failure: Option<StoreError>,
    sizes: Sizes,
    files: Arc<Files>,
    /// Last, since its files must close after the connections.
    watch: Option<Watch>,
}

fn fatal(error: impl Into<StoreError>) -> StoreError {
    error.into().classify().with_advice()
}

impl SqliteStore {
    /// Opens or makes the store. All that it shows afterwards is on disk.
    pub fn open(path: &Path) -> Result<Self> {
        heap::keep_warm();
        Self::open_with(path, &Options::default())
    }

    pub fn open_with(path: &Path, options: &Options) -> Result<Self> {
        reflink::use_spare_if_needed(&*options.disk, path);
        let state = State::open(path, options).map_err(fatal)?;
        Ok(Self(Rc::new(RefCell::new(state))))
    }
}

impl State {
    fn backlogs(&self) -> impl DoubleEndedIterator<Item = &Backlog> {
        self.applying.as_deref().into_iter().chain([&self.fresh])
    }

    fn read<T>(&mut self, read: impl FnOnce(&mut dyn BodySource) -> T) -> T {
        let (fresh, reader) = (&self.fresh.layer, &mut self.reader);
        match &self.applying {
            Some(applying) => read(&mut fresh.over(&mut applying.layer.over(reader))),
            None => read(&mut fresh.over(reader)),
        }
    }

    fn is_backing_up(&self) -> bool {
        (self.backup.as_ref()).is_some_and(|export| export.is_reading())
    }

    /// Returns once no backup has a snapshot.
    fn end_backup(&mut self, kind: ErrorKind, reason: &str) {
        if let Some(export) = self.backup.take() {
            export.revoke(kind.because(reason));
        }
    }

    fn end_backup_to_close(&mut self) {
        let reason = "the daemon closed its store during the backup; see its log";
        self.end_backup(ErrorKind::Storage, reason);
    }
}

/// A backup's snapshot would keep the store from being opened again.
impl Drop for State {
    fn drop(&mut self) {
        self.end_backup_to_close();
        _ = self.reader.end();
    }
}

impl Store for SqliteStore {
    fn meta(&mut self) -> Result<Meta> {
        let state = self.0.borrow();
        let stored = read::meta(&state.reader.db).map_err(fatal)?;
        let newer = state.backlogs().rev().find_map(|it| it.layer.meta());
        Ok(newer.unwrap_or(stored))
    }

    fn load(&mut self, visit: &mut dyn FnMut(Record) -> model::Result<()>) -> Result<()> {
        let state = &mut *self.0.borrow_mut();
        state.await_applier()?;
        if !state.applier.writer().checkpoint().map_err(fatal)? {
            return Err(StoreError::Busy);
        }
        let below = |visit: &mut dyn FnMut(Record) -> _| read::records(&state.reader.db, visit);
        state.fresh.layer.load(below, visit).map_err(fatal)
    }

    fn commit(&mut self, changes: &[Change]) -> Result<()> {
        let state = &mut *self.0.borrow_mut();
        state.begin_commit(changes, false)?;
        state.await_commit()
    }

    fn begin_commit(&mut self, changes: &[Change]) -> Result<()> {
        self.0.borrow_mut().begin_commit(changes, true)
    }

    fn poll_commit(&mut self) -> Result<bool> {
        let state = &mut *self.0.borrow_mut();
        match state.is_commit_done() {
            true => state.await_commit().map(|()| true),
            false => Ok(false),
        }
    }

    fn await_commit(&mut self) -> Result<()> {
        self.0.borrow_mut().await_commit()
    }

    fn set_wakeup(&mut self, wakeup: Wakeup) {
        let state = &mut *self.0.borrow_mut();
        state.applier.wakeup = Some(wakeup.clone());
        state.writes.set_wakeup(wakeup);
    }

    fn body_reader(&mut self) -> Option<BodyReader> {
        let state = self.0.borrow();
        Some(reader::body_reader(&state.files, &state.large.shelf))
    }

    fn forget_cached(&mut self) {
        let state = &mut *self.0.borrow_mut();
        state.large.forget_recent();
        state.unless_failed(State::catch_up);
    }

    fn room(&self) -> Option<Rc<dyn Room>> {
        Some(Rc::new(Self(Rc::clone(&self.0))))
    }

    fn tidy(&mut self, promised: u64) -> Result<Tidying> {
        self.0.borrow_mut().tidy(promised)
    }

    fn back_up(&mut self, wake: Wake) -> Result<Arc<Export>> {
        let state = &mut *self.0.borrow_mut();
        state.end_backup(ErrorKind::Busy, "another backup began");
        let steps = state.backlogs().flat_map(Backlog::steps).collect();
        let snapshot = Snapshot::take(&state.files, steps, &state.large.shelf)?;
        let read = move |sink: &mut _| snapshot.read(sink).map_err(StoreError::classify);
        Export::start(wake, read).inspect(|export| state.backup = Some(Arc::clone(export)))
    }

    fn close(&mut self, promised: u64) -> Result<()> {
        let state = &mut *self.0.borrow_mut();
        state.end_run()?;
        state.empty_log(promised)
    }
}

impl Room for SqliteStore {
    fn secure(&self, bytes: u64) -> bool {
        let state = &mut *self.0.borrow_mut();
        state.unless_failed(|state| state.secure(bytes)) == Some(true)
    }
}

impl BodySource for SqliteStore {
    fn body(&mut self, message: Serial) -> model::Result<Body> {
        let state = &mut *self.0.borrow_mut();
        let large = &state.large;
        match (large.recent(message).map(Ok)).or_else(|| large.shelf.body(message)) {
            Some(read) => read.map_err(StoreError::for_client),
            None => state.read(|source| source.body(message)),
        }
    }

    fn body_at_hand(&mut self, message: Serial) -> Option<model::Result<Body>> {
        let state = &mut *self.0.borrow_mut();
        match state.large.has(message) {
            true => state.large.recent(message).map(Ok),
            false => state.read(|source| source.body_at_hand(message)),
        }
    }
}

impl LogSource for SqliteStore {
    pass_on_log_reads!(|store| store.0.borrow_mut());

    fn take_passed_over(&mut self) -> Vec<PassedOver> {
        self.0.borrow_mut().reader.take_passed_over()
    }
}
