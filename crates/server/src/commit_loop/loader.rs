//! Reads the configuration on a thread that is made at the first need, and frees the old one there.
//! A large one takes seconds to compile.

use std::sync::Arc;

use atmiq_engine::{ReplyTo, config::Config};
use atmiq_proto::format::text::FileError;
use atmiq_store::{Beside, Wakeup};

pub type LoadConfig = Arc<dyn Fn() -> Loaded + Send + Sync>;

pub(super) type Loaded = Result<Config, FileError>;

/// Who wants a reload. A signal wants no reply.
pub(super) struct Asker {
    pub label: Arc<str>,
    pub to: Option<ReplyTo>,
}

enum Job {
    Load,
    Free(Arc<Config>),
}

pub(super) struct Loader {
    /// Without it nothing would wake the loop, so the files are read on the spot.
    pub wakeup: Option<Wakeup>,
    load: LoadConfig,
    thread: Option<Beside<Job, Option<Loaded>>>,
    /// Those for whom the files are being read.
    askers: Vec<Asker>,
    /// Those who came since, and may have changed the files. They share the next reading.
    later: Vec<Asker>,
    /// Configurations that are no longer in force, until nobody else holds them.
    retired: Vec<Arc<Config>>,
}

impl Loader {
    pub fn new(load: LoadConfig) -> Self {
        Self {
            wakeup: None,
            load,
            thread: None,
            askers: Vec::new(),
            later: Vec::new(),
            retired: Vec::new(),
        }
    }

    /// [`Loader::poll`] must follow.
    pub fn ask(&mut self, asker: Asker) {
        self.later.push(asker);
    }

    /// Gives a reading that has ended, and those who asked for it. Otherwise it starts any that
    /// is wanted.
    pub fn poll(&mut self) -> Option<(Loaded, Vec<Asker>)> {
        if self.askers.is_empty() && !self.later.is_empty() {
            let askers = std::mem::take(&mut self.later);
            let Some(thread) = self.thread() else {
                return Some(((self.load)(), askers));
            };
            thread.start(Job::Load);
            self.askers = askers;
        }
        let thread = self.thread.as_ref()?;
        let unused = (self.retired).extract_if(.., |config| Arc::strong_count(config) == 1);
        unused.for_each(|config| thread.start(Job::Free(config)));
        if self.askers.is_empty() {
            return None;
        }
        let loaded = std::iter::from_fn(|| thread.poll()).flatten().next()?;
        Some((loaded, std::mem::take(&mut self.askers)))
    }

    pub fn retire(&mut self, config: Arc<Config>) {
        self.retired.extend(self.thread.is_some().then_some(config));
    }

    /// Gives the calls that will now have no reload.
    pub fn give_up(&mut self) -> impl Iterator<Item = ReplyTo> {
        let all = self.askers.drain(..).chain(self.later.drain(..));
        all.filter_map(|asker| asker.to)
    }

    fn thread(&mut self) -> Option<&Beside<Job, Option<Loaded>>> {
        if self.thread.is_none() && self.wakeup.is_some() {
            let load = Arc::clone(&self.load);
            let work = move |job| match job {
                Job::Load => Some(load()),
                Job::Free(config) => {
                    drop(config);
                    None
                }
            };
            self.thread = Beside::spawn("configuration", self.wakeup.clone(), work).ok();
        }
        self.thread.as_ref()
    }
}
