//! The XA resource managers that a transaction's branches are in.

mod extensions;
mod selection;
mod switch;

use std::num::NonZeroU64;

use atmiq_proto::{
    model::{Error, Name, Result},
    wire::request,
    xa::{Code, Xid},
};

pub(crate) use self::{
    selection::{forbids_joining, select},
    switch::Switch,
};
use crate::Session;

/// What finishing a branch needs of its resource manager, be that a switch or another daemon.
pub(crate) trait Manager {
    fn name(&self) -> &Name;
    /// Describes the failure of the call that this thread has just made.
    fn failure(&self, call: &str, code: Code) -> Error;
    fn prepare(&mut self, xid: &Xid) -> Code;
    /// Its own number for the branch that this thread has just prepared.
    fn local_id(&self) -> Option<NonZeroU64> {
        None
    }
    /// How a branch that it no longer has ended, as the answer that its order should have got.
    fn outcome(&self, _local_id: NonZeroU64) -> Option<Code> {
        None
    }
    fn commit_in_one_phase(&mut self, xid: &Xid) -> Code;
    /// Commits a prepared branch, or rolls back any. Says too whether that took several tries.
    fn finish(&mut self, xid: &Xid, commit: bool) -> (Code, bool);
    fn forget(&mut self, xid: &Xid) -> Code;
    /// Every prepared or heuristically finished branch, whoever its coordinator is.
    fn recover(&mut self) -> Result<Vec<Xid>>;
}

/// Up to `count` of a daemon's prepared or heuristically finished branches that sort after `after`.
pub(crate) fn recover(
    daemon: &mut Session,
    mut after: Option<Xid>,
    count: usize,
) -> Result<Vec<Xid>> {
    let mut found = Vec::new();
    while found.len() < count {
        let count = (count - found.len()).try_into().unwrap_or(u32::MAX);
        match daemon.ask(request::Recover { after, count })? {
            page if page.is_empty() => break,
            page => found.extend(page),
        }
        after = found.last().cloned();
    }
    found.truncate(count);
    Ok(found)
}
