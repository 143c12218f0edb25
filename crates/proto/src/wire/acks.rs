//! Which acks a stream's command gets. The client follows the same rules for a reply that it lost.

use crate::model::{Ack, Acks, Bookmark, Event, Numbered, Result, Stats};

/// What a command's acks are made from.
#[derive(Clone, Copy)]
pub struct AskedAcks {
    id: Option<u64>,
    pub sequence: Option<u64>,
    pub acks: Acks,
}

impl AskedAcks {
    pub fn of(command: &Numbered) -> Self {
        Self {
            id: command.id,
            sequence: command.sequence,
            acks: command.acks,
        }
    }

    /// `None` unless the command asked for this kind.
    pub fn ack(self, kind: Acks, fill: impl FnOnce(&mut Ack)) -> Option<Event> {
        self.acks.has(kind).then(|| {
            let mut ack = self.blank(kind);
            fill(&mut ack);
            Event::Ack(Box::new(ack))
        })
    }

    fn blank(self, kind: Acks) -> Ack {
        Ack {
            sequence: self.sequence,
            ..Ack::new(kind, self.id)
        }
    }
}

/// Publishes that succeeded in a row, which one `persisted` ack covers.
#[derive(Default)]
pub struct AckRun(Option<Ack>);

impl AckRun {
    /// Acknowledges a command that writes. Only a delete has stats.
    pub fn conclude(
        &mut self,
        asked: AskedAcks,
        outcome: &Result<Option<Stats>>,
        bookmark: Option<Bookmark>,
        events: &mut Vec<Event>,
    ) {
        let fill =
            |ack: &mut Ack| (ack.status, ack.bookmark) = (outcome.clone().map(drop), bookmark);
        events.extend(asked.ack(Acks::PROCESSED, fill));
        if *outcome != Ok(None) {
            events.extend(self.end());
            events.extend(asked.ack(Acks::PERSISTED, fill));
        } else if asked.acks.has(Acks::PERSISTED) {
            self.0 = Some(Ack {
                command: asked.id.filter(|_| self.0.is_none()),
                bookmark,
                ..asked.blank(Acks::PERSISTED)
            });
        }
        if let Ok(Some(stats)) = outcome {
            events.extend(asked.ack(Acks::COMPLETED, fill));
            events.extend(asked.ack(Acks::STATS, |ack| ack.stats = Some(*stats)));
        }
    }

    pub fn end(&mut self) -> Option<Event> {
        self.0.take().map(|ack| Event::Ack(Box::new(ack)))
    }
}
