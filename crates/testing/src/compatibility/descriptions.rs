//! What the compiler cannot check of a request's description of itself.

use std::collections::BTreeSet;

use atmiq_proto::wire::{Field, Request};

use super::sampler::every_variant;

#[test]
fn a_request_for_a_queue_shows_its_name_and_its_transaction() {
    let mut for_queues = 0;
    for (_, mut request) in every_variant::<Request>() {
        let json = serde_json::to_string(&request).unwrap();
        let named = json.matches(r#""space":"#).count();
        let mut spaces = BTreeSet::new();
        request.edit(&mut |field| {
            if let Field::Queue(space, _) = field {
                spaces.insert(std::ptr::from_ref(space));
            }
        });
        assert_eq!(spaces.len(), named, "{request:?}");
        if named > 0 {
            request.set_transaction(None);
            assert!(!request.needs_transaction(), "{request:?}");
            for_queues += 1;
        }
    }
    assert!(for_queues >= 10);
}
