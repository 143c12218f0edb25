//! Making a store from a backup.
//!
//! The store that was backed up went on to give out serials that the backup knows nothing of, so
//! the new one has another id. Two kinds of record depend on the old id, and are adapted here.

use std::{collections::BTreeMap, sync::Arc};

use atmiq_engine::{Change, StateRecord, TopicId};
use atmiq_proto::model::StoreId;
use bytes::Bytes;

use super::{BackupFile, Contents, Result};
use crate::{Progress, Store, copy, rows::Item};

/// Turns the bookmarks that a client has stored from those of one store into another's.
type Rebase = fn(&Bytes, StoreId, StoreId) -> Bytes;

/// `target` must be new, and keeps its own id. `contents` are what [`BackupFile::verify`] found.
pub fn restore(
    file: &BackupFile,
    contents: &Contents,
    target: &mut dyn Store,
    rebase: Rebase,
    show: &mut dyn FnMut(&Progress),
) -> Result<StoreId> {
    let (old, new) = (contents.store, target.meta()?.store);
    let mut log_bytes = BTreeMap::<TopicId, u64>::new();
    let rebase = |value: &mut Bytes| *value = rebase(value, old, new);
    let mut adapt = |change: &mut Change| match change {
        Change::Meta(meta) => meta.store = new,
        Change::PutBranch(branch) => {
            let work = Arc::make_mut(branch).format_1.iter_mut();
            work.flat_map(|work| &mut work.bookmarks)
                .for_each(|saved| rebase(&mut saved.value));
        }
        Change::PutDecision(decision) => _ = Arc::make_mut(decision).store.get_or_insert(old),
        Change::AppendEntry(entry) => *log_bytes.entry(entry.topic).or_default() += entry.size(),
        Change::PutState(state) => match Arc::make_mut(state) {
            StateRecord::Bookmarks(saved) => rebase(&mut saved.value),
            StateRecord::TopicWork(_, work) => {
                (work.bookmarks.iter_mut()).for_each(|saved| rebase(&mut saved.value))
            }
            // Retention must not count what is not there.
            StateRecord::Topic(topic) if contents.left_out > 0 => {
                let present = log_bytes.get(&topic.id).copied().unwrap_or(0);
                topic.bytes = topic.bytes.min(present);
            }
            _ => {}
        },
        _ => {}
    };
    let source = |keep: &mut dyn FnMut(Change) -> Result<()>| {
        let mut visit = |item| match item {
            // A header goes with its body. An outcome answers for the old id alone, and a
            // replaced record was kept for a query that is over.
            Item::Change(Change::UpdateMessage(_) | Change::InsertOutcome(_)) | Item::Replaced => {
                Ok(())
            }
            Item::Body(serial, body) => {
                keep(Change::InsertMessage(file.header(serial)?, Arc::new(body)))
            }
            Item::Change(mut change) => {
                adapt(&mut change);
                keep(change)
            }
        };
        file.walk(&mut |_| {}, &mut visit).map(drop)
    };
    copy::fill(source, target, show).map(|_| new)
}
