//! Durable subscriptions across an upgrade.

use atmiq_proto::{
    model::{Feed, FeedTarget, Filter, Topics},
    wire::request,
};

use super::rig::Rig;

/// Gives the stored subscriptions.
fn subscribe(rig: &mut Rig, filter: &str) -> Vec<String> {
    let feed = Feed {
        topics: Topics::Matching("^pay".into()),
        filter: Some(Filter {
            is_for_events: true,
            ..filter.into()
        }),
        target: FeedTarget::Service {
            name: "AUDIT".parse().unwrap(),
            persists: true,
        },
    };
    let request = request::AddFeed(feed);
    rig.call(1, request);
    let feeds = (rig.disk.state.iter()).filter(|(key, _)| key.starts_with("feed "));
    feeds.map(|(_, json)| json.clone()).collect()
}

/// Restarts with the one subscription as format 1 stored it, but with this pattern for topics.
fn restart_from_format_1(rig: &mut Rig, pattern: &str) {
    let mut records = rig.disk.state.iter_mut();
    let (_, json) = records.find(|(key, _)| key.starts_with("feed ")).unwrap();
    let mut stored: serde_json::Value = serde_json::from_str(json).unwrap();
    for (object, field) in [
        ("/feed", "matches_characters"),
        ("/feed/feed/filter", "dialect"),
    ] {
        let object = stored.pointer_mut(object).unwrap().as_object_mut().unwrap();
        object.remove(field).unwrap();
    }
    stored["feed"]["feed"]["topics"]["Matching"] = pattern.into();
    *json = stored.to_string();
    rig.restart();
}

#[test]
fn subscribing_again_renews_a_subscription_of_format_1_and_adds_none() {
    let mut rig = Rig::with_defaults();
    let first = subscribe(&mut rig, "urgent");
    restart_from_format_1(&mut rig, "^pay");
    assert_eq!((first.len(), subscribe(&mut rig, "urgent")), (1, first));
}

#[test]
fn a_stored_pattern_that_is_too_large_for_characters_still_loads() {
    let mut rig = Rig::with_defaults();
    subscribe(&mut rig, "urgent");
    restart_from_format_1(&mut rig, r"^\w{1,999}$");
    assert_eq!(subscribe(&mut rig, "urgent").len(), 2);
}

#[test]
fn a_filter_on_a_field_that_no_table_has_is_not_stored() {
    assert!(subscribe(&mut Rig::with_defaults(), "AMOUTN > 100").is_empty());
}
