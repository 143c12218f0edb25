//! A Broker client's publish numbers, in a branch that is prepared across a restart.

use atmiq_proto::{
    format::event::{Event, NewClient},
    wire::{
        Acknowledgement, BranchCall, BranchReply, FromReply, Operation, Outgoing,
        request::{Attach, Branch, Call, Operate},
    },
};
use serde_json::{Value, json};

use super::rig::Rig;

const NUMBER: i64 = 7;

fn ask<C: Call>(rig: &mut Rig, request: C) -> C::Reply {
    C::Reply::from_reply(rig.call(1, request).result.unwrap()).unwrap()
}

fn attach() -> Attach {
    let new = NewClient {
        group: "default".to_owned(),
        application: "test".to_owned(),
        is_shared: true,
        keeps_publisher_order: true,
    };
    Attach {
        id: Some("shop".to_owned()),
        new: Some(new),
        may_reconnect: true,
    }
}

fn branch(call: BranchCall) -> Branch {
    Branch("7:01:01".parse().unwrap(), call)
}

fn last_number(rig: &mut Rig) -> i64 {
    ask(rig, attach()).unwrap().1.last_publish_number
}

/// Nobody subscribes, so the number is all the work that the branch has.
fn with_prepared_number() -> Rig {
    let mut rig = Rig::configured("[broker.type.Order]\nfields = ['long id']");
    let (attachment, _) = ask(&mut rig, attach()).unwrap();
    let BranchReply::Entered(id) = ask(&mut rig, branch(BranchCall::Start)) else {
        panic!("the branch did not start");
    };
    let event = Event::new("Order").to_bytes().into();
    let operation = Operation::Send {
        to: None,
        events: vec![Outgoing {
            event,
            number: NUMBER,
        }],
        acknowledge: Acknowledgement::Nothing,
    };
    ask(
        &mut rig,
        Operate {
            attachment,
            transaction: Some(id),
            operation,
        },
    )
    .unwrap();
    ask(&mut rig, branch(BranchCall::End));
    ask(&mut rig, branch(BranchCall::Prepare));
    rig
}

fn rewrite_as_format_1(rig: &mut Rig) {
    let (_, record) = rig.disk.state.pop_last().unwrap();
    let record: Value = serde_json::from_str(&record).unwrap();
    let branch = rig.disk.branches.values_mut().next().unwrap();
    let mut old = serde_json::to_value(&*branch).unwrap();
    old["topics"] = json!({"publications": [], "bookmarks": [], "numbers": record["prepared_numbers"]["numbers"]});
    *branch = serde_json::from_value(old).unwrap();
}

#[test]
fn a_prepared_publish_number_counts_only_once_its_branch_commits() {
    for is_format_1 in [false, true] {
        for (word, expected) in [(BranchCall::Commit, NUMBER), (BranchCall::Rollback, 0)] {
            let mut rig = with_prepared_number();
            if is_format_1 {
                rewrite_as_format_1(&mut rig);
            }
            rig.restart();
            assert_eq!(last_number(&mut rig), 0);
            ask(&mut rig, branch(word));
            assert!(!rig.disk.state.keys().any(|key| key.starts_with("prepared")));
            rig.restart();
            assert_eq!(last_number(&mut rig), expected);
        }
    }
}
