//! Requests that the server answers, since the engine knows no files, connections or stores.

use super::*;
use crate::wire::{BackupReply, ClientEntry, Summary};

family! {
    /// An operator's requests about the daemon as a whole.
    DaemonRequest in Request::Daemon {
        Reload, Summarize, ListClients, Backup,
    }
}

/// Reads the configuration again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reload;

impl Call for Reload {
    /// Warnings.
    type Reply = Vec<String>;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Settles)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Administer)
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summarize;

impl Call for Summarize {
    type Reply = Summary;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Reads)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Administer)
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListClients {
    pub after: Option<u64>,
}

impl Call for ListClients {
    type Reply = Vec<ClientEntry>;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Reads)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Administer)
    }

    fn edit(&mut self, _: Edit) {}
}

/// A backup belongs to the connection that began it, and ends with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Backup {
    Begin,
    Next,
}

impl Call for Backup {
    type Reply = BackupReply;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Changes)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Administer)
    }

    fn edit(&mut self, _: Edit) {}
}
