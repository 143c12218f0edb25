//! Transactions that are too large to end in one turn.
//!
//! As such a transaction grows, its messages go to the store in chunks, each with a record that
//! lists them. A start undoes every chunk that no manifest names, so writing the manifest is the
//! whole commit. The chunks are then worked off one at a time, while their queues are held.

use std::collections::BTreeMap;

use atmiq_proto::model::Serial;
use serde::{Deserialize, Serialize};

use super::{Core, State, Timer, Work, holds};
use crate::{
    record::{Change, QueueId, StateRecord},
    test_mode,
};

/// The most messages in a chunk, and the room on disk at which it takes no more.
const CHUNK: (usize, u64) = (512, 1 << 20);
const SMALL_CHUNK: (usize, u64) = (1, 16 << 10);

/// How many chunks' worth a transaction may keep in memory alone.
const LOOSE_CHUNKS: usize = 4;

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
}

impl ManifestRecord {
    pub fn key(transaction: Serial) -> String {
        format!("manifest {}", transaction.0)
    }
}

pub(super) struct Chunk {
    /// Of its record. It has none if all its messages are volatile.
    serial: Option<Serial>,
    pub enqueued: Vec<Serial>,
    pub dequeued: Vec<Serial>,
}

/// How many messages were enqueued and dequeued in each queue.
pub(crate) type Tally = BTreeMap<QueueId, [u64; 2]>;

/// The part of a transaction's work that is in chunks.
#[derive(Default)]
pub(super) struct Chunks {
    pub all: Vec<Chunk>,
    pub tally: Tally,
}

impl Chunks {
    fn stored(&self) -> impl Iterator<Item = Serial> {
        self.all.iter().filter_map(|chunk| chunk.serial)
    }

    pub fn has_stored(&self) -> bool {
        self.stored().next().is_some()
    }

    pub fn absorb(&mut self, other: Self) {
        self.all.extend(other.all);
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

/// Makes one chunk, if the transaction is still at work. On a full disk it stays as it is.
pub(super) fn spill(core: &mut Core, transaction: Serial) {
    let Some(open) = core.transactions.get_mut(&transaction) else {
        return;
    };
    let work = &mut open.work;
    work.will_spill = false;
    if work.is_stored || !work.is_oversized() || core.disk.is_full() {
        return;
    }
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
        if core.secure(std::slice::from_ref(&change)).is_err() {
            return;
        }
        core.batch.push(change);
    }
    let cost_before = core.batch.disk_cost();
    (enqueued.iter()).for_each(|&message| core.store_message(message));
    let stored_cost = core.batch.disk_cost() - cost_before;
    let work = core.transactions.work_mut(transaction);
    work.cost_to_store = work.cost_to_store.saturating_sub(stored_cost);
    work.enqueued.drain(..enqueued.len());
    work.dequeued.drain(..dequeued.len());
    let chunks = chunks_of(
        core,
        Chunk {
            serial,
            enqueued,
            dequeued,
        },
    );
    core.transactions
        .work_mut(transaction)
        .chunks
        .absorb(chunks);
    spill_if_oversized(core, transaction);
}

fn chunks_of(core: &Core, chunk: Chunk) -> Chunks {
    let mut tally = Tally::new();
    add_to_tally(core, &mut tally, [&chunk.enqueued, &chunk.dequeued]);
    let all = vec![chunk];
    Chunks { all, tally }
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

pub(super) fn store_manifest(
    core: &mut Core,
    transaction: Serial,
    chunks: Vec<Serial>,
    is_committed: bool,
) {
    if !chunks.is_empty() {
        let record = ManifestRecord {
            transaction,
            chunks,
            is_committed,
        };
        core.put_state(StateRecord::Manifest(record));
    }
}

/// Keeps a start from undoing the chunks of work that is being prepared or withheld.
pub(super) fn keep_chunks(core: &mut Core, transaction: Serial) {
    let chunks = core
        .transactions
        .work_mut(transaction)
        .chunks
        .stored()
        .collect();
    store_manifest(core, transaction, chunks, false);
}

/// Decides the fate of the chunks, and holds all the work's queues until they have followed.
/// The caller ends the rest of the work.
pub(super) fn end_chunks(core: &mut Core, transaction: Serial, work: &mut Work, is_commit: bool) {
    if work.chunks.all.is_empty() {
        return;
    }
    let has_stored = work.chunks.has_stored();
    if is_commit {
        store_manifest(core, transaction, work.chunks.stored().collect(), true);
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
            false => core.undo_for(enqueued, dequeued, true),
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
    let mut unclaimed: BTreeMap<_, _> = chunks.into_iter().map(|it| (it.serial, it)).collect();
    for ManifestRecord {
        transaction,
        chunks,
        is_committed,
    } in manifests
    {
        let own = chunks.iter().filter_map(|serial| unclaimed.remove(serial));
        let own: Vec<_> = own.collect();
        if own.is_empty() || !(is_committed || core.transactions.has_work(transaction)) {
            // Its transaction's record may have been lost to damage. The messages then stay.
            (own.iter()).for_each(|chunk| core.delete_state(ChunkRecord::key(chunk.serial)));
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

fn end_restored(core: &mut Core, transaction: Serial, records: Vec<ChunkRecord>, is_commit: bool) {
    let mut work = Work::default();
    work.chunks = hide_again(core, records);
    end_chunks(core, transaction, &mut work, is_commit);
}

fn hide_again(core: &mut Core, records: Vec<ChunkRecord>) -> Chunks {
    let mut chunks = Chunks::default();
    for ChunkRecord {
        serial,
        mut enqueued,
        mut dequeued,
    } in records
    {
        for (messages, state) in [
            (&mut enqueued, State::Uncommitted),
            (&mut dequeued, State::Locked),
        ] {
            // One may be damaged.
            messages.retain(|message| core.messages.contains_key(message));
            (messages.iter()).for_each(|&message| core.set_state(message, state));
        }
        let serial = Some(serial);
        chunks.absorb(chunks_of(
            core,
            Chunk {
                serial,
                enqueued,
                dequeued,
            },
        ));
    }
    chunks
}
