//! Headers and long correlation ids, wherever a message goes.

use atmiq::{Acks, Cause, CorrelationId, Event, Headers, Query, Selector, Start};
use serde_json::json;

use super::*;
use crate::common::{
    queues::run,
    succeeds,
    topics::{following, next_event, publication},
};

#[test]
fn they_survive_a_move_a_crash_and_an_export() {
    let mut site = site("");
    let id = CorrelationId::new(&[7; 255]).unwrap();
    let sent = with_header("body", "text", "it's <b>").correlated(id.clone());
    let mut sent = sent.in_group("group").with_unique_id("unique");
    let values = [
        i64::MIN.into(),
        1.5.into(),
        true.into(),
        HeaderValue::Bytes(&[0, 255]),
    ];
    for value in values {
        sent.content.headers.append("many", value).unwrap();
    }
    site.client().enqueue(&queue("A"), sent.clone()).unwrap();
    succeeds(run(&site, "move QSPACE/A QSPACE/B --yes"));
    site.crash_and_restart();
    succeeds(run(&site, "export QSPACE/B b.jsonl"));
    succeeds(run(&site, "import QSPACE/Q b.jsonl"));
    let mut client = site.client();
    let other = CorrelationId::new(&[7; 254]).unwrap();
    assert_eq!(
        take(&mut client, Dequeue::of(Selector::Correlation(other))),
        None
    );
    let got = take(&mut client, Dequeue::of(Selector::Correlation(id))).unwrap();
    assert_eq!(
        (got.content, got.correlation, got.group, got.unique_id),
        (sent.content, sent.correlation, sent.group, sent.unique_id)
    );
}

#[test]
fn they_have_limits() {
    let mut headers = Headers::default();
    assert!(
        headers
            .set("large", "x".repeat(Headers::MAX_SIZE).as_str())
            .is_err()
    );
    (0..Headers::MAX_COUNT as i64).for_each(|number| headers.append("n", number).unwrap());
    assert!(headers.append("n", 0).is_err() && CorrelationId::new(&[1; 256]).is_err());
    let (site, mut forged) = (site(""), NewMessage::new(""));
    forged.content.headers = Headers::from_bytes(&[255; 9]);
    assert_eq!(
        kind(send(&mut site.client(), forged)),
        Some(ErrorKind::InvalidArgument)
    );
}

#[test]
fn they_go_through_a_topic_to_its_filters_records_and_queues() {
    let mut site = Site::configured(
        "[topic.t]\nkey = ['/id']\n[subscription.s]\ntopic = 't'\nfilter = 'zone = 1'\nto = 'QSPACE/Q'",
    );
    let mut client = site.client();
    let sent = [1, 2].map(|zone| {
        let mut record = publication("t", &json!({ "id": 1 }));
        record.headers.set("zone", zone).unwrap();
        (client.transact(None, |client| client.publish(record.clone()))).unwrap();
        record.headers
    });
    site.crash_and_restart();
    let (mut client, mut stream) = (site.client(), site.stream());
    let fed = [(); 2].map(|()| take(&mut client, Dequeue::default()).map(|it| it.content.headers));
    assert_eq!(fed, [Some(sent[0].clone()), None]);

    let mut in_zone = following("t", Start::Now);
    (in_zone.filter, in_zone.query) = (Some("zone = 2".into()), Some(Query::default()));
    in_zone.out_of_focus = true;
    stream.subscribe(in_zone, Acks::NONE).unwrap();
    let mut moved = publication("t", &json!({ "id": 1 }));
    moved.headers = sent[0].clone();
    for (cause, headers) in [(Cause::Queried, &sent[1]), (Cause::Unmatched, &sent[0])] {
        let message = loop {
            if let Event::Message(message) = next_event(&mut stream) {
                break message;
            }
        };
        assert_eq!((message.cause, &message.headers), (cause, headers));
        client.publish(moved.clone()).unwrap();
    }
    succeeds(site.run(&["publish", "t", "--header", "zone:=3"], b"{\"id\": 2}"));
    let found = succeeds(site.run(&["query", "t", "--filter", "zone = 3", "--json"], b""));
    assert!(
        found.contains(r#""headers":{"zone":3}"#) && found.lines().count() == 1,
        "{found}"
    );
}
