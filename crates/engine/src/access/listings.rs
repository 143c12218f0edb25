//! Listings show a client only what it may use.

use atmiq_proto::{
    model::{Name, QueueStatus, Serial, TransactionId, TransactionStatus},
    xa::{Resource, Xid},
};

use crate::Engine;
use crate::config::{Object, Permission::*, Rights};

/// An empty page ends a listing, so pages with nothing to show are passed over.
pub(crate) fn first_visible_page<T, C>(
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
    pub(crate) fn visible_queues(
        &self,
        rights: &Rights,
        after: Option<(Name, Name)>,
    ) -> Vec<QueueStatus> {
        first_visible_page(
            after,
            |after| self.list_queues(after),
            |status| (status.space.clone(), status.queue.clone()),
            |status| {
                let queue = Object::Queue(&status.space, &status.queue);
                let mut uses = [Enqueue, Dequeue, Administer].into_iter();
                uses.any(|permission| rights.allow(permission, queue))
            },
        )
    }

    pub(crate) fn visible_transactions(
        &self,
        rights: &Rights,
        after: Option<TransactionId>,
    ) -> Vec<TransactionStatus> {
        let sees_all = rights.allow(Administer, Object::Daemon);
        first_visible_page(
            after,
            |after| self.list_transactions(after),
            |status| status.id,
            |status| sees_all || self.is_own(rights, status.id.serial),
        )
    }

    pub(crate) fn visible_branches(
        &self,
        rights: &Rights,
        after: Option<Xid>,
        count: u32,
    ) -> Vec<Xid> {
        let mut page = first_visible_page(
            after,
            |after| self.recover(after, u32::MAX),
            Xid::clone,
            |xid| self.is_own(rights, self.branches[xid]),
        );
        page.truncate(count as usize);
        page
    }

    /// Their open strings hold secrets.
    pub(crate) fn visible_resources(&self, rights: &Rights) -> Vec<Resource> {
        let resources = self.config.resources.iter();
        let may_use =
            |resource: &&Resource| rights.allow(Coordinate, Object::Named(resource.name.as_str()));
        resources.filter(may_use).cloned().collect()
    }

    fn is_own(&self, rights: &Rights, transaction: Serial) -> bool {
        self.owner_of(transaction)
            .is_some_and(|owner| rights.act_for(owner))
    }
}
