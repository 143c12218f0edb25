//! Mending a parked message and replaying it, in one commit. It keeps its id, and so its place in
//! its group.

use std::sync::Arc;

use atmiq_proto::{
    model::{Content, ErrorKind, Result},
    wire::{Amendment, Reply, request::EditMessage},
};

use super::change::{check_room_to_move, group_in, origin_of, replayed};
use crate::{
    config::Permission,
    core::{Caller, Core, Labels, cost_of_row},
    record::{Body, BodySource, Change, Header},
};

pub(crate) fn edit_message(
    core: &mut Core,
    caller: &Caller,
    EditMessage {
        queue: path,
        id,
        amendment,
    }: EditMessage,
    source: &mut dyn BodySource,
) -> Result<Reply> {
    let queue = core.catalog.existing_queue(&path)?;
    let absent = || ErrorKind::NoMessage.because(format!("{path} has no message {id}"));
    let serial = core.find_by_id(queue, id).ok_or_else(absent)?;
    let refusal = |cause| ErrorKind::WrongState.because(format!("cannot edit {id}: {cause}"));
    if !core.messages[&serial].state.is_available() {
        return Err(refusal("it is damaged, or a transaction holds it"));
    }
    let origin = origin_of(core, serial).ok_or_else(|| refusal("it has no queue to go back to"))?;
    (core.catalog).check_right(&caller.rights, Permission::Enqueue, &origin)?;
    let old = core.load_body(serial, source)?;
    let new = Arc::new(Body {
        content: amended(&old.content, amendment),
        sender: Arc::clone(&old.sender),
    });
    core.check_content(&new.content)?;
    core.check_memory(new.content.size() as u64)?;
    core.check_disk_room(cost_of_row(0))?;
    let to = core.open_queue(core.catalog.look_up(&origin)?, &origin.queue);
    let header = relabelled(core, replayed(core, serial, to), &old.content, &new.content)?;
    check_room_to_move(core, &header)?;
    core.secure(&[Change::InsertMessage(header.clone(), Arc::clone(&new))])?;

    core.purge(serial);
    core.admit(header, Some(Arc::clone(&new)));
    core.publish(serial);
    tracing::warn!(
        %id, queue = %path, to = %origin, was = summary(&old.content), is = summary(&new.content),
        by = &*caller.label, "an operator edited a message and replayed it"
    );
    Ok(Reply::Path(Box::new(origin)))
}

fn amended(old: &Content, amendment: Amendment) -> Content {
    let old = old.clone();
    Content {
        buffer_type: amendment.buffer_type.unwrap_or(old.buffer_type),
        data: amendment.data.unwrap_or(old.data),
        headers: amendment.headers.unwrap_or(old.headers),
        ..old
    }
}

/// A group that came from what was edited follows the edit. The unique id stays.
fn relabelled(core: &Core, header: Header, old: &Content, new: &Content) -> Result<Header> {
    let group_of = |content| group_in(core, header.queue, &header, content);
    let group = match header.group().map(String::from) {
        own if own == group_of(old).unwrap_or_default() => group_of(new)?,
        own => own,
    };
    Ok(Header {
        size: new.data.len() as u32,
        labels: Labels::of(new, group, header.unique_id().map(Into::into)),
        ..header
    })
}

/// Tells one version from another, and keeps what is in them out of the log.
fn summary(content: &Content) -> String {
    let (kind, len) = (content.buffer_type.name(), content.data.len());
    let [body, headers] = [&content.data, content.headers.as_bytes()].map(crc32fast::hash);
    format!("{kind} of {len} bytes with CRC-32 {body:08x}, headers {headers:08x}")
}
