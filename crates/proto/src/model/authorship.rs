//! What the daemon remembers of a name's recent writes, for a publisher whose reply was lost.
//!
//! A sequence id that the name has passed does not show that a write arrived, since another
//! client may have used the name. So the daemon keeps who wrote each run of ids.

use serde::{Deserialize, Serialize};

use super::{Command, Error, ErrorKind, Numbered, Result, Stats, invalid};

/// Older ones are joined into the first.
const MAX_EARLIER_RUNS: usize = 8;

/// How a publisher's last frame of writes fared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcomes {
    /// Rising sequence ids.
    pub refused: Vec<u64>,
    /// Why the first of them were refused.
    pub causes: Vec<Error>,
    /// Set for a delete, which has a frame to itself.
    pub stats: Option<Stats>,
}

impl Outcomes {
    const MAX_CAUSES: usize = 16;

    pub fn add(&mut self, sequence: u64, outcome: &Result<Option<Stats>>) {
        match outcome {
            Ok(stats) => self.stats = *stats,
            Err(cause) => {
                self.refused.push(sequence);
                if self.causes.len() < Self::MAX_CAUSES {
                    self.causes.push(cause.clone());
                }
            }
        }
    }

    pub fn of(&self, sequence: u64) -> Result<Option<Stats>> {
        let Ok(place) = self.refused.binary_search(&sequence) else {
            return Ok(self.stats);
        };
        let cause = self.causes.get(place).cloned();
        Err(cause.unwrap_or_else(|| invalid("it was refused, in a reply that was lost")))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    /// Several, or whoever wrote under format 1.
    #[default]
    Unknown,
    /// A stream whose publish store has no id.
    Unmarked,
    Store(u64),
}

/// Who wrote a run of sequence ids, and what its last frame held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub author: Author,
    pub frame_from: u64,
    pub digest: u32,
}

/// The ids after those of the run before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub signature: Signature,
    pub through: u64,
    pub outcomes: Outcomes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Authorship {
    pub earlier: Vec<Run>,
    pub latest: Signature,
}

impl Numbered {
    pub fn fingerprint(&self) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&self.sequence.unwrap_or(0).to_le_bytes());
        match &self.command {
            Command::Publish(publication) => {
                hasher.update(publication.topic.as_str().as_bytes());
                hasher.update(&[publication.is_delta.into()]);
                hasher.update(publication.key.as_deref().unwrap_or_default().as_bytes());
                hasher.update(&publication.data);
                hasher.update(publication.headers.as_bytes());
            }
            other => hasher.update(&postcard::to_stdvec(other).unwrap_or_default()),
        }
        hasher.finalize()
    }
}

fn chain(digest: u32, fingerprint: u32) -> u32 {
    crc32fast::hash([digest, fingerprint].map(u32::to_le_bytes).as_flattened())
}

impl Authorship {
    /// A new logon writes. The name had reached `sequence`, with these outcomes.
    pub fn pass_to(&mut self, author: Author, sequence: u64, outcomes: Outcomes) {
        let is_same_store = author == self.latest.author && author != Author::Unmarked;
        if sequence > 0 && !is_same_store {
            self.end_run(sequence, outcomes);
        }
        if self.earlier.len() > MAX_EARLIER_RUNS {
            let oldest = self.earlier.remove(0).signature;
            let joined = &mut self.earlier[0].signature;
            if joined.author != oldest.author {
                joined.author = Author::Unknown;
            }
        }
        self.latest.author = author;
    }

    fn end_run(&mut self, through: u64, outcomes: Outcomes) {
        self.earlier.push(Run {
            signature: self.latest,
            through,
            outcomes,
        });
    }

    pub fn begin_frame(&mut self, sequence: u64) {
        (self.latest.frame_from, self.latest.digest) = (sequence, 0);
    }

    pub fn add(&mut self, fingerprint: u32) {
        self.latest.digest = chain(self.latest.digest, fingerprint);
    }

    /// What became of each of `writes`, from the store with this id. The name has reached
    /// `sequence` with these outcomes, and so has passed them all.
    pub fn fates(
        mut self,
        (sequence, outcomes): (u64, Outcomes),
        store: Option<u64>,
        writes: &[Numbered],
    ) -> Vec<Result<Option<Stats>>> {
        self.end_run(sequence, outcomes);
        let id_of = |write: &Numbered| write.sequence.unwrap_or(0);
        let holds_last_frame = |run: &Run| {
            let frame = run.signature.frame_from..=run.through;
            let held = writes.iter().filter(|write| frame.contains(&id_of(write)));
            let digest = held.map(Numbered::fingerprint).fold(0, chain);
            run.signature.frame_from > 0 && digest == run.signature.digest
        };
        let runs: Vec<_> = (self.earlier.iter().map(|run| (run, holds_last_frame(run)))).collect();
        let fate = |id: u64| {
            let (run, is_held) = runs[runs.partition_point(|(run, _)| run.through < id)];
            let outcome = run.outcomes.of(id);
            match (run.signature.author, store) {
                (Author::Store(author), Some(own)) if author == own => outcome,
                (Author::Store(_) | Author::Unmarked, Some(_)) => Err(taken(id)),
                _ if is_held && id >= run.signature.frame_from => outcome,
                (Author::Store(_), None) => Err(taken(id)),
                _ => outcome.and_then(|_| Err(in_doubt(id))),
            }
        };
        writes.iter().map(id_of).map(fate).collect()
    }
}

fn taken(sequence: u64) -> Error {
    ErrorKind::Conflict.because(format!(
        "it was never sent: another client under this name used sequence id {sequence}; publish it \
         again, unless that client has"
    ))
}

fn in_doubt(sequence: u64) -> Error {
    ErrorKind::CommitUnknown.because(format!(
        "it may not have arrived: the daemon cannot tell which client under this name used \
         sequence id {sequence}"
    ))
}
