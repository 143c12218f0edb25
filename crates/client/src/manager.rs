//! What finishing a branch needs of its resource manager, be that a switch or another daemon.

use atmiq_proto::{
    model::{Error, Name, Result},
    xa::{Code, Xid},
};

use crate::switch::Switch;

pub(super) trait Manager {
    fn name(&self) -> &Name;
    /// Describes the failure of the call that was just made.
    fn failure(&self, call: &str, code: Code) -> Error;
    fn prepare(&self, xid: &Xid) -> Code;
    fn commit_in_one_phase(&self, xid: &Xid) -> Code;
    /// Commits a prepared branch, or rolls back any. Says too whether that took several tries.
    fn finish(&self, xid: &Xid, commit: bool) -> (Code, bool);
    fn forget(&self, xid: &Xid) -> Code;
    /// Every prepared or heuristically finished branch, whoever its coordinator is.
    fn recover(&self) -> Result<Vec<Xid>>;
}

impl Manager for Switch {
    fn name(&self) -> &Name {
        Switch::name(self)
    }

    fn failure(&self, call: &str, code: Code) -> Error {
        Switch::failure(self, call, code)
    }

    fn prepare(&self, xid: &Xid) -> Code {
        Switch::prepare(self, xid)
    }

    fn commit_in_one_phase(&self, xid: &Xid) -> Code {
        Switch::commit_in_one_phase(self, xid)
    }

    fn finish(&self, xid: &Xid, commit: bool) -> (Code, bool) {
        Switch::finish(self, xid, commit)
    }

    fn forget(&self, xid: &Xid) -> Code {
        Switch::forget(self, xid)
    }

    fn recover(&self) -> Result<Vec<Xid>> {
        Switch::recover(self)
    }
}
