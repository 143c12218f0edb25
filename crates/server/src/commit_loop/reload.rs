//! Putting a new configuration in force.

use std::sync::Arc;

use atmiq_engine::{Engine, Output, ReplyTo, config::Reload};
use atmiq_proto::{
    model::{ErrorKind, Result},
    wire::Reply,
};

use super::{
    CommitLoop, State,
    loader::{Asker, Loaded},
};

/// A reload that has been accepted or refused, and that nobody has been told of yet.
pub(super) struct Reloaded {
    by: String,
    askers: Vec<Asker>,
    /// The warnings.
    result: Result<Vec<String>>,
}

impl Reloaded {
    pub(super) fn announce(self) -> impl Iterator<Item = Output> {
        let Self { by, askers, result } = self;
        if result.is_ok() {
            tracing::info!(by, "reloaded the configuration");
        }
        let calls = askers.into_iter().filter_map(|asker| asker.to);
        calls.map(move |to| Output::new(to, result.clone().map(Reply::Reloaded)))
    }
}

impl CommitLoop {
    /// Has the configuration read again. On a mistake the old one stays in force.
    pub fn reload(&mut self) {
        self.reload_for("SIGHUP".into(), None);
    }

    pub(super) fn reload_for(&mut self, label: Arc<str>, to: Option<ReplyTo>) {
        self.loader.ask(Asker { label, to });
        self.finish_reloads();
    }

    /// Puts in force what has been read. The replies come with the [`CommitLoop::commit`] that ends that.
    pub fn finish_reloads(&mut self) {
        while let Some((loaded, askers)) = self.loader.poll(&self.config) {
            let labels: Vec<_> = askers.iter().map(|asker| &*asker.label).collect();
            let by = labels.join(" and ");
            let result = self.put_in_force(loaded, &by);
            self.reloaded.push(Reloaded { by, askers, result });
        }
    }

    /// Tells of reloads once every queue and subscription follows them. An engine that is opened
    /// again starts with the new configuration.
    pub(super) fn announce_reloads(&mut self, outputs: &mut Vec<Output>) {
        if !self.running().is_some_and(|it| it.engine.is_reloading()) {
            outputs.extend(self.reloaded.drain(..).flat_map(Reloaded::announce));
        }
    }

    fn check(&mut self, reload: &Reload) -> std::result::Result<(), String> {
        if let Some(key) = self.config.needs_restart_for(&reload.config) {
            return Err(format!("a change to `{key}` needs a restart"));
        }
        (self.running()).map_or(Ok(()), |running| running.engine.check_reload(reload))
    }

    /// Gives the warnings.
    fn put_in_force(&mut self, loaded: Loaded, by: &str) -> Result<Vec<String>> {
        let loaded = loaded.map_err(|mistake| mistake.to_string());
        let checked = loaded.and_then(|reload| match self.check(&reload) {
            Ok(()) => Ok(reload),
            Err(cause) => {
                self.loader.discard(reload);
                Err(cause)
            }
        });
        let reload = checked.map_err(|cause| {
            tracing::error!(by, "the configuration was not reloaded: {cause}");
            ErrorKind::InvalidArgument
                .because(format!("{cause}; the old configuration stays in force"))
        })?;
        let former = std::mem::replace(&mut self.config, Arc::clone(&reload.config));
        self.loader.retire(former);
        if let Some(running) = self.running() {
            running.engine.reconfigure(reload);
        }
        self.revise_rights();
        Ok((self.running()).map_or_else(Vec::new, |running| warn_of_mistakes(&running.engine)))
    }

    /// Holds the clients that are attached to the present rules.
    fn revise_rights(&mut self) {
        for (&id, session) in &mut self.sessions {
            let rights = self.config.access.rights_of(&session.principal);
            self.expelled.extend((!rights.may_attach()).then_some(id));
            if let Some(caller) = session.caller.as_mut().filter(|_| !rights.is_unlimited()) {
                caller.rights = rights;
                if let State::Running(running) = &mut self.state {
                    running.engine.enforce(caller, &mut *running.store);
                    for cause in running.engine.take_refusals() {
                        self.refusals
                            .note(caller.rights.account(), &caller.label, &cause);
                    }
                }
            }
        }
    }
}

/// Logs and gives what is allowed in the configuration, but is unlikely to be meant.
pub(super) fn warn_of_mistakes(engine: &Engine) -> Vec<String> {
    let warnings = engine.grants_on_unknown_spaces();
    warnings
        .iter()
        .for_each(|warning| tracing::warn!("{warning}"));
    warnings
}
