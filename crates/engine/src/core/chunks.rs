//! Transactions that are too large to end in one turn.
//!
//! As such a transaction grows, its messages go to the store in chunks, each with a record that
//! lists them. A start undoes every chunk that no manifest names, so writing the manifest is the
//! whole commit. The chunks are then worked off one at a time, while their queues are held.
//!
//! A full disk has no room for those records. What is dequeued meanwhile is chunked in memory, and
//! the manifest itself lists it, in runs.

use std::collections::BTreeMap;

use atmiq_proto::model::{ErrorKind, Result, Serial, TransactionId};
use serde::{Deserialize, Serialize};

use super::{
    Core, State, Timer, Work, holds,
    retry::Rejections,
    runs::{Run, Runs, serials_in},
};
use crate::{
    record::{Change, QueueId, StateRecord},
    test_mode,
};

/// The most messages in a chunk, and the room on disk at which it takes no more.
const CHUNK: (usize, u64) = (512, 1 << 20);
const SMALL_CHUNK: (usize, u64) = (1, 16 << 10);

/// How many chunks' worth a transaction may keep in memory alone.
const LOOSE_CHUNKS: usize = 4;

/// So many fit the store's reserve, and take a millisecond or two to write.
const MAX_RUNS: usize = 1 << 16;

fn chunk_limits() -> (usize, u64) {
    match test_mode::has_small_limits() {
        true => SMALL_CHUNK,
        false => CHUNK,
    }
}

/// Some of a transaction's messages. Those that it enqueued are stored, and hidden.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ChunkRecord {
    pub serial: Serial,
    pub enqueued: Vec<Serial>,
    pub dequeued: Vec<Serial>,
}

impl ChunkRecord {
    pub fn key(serial: Serial) -> String {
        format!("chunk {}", serial.0)
    }
}

/// The chunks of a transaction that has committed, or that is prepared or withheld.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ManifestRecord {
    pub transaction: Serial,
    pub chunks: Vec<Serial>,
    pub is_committed: bool,
    /// Those that no chunk's record lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dequeued: Vec<Run>,
}

impl ManifestRecord {
    pub fn key(transaction: Serial) -> String {
        format!("manifest {}", transaction.0)
    }
}

pub(super) struct Chunk {
    /// Of its record. It has none if all its messages are volatile, or the disk was full.
    serial: Option<Serial>,
    pub enqueued: Vec<Serial>,
    pub dequeued: Vec<Serial>,
}

impl From<ChunkRecord> for Chunk {
    fn from(record: ChunkRecord) -> Self {
        Self {
            serial: Some(record.serial),
            enqueued: record.enqueued,
            dequeued: record.dequeued,
        }
    }
}

/// How many messages were enqueued and dequeued in each queue.
pub(crate) type Tally = BTreeMap<QueueId, [u64; 2]>;

/// The part of a transaction's work that is in chunks.
#[derive(Default)]
pub(super) struct Chunks {
    pub all: Vec<Chunk>,
    pub tally: Tally,
    /// The stored messages of those that have no record.
    unlisted: Runs,
}

impl Chunks {
    fn stored(&self) -> impl Iterator<Item = Serial> {
        self.all.iter().filter_map(|chunk| chunk.serial)
    }

    pub fn has_stored(&self) -> bool {
        self.stored().next().is_some() || !self.unlisted.all.is_empty()
    }

    /// At most how many numbers its manifest has.
    pub fn listed_len(&self) -> usize {
        self.all.len() + self.unlisted.all.len()
    }

    fn manifest(&self, transaction: Serial, is_committed: bool) -> Option<StateRecord> {
        self.has_stored().then(|| {
            StateRecord::Manifest(ManifestRecord {
                transaction,
                chunks: self.stored().collect(),
                is_committed,
                dequeued: self.unlisted.all.clone(),
            })
        })
    }

    pub fn absorb(&mut self, other: Self) {
        self.all.extend(other.all);
        self.unlisted.extend(serials_in(&other.unlisted.all));
        for (queue, [enqueued, dequeued]) in other.tally {
            let counts = self.tally.entry(queue).or_default();
            *counts = [counts[0] + enqueued, counts[1] + dequeued];
        }
    }
}

/// A transaction that has ended, and whose chunks have yet to follow.
pub(super) struct Ending {
    /// The last goes first.
    pub chunks: Vec<Chunk>,
    is_commit: bool,
    has_manifest: bool,
    held: Vec<QueueId>,
    rejections: Rejections,
}

impl Work {
    fn is_oversized(&self) -> bool {
        let (len, cost) = chunk_limits();
        let loose = self.enqueued.len() + self.dequeued.len();
        loose > LOOSE_CHUNKS * len || (loose > 1 && self.cost_to_store > LOOSE_CHUNKS as u64 * cost)
    }
}

/// Follows an addition to a transaction's work.
pub(super) fn spill_if_oversized(core: &mut Core, transaction: Serial) {
    let work = core.transactions.work_mut(transaction);
    if work.is_oversized() && !work.is_stored && !std::mem::replace(&mut work.will_spill, true) {
        core.timers.set(core.now.tick, Timer::Spill(transaction));
    }
}

/// Stands in for the timers while a wide batch stops them. The request's reply then waits for the
/// batch, so a large transaction grows at the pace of the disk, and other clients go on.
pub(crate) fn spill_now(core: &mut Core, id: TransactionId) {
    if let Some(transaction) = core.transactions.live(id) {
        while !core.budget.is_overdrawn() && add_chunk(core, transaction) {}
    }
}

/// Makes one chunk, if the transaction is still at work.
pub(super) fn spill(core: &mut Core, transaction: Serial) {
    if let Some(open) = core.transactions.get_mut(&transaction) {
        open.work.will_spill = false;
        if add_chunk(core, transaction) {
            spill_if_oversized(core, transaction);
        }
    }
}

/// Refuses to let a transaction dequeue more than a full disk could commit.
pub(crate) fn check_room_to_dequeue(core: &Core, transaction: Serial) -> Result<()> {
    let runs = || {
        core.transactions[&transaction]
            .work
            .chunks
            .unlisted
            .all
            .len()
    };
    if core.disk.is_full() && runs() >= MAX_RUNS {
        return Err(ErrorKind::Full.because(
            "the daemon's disk is full, and this transaction can take no more messages; \
             commit it, which makes room",
        ));
    }
    Ok(())
}

/// Says whether one was needed, and could be made.
fn add_chunk(core: &mut Core, transaction: Serial) -> bool {
    let work = &core.transactions[&transaction].work;
    if work.is_stored || !work.is_oversized() {
        return false;
    }
    let chunk = store_chunk(core, transaction).or_else(|| chunk_in_memory(core, transaction));
    let Some(chunks) = chunk.map(|chunk| chunks_of(core, chunk)) else {
        return false;
    };
    (core.transactions.work_mut(transaction).chunks).absorb(chunks);
    true
}

/// Gives `None` if the disk has no room for its record.
fn store_chunk(core: &mut Core, transaction: Serial) -> Option<Chunk> {
    let work = &core.transactions[&transaction].work;
    let (len, cost) = chunk_limits();
    let mut bytes = 0;
    let fitting = work.enqueued.iter().take(len).take_while(|message| {
        let (before, size) = (bytes, core.messages[message].size);
        bytes += u64::from(size);
        before < cost
    });
    let enqueued: Vec<_> = fitting.copied().collect();
    let dequeued = work.dequeued.iter().take(len - enqueued.len());
    let dequeued: Vec<_> = dequeued.copied().collect();
    let record = ChunkRecord {
        serial: core.new_serial(),
        enqueued: core.persistent_among(&enqueued),
        dequeued: core.persistent_among(&dequeued),
    };
    let serial = (record.enqueued.len() + record.dequeued.len() > 0).then_some(record.serial);
    if serial.is_some() {
        let change = Change::PutState(StateRecord::Chunk(record).into());
        core.budget.step((enqueued.len() + dequeued.len()) / 8);
        core.secure(std::slice::from_ref(&change)).ok()?;
        core.batch.push(change);
    }
    let cost_before = core.batch.disk_cost();
    (enqueued.iter()).for_each(|&message| core.store_message(message));
    let stored_cost = core.batch.disk_cost() - cost_before;
    let work = core.transactions.work_mut(transaction);
    work.cost_to_store = work.cost_to_store.saturating_sub(stored_cost);
    work.enqueued.drain(..enqueued.len());
    work.dequeued.drain(..dequeued.len());
    Some(Chunk {
        serial,
        enqueued,
        dequeued,
    })
}

/// Of what needs no record. Stored messages cannot be enqueued on a full disk, so few are left.
fn chunk_in_memory(core: &mut Core, transaction: Serial) -> Option<Chunk> {
    let (len, _) = chunk_limits();
    let work = core.transactions.work_mut(transaction);
    let dequeued = work.dequeued.drain(..len.min(work.dequeued.len()));
    let dequeued: Vec<_> = dequeued.collect();
    core.budget.step(work.enqueued.len() / 8);
    let volatile = (work.enqueued).extract_if(.., |it| !core.messages[it].is_persistent());
    let enqueued: Vec<_> = volatile.take(len - dequeued.len()).collect();
    (enqueued.len() + dequeued.len() > 0).then_some(Chunk {
        serial: None,
        enqueued,
        dequeued,
    })
}

fn chunks_of(core: &Core, chunk: Chunk) -> Chunks {
    let mut chunks = Chunks::default();
    add_to_tally(core, &mut chunks.tally, [&chunk.enqueued, &chunk.dequeued]);
    if chunk.serial.is_none() {
        let mut stored = core.persistent_among(&chunk.dequeued);
        stored.sort_unstable();
        chunks.unlisted.extend(stored);
    }
    chunks.all.push(chunk);
    chunks
}

fn add_to_tally(core: &Core, tally: &mut Tally, sides: [&[Serial]; 2]) {
    for (side, messages) in sides.into_iter().enumerate() {
        for message in messages {
            tally.entry(core.messages[message].queue).or_default()[side] += 1;
        }
        core.budget.step(messages.len().div_ceil(8));
    }
}

pub(crate) fn tally(core: &Core, work: &Work) -> Tally {
    let mut tally = work.chunks.tally.clone();
    add_to_tally(core, &mut tally, [&work.enqueued, &work.dequeued]);
    tally
}

/// Keeps a start from undoing the chunks of work that is being prepared or withheld.
pub(super) fn keep_chunks(core: &mut Core, transaction: Serial) {
    let chunks = &core.transactions.work_mut(transaction).chunks;
    if let Some(manifest) = chunks.manifest(transaction, false) {
        core.put_state(manifest);
    }
}

/// Decides the fate of the chunks, and holds all the work's queues until they have followed.
/// The caller ends the rest of the work.
pub(super) fn end_chunks(core: &mut Core, transaction: Serial, work: &mut Work, is_commit: bool) {
    if work.chunks.all.is_empty() {
        return;
    }
    let has_stored = work.chunks.has_stored();
    if is_commit && let Some(manifest) = work.chunks.manifest(transaction, true) {
        core.put_state(manifest);
    } else if has_stored && work.is_stored {
        core.delete_state(ManifestRecord::key(transaction));
    }
    let held: Vec<_> = tally(core, work).into_keys().collect();
    held.iter().for_each(|&queue| holds::hold(core, queue));
    core.budget.step(held.len() / 8);
    let mut chunks = std::mem::take(&mut work.chunks).all;
    chunks.reverse();
    let ending = Ending {
        chunks,
        is_commit,
        has_manifest: is_commit && has_stored,
        held,
        rejections: work.rejections.clone(),
    };
    core.transactions.endings.insert(transaction, ending);
    core.timers.set(core.now.tick, Timer::Ending(transaction));
}

/// Works off one chunk, or lets some of the queues go.
pub(super) fn go_on_ending(core: &mut Core, transaction: Serial) {
    let endings = &mut core.transactions.endings;
    let mut ending = endings.remove(&transaction).expect("its timer was set");
    if let Some(Chunk {
        serial,
        enqueued,
        dequeued,
    }) = ending.chunks.pop()
    {
        match ending.is_commit {
            true => core.apply_to(enqueued, dequeued, true),
            false => core.undo_for(enqueued, dequeued, true, &ending.rejections),
        }
        serial.inspect(|&serial| core.delete_state(ChunkRecord::key(serial)));
    }
    if ending.chunks.is_empty() {
        // All of it is in place, so it does not matter which queue is read first.
        let kept = ending.held.len().saturating_sub(CHUNK.0);
        core.budget.step(ending.held.len() - kept);
        ending
            .held
            .drain(kept..)
            .for_each(|queue| holds::let_go(core, queue));
    }
    if !ending.chunks.is_empty() || !ending.held.is_empty() {
        core.transactions.endings.insert(transaction, ending);
        core.timers.set(core.now.tick, Timer::Ending(transaction));
    } else if ending.has_manifest {
        core.delete_state(ManifestRecord::key(transaction));
    }
}

/// Comes after the messages, and all prepared and withheld work.
pub(crate) fn restore_chunks(
    core: &mut Core,
    chunks: Vec<ChunkRecord>,
    manifests: Vec<ManifestRecord>,
) {
    let mut unclaimed: BTreeMap<_, _> = chunks
        .into_iter()
        .map(|it| (it.serial, Chunk::from(it)))
        .collect();
    for ManifestRecord {
        transaction,
        chunks,
        is_committed,
        dequeued,
    } in manifests
    {
        let own = chunks.iter().filter_map(|serial| unclaimed.remove(serial));
        let unlisted = serials_in(&dequeued).filter(|it| core.messages.contains_key(it));
        let unlisted: Vec<_> = unlisted.collect();
        let unlisted = unlisted.chunks(CHUNK.0).map(|dequeued| Chunk {
            serial: None,
            enqueued: Vec::new(),
            dequeued: dequeued.to_vec(),
        });
        let own: Vec<_> = own.chain(unlisted).collect();
        if own.is_empty() || !(is_committed || core.transactions.has_work(transaction)) {
            // Its transaction's record may have been lost to damage. The messages then stay.
            let records = own.iter().filter_map(|chunk| chunk.serial);
            records.for_each(|serial| core.delete_state(ChunkRecord::key(serial)));
            core.delete_state(ManifestRecord::key(transaction));
        } else if is_committed {
            end_restored(core, transaction, own, true);
        } else {
            let chunks = hide_again(core, own);
            core.transactions.work_mut(transaction).chunks = chunks;
        }
    }
    if let Some(&first) = unclaimed.keys().next() {
        // What they dequeued is in its place, as after any restart.
        unclaimed
            .values_mut()
            .for_each(|chunk| chunk.dequeued.clear());
        end_restored(core, first, unclaimed.into_values().collect(), false);
    }
}

fn end_restored(core: &mut Core, transaction: Serial, stored: Vec<Chunk>, is_commit: bool) {
    let mut work = Work::default();
    work.chunks = hide_again(core, stored);
    end_chunks(core, transaction, &mut work, is_commit);
}

fn hide_again(core: &mut Core, stored: Vec<Chunk>) -> Chunks {
    let mut chunks = Chunks::default();
    for mut chunk in stored {
        for (messages, state) in [
            (&mut chunk.enqueued, State::Uncommitted),
            (&mut chunk.dequeued, State::Locked),
        ] {
            // One may be damaged.
            messages.retain(|message| core.messages.contains_key(message));
            (messages.iter()).for_each(|&message| core.set_state(message, state));
        }
        chunks.absorb(chunks_of(core, chunk));
    }
    chunks
}
