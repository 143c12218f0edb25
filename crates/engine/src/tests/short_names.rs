use atmiq_proto::{
    model::{Dequeue, ErrorKind, Name, NewMessage, Result},
    wire::{Reply, request},
};

use super::rig::Rig;
use crate::admin::queues::list_queues;

fn enqueue(rig: &mut Rig, queue: &str, reply_queue: Option<&str>) -> Result<Reply> {
    let mut message = NewMessage::new("body");
    message.content.reply_queue = reply_queue.map(|name| name.parse().unwrap());
    let request = request::Enqueue {
        transaction: None,
        queue: format!("QSPACE/{queue}").parse().unwrap(),
        message: Box::new(message),
    };
    rig.call(1, request).result
}

/// What a reader with little room gets for the reply queue `long`, and how many syncs that takes.
fn peek_at(rig: &mut Rig, long: &str) -> (String, usize) {
    let Ok(Reply::Enqueued(enqueued)) = enqueue(rig, "Q", Some(long)) else {
        panic!("the message was refused");
    };
    let request = request::Dequeue {
        transaction: None,
        queue: "QSPACE/Q".parse().unwrap(),
        options: Dequeue {
            short_names: true,
            ..Dequeue::of(atmiq_proto::model::Selector::Id(enqueued.id)).peeking()
        },
    };
    let before = rig.syncs;
    let Ok(Reply::Message(message)) = rig.call(1, request).result else {
        panic!("there is no message");
    };
    let short = message.content.reply_queue.unwrap();
    (short.to_string(), rig.syncs - before)
}

#[test]
fn a_short_name_never_changes() {
    let short = |name: &str| name.parse::<Name>().unwrap().shortened();
    assert_eq!(short("FIFTEEN_LETTERS"), None);
    assert_eq!(
        short("REPLIES.BILLING.7").unwrap().as_str(),
        "~v0iO6iJI7rc1tj"
    );
}

#[test]
fn a_long_name_costs_one_sync_the_first_time() {
    let mut rig = Rig::with_defaults();
    let (short, syncs) = peek_at(&mut rig, "REPLIES.BILLING.7");
    assert_eq!(syncs, 1);
    rig.restart();
    assert_eq!(peek_at(&mut rig, "REPLIES.BILLING.7"), (short, 0));
    assert_eq!(peek_at(&mut rig, "FITS"), ("FITS".into(), 0));
}

#[test]
fn the_name_unread_for_longest_is_forgotten_unless_its_queue_exists() {
    let mut rig = Rig::with_defaults();
    let long = |number| format!("REPLIES.BILLING.{number}");
    let shorts = [0, 1, 2, 0].map(|number| peek_at(&mut rig, &long(number)).0);
    enqueue(&mut rig, &shorts[2], None).unwrap();
    peek_at(&mut rig, &long(3));
    peek_at(&mut rig, &long(4));
    rig.restart();
    assert_eq!(rig.disk.state.len(), 3);

    let refusal = enqueue(&mut rig, &shorts[1], None).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::UnknownQueue);
    for number in [0, 2] {
        enqueue(&mut rig, &shorts[number], None).unwrap();
    }
    let queues = list_queues(&rig.engine.core, None).into_iter();
    let depths: Vec<_> = queues.map(|q| (q.queue.to_string(), q.depth)).collect();
    assert_eq!(depths, [("Q".into(), 6), (long(0), 1), (long(2), 2)]);
}
