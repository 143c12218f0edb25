//! Disk room for a sequencer's records. A stream cannot take back what it has decided, so room for
//! the largest records that a message can lead to is secured first. The batch charges the real ones.

use std::sync::Arc;

use atmiq_proto::model::{
    Durability, FirstNumber, Incident, IncidentKind, MessageId, Name, SequencerCounters, Serial,
    Thread, Timestamp,
};

use super::{
    notice::{GapCause, GapNotice},
    reading::MAX_KEY_LEN,
    record::*,
};
use crate::{
    core::Core,
    record::{Change, Header, QueueId},
};

pub(super) fn cost_of_largest_records(core: &Core, sequencer: &Name, queue: QueueId) -> u64 {
    // JSON doubles it.
    let key = || "\"".repeat(MAX_KEY_LEN);
    let (order, position, at) = (Order::MAX, Position::MAX, core.now.wall);
    let (message, thread) = (Serial(i64::MAX), Thread::Resend);
    let label = Label {
        stream: Some(key()),
        number: Some(order),
        control_id: Some(key()),
    };
    let seen = Item::Seen(Seen {
        order,
        until: at,
        identity: Some(key() + &key()),
        number: Some((order, position)),
        digest: Some(Digest::MAX),
    });
    let given_up = Item::GivenUp {
        stream: key(),
        first: position,
        last: position,
    };
    let items = [
        Item::Counters(SequencerCounters::default()),
        Item::Stream(stream(key(), at)),
        given_up.clone(),
        given_up,
        // It stands for a `Held` too, which is no larger.
        Item::Due(Due {
            order,
            message,
            passage: Passage::Expired(label.clone()),
        }),
        seen,
        Item::Incident(order, incident(label, at, core.message_id(message))),
        Item::Outbound {
            party: key(),
            next: order,
        },
        Item::Release(Release {
            stream: key(),
            goal: Goal::Reset {
                next: Some(FirstNumber::Exactly(order)),
                then: Some(message),
            },
        }),
    ];
    let notice = GapNotice {
        stream: key(),
        thread,
        first_missing: order,
        last_missing: order,
        cause: GapCause::LargeGap,
        given_up: false,
    };
    let header = Header::bare(message, queue, Durability::Persistent, at);
    let notice = Change::InsertMessage(header, Arc::new(notice.to_body(sequencer, at)));
    let changes = items.map(|item| item.put_for(sequencer));
    changes.iter().chain([&notice]).map(Change::disk_cost).sum()
}

fn stream(name: String, at: Timestamp) -> StreamRecord {
    let cursor = Cursor {
        next: Some(Position::MAX),
        noticed: Position::MAX,
    };
    StreamRecord {
        name,
        life: Order::MAX,
        cycle: None,
        main: cursor,
        resend: cursor,
        resend_until: Some(at),
    }
}

fn incident(label: Label, at: Timestamp, message: MessageId) -> Incident {
    Incident {
        kind: IncidentKind::OutOfSequence,
        at,
        stream: label.stream,
        number: label.number,
        control_id: label.control_id,
        queue: "q".repeat(2 * Name::MAX_LEN + 1),
        message,
    }
}
