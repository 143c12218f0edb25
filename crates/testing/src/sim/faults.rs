//! What can go wrong, and when it does.

use std::{collections::BTreeMap, sync::Mutex};

use super::{skewed, trace::Trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    CutDuringIo,
    CutDuringRecovery,
    CutBetweenBatches,
    /// The process dies and the page cache lives.
    Kill,
    FailedRead,
    FailedWrite,
    FailedTruncate,
    /// The pages stay dirty, so a later sync writes them.
    FailedSync,
    /// As on Linux: the pages stay readable, and no later sync writes them.
    ForgetfulSync,
    /// Another program takes the free room.
    FullDisk,
    CleanStop,
    ClockStep,
    /// A client dies with its reply unread.
    LostReply,
}

use Fault::*;

/// Each fault, and how rare it is: up to 2^n of its occasions pass between two.
const RARITIES: [(Fault, u32); 13] = [
    (CutDuringIo, 12),
    (CutDuringRecovery, 12),
    (CutBetweenBatches, 10),
    (Kill, 14),
    (FailedRead, 11),
    (FailedWrite, 12),
    (FailedTruncate, 5),
    (FailedSync, 9),
    (ForgetfulSync, 8),
    (FullDisk, 10),
    (CleanStop, 12),
    (ClockStep, 9),
    (LostReply, 10),
];

impl Fault {
    pub const IO_ERRORS: [Self; 5] = [
        FailedRead,
        FailedWrite,
        FailedTruncate,
        FailedSync,
        ForgetfulSync,
    ];

    pub fn all() -> impl Iterator<Item = Self> {
        RARITIES.into_iter().map(|(fault, _)| fault)
    }

    pub fn is_cut_or_io_fault(self) -> bool {
        !matches!(self, Kill | CleanStop | ClockStep | LostReply)
    }

    fn next_gap(self) -> u64 {
        let rarity = RARITIES.iter().find(|(fault, _)| *fault == self);
        skewed(rarity.expect("all are listed").1)
    }
}

pub type Counts = BTreeMap<Fault, u64>;

/// Gaps are skewed, so that faults come both in bursts and after long calms.
pub struct Schedule {
    countdowns: Mutex<[Option<u64>; RARITIES.len()]>,
    counts: Mutex<Counts>,
    trace: Trace,
}

impl Schedule {
    pub fn new(faults: &[Fault], trace: Trace) -> Self {
        let mut countdowns = [None; RARITIES.len()];
        for &fault in faults {
            countdowns[fault as usize] = Some(fault.next_gap());
        }
        Self {
            countdowns: Mutex::new(countdowns),
            counts: Mutex::default(),
            trace,
        }
    }

    /// Has the fault strike once this many of its occasions have passed.
    pub fn set(&self, fault: Fault, gap: u64) {
        self.countdowns.lock().unwrap()[fault as usize] = Some(gap);
    }

    /// Call it at each occasion for the fault.
    pub fn strikes(&self, fault: Fault) -> bool {
        let Some(left) = &mut self.countdowns.lock().unwrap()[fault as usize] else {
            return false;
        };
        if *left > 0 {
            *left -= 1;
            return false;
        }
        *left = fault.next_gap();
        *self.counts.lock().unwrap().entry(fault).or_default() += 1;
        self.trace.note(|| format!("FAULT {fault:?}"));
        true
    }

    pub fn stop(&self) {
        self.countdowns.lock().unwrap().fill(None);
    }

    pub fn counts(&self) -> Counts {
        self.counts.lock().unwrap().clone()
    }
}
