//! What a commit costs, and what a client that missed its reply is told.

use atmiq_proto::{
    model::{ErrorKind, NewMessage, Serial, TransactionId},
    wire::{Reply, request},
};

use super::rig::Rig;
use crate::{admin::queues::list_queues, core::outcomes::OUTCOME_RETENTION};

fn enqueue(transaction: Option<TransactionId>) -> request::Enqueue {
    request::Enqueue {
        transaction,
        queue: "QSPACE/Q".parse().unwrap(),
        message: Box::new(NewMessage::new("body")),
    }
}

fn begin(rig: &mut Rig) -> TransactionId {
    let Ok(Reply::Begun(id)) = rig
        .call(
            1,
            request::Begin {
                timeout: None,
                has_resources: false,
            },
        )
        .result
    else {
        panic!("no transaction");
    };
    id
}

fn begin_and_enqueue(rig: &mut Rig) -> TransactionId {
    let id = begin(rig);
    rig.call(1, enqueue(Some(id))).result.unwrap();
    id
}

fn ask(rig: &mut Rig, id: TransactionId) -> std::result::Result<Reply, ErrorKind> {
    rig.call(2, request::Outcome(id))
        .result
        .map_err(|error| error.kind())
}

#[test]
fn a_transaction_costs_one_sync() {
    let mut rig = Rig::with_defaults();
    rig.call(1, enqueue(None));
    let before = rig.syncs;
    for _ in 0..3 {
        let id = begin_and_enqueue(&mut rig);
        let receipt = rig
            .call(1, request::Commit(id, Vec::new()))
            .receipt
            .unwrap();
        rig.engine.reply_was_read(receipt);
    }
    assert_eq!(rig.syncs - before, 3);
    assert_eq!(rig.disk.outcomes.len(), 1);
}

#[test]
fn a_commit_can_be_asked_about_after_a_restart() {
    let mut rig = Rig::with_defaults();
    let durable = begin_and_enqueue(&mut rig);
    rig.call(1, request::Commit(durable, Vec::new()));
    let cut_short = begin_and_enqueue(&mut rig);
    rig.send(1, request::Commit(cut_short, Vec::new()));
    rig.restart();
    assert_eq!(
        ask(&mut rig, durable),
        Ok(Reply::Committed(atmiq_proto::wire::Committed {
            is_complete: true
        }))
    );
    assert_eq!(ask(&mut rig, cut_short), Err(ErrorKind::RolledBack));
}

#[test]
fn a_commit_with_nothing_to_store_can_be_asked_about_too() {
    let mut rig = Rig::with_defaults();
    let id = begin(&mut rig);
    rig.call(1, request::Commit(id, Vec::new()));
    assert!(rig.disk.outcomes.is_empty());
    assert_eq!(
        ask(&mut rig, id),
        Ok(Reply::Committed(atmiq_proto::wire::Committed {
            is_complete: true
        }))
    );
}

#[test]
fn a_commit_cannot_arrive_after_it_was_said_not_to_have_happened() {
    let mut rig = Rig::with_defaults();
    let id = begin_and_enqueue(&mut rig);
    assert_eq!(ask(&mut rig, id), Err(ErrorKind::RolledBack));
    assert!(rig.call(1, request::Commit(id, Vec::new())).result.is_err());
    assert!(rig.disk.messages.is_empty());
}

#[test]
fn a_forgotten_commit_is_unknown_rather_than_rolled_back() {
    let mut rig = Rig::with_defaults();
    let id = begin_and_enqueue(&mut rig);
    rig.call(1, request::Commit(id, Vec::new()));
    rig.pass(OUTCOME_RETENTION);
    rig.commit();
    rig.restart();
    assert!(rig.disk.outcomes.is_empty());
    assert_eq!(ask(&mut rig, id), Err(ErrorKind::CommitUnknown));
}

#[test]
fn a_failed_write_makes_every_answer_of_its_batch_unknown() {
    let mut rig = Rig::with_defaults();
    rig.send(1, enqueue(None));
    rig.send(2, request::ListQueues { after: None });
    let (_, outputs) = rig
        .engine
        .take_batch()
        .commit(|_| Err(ErrorKind::Os.because("no disk")))
        .unwrap_err();
    let kinds: Vec<_> = outputs
        .into_iter()
        .map(|o| o.result.unwrap_err().kind())
        .collect();
    assert_eq!(kinds, [ErrorKind::Storage; 2]);
}

#[test]
fn a_counter_that_runs_into_the_next_epoch_takes_the_store_with_it() {
    let mut rig = Rig::with_defaults();
    rig.engine.core.next_serial = Serial(Serial::first_of(2).0 - 1);
    rig.call(1, enqueue(None));
    rig.call(1, enqueue(None));
    rig.restart();
    assert_eq!(rig.engine.core.next_serial, Serial::first_of(3));
}

#[test]
fn no_completion_is_confirmed_for_another_store() {
    let mut rig = Rig::with_defaults();
    let mut id = begin(&mut rig);
    id.store.0[0] ^= 1;
    let request = request::AwaitCompletion(id);
    let refusal = rig.call(2, request).result.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Hazard);
}

#[test]
fn a_message_counts_for_its_queues_age_once_it_is_committed() {
    let mut rig = Rig::with_defaults();
    let oldest = |rig: &Rig| list_queues(&rig.engine.core, None)[0].oldest_seconds;
    let id = begin_and_enqueue(&mut rig);
    rig.pass(std::time::Duration::from_secs(7));
    assert_eq!(oldest(&rig), None);
    rig.call(2, enqueue(None));
    assert_eq!(oldest(&rig), Some(0));
    rig.call(1, request::Commit(id, Vec::new()));
    assert_eq!(oldest(&rig), Some(7));
}
