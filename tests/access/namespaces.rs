//! A user namespace shows one id for all the users that it does not map, and one for the groups.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use atmiq::Client;

use crate::{
    access::{ALICE, Site, User, put, refused, shared_site},
    common::{
        Process, fails,
        machine::{empty_temporary_folders, take_own_mounts},
    },
};

const NOBODY: u32 = 65534;

/// `command` in a namespace that maps only this user and this group, to these ids.
fn inside(uid: u32, gid: u32, command: &Command) -> Command {
    let mut unshare = Command::new("unshare");
    unshare.args([format!("--map-user={uid}"), format!("--map-group={gid}")]);
    unshare.arg(command.get_program()).args(command.get_args());
    unshare.current_dir(command.get_current_dir().unwrap());
    unshare.envs(
        command
            .get_envs()
            .filter_map(|(key, value)| Some((key, value?))),
    );
    unshare
}

fn site_with(rules: &str) -> (Site, Command) {
    let site = Site::new();
    fs::set_permissions(site.path(""), fs::Permissions::from_mode(0o711)).unwrap();
    fs::write(site.path("atmiq.toml"), rules).unwrap();
    let serve = site.command(&["serve", "--data", "data", "--config", "atmiq.toml"]);
    (site, serve)
}

#[test]
#[ignore = "needs root"]
fn a_daemon_that_could_take_anyone_for_itself_does_not_start() {
    let (_site, serve) = site_with("");
    let output = inside(NOBODY, NOBODY, &serve).output().unwrap();
    fails(output, 1, "run it as another uid");
}

#[test]
#[ignore = "needs root"]
fn no_rule_admits_a_user_who_is_not_mapped() {
    let who = format!("who = ['user:*', 'user:{NOBODY}', 'group:{NOBODY}', 'group:7']");
    let (site, serve) = site_with(&format!("[[allow]]\n{who}\nall = true"));
    let _daemon = Process::serving(&mut inside(7, 7, &serve));
    for user in [ALICE, User { gid: 0, ..ALICE }] {
        let attached = user.acts(|| Client::connect_to(&site.address()));
        refused(attached, "every user that it does not map");
    }
    put(&mut site.client(), "Q").unwrap();
}

#[test]
#[ignore = "needs root"]
fn groups_that_are_not_mapped_match_no_rule() {
    let for_group = format!("[[allow]]\nwho = ['group:{NOBODY}']\nall = true\n");
    let (site, serve) = site_with(&(for_group + &ALICE.may("enqueue = ['QSPACE/OWN']")));
    // Only a process outside can map a second user. The daemon is started once it has.
    let script = format!(
        "mkfifo made mapped
         (read pid < made; printf '0 0 1\\n{0} {0} 1\\n' | dd of=/proc/$pid/uid_map status=none
          echo > mapped) > /dev/null &
         exec unshare --user sh -c 'echo $$ > made; read _ < mapped; exec \"$@\"' - \"$@\"",
        ALICE.uid
    );
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, "-"]).current_dir(site.path(""));
    shell.arg(serve.get_program()).args(serve.get_args());
    let _daemon = Process::serving(shell.env("ATMIQ_ADDR", site.address()));
    let groups = &[62001];
    let mut alice = User { groups, ..ALICE }.client(&site);
    put(&mut alice, "OWN").unwrap();
    refused(put(&mut alice, "OTHER"), "`enqueue`");
}

#[test]
#[ignore = "needs root"]
fn where_every_id_is_mapped_nobody_is_a_user_like_any_other() {
    let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    assert!(
        map.contains(&u32::MAX.to_string()),
        "it cannot run in a user namespace"
    );
    let site = shared_site(&format!("[[allow]]\nwho = ['group:{NOBODY}']\nall = true"));
    put(&mut User::numbered(NOBODY).client(&site), "Q").unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_client_takes_no_unknown_user_for_itself_at_the_default_address() {
    take_own_mounts();
    empty_temporary_folders();
    let site = Site::new();
    let mut serve = site.command(&["serve"]);
    let _daemon = Process::serving(serve.env("ATMIQ_ADDR", format!("/tmp/atmiq-{NOBODY}/socket")));
    let output = inside(NOBODY, NOBODY, site.command(&["ls"]).env("ATMIQ_ADDR", "")).output();
    fails(output.unwrap(), 1, "does not show who is listening");
}
