//! What transactions will do to keyed records, so that each of their deltas is sure to merge.
//!
//! A commit may come in any order with others, and after a prepare it cannot be refused. So a
//! write is refused when it is published if, in some order, a pending delta might not fit. And
//! room on disk is kept for the largest record that a transaction could meet.

use std::{cell::OnceCell, rc::Rc};

use atmiq_proto::{
    format::record,
    model::{BufferType, Content, ErrorKind, Headers, Name, Publication, Result, Serial, invalid},
};
use bytes::Bytes;

use super::records::Draft;
use crate::{
    core::{Core, Share, cost_of_row, stored_size},
    hash::HashMap,
    parts::topics::{Entry, Payload},
};

/// With its entries in the indexes.
const CLAIM_FOOTPRINT: usize = 1024;

/// A record, or a delta.
#[derive(Clone)]
pub(super) struct Version {
    buffer_type: BufferType,
    pub data: Bytes,
    headers: Headers,
    has_fields: OnceCell<bool>,
}

impl Version {
    fn new(buffer_type: BufferType, data: Bytes, headers: &Headers) -> Self {
        Self {
            buffer_type,
            data,
            headers: headers.clone(),
            has_fields: OnceCell::new(),
        }
    }

    fn size(&self) -> usize {
        stored_size(&self.data, &self.headers)
    }

    fn is_ubf(&self) -> bool {
        self.buffer_type == BufferType::Ubf
    }

    /// Whether it merges with any other of its format that has fields.
    fn has_fields(&self, core: &Core) -> bool {
        *self
            .has_fields
            .get_or_init(|| self.merged(core, self).is_ok())
    }

    pub fn check(&self, core: &Core) -> Result<()> {
        core.check_content(&Content::new(self.buffer_type, self.data.clone()))
    }

    pub fn merged(&self, core: &Core, delta: &Self) -> Result<Self> {
        if self.is_ubf() != delta.is_ubf() {
            return Err(invalid(
                "the delta and its record have different buffer types",
            ));
        }
        // Both are parsed, and the result is written.
        core.budget.scan(3 * (self.data.len() + delta.data.len()));
        let data = record::merge(delta.buffer_type, &self.data, &delta.data)?;
        Ok(Self::new(delta.buffer_type, data.into(), &delta.headers))
    }
}

impl From<&Entry> for Version {
    fn from(entry: &Entry) -> Self {
        Self::new(entry.buffer_type, entry.data.clone(), &entry.headers)
    }
}

impl From<&Publication> for Version {
    fn from(publication: &Publication) -> Self {
        Self::new(
            publication.buffer_type,
            publication.data.clone(),
            &publication.headers,
        )
    }
}

/// What one transaction does to one key.
#[derive(Clone, Default)]
struct Claim {
    /// Its deltas that come before any whole record of its own, merged into one.
    delta: Option<Version>,
    /// The most that they add to a record, after any one of them.
    growth: usize,
    /// What it leaves, once it has published a whole record.
    whole: Option<Version>,
    /// What its last publication made of the record as that then stood.
    last: Option<Payload>,
    /// How many times its commit writes the record that it meets.
    copies: u64,
    /// The size of that record for which it has room.
    assumed_size: usize,
    memory: Option<Rc<Share>>,
}

impl Claim {
    /// A whole record is its publication's own bytes, but what a delta has made is not.
    fn footprint(&self, publication: &Publication) -> usize {
        let delta = self.delta.as_ref().map_or(0, |it| it.data.len());
        let made = self.whole.as_ref().map(|it| &it.data);
        let made = made.or(self.last.as_ref().map(|(_, data, _)| data));
        CLAIM_FOOTPRINT + delta + made.filter(|_| publication.is_delta).map_or(0, Bytes::len)
    }

    fn add(&mut self, core: &Core, publication: &Publication) -> Result<()> {
        let next = Version::from(publication);
        if self.whole.is_none() {
            // It is in the entry that replaces it. What a delta makes of it is an entry and a record.
            self.copies += if publication.is_delta { 3 } else { 1 };
        }
        match (&self.whole, &self.delta) {
            _ if !publication.is_delta => self.whole = Some(next),
            (Some(whole), _) => self.whole = Some(whole.merged(core, &next)?),
            (None, earlier) => {
                let merged = earlier.as_ref().map(|earlier| earlier.merged(core, &next));
                let delta = merged.unwrap_or(Ok(next))?;
                self.growth = self.growth.max(delta.size());
                self.delta = Some(delta);
            }
        }
        Ok(())
    }
}

type ByTransaction = HashMap<Serial, Claim>;

#[derive(Default)]
pub struct Claims {
    /// By topic and key.
    all: HashMap<Name, HashMap<String, ByTransaction>>,
    /// The room on disk that each transaction has been promised for its publications.
    pub room: HashMap<Serial, u64>,
}

impl Claims {
    fn on(&self, publication: &Publication) -> Option<&ByTransaction> {
        let key = publication.key.as_ref()?;
        self.all.get(&publication.topic)?.get(key)
    }

    fn own(&self, transaction: Serial, publication: &Publication) -> Option<&Claim> {
        self.on(publication)?.get(&transaction)
    }

    fn entry(&mut self, transaction: Serial, publication: &Publication) -> Option<&mut Claim> {
        let key = publication.key.clone()?;
        let keys = self.all.entry(publication.topic.clone()).or_default();
        Some(keys.entry(key).or_default().entry(transaction).or_default())
    }

    pub fn has_whole(&self, transaction: Serial, publication: &Publication) -> bool {
        (self.own(transaction, publication)).is_some_and(|claim| claim.whole.is_some())
    }

    pub fn has_any_on(&self, topic: &Name) -> bool {
        self.all.contains_key(topic)
    }

    /// For a publication that was accepted before.
    pub fn restore(&mut self, core: &Core, transaction: Serial, publication: &Publication) {
        if let Some(claim) = self.entry(transaction, publication) {
            // Format 1 accepted deltas that do not merge. Their commit deals with them.
            _ = claim.add(core, publication);
            claim.memory = Some(Share::of(core, claim.footprint(publication)).into());
        }
    }

    /// Notes room that has been secured for a transaction, or that it had before a restart.
    pub fn promise(&mut self, core: &mut Core, transaction: Serial, room: u64) {
        core.transactions.work_mut(transaction).cost_to_end += room;
        *self.room.entry(transaction).or_default() += room;
    }

    /// The least room that a publication takes.
    pub fn room_for(core: &Core, publication: &Publication) -> u64 {
        Draft::new(core, publication, None, None).disk_cost()
    }

    pub fn release(&mut self, transaction: Serial, publication: &Publication) {
        if let Some(key) = &publication.key
            && let Some(keys) = self.all.get_mut(&publication.topic)
            && let Some(claims) = keys.get_mut(key)
        {
            claims.remove(&transaction);
            if claims.is_empty() {
                keys.remove(key);
            }
            if keys.is_empty() {
                self.all.remove(&publication.topic);
            }
        }
    }

    /// Refuses a record, from outside any transaction, that could spoil a pending delta.
    pub(super) fn admit(
        &mut self,
        core: &mut Core,
        publication: &Publication,
        merged: Option<&Version>,
    ) -> Result<()> {
        let Some(claims) = self.on(publication) else {
            return Ok(());
        };
        let whole = merged.cloned().unwrap_or_else(|| publication.into());
        check_any_order(core, publication, &[&whole], claims.values().collect())?;
        self.keep_room_for(core, publication, whole.size())
    }

    /// Takes a publication into a transaction. `present` is the key's record.
    pub fn claim(
        &mut self,
        core: &mut Core,
        transaction: Serial,
        publication: &Publication,
        present: Option<&Entry>,
    ) -> Result<()> {
        let earlier = self.own(transaction, publication).cloned();
        let mut own = earlier.clone().unwrap_or_default();
        let mut data = publication.data.clone();
        if publication.key.is_some() {
            own.add(core, publication)?;
            data = self.check(core, (transaction, &own), publication, present)?;
        }
        // A delta counts as the record that it makes.
        let size = data.len().max(publication.data.len()) + publication.headers.size();
        (core.transactions).check_room(&core.config, Some(transaction), size as u32)?;
        let last = own.last.replace((
            publication.buffer_type,
            data.clone(),
            publication.headers.clone(),
        ));
        let previous = last.or(present.map(Entry::body));
        let room = Draft::new(core, publication, Some(data), previous).disk_cost();
        if publication.key.is_some() {
            own.memory = Some(Share::take(core, own.footprint(publication))?.into());
        }
        core.check_disk_room(room)?;

        let present_size = present.map_or(0, |record| stored_size(&record.data, &record.headers));
        own.assumed_size = match &earlier {
            Some(earlier) if earlier.whole.is_some() => earlier.assumed_size,
            Some(earlier) => earlier.assumed_size.min(present_size),
            None => present_size,
        };
        if let Some(claim) = self.entry(transaction, publication) {
            *claim = own;
        }
        if let Err(no_room) = self.keep_room_for(core, publication, present_size) {
            match earlier.zip(self.entry(transaction, publication)) {
                Some((earlier, claim)) => *claim = earlier,
                None => self.release(transaction, publication),
            }
            return Err(no_room);
        }
        core.transactions
            .work_mut(transaction)
            .add_item(size as u64, 0);
        self.promise(core, transaction, room);
        Ok(())
    }

    /// Gives what a transaction's claim makes of `present`, if it fits with those of others.
    fn check(
        &self,
        core: &Core,
        (transaction, own): (Serial, &Claim),
        publication: &Publication,
        present: Option<&Entry>,
    ) -> Result<Bytes> {
        let others = self.on(publication).into_iter().flatten();
        let others = others.filter(|&(&other, _)| other != transaction);
        let mut rivals: Vec<_> = others.map(|(_, claim)| claim).collect();
        if let Some(whole) = &own.whole {
            whole.check(core)?;
            check_any_order(core, publication, &[whole], rivals)?;
            return Ok(whole.data.clone());
        }
        let delta = own
            .delta
            .as_ref()
            .expect("it has published one or the other");
        let present = present.map(Version::from);
        let merged = present.as_ref().map(|record| record.merged(core, delta));
        let merged = merged.transpose()?.unwrap_or_else(|| delta.clone());
        merged.check(core)?;
        if !rivals.is_empty() {
            let wholes = rivals.iter().filter_map(|rival| rival.whole.as_ref());
            let records: Vec<_> = wholes.chain(&present).collect();
            rivals.push(own);
            check_any_order(core, publication, &records, rivals)?;
        }
        Ok(merged.data)
    }

    /// Gives each claim on the key room for the largest record that it could meet, now that there
    /// is one of this size.
    fn keep_room_for(
        &mut self,
        core: &mut Core,
        publication: &Publication,
        size: usize,
    ) -> Result<()> {
        let keys = self.all.get_mut(&publication.topic);
        let Some(claims) = keys
            .zip(publication.key.as_ref())
            .and_then(|(all, key)| all.get_mut(key))
        else {
            return Ok(());
        };
        core.budget.step(claims.len());
        let has_rivals = claims.len() > 1;
        let wholes = claims.values().filter_map(|claim| claim.whole.as_ref());
        let largest = (wholes.filter(|_| has_rivals)).fold(size, |most, it| most.max(it.size()));
        let growth: usize = claims.values().map(|claim| claim.growth).sum();
        let met_by = |claim: &Claim| (largest + growth - claim.growth).max(claim.assumed_size);
        let lack = |claim: &Claim| {
            claim.copies * (cost_of_row(met_by(claim)) - cost_of_row(claim.assumed_size))
        };
        core.check_disk_room(claims.values().map(lack).sum())?;
        let mut promises = Vec::new();
        for (&transaction, claim) in claims {
            if lack(claim) > 0 && core.transactions.has_work(transaction) {
                promises.push((transaction, lack(claim)));
                claim.assumed_size = met_by(claim);
            }
        }
        (promises.into_iter()).for_each(|(to, room)| self.promise(core, to, room));
        Ok(())
    }
}

/// Whether the deltas of all `claims` are sure to merge into any one of `records`. A merge is
/// no larger than its parts together.
fn check_any_order(
    core: &Core,
    publication: &Publication,
    records: &[&Version],
    claims: Vec<&Claim>,
) -> Result<()> {
    let deltas = claims.iter().filter_map(|claim| claim.delta.as_ref());
    let Some(first) = deltas.clone().next() else {
        return Ok(());
    };
    let largest = records.iter().map(|record| record.data.len()).max();
    let size = largest.unwrap_or(0) + claims.iter().map(|claim| claim.growth).sum::<usize>();
    let mut all = deltas.chain(records.iter().copied());
    let problem = if size as u64 > core.config.max_message_size {
        "together they could pass max_message_size"
    } else if !all.all(|one| one.is_ubf() == first.is_ubf() && one.has_fields(core)) {
        "the two would not merge"
    } else {
        return Ok(());
    };
    Err(ErrorKind::Conflict.because(format!(
        "another transaction is changing that record of topic {}, and {problem}; try again \
         when it has ended",
        publication.topic
    )))
}
