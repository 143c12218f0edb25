//! Unacknowledged commands in memory.

use std::collections::VecDeque;

use atmiq_proto::model::{Command, Result, invalid};

use super::PublishStore;

/// A [`PublishStore`] that lasts as long as the value does: across reconnects, not restarts.
#[derive(Debug, Default)]
pub struct MemoryPublishStore {
    pub(super) commands: VecDeque<(u64, Command)>,
    pub(super) last_sequence: u64,
}

impl MemoryPublishStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    pub(super) fn check_rising(&self, sequence: u64) -> Result<()> {
        let last = self.last_sequence;
        if sequence <= last {
            return Err(invalid(format!(
                "sequence id {sequence} is not above the publish store's last, {last}"
            )));
        }
        Ok(())
    }

    pub(super) fn count_through(&self, sequence: u64) -> usize {
        self.commands.partition_point(|(kept, _)| *kept <= sequence)
    }
}

impl PublishStore for MemoryPublishStore {
    fn append(&mut self, sequence: u64, command: &Command) -> Result<()> {
        self.check_rising(sequence)?;
        self.commands.push_back((sequence, command.clone()));
        self.last_sequence = sequence;
        Ok(())
    }

    fn discard_through(&mut self, sequence: u64) -> Result<()> {
        self.commands.drain(..self.count_through(sequence));
        Ok(())
    }

    fn unacknowledged(&mut self) -> Result<Vec<(u64, Command)>> {
        Ok(self.commands.iter().cloned().collect())
    }

    fn last_sequence(&self) -> u64 {
        self.last_sequence
    }
}
