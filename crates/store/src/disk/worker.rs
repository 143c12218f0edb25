//! Work on the disk that goes on beside the commit loop.

use std::{
    cell::Cell,
    io,
    sync::mpsc::{Receiver, SyncSender, TryRecvError, sync_channel},
    thread::{self, JoinHandle},
};

/// It leaves its result in memory that it shares with whoever started it.
pub type Job = Box<dyn FnOnce() + Send>;

/// Does one job at a time. Dropping it waits for that job.
pub trait Worker {
    /// Call it only while it is not busy.
    fn start(&self, job: Job);

    /// Whether a job has yet to end.
    fn is_busy(&self) -> bool;

    /// Returns once it is not busy.
    fn wait(&self);
}

/// A worker that the kernel schedules. After a job has panicked it does no other.
pub struct Thread {
    jobs: Option<SyncSender<Job>>,
    ends: Receiver<()>,
    is_busy: Cell<bool>,
    thread: Option<JoinHandle<()>>,
}

impl Thread {
    /// `name` shows in `ps`.
    pub fn spawn(name: &str) -> io::Result<Self> {
        let (jobs, waiting) = sync_channel::<Job>(1);
        let (report, ends) = sync_channel(1);
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            for job in waiting {
                job();
                _ = report.send(());
            }
        })?;
        Ok(Self {
            jobs: Some(jobs),
            ends,
            is_busy: Cell::new(false),
            thread: Some(thread),
        })
    }
}

impl Worker for Thread {
    fn start(&self, job: Job) {
        let jobs = self.jobs.as_ref();
        (self.is_busy).set(jobs.is_some_and(|jobs| jobs.send(job).is_ok()));
    }

    fn is_busy(&self) -> bool {
        (self.is_busy).update(|was| was && self.ends.try_recv() == Err(TryRecvError::Empty));
        self.is_busy.get()
    }

    fn wait(&self) {
        if self.is_busy.take() {
            _ = self.ends.recv();
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        self.jobs = None;
        _ = self.thread.take().map(JoinHandle::join);
    }
}
