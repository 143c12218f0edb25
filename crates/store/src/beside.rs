//! A thread that does slow work for the loop, and wakes it with each result.

use std::{
    io,
    sync::mpsc::{Receiver, Sender, channel},
    thread::{self, JoinHandle},
};

use crate::Wakeup;

/// Results come in the order of their jobs. Dropping it waits for the jobs that were started.
pub struct Beside<Job, Outcome> {
    thread: Option<(Sender<Job>, JoinHandle<()>)>,
    outcomes: Receiver<Outcome>,
}

impl<Job: Send + 'static, Outcome: Send + 'static> Beside<Job, Outcome> {
    pub fn spawn(
        name: &str,
        wakeup: Option<Wakeup>,
        mut work: impl FnMut(Job) -> Outcome + Send + 'static,
    ) -> io::Result<Self> {
        let ((jobs, taken), (report, outcomes)) = (channel(), channel());
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            for job in taken {
                // The receiver outlives the thread.
                _ = report.send(work(job));
                wakeup.iter().for_each(Wakeup::ring);
            }
        })?;
        let thread = Some((jobs, thread));
        Ok(Self { thread, outcomes })
    }

    pub fn start(&self, job: Job) {
        let (jobs, _) = self.thread.as_ref().expect("only a drop takes it");
        jobs.send(job).expect("the thread has not panicked");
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
