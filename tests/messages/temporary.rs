//! Queues that go with their connection.

use atmiq::Durability;

use super::*;
use crate::common::wait_until;

#[test]
fn a_temporary_queue_goes_with_its_messages_however_its_owner_does() {
    let mut site = site("");
    for ending in ["close", "leave", "crash"] {
        let (mut owner, mut server) = (site.client(), site.client());
        let own = owner.open_temporary_queue(&queue("Q").space).unwrap();
        for durability in [None, Some(Durability::Persistent), None] {
            let reply = NewMessage {
                durability,
                ..NewMessage::new("reply")
            };
            server.enqueue(&own, reply).unwrap();
        }
        assert_eq!(
            text(owner.dequeue(&own, Dequeue::default()).unwrap()),
            "reply"
        );
        assert_eq!(
            kind(server.close_temporary_queue(&own)),
            Some(ErrorKind::WrongState)
        );
        match ending {
            "close" => owner.close_temporary_queue(&own).unwrap(),
            "leave" => drop(owner),
            _ => site.crash_and_restart(),
        }
        let mut server = site.client();
        wait_until(|| {
            server
                .queues()
                .unwrap()
                .iter()
                .all(|it| it.queue != own.queue)
        });
        let late = server.enqueue(&own, NewMessage::new("late"));
        assert_eq!(kind(late), Some(ErrorKind::UnknownQueue));
        assert!(server.queues().unwrap().iter().all(|it| it.depth == 0));
    }
}

#[test]
fn a_reader_that_waits_on_a_temporary_queue_learns_that_it_has_gone() {
    let site = site("");
    let (mut owner, mut reader) = (site.client(), site.client());
    let own = owner.open_temporary_queue(&queue("Q").space).unwrap();
    let waiter = std::thread::spawn(move || reader.dequeue(&own, Dequeue::default().waiting()));
    wait_until(|| owner.queues().unwrap().iter().any(|it| it.waiting == 1));
    drop(owner);
    assert_eq!(kind(waiter.join().unwrap()), Some(ErrorKind::UnknownQueue));
}
