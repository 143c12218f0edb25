//! The thread that reads a snapshot, and the few parts that lie between it and the commit loop.

use std::{
    collections::VecDeque,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread,
};

use atmiq_proto::{
    model::{self, Error, ErrorKind, Timestamp},
    wire::BackupReply,
};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::{Result, stream::Values};
use crate::{
    StoreError,
    rows::{Row, Table},
};

/// The commit loop copies, and perhaps encrypts, a part at a time.
const PART_LEN: usize = 256 << 10;
const PARTS_AHEAD: usize = 4;

/// Tells the commit loop that [`Export::take`] has something.
pub type Wake = Arc<dyn Fn() + Send + Sync>;

pub struct Export {
    state: Mutex<State>,
    changed: Condvar,
    wake: Wake,
}

#[derive(Default)]
struct State {
    replies: VecDeque<BackupReply>,
    failure: Option<Error>,
    /// Set once the thread has let go of its snapshot.
    is_over: bool,
}

impl Export {
    /// `read` must have let go of its snapshot by the time that it returns.
    pub fn start(
        wake: Wake,
        read: impl FnOnce(&mut Sink) -> Result<()> + Send + 'static,
    ) -> Result<Arc<Self>> {
        let export = Arc::new(Self {
            state: Mutex::default(),
            changed: Condvar::new(),
            wake,
        });
        let mut sink = Sink {
            export: Arc::clone(&export),
            part: Vec::new(),
        };
        let thread = thread::Builder::new().name("backup".to_owned());
        thread.spawn(move || {
            // The commit loop may be waiting for the end, however it comes.
            let result = catch_unwind(AssertUnwindSafe(|| read(&mut sink)));
            let panicked = |_| Err(StoreError::Unfit("its thread panicked".to_owned()));
            sink.finish(result.unwrap_or_else(panicked));
        })?;
        Ok(export)
    }

    /// Never waits.
    pub fn take(&self) -> Option<model::Result<BackupReply>> {
        let mut state = self.state.lock();
        self.changed.notify_all();
        match &state.failure {
            Some(failure) => Some(Err(failure.clone())),
            None => state.replies.pop_front().map(Ok),
        }
    }

    /// Stops the reading, if it is not over. What has been read to its end can still be taken.
    pub fn give_up(&self, reason: Error) {
        let mut state = self.state.lock();
        if !state.is_over {
            state.failure.get_or_insert(reason);
            self.changed.notify_all();
            (self.wake)();
        }
    }

    /// Gives up, and waits for the snapshot to end. That takes the reading of one part or row.
    pub(crate) fn revoke(&self, reason: Error) {
        self.give_up(reason);
        drop(self.wait_while(|state| !state.is_over));
    }

    pub(crate) fn is_reading(&self) -> bool {
        !self.state.lock().is_over
    }

    pub(crate) fn check(&self) -> Result<()> {
        match self.state.lock().failure {
            Some(_) => Err(StoreError::Stopped),
            None => Ok(()),
        }
    }

    fn send(&self, reply: BackupReply) -> Result<()> {
        self.wait_while(|state| state.failure.is_none() && state.replies.len() >= PARTS_AHEAD)
            .replies
            .push_back(reply);
        (self.wake)();
        self.check()
    }

    fn wait_while(&self, holds: impl FnMut(&mut State) -> bool) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, holds);
        state
    }
}

/// Where a store puts its rows. It waits for the client, and fails once the backup is given up.
pub struct Sink {
    pub(crate) export: Arc<Export>,
    part: Vec<u8>,
}

impl Sink {
    /// Call it first, once the snapshot is taken.
    pub fn begin(&mut self, format: i64, size: Option<u64>) -> Result<()> {
        self.export.send(BackupReply::Begun {
            format,
            taken_at: Timestamp::now(),
            size,
        })
    }

    pub(crate) fn row(&mut self, table: Table, row: &impl Row, columns: usize) -> Result<()> {
        Values::of(row, columns).encode(table, |bytes| self.write(bytes))
    }

    fn write(&mut self, mut bytes: &[u8]) -> Result<()> {
        while let Some(head) = bytes.split_off(..PART_LEN - self.part.len()) {
            self.part.extend_from_slice(head);
            let part = std::mem::replace(&mut self.part, Vec::with_capacity(PART_LEN));
            self.export.send(BackupReply::Part(part.into()))?;
        }
        self.part.extend_from_slice(bytes);
        Ok(())
    }

    fn finish(self, result: Result<()>) {
        let mut state = self.export.state.lock();
        state.is_over = true;
        match result {
            Ok(()) => {
                let last = BackupReply::Part(self.part.into());
                state.replies.extend([last, BackupReply::End]);
            }
            Err(cause) => _ = state.failure.get_or_insert(for_client(cause)),
        }
        self.export.changed.notify_all();
        (self.export.wake)();
    }
}

fn for_client(cause: StoreError) -> Error {
    let kind = match cause {
        StoreError::Damaged(_) => ErrorKind::Damaged,
        _ => ErrorKind::Storage,
    };
    kind.because(format!("the daemon cannot read its store: {cause}"))
}
