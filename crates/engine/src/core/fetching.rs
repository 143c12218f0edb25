//! Bodies that the store would have to wait for. They are read beside the loop, and while a queue
//! is read in order, ahead of its readers.

use std::sync::Arc;

use atmiq_proto::model::Serial;

use super::{Core, Event};
use crate::{
    hash::HashMap,
    record::{Body, BodySource, QueueId},
};

/// A window of read-ahead doubles each time that a reader reaches the one before.
const FIRST_WINDOW: usize = 4;
const LARGEST_WINDOW: usize = 512;
const BYTES_PER_WINDOW: u64 = 4 << 20;

/// Bodies that are at hand are read in a run, since the first costs as much as ten more.
const RUN: usize = 32;
const BYTES_PER_RUN: u64 = 64 << 10;

/// Nothing is read ahead beyond this, and what has not been used is dropped to make room.
const MAX_BYTES: u64 = 32 << 20;
const BYTES_PER_ENTRY: u64 = 512;

enum Stage {
    Asked,
    Came(Arc<Body>),
    /// A read that waits will find out why.
    Missed,
}

struct Fetch {
    stage: Stage,
    bytes: u64,
    /// How many to read ahead when a reader gets here.
    next_window: usize,
}

#[derive(Default)]
pub(crate) struct Fetches {
    all: HashMap<Serial, Fetch>,
    bytes: u64,
    /// Those that the engine's caller has yet to hear of.
    pub wanted: Vec<Serial>,
}

impl Fetches {
    pub(super) fn take(&mut self, message: Serial) -> Option<Arc<Body>> {
        let fetch = self.all.remove(&message)?;
        self.bytes -= fetch.bytes;
        match fetch.stage {
            Stage::Came(body) => Some(body),
            Stage::Asked | Stage::Missed => None,
        }
    }

    /// Keeps a body that has been taken, and is about to be needed again.
    pub(super) fn put_back(&mut self, message: Serial, body: Arc<Body>) {
        let size = body.content.data.len() as u32;
        self.add(message, size, Stage::Came(body), 0);
    }

    fn add(&mut self, message: Serial, size: u32, stage: Stage, next_window: usize) {
        if matches!(stage, Stage::Asked) {
            self.wanted.push(message);
        }
        let bytes = weight(size);
        self.bytes += bytes;
        let fetch = Fetch {
            stage,
            bytes,
            next_window,
        };
        self.all.insert(message, fetch);
    }

    fn make_room(&mut self, is_kept: impl Fn(Serial) -> bool) {
        if self.bytes > MAX_BYTES - BYTES_PER_WINDOW {
            (self.all).retain(|&serial, it| matches!(it.stage, Stage::Asked) || is_kept(serial));
            self.bytes = self.all.values().map(|fetch| fetch.bytes).sum();
        }
    }
}

fn weight(size: u32) -> u64 {
    u64::from(size) + BYTES_PER_ENTRY
}

impl Core {
    /// Whether [`Core::load_body`] can be called for these messages without holding up the loop.
    /// If not, they are being read, and [`Event::Fetched`] will come.
    pub(crate) fn has_bodies(&mut self, messages: &[Serial], source: &mut dyn BodySource) -> bool {
        let (mut has_all, mut has_read, mut window) = (true, false, 0);
        for &message in messages {
            if self.resident.contains_key(&message) {
                continue;
            }
            if let Some(fetch) = self.fetches.all.get_mut(&message) {
                has_all &= !matches!(fetch.stage, Stage::Asked);
                window = window.max(std::mem::take(&mut fetch.next_window));
                continue;
            }
            if !std::mem::replace(&mut has_read, true) {
                self.fetches.make_room(|serial| messages.contains(&serial));
            }
            let stage = match source.body_at_hand(message) {
                Some(Ok(body)) => Stage::Came(Arc::new(body)),
                Some(Err(_)) => Stage::Missed,
                None => {
                    (has_all, window) = (false, window.max(FIRST_WINDOW));
                    Stage::Asked
                }
            };
            (self.fetches).add(message, self.messages[&message].size, stage, 0);
        }
        if let Some(&first) = messages.first().filter(|_| window > 0 || has_read) {
            let queue = self.messages[&first].queue;
            match window {
                _ if self.catalog.queue(queue).first_ready() != Some(first) => {}
                0 => self.read_run(queue, source),
                _ => self.read_ahead(queue, window.max(messages.len())),
            }
        }
        has_all
    }

    fn read_run(&mut self, queue: QueueId, source: &mut dyn BodySource) {
        let most_bytes = (self.fetches.bytes + BYTES_PER_RUN).min(MAX_BYTES / 2);
        for message in self.catalog.queue(queue).ready().take(RUN) {
            let size = self.messages[&message].size;
            if self.fetches.all.contains_key(&message) {
                continue;
            }
            let is_wanted = !self.resident.contains_key(&message)
                && self.fetches.bytes + weight(size) <= most_bytes;
            let Some(Ok(body)) = is_wanted.then(|| source.body_at_hand(message)).flatten() else {
                return;
            };
            (self.fetches).add(message, size, Stage::Came(Arc::new(body)), 0);
        }
    }

    fn read_ahead(&mut self, queue: QueueId, window: usize) {
        let fetches = &mut self.fetches;
        let most_bytes = (fetches.bytes + BYTES_PER_WINDOW).min(MAX_BYTES);
        let (mut left, mut next_window) = (window, (2 * window).min(LARGEST_WINDOW));
        for message in self.catalog.queue(queue).ready().take(3 * LARGEST_WINDOW) {
            if fetches.all.contains_key(&message) || self.resident.contains_key(&message) {
                continue;
            }
            let size = self.messages[&message].size;
            if left == 0 || fetches.bytes >= most_bytes || fetches.bytes + weight(size) > MAX_BYTES
            {
                break;
            }
            left -= 1;
            fetches.add(
                message,
                size,
                Stage::Asked,
                std::mem::take(&mut next_window),
            );
        }
    }

    /// `bodies` are those of `asked` that could be read.
    pub(crate) fn receive_bodies(&mut self, asked: &[Serial], bodies: Vec<(Serial, Body)>) {
        let all = &mut self.fetches.all;
        for (serial, body) in bodies {
            (all.entry(serial)).and_modify(|fetch| fetch.stage = Stage::Came(Arc::new(body)));
        }
        for serial in asked {
            if let Some(fetch) = all
                .get_mut(serial)
                .filter(|it| matches!(it.stage, Stage::Asked))
            {
                fetch.stage = Stage::Missed;
            }
        }
        self.events.emit(Event::Fetched);
    }
}
