//! Deleting a keyed topic's records. What does not fit in a turn goes on in later ones.

use std::vec;

use atmiq_proto::{
    format::record::Document,
    model::{Deletion, Name, Result, Stats, Topics, invalid},
    wire::{AskedAcks, Reply, StreamReply},
};

use super::{
    Context, Stream, Wait,
    scan::{Scan, check_keyed},
};
use crate::{
    config::Rights,
    core::ReplyTo,
    parts::topics::{EntryKind::Deleted, Interest, Log},
};

pub(super) struct Deleting {
    pub to: ReplyTo,
    /// How many commands of its frame came after it.
    pub left: u32,
    asked: AskedAcks,
    topic: Name,
    choice: Choice,
    deleted: u64,
}

enum Choice {
    Keys(vec::IntoIter<String>),
    /// What passed when the delete began, unless it has been replaced since.
    Passing(Box<(Scan, Interest)>),
}

impl Deleting {
    /// Gives its counts.
    pub fn close(self, log: &mut Log) -> Stats {
        let mut stats = Stats::default();
        match self.choice {
            Choice::Keys(_) => (stats.topic_matches, stats.matches) = (self.deleted, self.deleted),
            Choice::Passing(passing) => {
                log.snapshots.close(passing.0.snapshot);
                stats = passing.0.stats;
            }
        }
        stats.records_deleted = self.deleted;
        stats
    }
}

impl Stream {
    /// Gives `None` if it has only begun.
    pub(super) fn delete(
        &mut self,
        cx: &mut Context,
        (to, asked): (ReplyTo, AskedAcks),
        topic: Name,
        deletion: Deletion,
    ) -> Result<Option<Stats>> {
        let choice = choose(cx, &topic, deletion)?;
        let job = Deleting {
            to,
            left: 0,
            asked,
            topic,
            choice,
            deleted: 0,
        };
        self.go_on_deleting(cx, job).transpose()
    }

    pub(super) fn step_delete(&mut self, cx: &mut Context) {
        let Some(job) = self.deleting.take() else {
            return;
        };
        let (to, left, asked) = (job.to, job.left, job.asked);
        if let Some(result) = self.go_on_deleting(cx, job) {
            let failure = self.conclude(cx, asked, result.map(Some)).err();
            let mut events = self.take_events(cx);
            (events.failures, events.left) =
                (failure.map(|it| (0, it)).into_iter().collect(), left);
            let reply = Reply::Stream(Box::new(StreamReply::Events(events)));
            cx.core.answer_parked(Some(to), reply);
        }
    }

    /// Gives the outcome, or else keeps the job.
    fn go_on_deleting(&mut self, cx: &mut Context, mut job: Deleting) -> Option<Result<Stats>> {
        match self.delete_some(cx, &mut job) {
            Ok(waits) if !waits.is_empty() => {
                self.waits.extend(waits);
                self.deleting = Some(job);
                None
            }
            result => {
                let stats = job.close(cx.log);
                Some(result.map(|_| stats))
            }
        }
    }

    /// Gives what it waits for, which is nothing once it is done.
    fn delete_some(&mut self, cx: &mut Context, job: &mut Deleting) -> Result<Vec<Wait>> {
        if cx.log.holds.is_gated(&job.topic) {
            return Ok(vec![Wait::Release]);
        }
        let mut count = |deleted: Option<_>| {
            job.deleted += u64::from(deleted.is_some());
            self.writer.position = deleted.or(self.writer.position);
        };
        let is_over = match &mut job.choice {
            Choice::Keys(keys) => {
                let Some(topic) = cx.log.topics.log_of(&job.topic) else {
                    return Ok(Vec::new());
                };
                for key in keys.by_ref() {
                    count(cx.delete_key(topic, &key)?);
                    if cx.core.budget.is_overdrawn() {
                        break;
                    }
                }
                keys.len() == 0
            }
            Choice::Passing(passing) => {
                let (scan, interest) = &mut **passing;
                // A withheld record must not be judged: a rollback may bring back one that does not match.
                let waits = scan.waits(cx, interest)?;
                if !waits.is_empty() {
                    return Ok(waits);
                }
                for record in scan.step(cx, interest)? {
                    count(cx.delete_unchanged(&record, Deleted)?);
                }
                scan.is_over()
            }
        };
        Ok(Vec::from_iter(
            (!is_over).then_some(Wait::Until(cx.core.now.tick)),
        ))
    }
}

fn choose(cx: &mut Context, topic: &Name, deletion: Deletion) -> Result<Choice> {
    let keys = match deletion {
        Deletion::Keys(keys) => keys,
        Deletion::Like(buffer_type, data) => {
            let fields = cx.core.config.topic(topic).key.as_ref();
            let fields = (fields.filter(|fields| !fields.is_empty()))
                .ok_or_else(|| invalid(format!("topic {topic} has no key fields")))?;
            vec![fields.key_of(&Document::new(buffer_type, &data))?]
        }
        Deletion::Where(filter) => {
            check_keyed(cx.core, topic)?;
            let topics = Topics::Named(topic.clone());
            let interest = Interest::compile(cx.core, &topics, Some(&filter), Rights::UNLIMITED)?;
            let scan = Scan::open(cx, &interest, Vec::new())?;
            return Ok(Choice::Passing(Box::new((scan, interest))));
        }
    };
    check_keyed(cx.core, topic)?;
    Ok(Choice::Keys(keys.into_iter()))
}
