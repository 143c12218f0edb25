//! The signals that end a verb, for verbs that must tidy up first.

use std::fs;

use nix::sys::signal::{SigSet, Signal};

/// Without those that are ignored, as under `nohup`: once blocked, they would arrive.
pub fn endings() -> SigSet {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    let is_heeded = |signal: &Signal| ignored.unwrap_or(0) >> (*signal as i32 - 1) & 1 == 0;
    let all = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM];
    all.into_iter().filter(is_heeded).collect()
}
