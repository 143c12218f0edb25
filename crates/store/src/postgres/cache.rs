//! Bodies that are likely to be asked for soon, since each read is a round trip.

use std::sync::Arc;

use atmiq_engine::{Body, Change};
use atmiq_proto::model::Serial;
use foldhash::HashMap;

const GENERATION_BYTES: usize = 32 << 20;
const LARGEST_BODY: usize = 1 << 20;
const MOST_AHEAD: i64 = 512;

/// Two generations: when the young one is full, the old one is forgotten.
#[derive(Default)]
pub(super) struct Bodies {
    young: HashMap<Serial, Kept>,
    old: HashMap<Serial, Kept>,
    young_bytes: usize,
    /// How many that were read ahead have been asked for since the last read.
    guessed_right: i64,
}

struct Kept {
    body: Arc<Body>,
    is_guess: bool,
}

fn weight(body: &Body) -> usize {
    body.content.size() + body.content.annex.len() + 512
}

impl Bodies {
    pub fn get(&mut self, serial: Serial) -> Option<Body> {
        let kept = (self.young.get_mut(&serial)).or_else(|| self.old.get_mut(&serial))?;
        self.guessed_right += i64::from(std::mem::take(&mut kept.is_guess));
        Some(Body::clone(&kept.body))
    }

    pub fn keep(&mut self, serial: Serial, body: Arc<Body>, is_guess: bool) {
        if weight(&body) > LARGEST_BODY {
            return;
        }
        self.forget(serial);
        if self.young_bytes >= GENERATION_BYTES {
            (self.old, self.young_bytes) = (std::mem::take(&mut self.young), 0);
        }
        self.young_bytes += weight(&body);
        self.young.insert(serial, Kept { body, is_guess });
    }

    pub fn follow(&mut self, changes: &[Change]) {
        for change in changes {
            match change {
                Change::InsertMessage(header, body) => {
                    self.keep(header.serial, Arc::clone(body), false)
                }
                Change::DeleteMessage(serial) => self.forget(*serial),
                _ => {}
            }
        }
    }

    fn forget(&mut self, serial: Serial) {
        self.old.remove(&serial);
        if let Some(kept) = self.young.remove(&serial) {
            self.young_bytes -= weight(&kept.body);
        }
    }

    /// How many to read now. It grows while a queue is read in order, and only then.
    pub fn next_window(&mut self) -> i64 {
        (2 + 2 * std::mem::take(&mut self.guessed_right)).min(MOST_AHEAD)
    }
}
