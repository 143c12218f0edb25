//! What transactions will do to keyed records, so that each of their deltas is sure to merge.
//!
//! A commit may come in any order with others, and after a prepare it cannot be refused. So a
//! write is refused when it is published if, in some order, a pending delta might not fit.

use std::cell::OnceCell;

use atmiq_proto::{
    format::record,
    model::{BufferType, Content, ErrorKind, Name, Publication, Result, Serial, invalid},
};
use bytes::Bytes;

use crate::{core::Core, hash::HashMap, parts::topics::Entry};

/// A record, or a delta.
#[derive(Clone)]
pub(super) struct Version {
    buffer_type: BufferType,
    pub data: Bytes,
    has_fields: OnceCell<bool>,
}

impl Version {
    fn new(buffer_type: BufferType, data: Bytes) -> Self {
        Self {
            buffer_type,
            data,
            has_fields: OnceCell::new(),
        }
    }

    fn is_ubf(&self) -> bool {
        self.buffer_type == BufferType::Ubf
    }

    /// Whether it merges with any other of its format that has fields.
    fn has_fields(&self) -> bool {
        *self.has_fields.get_or_init(|| self.merged(self).is_ok())
    }

    pub fn check(&self, core: &Core) -> Result<()> {
        core.check_content(&Content::new(self.buffer_type, self.data.clone()))
    }

    pub fn merged(&self, delta: &Self) -> Result<Self> {
        if self.is_ubf() != delta.is_ubf() {
            return Err(invalid(
                "the delta and its record have different buffer types",
            ));
        }
        let data = record::merge(delta.buffer_type, &self.data, &delta.data)?;
        Ok(Self::new(delta.buffer_type, data.into()))
    }
}

impl From<&Entry> for Version {
    fn from(entry: &Entry) -> Self {
        Self::new(entry.buffer_type, entry.data.clone())
    }
}

impl From<&Publication> for Version {
    fn from(publication: &Publication) -> Self {
        Self::new(publication.buffer_type, publication.data.clone())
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
}

impl Claim {
    fn add(&mut self, publication: &Publication) -> Result<()> {
        let next = Version::from(publication);
        match (&self.whole, &self.delta) {
            _ if !publication.is_delta => self.whole = Some(next),
            (Some(whole), _) => self.whole = Some(whole.merged(&next)?),
            (None, earlier) => {
                let merged = earlier.as_ref().map(|earlier| earlier.merged(&next));
                let delta = merged.unwrap_or(Ok(next))?;
                self.growth = self.growth.max(delta.data.len());
                self.delta = Some(delta);
            }
        }
        Ok(())
    }
}

type ByTransaction = HashMap<Serial, Claim>;

/// By topic and key.
#[derive(Default)]
pub struct Claims(HashMap<Name, HashMap<String, ByTransaction>>);

impl Claims {
    fn on(&self, publication: &Publication) -> Option<&ByTransaction> {
        let key = publication.key.as_ref()?;
        self.0.get(&publication.topic)?.get(key)
    }

    fn own(&self, transaction: Serial, publication: &Publication) -> Option<&Claim> {
        self.on(publication)?.get(&transaction)
    }

    fn entry(&mut self, transaction: Serial, publication: &Publication) -> Option<&mut Claim> {
        let key = publication.key.clone()?;
        let keys = self.0.entry(publication.topic.clone()).or_default();
        Some(keys.entry(key).or_default().entry(transaction).or_default())
    }

    pub fn has_whole(&self, transaction: Serial, publication: &Publication) -> bool {
        (self.own(transaction, publication)).is_some_and(|claim| claim.whole.is_some())
    }

    pub fn has_any_on(&self, topic: &Name) -> bool {
        self.0.contains_key(topic)
    }

    /// For a publication that was accepted before.
    pub fn restore(&mut self, transaction: Serial, publication: &Publication) {
        // Format 1 accepted deltas that do not merge. Their commit deals with them.
        _ = (self.entry(transaction, publication)).map(|claim| claim.add(publication));
    }

    pub fn release(&mut self, transaction: Serial, publication: &Publication) {
        if let Some(key) = &publication.key
            && let Some(keys) = self.0.get_mut(&publication.topic)
            && let Some(claims) = keys.get_mut(key)
        {
            claims.remove(&transaction);
            if claims.is_empty() {
                keys.remove(key);
            }
            if keys.is_empty() {
                self.0.remove(&publication.topic);
            }
        }
    }

    /// Refuses a record, from outside any transaction, that could spoil a pending delta.
    pub(super) fn check_unclaimed(
        &self,
        core: &Core,
        publication: &Publication,
        merged: Option<&Version>,
    ) -> Result<()> {
        self.on(publication).map_or(Ok(()), |claims| {
            let whole = merged.cloned().unwrap_or_else(|| publication.into());
            check_any_order(core, publication, &[&whole], claims.values().collect())
        })
    }

    /// `present` is the key's record, for a delta that will merge with it.
    pub fn claim(
        &mut self,
        core: &Core,
        transaction: Serial,
        publication: &Publication,
        present: Option<&Entry>,
    ) -> Result<()> {
        if publication.key.is_none() {
            return Ok(());
        }
        let mut own = (self.own(transaction, publication).cloned()).unwrap_or_default();
        own.add(publication)?;
        let others = self.on(publication).into_iter().flatten();
        let others = others.filter(|&(&other, _)| other != transaction);
        let mut rivals: Vec<_> = others.map(|(_, claim)| claim).collect();
        if let Some(whole) = &own.whole {
            whole.check(core)?;
            check_any_order(core, publication, &[whole], rivals)?;
        } else if let Some(delta) = &own.delta {
            let present = present.map(Version::from);
            let merged = present.as_ref().map(|record| record.merged(delta));
            merged.transpose()?.as_ref().unwrap_or(delta).check(core)?;
            if !rivals.is_empty() {
                let wholes = rivals.iter().filter_map(|rival| rival.whole.as_ref());
                let records: Vec<_> = wholes.chain(&present).collect();
                rivals.push(&own);
                check_any_order(core, publication, &records, rivals)?;
            }
        }
        if let Some(claim) = self.entry(transaction, publication) {
            *claim = own;
        }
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
    } else if !all.all(|one| one.is_ubf() == first.is_ubf() && one.has_fields()) {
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
