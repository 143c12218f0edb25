//! What the commit loop asks of a store.

use std::{
    os::fd::{AsFd, BorrowedFd},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use atmiq_engine::{Body, BodySource, Change, Meta, Record, Room};
use atmiq_proto::model::{self, Serial};
use nix::sys::eventfd::{EfdFlags, EventFd};

use crate::{Export, Result, StoreError, Wake};

/// Ends the event loop's sleep. It is an eventfd, so the kernel can ring it too.
#[derive(Clone)]
pub struct Wakeup(Arc<EventFd>);

impl Wakeup {
    pub fn new() -> nix::Result<Self> {
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        Ok(Self(Arc::new(EventFd::from_flags(flags)?)))
    }

    pub fn ring(&self) {
        // It fails only when the count is at its limit, and then the loop is awake.
        let _ = self.0.write(1);
    }
}

impl AsFd for Wakeup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Gives the bodies of these messages. It leaves out any that it cannot read, for whatever reason:
/// [`BodySource::body`] then finds the cause.
pub type BodyReader = Box<dyn FnMut(&[Serial]) -> Vec<(Serial, Body)> + Send>;

/// When [`Store::tidy`] wants to be called again.
pub enum Tidying {
    /// After the next change.
    Done,
    /// In a while, to see whether the space has stayed idle.
    Later,
    Underway,
}

pub trait Store: BodySource {
    fn meta(&mut self) -> Result<Meta>;

    /// Gives every record but the bodies, in the order of [`Record`]'s variants.
    fn load(&mut self, visit: &mut dyn FnMut(Record) -> model::Result<()>) -> Result<()>;

    /// Applies all of `changes` or none, and returns once they are on disk. After a failure
    /// it is unknown which, and the store must be dropped and opened again.
    ///
    /// With no changes it only sees that the store is still in place.
    fn commit(&mut self, changes: &[Change]) -> Result<()>;

    /// Starts a [`Store::commit`] and returns. Reads show `changes` from now on.
    ///
    /// Until a poll or a wait has seen it end, the store is only read, asked for room, or dropped.
    /// A failure here or there counts as a commit's. With no changes it is a [`Store::fence`].
    fn begin_commit(&mut self, changes: &[Change]) -> Result<()> {
        match changes {
            [] => self.fence(),
            _ => self.commit(changes),
        }
    }

    /// Whether the commit that was begun is durable. It is called in a spin, and once straight
    /// after the beginning. After a `false`, the commit's end rings the [`Wakeup`].
    fn poll_commit(&mut self) -> Result<bool> {
        Ok(true)
    }

    /// Returns once the commit that was begun is durable.
    fn await_commit(&mut self) -> Result<()> {
        Ok(())
    }

    /// It comes before the first [`Store::begin_commit`], unless nobody will sleep.
    fn set_wakeup(&mut self, _wakeup: Wakeup) {}

    /// Reads bodies for which [`BodySource::body_at_hand`] would not wait, on another thread.
    fn body_reader(&mut self) -> Option<BodyReader> {
        None
    }

    /// Proves that no other daemon has taken over, as a commit with changes does. A failure
    /// counts as a commit's.
    fn fence(&mut self) -> Result<()> {
        Ok(())
    }

    /// For a store that another daemon may take: how often it needs a commit, even of nothing,
    /// to say so.
    fn watch_interval(&self) -> Option<Duration> {
        None
    }

    /// Makes the next reads come from what is stored.
    fn forget_cached(&mut self) {}

    /// `None` if the disk is not this store's to manage.
    fn room(&self) -> Option<Rc<dyn Room>> {
        None
    }

    /// Gives back some idle disk space, but for `promised` bytes. It is called between batches,
    /// and a failure counts as a commit's.
    fn tidy(&mut self, _promised: u64) -> Result<Tidying> {
        Ok(Tidying::Done)
    }

    /// Starts to read, on another thread, all that is committed.
    fn back_up(&mut self, _wake: Wake) -> Result<Arc<Export>> {
        Err(StoreError::Unfit("its store makes none".to_owned()))
    }

    /// The daemon is stopping, so work on other threads must not wait long for a server.
    fn hurry(&mut self) {}

    /// Tidies up at a clean stop. Nothing is lost if it fails or is never called.
    fn close(&mut self, _promised: u64) -> Result<()> {
        Ok(())
    }
}

/// Writes a store's reads of the log. Each goes to the source that `$reader.read` lends it.
macro_rules! pass_on_log_reads {
    (|$store:ident| $reader:expr) => {
        pass_on_log_reads! {
            |$store| $reader;
            fn entries(topic: Option<TopicId>, after: Serial, limit: PageLimit) -> Vec<Entry>;
            fn marks(topic: TopicId, after: Serial, rows: usize) -> Vec<Mark>;
            fn position_at(time: Timestamp) -> Serial;
            fn record(topic: TopicId, key: &str, as_of: Serial) -> Option<Entry>;
            fn records(topic: TopicId, after: Serial, through: Serial, limit: PageLimit) -> Vec<RecordVersion>;
            fn ended(after: Serial, limit: PageLimit) -> Vec<RecordVersion>;
            fn record_by_serial(serial: Serial) -> Option<Entry>;
            fn expiring(after: Option<(Timestamp, Serial)>, limit: PageLimit) -> Vec<Entry>;
        }
    };
    (|$store:ident| $reader:expr; $(fn $name:ident($($argument:ident: $type:ty),*) -> $found:ty;)*) => {$(
        fn $name(&mut self, $($argument: $type),*) -> model::Result<$found> {
            let $store = self;
            $reader.read(|source| source.$name($($argument),*))
        }
    )*};
}

pub(crate) use pass_on_log_reads;
