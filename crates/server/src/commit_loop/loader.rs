//! Reads the configuration beside the loop, works out what it changes, and frees the old one there.
//! A large one takes seconds to compile.

use std::sync::Arc;

use atmiq_engine::{
    ReplyTo,
    config::{Config, Reload},
};
use atmiq_proto::format::text::FileError;
use atmiq_store::{Beside, Wakeup};

/// It is given the configuration in force.
pub type LoadConfig = Arc<dyn Fn(&Config) -> Result<Config, FileError> + Send + Sync>;

pub(super) type Loaded = Result<Reload, FileError>;

/// Who wants a reload. A signal wants no reply.
pub(super) struct Asker {
    pub label: Arc<str>,
    pub to: Option<ReplyTo>,
}

enum Job {
    Load(Arc<Config>),
    Free(Box<dyn Send>),
}

pub(super) struct Loader {
    beside: Beside<Job, Option<Loaded>>,
    /// Those for whom the files are being read.
    askers: Vec<Asker>,
    /// Those who came since, and may have changed the files. They share the next reading.
    later: Vec<Asker>,
    /// Configurations that are no longer in force, until nobody else holds them.
    retired: Vec<Arc<Config>>,
}

impl Loader {
    pub fn new(load: LoadConfig) -> Self {
        let work = move |job| match job {
            Job::Load(former) => Some(load(&former).map(|config| Reload::new(&former, config))),
            Job::Free(unused) => {
                drop(unused);
                None
            }
        };
        Self {
            beside: Beside::new("configuration", None, work),
            askers: Vec::new(),
            later: Vec::new(),
            retired: Vec::new(),
        }
    }

    pub fn set_wakeup(&mut self, wakeup: Wakeup) {
        self.beside.wakeup = Some(wakeup);
    }

    /// [`Loader::poll`] must follow.
    pub fn ask(&mut self, asker: Asker) {
        self.later.push(asker);
    }

    /// Gives a reading that has ended, and those who asked for it. Otherwise it starts any that
    /// is wanted. `in_force` may change only by what this gives.
    pub fn poll(&mut self, in_force: &Arc<Config>) -> Option<(Loaded, Vec<Asker>)> {
        let unused = (self.retired).extract_if(.., |config| Arc::strong_count(config) == 1);
        unused.for_each(|config| self.beside.start(Job::Free(Box::new(config))));
        if self.askers.is_empty() && !self.later.is_empty() {
            self.askers = std::mem::take(&mut self.later);
            self.beside.start(Job::Load(Arc::clone(in_force)));
        }
        if self.askers.is_empty() {
            return None;
        }
        let loaded = std::iter::from_fn(|| self.beside.poll()).flatten().next()?;
        Some((loaded, std::mem::take(&mut self.askers)))
    }

    pub fn retire(&mut self, config: Arc<Config>) {
        self.retired.push(config);
    }

    pub fn discard(&self, refused: Reload) {
        self.beside.start(Job::Free(Box::new(refused)));
    }

    /// Gives the calls that will now have no reload.
    pub fn give_up(&mut self) -> impl Iterator<Item = ReplyTo> {
        let all = self.askers.drain(..).chain(self.later.drain(..));
        all.filter_map(|asker| asker.to)
    }
}
