//! Who gets in, and how rules are written.

use std::{fs, os::unix::fs::PermissionsExt};

use atmiq::Client;

use crate::{
    access::{ALICE, BOB, Site, User, get, put, refused, reload, shared_site, wait_until},
    common::{Process, fails, raw::Raw},
};

fn attach(site: &Site, user: User) -> atmiq::Result<Client> {
    user.acts(|| Client::connect_to(&site.address()))
}

fn socket_mode(site: &Site) -> u32 {
    fs::metadata(site.path("socket"))
        .unwrap()
        .permissions()
        .mode()
        & 0o777
}

#[test]
#[ignore = "needs root"]
fn only_those_whom_a_rule_names_get_in() {
    let site = shared_site("");
    assert_eq!(socket_mode(&site), 0o600);
    refused(attach(&site, ALICE), "[[allow]]");
    // The socket's mode is not the only guard.
    fs::set_permissions(site.path("socket"), fs::Permissions::from_mode(0o666)).unwrap();
    refused(attach(&site, ALICE), "user:61001 may not attach");

    reload(&site, &ALICE.may("enqueue = ['*']"));
    put(&mut attach(&site, ALICE).unwrap(), "Q").unwrap();
    refused(attach(&site, BOB), "user:61002 may not attach");

    let raw = ALICE.acts(|| Raw::greeted(&site));
    reload(&site, "");
    wait_until(|| raw.is_cut_off());
    assert_eq!(socket_mode(&site), 0o600);
    get(&mut site.client(), "Q").unwrap();
}

#[test]
#[ignore = "needs root"]
fn groups_count_whether_primary_or_supplementary_and_rules_add_up() {
    const MANY: [u32; 100] = {
        let (mut groups, mut index) = ([0; 100], 0);
        while index < groups.len() {
            groups[index] = 62001 + index as u32;
            index += 1;
        }
        groups
    };
    let for_group = "[[allow]]\nwho = ['group:62100']\nenqueue = ['QSPACE/Q']\n";
    let site = shared_site(&(ALICE.may("dequeue = ['QSPACE/Q']") + for_group));
    let mut by_primary = User { gid: 62100, ..BOB }.client(&site);
    put(&mut by_primary, "Q").unwrap();
    refused(get(&mut by_primary, "Q"), "`dequeue`");

    let mut by_both = User {
        groups: &MANY,
        ..ALICE
    }
    .client(&site);
    put(&mut by_both, "Q").unwrap();
    get(&mut by_both, "Q").unwrap();
    refused(put(&mut ALICE.client(&site), "Q"), "`enqueue`");
    refused(
        attach(
            &site,
            User {
                groups: &[62099],
                ..BOB
            },
        ),
        "may not attach",
    );
    refused(attach(&site, User { uid: 62100, ..BOB }), "may not attach");
}

#[test]
#[ignore = "needs root"]
fn a_network_name_admits_no_local_user() {
    let rule = "[[allow]]\nwho = ['net:*', 'net:61002']\nall = true\n";
    let site = shared_site(rule);
    assert_eq!(socket_mode(&site), 0o600);
    reload(&site, &(ALICE.may("all = true") + rule));
    refused(attach(&site, BOB), "may not attach");
    let mut alice = ALICE.client(&site);
    put(&mut alice, "Q").unwrap();
    get(&mut alice, "Q").unwrap();
}

#[test]
#[ignore = "needs root"]
fn other_users_are_not_given_the_notice_queue() {
    let site = shared_site(&ALICE.may("all = true"));
    assert!(Raw::greeted(&site).notices.is_some());
    assert!(ALICE.acts(|| Raw::greeted(&site)).notices.is_none());
}

#[test]
fn a_mistake_in_a_rule_is_named_and_leaves_the_old_rules() {
    let site = Site::configured("");
    for (rule, cause) in [
        ("enqueue = ['*']", "1: allow: say whom the rule is for"),
        (
            "who = ['alice']",
            "2: allow.who: write \"alice\" as \"user:NAME\"",
        ),
        (
            "who = ['user:no such']",
            "this machine has no user \"no such\"",
        ),
        (
            "who = ['group:no such']",
            "this machine has no group \"no such\"",
        ),
        ("who = ['net:']", "the name is empty"),
        (
            "who = ['user:1']\ndequeue = ['Q']",
            "3: allow.dequeue: write \"Q\" as SPACE/QUEUE",
        ),
        (
            "who = ['user:1']\nact_for = ['group:0']",
            "a group owns nothing",
        ),
        ("who = ['user:1']\nenque = ['*']", "unknown key `enque`"),
    ] {
        fs::write(site.path("atmiq.toml"), format!("[[allow]]\n{rule}")).unwrap();
        fails(site.run(&["reload"], b""), 1, cause);
    }
    assert_eq!(socket_mode(&site), 0o600);
    reload(
        &site,
        "\u{feff}[[allow]]\r\nwho = ['user:root', 'group:root']\r\n",
    );
    assert_eq!(socket_mode(&site), 0o666);
}

#[test]
fn a_rule_for_an_unknown_space_is_warned_of_at_start_and_reload() {
    let site = Site::new();
    let write = |patterns: &str| {
        let rule = format!("[space.BANK]\n[[allow]]\nwho = ['net:ann']\ndequeue = [{patterns}]");
        fs::write(site.path("atmiq.toml"), rule).unwrap();
    };
    let warnings_of_reload = || {
        let output = site.run(&["reload"], b"");
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    };
    write("'BNAK/PARKED'");
    let daemon = Process::serving(&mut site.command(&["serve", "--config", "atmiq.toml"]));
    daemon.await_log("`dequeue` on BNAK/PARKED, but this daemon has no space BNAK");

    write("'BANK/NEW', 'B*/*', '*', '*/Q', 'BROKER/*'");
    assert_eq!(warnings_of_reload(), "");
    write("'bank/Q', 'SHOP*/Q', 'bank/Q'");
    let warnings = warnings_of_reload();
    assert_eq!(warnings.lines().count(), 2, "{warnings}");
    for cause in ["no space bank", "no space SHOP*"] {
        assert!(warnings.contains(cause), "{warnings}");
        daemon.await_log(cause);
    }
}
