//! A sequencer goes by its intake queue.

use atmiq::{Dequeue, Thread};

use crate::{
    access::{ALICE, BOB, CAROL, get, queue, queues::answered_to, refused, shared_site},
    common::topics::name,
};

const SEQUENCERS: &str = "[sequencer.adt]\nto = ['QSPACE/ADT']\nduplicates_to = 'QSPACE/DUP'\n\
                          [sequencer.lab]\nto = ['QSPACE/LAB']\n";
const STREAM: &str = "sender/GENERAL/LAB";

fn hl7(number: u64) -> String {
    format!("MSH|^~\\&|LAB|GENERAL|EHR|WEST|||ADT^A01|c{number}|P|2.5|{number}\rPID|1\r")
}

#[test]
#[ignore = "needs root"]
fn sending_needs_enqueue_and_the_verbs_need_administer() {
    let rules = ALICE.may("enqueue = ['SEQUENCER/adt']")
        + &BOB.may("administer = ['SEQUENCER/adt']")
        + &CAROL.may("administer = ['SEQUENCER/adt']\nenqueue = ['SEQUENCER/adt']");
    let site = shared_site(&(rules + SEQUENCERS));
    let (mut alice, mut bob, adt) = (ALICE.client(&site), BOB.client(&site), name("adt"));
    for number in [1, 1, 3] {
        alice.sequence(&adt, hl7(number)).unwrap();
    }
    refused(
        alice.sequence(&name("lab"), hl7(1)),
        "`enqueue` on SEQUENCER/lab",
    );
    refused(bob.sequence(&adt, hl7(2)), "`enqueue`");
    let mut root = site.client();
    let duplicate = root
        .dequeue(&queue("DUP"), Dequeue::default().waiting().peeking())
        .unwrap();

    let lack = "`administer` on SEQUENCER/adt";
    refused(alice.sequencer_streams(&adt), lack);
    refused(alice.sequencer_incidents(&adt), lack);
    refused(alice.skip_gap(&adt, STREAM, Thread::Main), lack);
    refused(alice.reset_stream(&adt, STREAM, None), lack);
    refused(alice.resend(&adt, duplicate.id), lack);
    refused(alice.resend_copy(&adt, duplicate.content.clone()), lack);
    refused(
        bob.resend_copy(&adt, duplicate.content.clone()),
        "`enqueue`",
    );
    refused(
        bob.sequencer_streams(&name("lab")),
        "`administer` on SEQUENCER/lab",
    );

    assert_eq!(bob.sequencer_streams(&adt).unwrap().len(), 1);
    assert_eq!(bob.sequencer_incidents(&adt).unwrap().len(), 1);
    assert_eq!(bob.skip_gap(&adt, STREAM, Thread::Main), Ok(1));
    assert_eq!(bob.reset_stream(&adt, STREAM, None), Ok(0));
    bob.resend(&adt, duplicate.id).unwrap();
    CAROL
        .client(&site)
        .resend_copy(&adt, duplicate.content)
        .unwrap();
    assert_eq!(get(&mut root, "ADT").unwrap().content.data, hl7(1));

    for client in [&mut alice, &mut bob] {
        let listed = client.sequencers().unwrap().into_iter();
        assert!(listed.map(|status| status.name).eq([adt.clone()]));
    }
}

#[test]
#[ignore = "needs root"]
fn a_sequencer_carries_no_reply_queue_into_a_forbidden_space() {
    let rule = ALICE.may("enqueue = ['SEQUENCER/*', 'QSPACE/OWN']");
    let site = shared_site(&(rule + SEQUENCERS));
    let mut alice = ALICE.client(&site);
    let message = |reply| {
        let mut message = answered_to(Some(reply), None);
        message.content.data = hl7(1).into();
        message
    };
    let lack = "`enqueue` on QSPACE/SECRET";
    refused(
        alice.enqueue(&queue("SEQUENCER/adt"), message("SECRET")),
        lack,
    );
    refused(
        alice.sequence_content(&name("adt"), message("SECRET").content),
        lack,
    );
    alice
        .enqueue(&queue("SEQUENCER/adt"), message("OWN"))
        .unwrap();
    alice
        .sequence_content(&name("adt"), message("OWN").content)
        .unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_reply_or_failure_queue_needs_no_right_in_the_sequencers_space() {
    let rule = ALICE.may("enqueue = ['SEQUENCER/adt', 'QSPACE/OWN*', 'QSPACE/lab']");
    let site = shared_site(&(rule + SEQUENCERS));
    let mut alice = ALICE.client(&site);
    let mut message = answered_to(Some("OWN"), Some("OWN.FAILED"));
    message.content.data = hl7(1).into();
    let intake = queue("SEQUENCER/adt");
    (alice.sequence_content(&name("adt"), message.content.clone())).unwrap();
    alice.enqueue(&intake, message).unwrap();
    let released = get(&mut site.client(), "ADT").unwrap().content;
    assert_eq!(released.reply_queue, Some(name("OWN")));
    // An answer to a message that was set aside there would reach the other sequencer.
    refused(
        alice.enqueue(&intake, answered_to(Some("lab"), None)),
        "`enqueue` on SEQUENCER/lab",
    );
}
