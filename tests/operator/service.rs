//! What a service manager, a shell and `man` get from the program.

use std::{fs, os::unix::net::UnixDatagram, process::Command, time::Duration};

use crate::common::{Process, Site, fails, succeeds, wait_until};

/// A daemon, and the socket at which it reports as it would to systemd.
struct Supervised {
    daemon: Process,
    notices: UnixDatagram,
}

impl Supervised {
    fn start(site: &Site, arguments: &[&str]) -> Self {
        let notices = UnixDatagram::bind(site.path("notices")).unwrap();
        let patience = Some(Duration::from_secs(60));
        notices.set_read_timeout(patience).unwrap();
        let mut command = site.command(&["serve"]);
        command.args(arguments);
        command.env("NOTIFY_SOCKET", site.path("notices"));
        let daemon = Process::spawn(&mut command);
        Self { daemon, notices }
    }

    fn notice(&self) -> std::io::Result<String> {
        let mut bytes = [0; 4096];
        let len = self.notices.recv(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes[..len]).into_owned())
    }
}

#[test]
fn the_daemon_is_ready_once_it_serves() {
    let site = Site::new();
    let service = Supervised::start(&site, &["--data", "data"]);
    assert_eq!(service.notice().unwrap(), "STATUS=Opening the store\n");
    let serving = format!("READY=1\nSTATUS=Serving at {}\n", site.address());
    assert_eq!(service.notice().unwrap(), serving);
    succeeds(site.run(&["put", "QSPACE/Q"], b"m"));
}

#[test]
fn a_daemon_that_cannot_open_its_store_is_never_ready() {
    let site = Site::new();
    fs::create_dir(site.path("data")).unwrap();
    fs::write(site.path("data/atmiq.db"), [b'x'; 4096]).unwrap();
    let mut service = Supervised::start(&site, &["--data", "data"]);
    assert_eq!(service.daemon.wait().code(), Some(1));
    service.notices.set_nonblocking(true).unwrap();
    while let Ok(notice) = service.notice() {
        assert!(!notice.contains("READY"), "{notice}");
    }
}

#[test]
fn a_daemon_that_waits_for_its_database_has_started() {
    let site = Site::new();
    let url = format!("postgres://tester@/queues?host={}", site.path("").display());
    let service = Supervised::start(&site, &["--store", &url]);
    let notice = service.notice().unwrap();
    let expected = "READY=1\nSTATUS=Waiting for the database: ";
    assert!(notice.starts_with(expected), "{notice}");
    assert_eq!(notice.lines().count(), 2, "{notice}");
}

#[test]
fn the_daemon_serves_though_nobody_hears_its_notices() {
    let site = Site::new();
    let mut service = Supervised::start(&site, &["--data", "data"]);
    service.notices = UnixDatagram::unbound().unwrap();
    wait_until(|| site.run(&["ls"], b"").status.success());
    succeeds(site.run(&["put", "QSPACE/Q"], b"m"));
}

#[test]
fn bash_completes_verbs_and_their_options() {
    let site = Site::new();
    let script = succeeds(site.run(&["completions", "bash"], b""));
    fs::write(site.path("script"), script).unwrap();
    let complete = |line: &str| {
        let ask = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _atmiq atmiq "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[*]}""#;
        let mut bash = Command::new("bash");
        bash.args(["-c", ask]).arg(site.path("script"));
        succeeds(bash.args(line.split(' ')).output().unwrap())
    };
    assert_eq!(complete("atmiq pub"), "publish\n");
    assert_eq!(complete("atmiq get --cor"), "--corrid\n");
    assert_eq!(complete("atmiq tx rol"), "rollback\n");
    assert_eq!(complete("atmiq resol"), "\n", "it is hidden");
    fails(site.run(&["completions", "tcsh"], b""), 2, "bash");
}

#[test]
fn each_verb_has_a_manual_page_with_its_examples() {
    let site = Site::new();
    succeeds(site.run(&["man", "--dir", "man/man1"], b""));
    let page = |name: &str| fs::read_to_string(site.path(&format!("man/man1/{name}.1")));
    let own = page("atmiq").unwrap().replace("\\-", "-");
    let named = own.lines().filter_map(|line| line.strip_suffix("(1)"));
    let named: Vec<_> = named.collect();
    assert!(named.contains(&"atmiq-serve"), "{own}");
    for name in named {
        assert!(page(name).is_ok(), "{name}");
    }
    assert!(page("atmiq-resolve").is_err());

    let examples = ".SH EXAMPLES\n.nf\natmiq get ";
    assert!(page("atmiq-get").unwrap().contains(examples));
    let printed = succeeds(site.run(&["man", "tx", "commit"], b""));
    assert_eq!(printed, page("atmiq-tx-commit").unwrap());

    fails(site.run(&["man", "tx", "fly"], b""), 2, "no verb `tx fly`");
    let onto_a_file = ["man", "--dir", "man/man1/atmiq.1"];
    fails(site.run(&onto_a_file, b""), 1, "cannot write to");
}
