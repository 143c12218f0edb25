//! A real daemon under a memory cap, against clients that misbehave, limits, and clock steps.

mod clients;
mod clock;
mod counts;
mod memory;
mod sizes;

use std::fs;

use atmiq::{Dequeue, NewMessage, QueueStatus};

use crate::common::{Site, queues::queue, wait_until};

const MIB: usize = 1 << 20;

/// The budgets for requests, replies and calls are 64 MiB each at this size.
const MESSAGE_SIZE: usize = 4 * MIB;
const MEMORY_CAP: usize = 192 * MIB;

/// A daemon that aborts if it takes more than [`MEMORY_CAP`].
fn capped(config: &str) -> Site {
    let site = Site::configured(&format!("max_message_size = {MESSAGE_SIZE}\n{config}"));
    let (rlim_cur, rlim_max) = (MEMORY_CAP as u64, MEMORY_CAP as u64);
    let cap = libc::rlimit { rlim_cur, rlim_max };
    // SAFETY: the limit outlives the call, and the process is this test's child.
    let result = unsafe {
        libc::prlimit(
            site.pid().as_raw(),
            libc::RLIMIT_DATA,
            &cap,
            std::ptr::null_mut(),
        )
    };
    assert_eq!(result, 0);
    site
}

fn status(site: &Site, name: &str) -> QueueStatus {
    let mut queues = site.client().queues().unwrap().into_iter();
    queues.find(|queue| queue.queue.as_str() == name).unwrap()
}

fn volatile(data: impl Into<bytes::Bytes>) -> NewMessage {
    let mut message = NewMessage::new(data);
    message.durability = Some(atmiq::Durability::Volatile);
    message
}

/// Sends a message of `len` bytes through the daemon and back, as a new client.
#[track_caller]
fn assert_serves(site: &Site, len: usize) {
    let (mut client, body) = (site.client(), vec![7; len]);
    client
        .enqueue(&queue("PROBE"), volatile(body.clone()))
        .unwrap();
    let message = client.dequeue(&queue("PROBE"), Dequeue::default());
    assert!(message.unwrap().content.data == body);
}

/// A figure of the daemon's in bytes, such as `VmHWM`.
fn memory(site: &Site, key: &str) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", site.pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with(key)).unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<usize>()
        .unwrap()
        << 10
}

/// What a daemon holds of the system's, apart from memory.
#[derive(PartialEq)]
struct Footprint {
    descriptors: usize,
    mappings: usize,
}

impl Footprint {
    fn of(site: &Site) -> Self {
        let maps = fs::read_to_string(format!("/proc/{}/maps", site.pid())).unwrap();
        Self {
            descriptors: fs::read_dir(format!("/proc/{}/fd", site.pid()))
                .unwrap()
                .count(),
            mappings: maps.matches("memfd:atmiq").count(),
        }
    }

    #[track_caller]
    fn await_return(&self, site: &Site) {
        wait_until(|| Self::of(site) == *self);
    }
}
