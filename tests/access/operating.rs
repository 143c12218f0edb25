//! What the operator's verbs need. These tests need no root.

use std::process::Output;

use crate::{
    access::put,
    common::{fails, station::Station, succeeds},
};

fn as_billing(station: &Station, grants: &str, words: &str) -> Output {
    let config = station.read("atmiq.toml");
    let (head, _) = config.split_once("[[allow]]").unwrap();
    let (_, network) = config.split_once("[network]").unwrap();
    let rule = format!("[[allow]]\nwho = ['net:billing']\n{grants}");
    station.write("atmiq.toml", &format!("{head}{rule}\n[network]{network}"));
    station.run("reload", "");
    let mut command = station.site.command(&words.split(' ').collect::<Vec<_>>());
    command.envs([
        ("ATMIQ_ADDR", &*station.tls),
        ("ATMIQ_CA_FILE", "tls/ca.pem"),
        ("ATMIQ_CERT_FILE", "tls/billing.pem"),
        ("ATMIQ_KEY_FILE", "tls/billing.key"),
    ]);
    command.output().unwrap()
}

#[test]
fn each_verb_needs_every_one_of_its_permissions_and_no_more() {
    const READ: (&str, &str) = ("dequeue", "QSPACE/Q");
    const MANAGE: (&str, &str) = ("administer", "QSPACE/Q");
    const ALL: (&str, &str) = ("administer", "*");
    let cases: [(&str, &[(&str, &str)]); 16] = [
        ("browse QSPACE/Q", &[READ]),
        ("export QSPACE/Q", &[READ]),
        ("import QSPACE/Q in.jsonl", &[ALL, ("enqueue", "QSPACE/Q")]),
        (
            "move QSPACE/Q QSPACE/R -y",
            &[READ, MANAGE, ("administer", "QSPACE/R")],
        ),
        ("replay QSPACE/Q -y", &[MANAGE]),
        ("retry QSPACE/Q -y", &[MANAGE]),
        ("purge QSPACE/Q -n", &[MANAGE]),
        ("purge QSPACE/Q -y", &[MANAGE]),
        ("queue show QSPACE/Q", &[READ]),
        ("queue pause QSPACE/Q", &[MANAGE]),
        ("queue set QSPACE/Q tries=2", &[ALL]),
        ("queue create QSPACE/NEW", &[ALL]),
        ("queue delete QSPACE/Q -y", &[MANAGE]),
        ("status", &[ALL]),
        ("clients", &[ALL]),
        ("subscriptions", &[ALL]),
    ];
    let station = Station::running("");
    station.write("in.jsonl", "{\"body\": \"a\"}");
    let grants = |needs: &[(&str, &str)]| {
        let list = |permission: &str| {
            let names = needs.iter().filter(|need| need.0 == permission);
            let names: String = names.map(|need| format!("'{}', ", need.1)).collect();
            format!("{permission} = [{names}'QSPACE/OTHER']\n")
        };
        ["enqueue", "dequeue", "administer"].map(list).concat()
    };
    for (words, needs) in cases {
        put(&mut station.site.client(), "Q").unwrap();
        for lacking in 0..needs.len() {
            let rest = [&needs[..lacking], &needs[lacking + 1..]].concat();
            let output = as_billing(&station, &grants(&rest), words);
            fails(output, 1, "net:billing lacks");
        }
        succeeds(as_billing(&station, &grants(needs), words));
    }
}

#[test]
fn listings_leave_out_what_is_not_the_askers() {
    let station = Station::running("");
    station.run("publish mine", "{}");
    station.run("publish secret", "{}");
    station.run("queue create QSPACE/A forward_to=mine", "");
    station.run("queue create QSPACE/B forward_to=secret", "");
    for words in ["topics", "services"] {
        let grants = "subscribe = ['mine']\ncall = ['mine']";
        let listed = succeeds(as_billing(&station, grants, words));
        assert!(
            listed.contains("mine") && !listed.contains("secret"),
            "{listed}"
        );
    }
}

#[test]
fn a_backup_over_tls_needs_the_right_to_administer_everything() {
    let station = Station::running("");
    put(&mut station.by_certificate(), "Q").unwrap();
    let back_up = |grants| as_billing(&station, grants, "backup copy.db");
    let refusal = back_up("dequeue = ['*']\nadminister = ['SEQUENCER/*']");
    fails(refusal, 1, "net:billing lacks the permission `administer`");
    station.await_log("refused client=\"net=billing,");
    assert!(!station.site.path("copy.db").exists());

    succeeds(back_up("administer = ['*']"));
    station.await_log("a backup began by=\"net=billing,");
    station.await_log("a backup was sent by=\"net=billing,");
    let report = station.run("restore copy.db --check --json", "");
    assert!(report.contains("\"messages\": 1"), "{report}");
}
