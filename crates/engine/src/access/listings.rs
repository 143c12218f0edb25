//! Listings show a client only what it may use.

use atmiq_proto::{
    model::{QueueStatus, SequencerStatus, Serial, TransactionStatus},
    wire::{Coordination, Reply, Request, SequencerReply, SequencerRequest},
    xa::Xid,
};

use crate::{
    BodySource, Caller, Engine,
    config::{Object, Permission::*, Rights},
};

/// An empty page ends a listing, so pages with nothing to show are passed over.
fn first_visible_page<T, C>(
    mut after: Option<C>,
    mut page_after: impl FnMut(Option<C>) -> Vec<T>,
    cursor: impl Fn(&T) -> C,
    is_visible: impl Fn(&T) -> bool,
) -> Vec<T> {
    loop {
        let mut page = page_after(after);
        after = page.last().map(&cursor);
        page.retain(&is_visible);
        if after.is_none() || !page.is_empty() {
            return page;
        }
    }
}

impl Engine {
    /// Gives `None` if the request is no listing.
    pub(crate) fn limited_listing(
        &mut self,
        caller: &Caller,
        request: &Request,
        bodies: &mut dyn BodySource,
    ) -> Option<Reply> {
        let rights = &caller.rights;
        Some(match request {
            Request::ListQueues { after } => Reply::Queues(first_visible_page(
                after.clone(),
                |after| self.list_queues(after),
                |status: &QueueStatus| (status.space.clone(), status.queue.clone()),
                |status| {
                    let queue = Object::Queue(&status.space, &status.queue);
                    let uses = [Enqueue, Dequeue, Administer];
                    uses.into_iter()
                        .any(|permission| rights.allow(permission, queue))
                },
            )),
            Request::ListTransactions { after } => Reply::Transactions(first_visible_page(
                *after,
                |after| self.list_transactions(after),
                |status: &TransactionStatus| status.id,
                |status| {
                    rights.allow(Administer, Object::Daemon)
                        || self.is_own(rights, status.id.serial)
                },
            )),
            Request::Recover { after, count } => {
                let mut page = first_visible_page(
                    after.clone(),
                    |after| self.recover(after, u32::MAX),
                    Xid::clone,
                    |xid| self.is_own(rights, self.branches[xid]),
                );
                page.truncate(*count as usize);
                Reply::Xids(page)
            }
            // Their open strings hold secrets.
            Request::Coordinate(Coordination::Resources) => {
                let resources = self.config.resources.iter().filter(|resource| {
                    rights.allow(Coordinate, Object::Named(resource.name.as_str()))
                });
                Reply::Resources(resources.cloned().collect())
            }
            Request::Sequencer(request) => {
                let SequencerRequest::List { after } = &**request else {
                    return None;
                };
                let usable = self.config.sequencers.iter().filter(|(_, sequencer)| {
                    let may = |permission| self.check_queue(rights, permission, &sequencer.intake);
                    may(Enqueue).is_ok() || may(Administer).is_ok()
                });
                let usable: Vec<_> = usable.map(|(name, _)| name.clone()).collect();
                let page = first_visible_page(
                    after.clone(),
                    |after| {
                        self.page_of_sequencers(caller, SequencerRequest::List { after }, bodies)
                    },
                    |status: &SequencerStatus| status.name.clone(),
                    |status| usable.contains(&status.name),
                );
                Reply::Sequencer(Box::new(SequencerReply::Sequencers(page)))
            }
            _ => return None,
        })
    }

    fn is_own(&self, rights: &Rights, transaction: Serial) -> bool {
        self.owner_of(transaction)
            .is_some_and(|owner| rights.act_for(owner))
    }

    fn page_of_sequencers(
        &mut self,
        caller: &Caller,
        request: SequencerRequest,
        bodies: &mut dyn BodySource,
    ) -> Vec<SequencerStatus> {
        if let Ok(Reply::Sequencer(reply)) = self.sequencer_request(caller, request, bodies)
            && let SequencerReply::Sequencers(page) = *reply
        {
            return page;
        }
        Vec::new()
    }
}
