//! What is remembered under a publisher's name, so that it can send again without doubling.

use std::collections::BTreeSet;

use atmiq_proto::{
    model::{Author, Bookmark, ErrorKind, Name, Result, Serial, Stats},
    wire::StreamReply,
};

use crate::{
    core::{Caller, Core},
    hash::HashMap,
    parts::topics::PublisherRecord,
    record::{Change, StateRecord},
};

const MAX_PUBLISHERS: usize = 100_000;

/// A record that has no room of its own is charged a step for so many bytes, which keeps those of
/// one turn within the store's reserve.
const RESERVE_BYTES_PER_STEP: u64 = 64;

#[derive(Default)]
pub struct Publishers {
    by_name: HashMap<Name, PublisherRecord>,
    /// Written once for each batch.
    changed: BTreeSet<Name>,
}

/// A stream as a publisher.
pub struct Writer {
    pub name: Option<Name>,
    /// Of its last publish or delete.
    pub position: Option<Serial>,
    /// Of the write at hand.
    pub fingerprint: u32,
    /// Until a write of the frame at hand has been recorded.
    pub has_new_frame: bool,
    /// Until a write since the logon has been recorded.
    new_author: Option<Author>,
}

impl Publishers {
    pub fn restore(&mut self, record: PublisherRecord) {
        self.by_name.insert(record.name.clone(), record);
    }

    pub fn seal(&mut self, core: &mut Core) {
        for name in std::mem::take(&mut self.changed) {
            core.put_state(StateRecord::Publisher(self.by_name[&name].clone()));
        }
    }

    pub fn get(&self, name: &Name) -> Option<&PublisherRecord> {
        self.by_name.get(name)
    }

    pub fn log_on(
        &self,
        core: &Core,
        name: Option<Name>,
        author: Author,
    ) -> Result<(Writer, StreamReply)> {
        let known = name.as_ref().and_then(|name| self.get(name));
        if name.is_some() && known.is_none() && self.by_name.len() >= MAX_PUBLISHERS {
            return Err(
                ErrorKind::Full.because(format!("there are {MAX_PUBLISHERS} publishers already"))
            );
        }
        let position = known.and_then(|known| known.position);
        let reply = StreamReply::LoggedOn {
            sequence: known.map_or(0, |known| known.sequence),
            bookmark: position.map(|position| Bookmark::new(core.meta.store, position)),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            outcomes: (known.map(|known| known.outcomes.clone())).unwrap_or_default(),
            history: known.map(|known| known.history.clone()).unwrap_or_default(),
        };
        let writer = Writer {
            name,
            position,
            fingerprint: 0,
            has_new_frame: false,
            new_author: Some(author),
        };
        Ok((writer, reply))
    }

    pub fn check_new(&self, writer: &Writer, sequence: Option<u64>) -> Result<()> {
        let known = writer.name.as_ref().and_then(|name| self.get(name));
        match sequence.zip(known.map(|known| known.sequence)) {
            Some((sequence, last)) if sequence <= last => Err(ErrorKind::Duplicate.because(
                format!("sequence id {sequence} is a duplicate: the last was {last}"),
            )),
            _ => Ok(()),
        }
    }

    /// A refusal uses its sequence id up too, so that it is not sent again for ever.
    pub fn record(
        &mut self,
        core: &mut Core,
        caller: &Caller,
        writer: &mut Writer,
        sequence: u64,
        result: &Result<Option<Stats>>,
    ) {
        let Some(name) = &writer.name else {
            return;
        };
        // On a full disk a refusal adds no name, since any number of them may come.
        if result.is_err() && core.disk.is_full() && !self.by_name.contains_key(name) {
            return;
        }
        let record = (self.by_name.entry(name.clone())).or_insert_with(|| PublisherRecord {
            name: name.clone(),
            sequence: 0,
            position: None,
            outcomes: Default::default(),
            history: Default::default(),
            account: caller.rights.account().clone(),
        });
        if sequence <= record.sequence {
            return;
        }
        if std::mem::take(&mut writer.has_new_frame) {
            let outcomes = std::mem::take(&mut record.outcomes);
            if let Some(author) = writer.new_author.take() {
                record.history.pass_to(author, record.sequence, outcomes);
            }
            record.history.begin_frame(sequence);
        }
        (record.sequence, record.position) = (sequence, writer.position);
        record.history.add(writer.fingerprint);
        record.outcomes.add(sequence, result);
        if self.changed.insert(name.clone()) {
            let cost = Change::PutState(StateRecord::Publisher(record.clone()).into()).disk_cost();
            if core.check_disk_room(cost).is_err() {
                core.budget.step((cost / RESERVE_BYTES_PER_STEP) as usize);
            }
        }
    }
}
