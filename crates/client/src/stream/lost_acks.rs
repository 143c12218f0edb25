//! The acks of writes that the daemon's own reply does not answer.

use atmiq_proto::{
    model::{Acks, Bookmark, Event, Numbered, Result, Stats},
    wire::{AckRun, AskedAcks},
};

/// Acknowledges each write as the daemon would have. `bookmark` is the position after the last.
pub(super) fn acks_of<'a>(
    writes: impl IntoIterator<Item = (&'a Numbered, Result<Option<Stats>>)>,
    bookmark: Option<Bookmark>,
) -> Vec<Event> {
    let (mut acks, mut run) = (Vec::new(), AckRun::default());
    let mut writes = writes.into_iter().peekable();
    while let Some((write, outcome)) = writes.next() {
        let (asked, is_last) = (AskedAcks::of(write), writes.peek().is_none());
        acks.extend(asked.ack(Acks::RECEIVED, |_| {}));
        run.conclude(asked, &outcome, bookmark.filter(|_| is_last), &mut acks);
    }
    acks.extend(run.end());
    acks
}

#[cfg(test)]
mod tests {
    use super::*;
    use atmiq_proto::model::{Command, invalid};

    /// The kind, the sequence id and whether it succeeded, for writes numbered from 10.
    fn acks(wanted: Acks, outcomes: &[Result<Option<Stats>>]) -> Vec<(Acks, u64, bool)> {
        let write = |sequence| Numbered {
            id: Some(sequence),
            sequence: Some(sequence),
            acks: wanted,
            command: Command::Unsubscribe(None),
        };
        let writes: Vec<_> = (10..20).map(write).collect();
        let summary = |event| match event {
            Event::Ack(ack) => (ack.kind, ack.sequence.unwrap(), ack.status.is_ok()),
            other => panic!("{other:?}"),
        };
        let events = acks_of(writes.iter().zip(outcomes.iter().cloned()), None);
        events.into_iter().map(summary).collect()
    }

    #[test]
    fn a_refusal_splits_the_run() {
        let outcomes = [Ok(None), Ok(None), Err(invalid("no")), Ok(None), Ok(None)];
        let kind = Acks::PERSISTED;
        assert_eq!(
            acks(kind, &outcomes),
            [(kind, 11, true), (kind, 12, false), (kind, 14, true)]
        );
    }

    #[test]
    fn a_delete_is_completed_and_counted() {
        assert_eq!(
            acks(Acks::COMPLETED | Acks::STATS, &[Ok(Some(Stats::default()))]),
            [(Acks::COMPLETED, 10, true), (Acks::STATS, 10, true)]
        );
    }
}
