//! Permissions on queues, and on the queues that a message names.

use atmiq_proto::model::{Content, ErrorKind, Name, QueuePath, Result};

use crate::{
    config::{Object, Permission, Rights, check_takes_settings},
    core::Core,
};

/// A reply or failure queue is named within the space that the message is forwarded from,
/// and the daemon may carry it to another. So the sender must be free to use those names
/// wherever the message can go.
pub(crate) fn check_enqueue(
    core: &Core,
    rights: &Rights,
    path: &QueuePath,
    content: &Content,
) -> Result<()> {
    core.catalog
        .check_right(rights, Permission::Enqueue, path)?;
    let named = [&content.reply_queue, &content.failure_queue];
    if named.iter().all(|name| name.is_none()) {
        return Ok(());
    }
    let mut seen = Vec::new();
    let mut ahead = vec![(core.catalog.space_name(&path.space)?, &path.queue)];
    while let Some(stop @ (space, queue)) = ahead.pop() {
        if seen.contains(&stop) {
            continue;
        }
        seen.push(stop);
        let names = named.into_iter().flatten();
        for name in names.filter(|name| !leads_nowhere(core, space, name)) {
            rights.check(Permission::Enqueue, Object::Queue(space, name))?;
            ahead.push((space, name));
        }
        for next in core.config.carried_to(space, queue) {
            ahead.push((core.catalog.space_name(&next.space)?, &next.queue));
        }
    }
    Ok(())
}

/// In a space whose queues are all set in the file, no unknown name can come to be a queue.
fn leads_nowhere(core: &Core, space: &Name, queue: &Name) -> bool {
    let is_absent = |&index: &usize| {
        let found = core.catalog.look_up_in(index, queue);
        found.is_err_and(|error| error.kind() == ErrorKind::UnknownQueue)
    };
    check_takes_settings(space).is_err()
        && core.catalog.space_names.get(space).is_some_and(is_absent)
}
