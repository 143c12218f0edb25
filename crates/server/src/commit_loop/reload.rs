//! Putting a new configuration in force.

use std::sync::Arc;

use atmiq_engine::Engine;
use atmiq_proto::model::{ErrorKind, Result};

use super::{CommitLoop, State};

impl CommitLoop {
    /// Reads the configuration again. On a mistake the old one stays in force.
    pub fn reload(&mut self) -> Result<()> {
        self.reload_by("SIGHUP").map(drop)
    }

    /// Gives the warnings.
    pub(super) fn reload_by(&mut self, by: &str) -> Result<Vec<String>> {
        let loaded = (self.load_config)().map_err(|mistake| mistake.to_string());
        let checked = loaded.and_then(|config| match self.config.needs_restart_for(&config) {
            Some(key) => Err(format!("a change to `{key}` needs a restart")),
            None => Ok(Arc::new(config)),
        });
        let checked = checked.and_then(|config| match self.running() {
            Some(running) => running.engine.check_definitions(&config).map(|()| config),
            None => Ok(config),
        });
        let config = checked.map_err(|cause| {
            tracing::error!(by, "the configuration was not reloaded: {cause}");
            ErrorKind::InvalidArgument
                .because(format!("{cause}; the old configuration stays in force"))
        })?;
        self.config = Arc::clone(&config);
        if let Some(running) = self.running() {
            running.engine.reconfigure(config);
        }
        self.revise_rights();
        tracing::info!(by, "reloaded the configuration");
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
