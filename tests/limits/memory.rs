//! A backlog that would outgrow the process.

use atmiq::{Dequeue, ErrorKind};

use crate::{
    common::{queues::queue, succeeds},
    limits::{MIB, assert_serves, capped, sizes::refused, status, volatile},
};

#[test]
fn by_default_a_backlog_is_refused_within_the_limit_of_the_process_and_drains() {
    let site = capped("");
    succeeds(site.run(&["reload"], b""));
    let mut client = site.client();
    let mut puts = std::iter::repeat_with(|| client.enqueue(&queue("Q"), volatile(vec![0; MIB])));
    let refusal = puts.find(Result::is_err).unwrap();
    refused(
        refusal,
        ErrorKind::Full,
        &format!("max_memory is {}", 64 * MIB),
    );
    assert_eq!(status(&site, "Q").depth, 63);
    client.dequeue(&queue("Q"), Dequeue::default()).unwrap();
    assert_serves(&site, MIB);
}
