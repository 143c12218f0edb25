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
    let mut to_change = |item| -> Result<Option<Change>> {
        Ok(Some(match item {
            Item::Meta(mut meta) => {
                meta.store = new;
                Change::Meta(meta)
            }
            Item::Space(space) => Change::PutSpace(space),
            Item::Queue(queue) => Change::InsertQueue(queue),
            Item::Branch(mut branch) => {
                for saved in branch
                    .format_1
                    .iter_mut()
                    .flat_map(|work| &mut work.bookmarks)
                {
                    saved.value = rebase(&saved.value, old, new);
                }
                Change::PutBranch(Arc::new(branch))
            }
            Item::Decision(mut decision) => {
                decision.store.get_or_insert(old);
                Change::PutDecision(Arc::new(decision))
            }
            Item::Body(serial, body) => Change::InsertMessage(file.header(serial)?, Arc::new(body)),
            Item::Entry(entry) => {
                *log_bytes.entry(entry.topic).or_default() += entry.size();
                Change::AppendEntry(Arc::new(entry))
            }
            Item::Record(record, None) => Change::InsertRecord(Arc::new(record)),
            Item::State(mut state) => {
                match &mut state {
                    StateRecord::Bookmarks(saved) => saved.value = rebase(&saved.value, old, new),
                    StateRecord::TopicWork(prepared) => {
                        for saved in &mut prepared.work.bookmarks {
                            saved.value = rebase(&saved.value, old, new);
                        }
                    }
                    // Retention must not count what is not there.
                    StateRecord::Topic(topic) if contents.left_out > 0 => {
                        let present = log_bytes.get(&topic.id).copied().unwrap_or(0);
                        topic.bytes = topic.bytes.min(present);
                    }
                    _ => {}
                }
                Change::PutState(Arc::new(state))
            }
            // A header goes with its body. An outcome answers for the old id alone, and a
            // replaced record was kept for a query that is over.
            Item::Header(_) | Item::Outcome(_) | Item::Record(_, Some(_)) => return Ok(None),
        }))
    };
    let source = |keep: &mut dyn FnMut(Change) -> Result<()>| {
        let mut visit = |item| to_change(item)?.map_or(Ok(()), &mut *keep);
        file.walk(&mut |_| {}, &mut visit).map(drop)
    };
    copy::fill(source, target, show).map(|_| new)
}
