//! Work on the disk that goes on beside the commit loop.

use std::{
    cell::Cell,
    io,
    sync::mpsc::{Receiver, Sender, TryRecvError, channel},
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
    jobs: Background<Job>,
    ends: Receiver<()>,
    is_busy: Cell<bool>,
}

impl Thread {
    pub fn spawn(name: &str) -> io::Result<Self> {
        let (report, ends) = channel();
        let jobs = Background::<Job>::spawn(name, move |jobs| {
            stand_back();
            for job in jobs {
                job();
                _ = report.send(());
            }
        })?;
        let is_busy = Cell::new(false);
        Ok(Self {
            jobs,
            ends,
            is_busy,
        })
    }
}

/// Keeps the calling thread's share of the processor, but has it never push another off a core when
/// it wakes, and soon hand one back. It is only a hint.
#[allow(unsafe_code, reason = "no crate that we use wraps this call")]
fn stand_back() {
    const SLICE_NANOS: u64 = 100_000;
    // SAFETY: the kernel only reads the attributes, which have the size that they say.
    unsafe {
        let attributes = libc::sched_attr {
            size: size_of::<libc::sched_attr>() as u32,
            sched_policy: libc::SCHED_BATCH as u32,
            sched_nice: libc::getpriority(libc::PRIO_PROCESS, 0),
            sched_runtime: SLICE_NANOS,
            ..std::mem::zeroed()
        };
        libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
    }
}

impl Worker for Thread {
    fn start(&self, job: Job) {
        let jobs = self.jobs.0.as_ref();
        (self.is_busy).set(jobs.is_some_and(|(jobs, _)| jobs.send(job).is_ok()));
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

/// A thread that ends when its channel closes. Dropping this closes it, and waits.
pub(crate) struct Background<T = ()>(Option<(Sender<T>, JoinHandle<()>)>);

impl<T: Send + 'static> Background<T> {
    pub fn spawn(name: &str, run: impl FnOnce(Receiver<T>) + Send + 'static) -> io::Result<Self> {
        let ((sender, receiver), builder) = (channel(), thread::Builder::new().name(name.into()));
        Ok(Self(Some((sender, builder.spawn(|| run(receiver))?))))
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.0.take() {
            drop(sender);
            _ = thread.join();
        }
    }
}
