//! What the compiler cannot check of a request's description of itself.

use atmiq_proto::wire::{Field, Request};

use super::sampler::every_variant;

#[test]
fn a_request_for_a_queue_shows_its_name_and_its_transaction() {
    let mut for_queues = 0;
    for (_, mut request) in every_variant::<Request>() {
        let names_a_queue = serde_json::to_string(&request)
            .unwrap()
            .contains(r#""space":"#);
        let mut shows_a_queue = false;
        request.edit(&mut |field| shows_a_queue |= matches!(field, Field::Queue(..)));
        assert_eq!(shows_a_queue, names_a_queue, "{request:?}");
        if names_a_queue {
            request.set_transaction(None);
            assert!(!request.needs_transaction(), "{request:?}");
            for_queues += 1;
        }
    }
    assert!(for_queues >= 10);
}
