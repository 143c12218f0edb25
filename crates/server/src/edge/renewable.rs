//! TLS settings whose files are read for each connection, so that a renewal needs no reload.

use std::{path::PathBuf, time::SystemTime};

use atmiq_proto::net::tls::Lifetime;
use parking_lot::Mutex;

pub(super) struct Renewable<T> {
    /// Whose they are, for the log.
    owner: String,
    pub certificate: Option<PathBuf>,
    load: Box<dyn Fn() -> Result<T, String> + Send + Sync>,
    /// What was last in use, and what has been logged of the files since.
    last: Mutex<(Option<Loaded<T>>, Option<String>)>,
}

#[derive(Clone)]
pub(super) struct Loaded<T> {
    pub settings: T,
    pub lifetime: Option<Lifetime>,
}

impl<T: Clone> Renewable<T> {
    pub fn new(
        owner: String,
        certificate: Option<PathBuf>,
        load: impl Fn() -> Result<T, String> + Send + Sync + 'static,
    ) -> Result<Self, String> {
        let this = Self {
            owner,
            certificate,
            load: Box::new(load),
            last: Mutex::default(),
        };
        this.current().map(|_| this)
    }

    /// Files that are unfit, as they are halfway through a renewal, leave the last ones in use.
    pub fn current(&self) -> Result<Loaded<T>, String> {
        let read = self.read();
        let fault = read.as_ref().map_err(String::clone);
        let fault = fault.and_then(|new| self.check_dates(new)).err();
        let (kept, logged) = &mut *self.last.lock();
        if let (Some(kept), Some(why)) = (&*kept, fault) {
            if logged.as_ref() != Some(&why) {
                tracing::warn!("{} keeps the certificate that it has: {why}", self.owner);
            }
            *logged = Some(why);
            return Ok(kept.clone());
        }
        *logged = None;
        Ok(kept.insert(read?).clone())
    }

    fn read(&self) -> Result<Loaded<T>, String> {
        let lifetime = self.certificate.as_deref().map(Lifetime::of_file);
        Ok(Loaded {
            lifetime: lifetime.transpose()?,
            settings: (self.load)()?,
        })
    }

    fn check_dates(&self, loaded: &Loaded<T>) -> Result<(), String> {
        let Some((file, lifetime)) = self.certificate.as_ref().zip(loaded.lifetime) else {
            return Ok(());
        };
        (lifetime.check(SystemTime::now())).map_err(|why| format!("{} {why}", file.display()))
    }
}
