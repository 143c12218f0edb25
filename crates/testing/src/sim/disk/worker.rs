//! The store's second thread, stepped from the seed. Only one of the two threads runs at a time,
//! and they change places only at calls to the disk.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::{Arc, Condvar, Mutex, MutexGuard},
};

use atmiq_store::disk::{Job, Thread, Worker};

use crate::sim::{one_in, pick, skewed};

#[derive(Default)]
pub(super) struct Baton {
    turn: Mutex<Turn>,
    changed: Condvar,
}

#[derive(Default)]
struct Turn {
    has_job: bool,
    is_workers: bool,
    /// How many more calls the worker may make in this turn.
    calls_left: u64,
    /// The worker gets a turn at one in this many of the commit loop's calls.
    pace: u32,
}

impl Baton {
    /// Call it before each call to the disk. Says whether the caller is the worker.
    pub fn pass(&self) -> bool {
        let mut turn = self.turn();
        if !turn.is_workers {
            if turn.has_job && one_in(turn.pace) {
                self.lend(turn, 1 + skewed(6));
            }
            return false;
        }
        if turn.calls_left == 0 {
            turn = self.hand_over(turn);
        }
        turn.calls_left -= 1;
        true
    }

    fn turn(&self) -> MutexGuard<'_, Turn> {
        self.turn.lock().unwrap()
    }

    fn lend(&self, mut turn: MutexGuard<'_, Turn>, calls: u64) {
        if turn.has_job {
            turn.calls_left = calls;
            drop(self.hand_over(turn));
        }
    }

    /// Returns once it is the caller's turn again.
    fn hand_over<'a>(&self, mut turn: MutexGuard<'a, Turn>) -> MutexGuard<'a, Turn> {
        let own = turn.is_workers;
        turn.is_workers = !own;
        self.changed.notify_all();
        (self.changed.wait_while(turn, |turn| turn.is_workers != own)).unwrap()
    }
}

pub(super) struct SteppedWorker {
    thread: Thread,
    baton: Arc<Baton>,
}

impl SteppedWorker {
    pub fn new(name: &str, baton: &Arc<Baton>) -> io::Result<Self> {
        Ok(Self {
            thread: Thread::spawn(name)?,
            baton: Arc::clone(baton),
        })
    }
}

impl Worker for SteppedWorker {
    fn start(&self, job: Job) {
        self.thread.wait();
        let (baton, seed) = (Arc::clone(&self.baton), fastrand::u64(..));
        *baton.turn() = Turn {
            has_job: true,
            pace: pick(&[1, 4, 16]),
            ..Turn::default()
        };
        self.thread.start(Box::new(move || {
            drop(
                baton
                    .changed
                    .wait_while(baton.turn(), |turn| !turn.is_workers),
            );
            fastrand::seed(seed);
            let result = catch_unwind(AssertUnwindSafe(job));
            *baton.turn() = Turn::default();
            baton.changed.notify_all();
            result.unwrap_or_else(|panic| resume_unwind(panic));
        }));
    }

    fn is_busy(&self) -> bool {
        self.baton.pass();
        self.baton.turn().has_job
    }

    fn wait(&self) {
        self.baton.lend(self.baton.turn(), u64::MAX);
    }
}

impl Drop for SteppedWorker {
    fn drop(&mut self) {
        self.wait();
    }
}
