//! Permissions on queues, and on the queues that a message names.

use atmiq_proto::model::{Content, ErrorKind, Name, QueuePath, Result};

use crate::{
    config::{Object, Permission, Rights, SEQUENCER_SPACE},
    core::Core,
};

/// A reply or failure queue is named within the space that the message is forwarded from,
/// and a sequencer can carry it to another. So the sender must be free to use those names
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
        for name in names.filter(|name| !is_absent_among_sequencers(core, space, name)) {
            rights.check(Permission::Enqueue, Object::Queue(space, name))?;
            ahead.push((space, name));
        }
        let sequencers = core.config.sequencers.values().filter(|sequencer| {
            let intake = &sequencer.intake;
            intake.queue == *queue && core.catalog.space_name(&intake.space) == Ok(space)
        });
        for sequencer in sequencers {
            let sidings = [
                &sequencer.duplicates.queue,
                &sequencer.out_of_sequence.queue,
            ];
            for next in sequencer
                .to
                .iter()
                .chain(sidings)
                .chain([&sequencer.errors])
            {
                ahead.push((core.catalog.space_name(&next.space)?, &next.queue));
            }
        }
    }
    Ok(())
}

/// The sequencers' space makes no queue on first use, so such a name leads nowhere there.
fn is_absent_among_sequencers(core: &Core, space: &Name, queue: &Name) -> bool {
    let is_absent = |&index: &usize| {
        let found = core.catalog.look_up_in(index, queue);
        found.is_err_and(|error| error.kind() == ErrorKind::UnknownQueue)
    };
    space.as_str() == SEQUENCER_SPACE && core.catalog.space_names.get(space).is_some_and(is_absent)
}
