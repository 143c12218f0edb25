//! An operator's requests about the messages in a queue.

use std::collections::HashSet;

use atmiq_proto::{
    format::record::resolve_fields,
    model::{Error, MessageId, NewMessage, QueuePath, Result},
    wire::{
        Amendment, Browsed, Changed, Cursor, ExportedHistory, LastFailure, MessageAction,
        MessageFilter, MessageState, request, unexpected_reply,
    },
};

use super::Admin;
use crate::CallOptions;

/// As many as the daemon takes up in one step.
const IDS_PER_REQUEST: usize = 256;

/// The parts that can hold messages in `state`, in the order that they are shown.
fn parts(state: Option<MessageState>) -> Vec<Cursor> {
    let [aside, ready, blocked, delayed] = [
        Cursor::Aside(None),
        Cursor::Ready(None),
        Cursor::Blocked(None),
        Cursor::Delayed(None),
    ];
    match state {
        None => vec![aside, ready, blocked, delayed],
        Some(MessageState::Locked | MessageState::Damaged) => vec![aside],
        Some(MessageState::Ready) => vec![ready],
        Some(MessageState::Blocked) => vec![blocked],
        Some(MessageState::Delayed) => vec![delayed],
    }
}

impl Admin<'_> {
    /// Adds to `ids` from one part until there are `most`. Gives where it stopped, if not at the end.
    fn list_part(
        &mut self,
        queue: &QueuePath,
        choice: &MessageFilter,
        from: Cursor,
        most: usize,
        ids: &mut Vec<MessageId>,
    ) -> Result<Option<Cursor>> {
        let (mut next, mut choice) = (Some(from), choice.clone());
        choice.matching.iter_mut().for_each(resolve_fields);
        while ids.len() < most
            && let Some(from) = next.take()
        {
            let most = (most - ids.len()).try_into().unwrap_or(u32::MAX);
            let choice = choice.clone();
            let list = |queue| request::ListMessages {
                queue,
                choice,
                from,
                most,
            };
            let (page, end) = self.ask_about(queue, list)?;
            ids.extend(page);
            next = end;
        }
        Ok(next)
    }

    /// Gives too where the next page starts, if there is one.
    pub fn page_of_ids(
        &mut self,
        queue: &QueuePath,
        choice: &MessageFilter,
        from: Option<Cursor>,
        most: usize,
    ) -> Result<(Vec<MessageId>, Option<Cursor>)> {
        let mut parts = parts(choice.state);
        if let Some(from) = from {
            parts.retain(|part| *part > from);
            parts.insert(0, from);
        }
        let (mut ids, mut parts) = (Vec::new(), parts.into_iter());
        while let Some(part) = parts.next() {
            let Some(end) = self.list_part(queue, choice, part, most, &mut ids)? else {
                continue;
            };
            let mut beyond = Vec::new();
            for part in [end.clone()].into_iter().chain(parts) {
                self.list_part(queue, choice, part, 1, &mut beyond)?;
            }
            return Ok((ids, (!beyond.is_empty()).then_some(end)));
        }
        Ok((ids, None))
    }

    /// The first `most` that are chosen: ready ones in order of delivery, and then the others.
    pub fn chosen_ids(
        &mut self,
        queue: &QueuePath,
        choice: &MessageFilter,
        most: usize,
    ) -> Result<Vec<MessageId>> {
        let [mut ready, mut blocked, mut others] = [const { Vec::new() }; 3];
        // Ready ones last, so that a message that becomes ready meanwhile is not missed.
        let (last, first): (Vec<_>, Vec<_>) =
            (parts(choice.state).into_iter().rev()).partition(|part| *part == Cursor::Ready(None));
        for part in first.into_iter().chain(last) {
            let ids = match part {
                Cursor::Ready(_) => &mut ready,
                Cursor::Blocked(_) => &mut blocked,
                Cursor::Aside(_) | Cursor::Delayed(_) => &mut others,
            };
            self.list_part(queue, choice, part, most, ids)?;
        }
        // A group's messages keep their order, behind the one that they wait for.
        let has_groups = !blocked.is_empty();
        others.append(&mut blocked);
        if has_groups && others.len() < most {
            others.sort_unstable();
        }
        let mut unseen: HashSet<_> = others.iter().copied().collect();
        ready.iter().for_each(|id| _ = unseen.remove(id));
        ready.extend(others.into_iter().filter(|id| unseen.remove(id)));
        ready.truncate(most);
        Ok(ready)
    }

    /// Calls `visit` for each id, with `None` if the queue no longer has it.
    pub fn read_messages<E: From<Error>>(
        &mut self,
        queue: &QueuePath,
        mut ids: &[MessageId],
        largest_body: u64,
        mut visit: impl FnMut(Option<Browsed>) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        while let Some(some) = ids.chunks(IDS_PER_REQUEST).next() {
            let read = |queue| request::ReadMessages {
                queue,
                ids: some.to_vec(),
                largest_body,
            };
            match self.ask_about(queue, read)? {
                all if (1..=some.len()).contains(&all.len()) => {
                    ids = &ids[all.len()..];
                    all.into_iter().try_for_each(&mut visit)?;
                }
                _ => return Err(unexpected_reply().into()),
            }
        }
        Ok(())
    }

    /// Leaves out those that have never failed.
    pub fn last_failures(
        &mut self,
        queue: &QueuePath,
        ids: &[MessageId],
    ) -> Result<Vec<LastFailure>> {
        let mut all = Vec::new();
        for some in ids.chunks(IDS_PER_REQUEST) {
            let ids = some.to_vec();
            all.extend(self.ask_about(queue, |queue| request::ListFailures { queue, ids })?);
        }
        Ok(all)
    }

    /// A failure is the result's `obstacle`, since the steps before it have been done.
    pub fn change_messages(
        &mut self,
        queue: &QueuePath,
        ids: &[MessageId],
        action: &MessageAction,
        show_progress: impl FnMut(u64),
    ) -> Changed {
        self.in_steps(queue, ids, action, true, show_progress)
    }

    /// What [`Admin::change_messages`] would do now, if it found room.
    pub fn preview_change(
        &mut self,
        queue: &QueuePath,
        ids: &[MessageId],
        action: &MessageAction,
    ) -> Result<Changed> {
        let mut foreseen = self.in_steps(queue, ids, action, false, drop);
        foreseen.obstacle.take().map_or(Ok(foreseen), Err)
    }

    fn in_steps(
        &mut self,
        queue: &QueuePath,
        ids: &[MessageId],
        action: &MessageAction,
        for_real: bool,
        mut show_progress: impl FnMut(u64),
    ) -> Changed {
        let mut changed = Changed::default();
        while changed.obstacle.is_none()
            && let Some(rest) = ids.get(changed.handled() as usize..)
            && let Some(some) = rest.chunks(IDS_PER_REQUEST).next()
        {
            let (ids, action) = (some.to_vec(), action.clone());
            let change = |queue| request::ChangeMessages {
                queue,
                ids,
                action,
                for_real,
            };
            match self.ask_about(queue, change) {
                Ok(step) => changed.add(step),
                Err(cause) => changed.obstacle = Some(cause),
            }
            show_progress(changed.handled());
        }
        changed
    }

    /// Changes a parked message and replays it. Gives the queue that it went to.
    pub fn edit(
        &mut self,
        queue: &QueuePath,
        id: MessageId,
        amendment: Amendment,
    ) -> Result<QueuePath> {
        let size = amendment.data.as_ref().map_or(0, |data| data.len() as u64);
        (self.home()).check_batch_size(size, CallOptions::default())?;
        self.ask_about(queue, |queue| request::EditMessage {
            queue,
            id,
            amendment,
        })
    }

    /// Gives the ids of the first messages, and why the next was refused.
    pub fn import(
        &mut self,
        queue: &QueuePath,
        messages: Vec<(NewMessage, ExportedHistory)>,
    ) -> (Vec<MessageId>, Option<Error>) {
        let size = messages.iter().map(|(m, _)| m.size() as u64);
        let checked = (self.home()).check_batch_size(size.sum(), CallOptions::default());
        let import = |queue| request::ImportMessages { queue, messages };
        let reply = checked.and_then(|()| self.ask_about(queue, import));
        reply.unwrap_or_else(|cause| (Vec::new(), Some(cause)))
    }
}
