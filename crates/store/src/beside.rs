//! A thread that does slow work for the loop, and wakes it with each result.

use std::{
    cell::OnceCell,
    io,
    sync::{
        Arc,
        mpsc::{Receiver, Sender, channel},
    },
    thread::{self, JoinHandle},
};

use parking_lot::Mutex;

use crate::Wakeup;

type Work<Job> = Box<dyn FnMut(Job) + Send>;

/// Results come in the order of their jobs. Dropping it waits for the jobs that were started.
pub struct Beside<Job, Outcome> {
    name: &'static str,
    pub wakeup: Option<Wakeup>,
    /// Does a job, and reports it. The thread takes it, so that a panic there ends the reports.
    work: Arc<Mutex<Option<Work<Job>>>>,
    thread: OnceCell<(Sender<Job>, JoinHandle<()>)>,
    outcomes: Receiver<Outcome>,
}

impl<Job: Send + 'static, Outcome: Send + 'static> Beside<Job, Outcome> {
    /// Its thread is made at the first job. With no wakeup nothing would wake the loop, so then,
    /// and while no thread can be had, jobs are done on the spot.
    pub fn new(
        name: &'static str,
        wakeup: Option<Wakeup>,
        mut work: impl FnMut(Job) -> Outcome + Send + 'static,
    ) -> Self {
        let (report, outcomes) = channel();
        Self {
            name,
            wakeup,
            // The receiver outlives the thread.
            work: Arc::new(Mutex::new(Some(Box::new(move |job| {
                _ = report.send(work(job))
            })))),
            thread: OnceCell::new(),
            outcomes,
        }
    }

    /// For work that must not be done on the spot.
    pub fn spawn(
        name: &'static str,
        wakeup: Option<Wakeup>,
        work: impl FnMut(Job) -> Outcome + Send + 'static,
    ) -> io::Result<Self> {
        let beside = Self::new(name, wakeup, work);
        beside.make_thread().map(|()| beside)
    }

    fn make_thread(&self) -> io::Result<()> {
        let ((jobs, taken), work, wakeup) =
            (channel(), Arc::clone(&self.work), self.wakeup.clone());
        let thread = thread::Builder::new()
            .name(self.name.into())
            .spawn(move || {
                let mut work = work.lock().take().expect("there is one thread");
                for job in taken {
                    work(job);
                    wakeup.iter().for_each(Wakeup::ring);
                }
            })?;
        _ = self.thread.set((jobs, thread));
        Ok(())
    }

    pub fn start(&self, job: Job) {
        if self.thread.get().is_none() && self.wakeup.is_some() {
            _ = self.make_thread();
        }
        match self.thread.get() {
            Some((jobs, _)) => jobs.send(job).expect("the thread has not panicked"),
            None => self.work.lock().as_mut().expect("no thread has it")(job),
        }
    }

    pub fn poll(&self) -> Option<Outcome> {
        self.outcomes.try_recv().ok()
    }

    /// A job must have been started.
    pub fn wait(&self) -> Outcome {
        self.outcomes.recv().expect("the thread has not panicked")
    }
}

impl<Job, Outcome> Drop for Beside<Job, Outcome> {
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.thread.take() {
            drop(jobs);
            _ = thread.join();
        }
    }
}
