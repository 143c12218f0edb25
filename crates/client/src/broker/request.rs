//! Sending a request and waiting for its replies.

use std::sync::atomic::Ordering::SeqCst;

use atmiq_proto::{
    format::event::Verdict,
    wire::{Acknowledgement, Outgoing},
};

use super::{Deadline, Handle, LiveEvent, callbacks::check_outside_callback, dispatch};

fn is_complete(replies: &[LiveEvent]) -> bool {
    (replies.last()).is_some_and(|last| last.event.is_last_reply())
}

impl Handle {
    /// A tag that this handle has not given before.
    pub fn make_tag(&self) -> i32 {
        (self.last_tag.fetch_add(1, SeqCst) % i32::MAX as u64) as i32 + 1
    }

    /// Sends what `tagged` makes for a new tag, and gives its replies, acknowledged. Other events
    /// go to the callbacks meanwhile, and so do all the replies if the last does not come in time.
    pub fn request(
        &self,
        to: Option<&str>,
        tagged: impl FnOnce(i32) -> Verdict<Outgoing>,
        end: Deadline,
    ) -> Verdict<Vec<LiveEvent>> {
        check_outside_callback()?;
        let tag = self.make_tag();
        let request = tagged(tag)?;
        self.with_listener(|listener| listener.replies.insert(tag, Vec::new()))?;
        let sent = self.send(to, vec![request], Acknowledgement::Nothing);
        let outcome = sent.and_then(|()| self.await_last_reply(tag, end));
        let replies = self.with_listener(|listener| listener.replies.remove(&tag));
        let replies = replies.ok().flatten().unwrap_or_default();
        if let Err(refusal) = outcome {
            for reply in replies {
                self.run_callbacks(reply).ok();
            }
            return Err(refusal);
        }
        self.acknowledge_events(&replies)?;
        Ok(replies)
    }

    fn await_last_reply(&self, tag: i32, end: Deadline) -> Verdict<()> {
        let has_all =
            || self.with_listener(|own| own.replies.get(&tag).is_some_and(|r| is_complete(r)));
        loop {
            let is_last = end.has_passed();
            let is_served = self.serve(is_last)?;
            if has_all()? {
                return Ok(());
            } else if is_last {
                end.check("last reply")?;
            } else if !is_served {
                dispatch::sleep(|| [self], end, || has_all() != Ok(false))?;
            }
        }
    }

    /// Keeps a reply that a thread waits for, and gives back any other event.
    pub(super) fn claim(&self, live: LiveEvent) -> Option<LiveEvent> {
        // A client that subscribes to its own request sees the tag on that too.
        let is_delivered = live.subscription_ids.as_ref().is_some_and(Vec::is_empty);
        // Another client's request may bear the same tag.
        let Some(tag) = (live.event.tag()).filter(|_| is_delivered && live.event.is_reply()) else {
            return Some(live);
        };
        let mut unclaimed = Some(live);
        _ = self.with_listener(|listener| {
            if let Some(replies) = listener.replies.get_mut(&tag)
                && !is_complete(replies)
            {
                replies.extend(unclaimed.take());
            }
        });
        unclaimed
    }
}
