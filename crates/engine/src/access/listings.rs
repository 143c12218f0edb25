//! Listings show a client only what it may use.

use atmiq_proto::{
    model::{Name, QueueStatus},
    xa::Xid,
};

use crate::{
    admin::queues::list_queues,
    config::{Object, Permission::*, Rights},
    core::{Core, branch},
};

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

pub(crate) fn visible_queues(
    core: &Core,
    rights: &Rights,
    after: Option<(Name, Name)>,
) -> Vec<QueueStatus> {
    first_visible_page(
        after,
        |after| list_queues(core, after),
        |status| (status.space.clone(), status.queue.clone()),
        |status| {
            let queue = Object::Queue(&status.space, &status.queue);
            let mut uses = [Enqueue, Browse, Administer].into_iter();
            uses.any(|permission| rights.allow(permission, queue))
        },
    )
}

pub(crate) fn visible_branches(
    core: &Core,
    rights: &Rights,
    after: Option<Xid>,
    count: u32,
) -> Vec<Xid> {
    let mut page = first_visible_page(
        after,
        |after| branch::recover(core, after),
        Xid::clone,
        |xid| rights.act_for(&core.transactions[&core.transactions.branches[xid]].account),
    );
    page.truncate(count as usize);
    page
}
