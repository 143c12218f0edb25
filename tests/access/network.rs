//! The same rules for network names. These tests need no root.

use atmiq::{Client, Dequeue};
use serde_json::json;

use crate::{
    access::{get, put, queue, queues::answered_to, refused, wait_until},
    common::{
        queues::await_reader,
        station::{PASSWORD, Station},
        topics::publication,
    },
};

const STATIONS_RULE: &str = "who = ['net:billing', 'net:ann']\nall = true";

fn replace_rule(station: &Station, old: &str, new: &str) {
    let config = station.read("atmiq.toml");
    assert!(config.contains(old), "{config}");
    station.write("atmiq.toml", &config.replace(old, new));
    station.run("reload", "");
}

#[test]
fn a_certificate_and_a_password_each_get_their_own_rules() {
    let station = Station::running("");
    let (mut billing, mut ann) = (station.by_certificate(), station.by_password(&station.tls));
    let rules = "who = ['net:bill*']\nenqueue = ['QSPACE/Q']\npublish = ['t']\n\
                 [[allow]]\nwho = ['net:ann']\ndequeue = ['QSPACE/Q']";
    replace_rule(&station, STATIONS_RULE, rules);

    put(&mut billing, "Q").unwrap();
    refused(
        get(&mut billing, "Q"),
        "net:billing lacks the permission `dequeue` on QSPACE/Q",
    );
    refused(
        billing.enqueue(&queue("Q"), answered_to(Some("R"), None)),
        "`enqueue` on QSPACE/R",
    );
    refused(put(&mut ann, "Q"), "net:ann lacks the permission `enqueue`");
    get(&mut ann, "Q").unwrap();
    billing.publish(publication("t", &json!(1))).unwrap();
    refused(ann.publish(publication("t", &json!(1))), "`publish` on t");

    billing.begin(None).unwrap();
    let id = billing.suspend().unwrap();
    refused(ann.resume(id), "`act_for` on net:billing");
    station.by_certificate().resume(id).unwrap();
    station.await_log("refused client=\"net=ann,");
    assert!(!station.log().contains(PASSWORD));
}

#[test]
fn the_name_of_a_local_user_counts_for_nothing_on_the_network() {
    let station = Station::running("");
    station.run("cert tls --client root --client 0", "");
    replace_rule(
        &station,
        STATIONS_RULE,
        "who = ['user:root', 'user:*', 'group:0']\nall = true",
    );
    for stem in ["tls/root", "tls/0"] {
        refused(
            Client::connect_as(Some(&station.tls), station.certificate(stem)),
            "may not attach",
        );
    }
    replace_rule(
        &station,
        "all = true",
        "all = true\n[[allow]]\nwho = ['net:root']",
    );
    let mut remote =
        Client::connect_as(Some(&station.tls), station.certificate("tls/root")).unwrap();
    refused(put(&mut remote, "Q"), "net:root lacks");
    let mut local = station.site.client();
    local.begin(None).unwrap();
    refused(
        remote.resume(local.suspend().unwrap()),
        "the daemon's own user",
    );
}

#[test]
fn a_name_that_leaves_the_rules_is_disconnected_and_its_work_rolls_back() {
    let station = Station::running("");
    let (mut local, mut billing) = (station.site.client(), station.by_certificate());
    put(&mut local, "Q").unwrap();
    billing.begin(None).unwrap();
    get(&mut billing, "Q").unwrap();
    let mut waiter = station.by_certificate();
    let waiter =
        std::thread::spawn(move || waiter.dequeue(&queue("EMPTY"), Dequeue::default().waiting()));
    await_reader(&mut local);

    replace_rule(&station, "'net:billing', ", "");
    refused(waiter.join().unwrap(), "`dequeue`");
    wait_until(|| get(&mut local, "Q").is_ok());
    assert!(billing.commit().is_err());
    refused(put(&mut billing, "Q"), "may not attach");
}
