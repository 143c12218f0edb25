//! What a daemon accepts as its store, and what it refuses.

use std::{fs, os::unix::fs::PermissionsExt};

use nix::sys::signal::Signal;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tokio::net::TcpSocket;

use crate::{
    common::{Site, fails, succeeds},
    postgres::{
        cluster::{Cluster, free_port},
        daemon::Daemon,
    },
};

const SECRET: &str = "s3cret";

/// Gives the arguments that serve `url`, which may have a password.
fn configure(site: &Site, url: &str) -> [&'static str; 3] {
    fs::write(site.path("atmiq.toml"), format!("store = '{url}'")).unwrap();
    ["serve", "--config", "atmiq.toml"]
}

#[track_caller]
fn fails_discreetly(site: &Site, arguments: &[&str], code: i32, cause: &str) {
    let output = site.run(arguments, b"");
    assert!(!String::from_utf8_lossy(&output.stderr).contains(SECRET));
    fails(output, code, cause);
}

#[track_caller]
fn refuses(site: &Site, url: &str, cause: &str) {
    fails_discreetly(site, &configure(site, url), 1, cause);
}

fn serves(site: &mut Site, url: &str) {
    site.start(&configure(site, url)[1..]);
    assert!(site.stop(Signal::SIGTERM).success());
}

#[test]
fn a_password_on_the_command_line_is_refused() {
    let (site, (_reserved, port)) = (Site::new(), closed_port());
    for url in [
        format!("postgres://me:{SECRET}@127.0.0.1:{port}/db"),
        format!("postgresql://:{SECRET}@127.0.0.1:{port}"),
        format!("postgres://127.0.0.1:{port}/db?password={SECRET}"),
        format!("postgres://127.0.0.1:{port}/db?user=me&%70assword={SECRET}&password="),
        format!("postgres://127.0.0.1:{port}/db?sslpassword={SECRET}"),
        format!("host=127.0.0.1 port={port} password={SECRET}"),
    ] {
        for arguments in [
            &["serve", "--store", &url][..],
            &["restore", "backup", "--store", &url],
            &["copy", &url, "data"],
            &["copy", "data", &url],
        ] {
            fails_discreetly(&site, arguments, 2, "in ~/.pgpass or PGPASSWORD");
        }
        fails_discreetly(&site, &["serve", "--data", &url], 1, "is a folder");
        fails_discreetly(&site, &["check", "--data", &url], 2, "is a folder");
    }
}

/// Nothing listens there, and nothing else can while the socket lasts.
fn closed_port() -> (TcpSocket, u16) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

#[test]
fn a_mistake_in_the_url_is_named_and_the_password_is_not() {
    let site = Site::new();
    for (rest, cause) in [
        ("@127.0.0.1:x/db", "port"),
        ("/x@127.0.0.1:1/db", "%2F"),
        ("@[::1/db", "IPv6"),
        ("@127.0.0.1:1/db?colour=red", "unknown option `colour`"),
        ("@127.0.0.1:1/db?schema=a;b", "schema"),
        ("@127.0.0.1:1/db?sslmode=always", "sslmode is"),
        ("@127.0.0.1:1/db?sslcrldir=lists", "unlike libpq"),
        ("@127.0.0.1:1/db?lease=0", "lease is a time"),
    ] {
        refuses(&site, &format!("postgres://me:{SECRET}{rest}"), cause);
    }
    for (start, cause) in [
        ("db&password=", "after a ?"),
        ("db;Password=", "after a ?"),
        ("db?user=me;password=", "after a ?"),
        ("db?sslrootcert=ca.pem?password=", "after a ?"),
        ("db?password=x&", "%26"),
    ] {
        let url = format!("postgres://me@127.0.0.1:1/{start}{SECRET}=");
        refuses(&site, &url, cause);
    }
}

#[test]
fn what_is_not_a_sound_store_is_refused_and_left_alone() {
    let (mut server, mut site) = (Cluster::running(), Site::new());
    let url = server.url();
    server.sql("CREATE SCHEMA other; CREATE TABLE other.message (x int)");
    refuses(&site, &format!("{url}?schema=other"), "not an atmiq store");
    refuses(&site, &format!("{url}2"), "\"postgres2\" does not exist");
    server.sql("CREATE DATABASE postgres2 ENCODING 'LATIN1' TEMPLATE template0");
    refuses(&site, &format!("{url}2"), "UTF8");

    site.start(&["--store", &url]);
    for body in ["spoilt", "sound"] {
        succeeds(site.run(&["put", "QSPACE/Q"], body.as_bytes()));
    }
    site.stop(Signal::SIGTERM);
    server.sql("UPDATE atmiq.body SET data = 'spoilT' WHERE data = 'spoilt'");
    let copy = site.run(&["copy", &url, "copy"], b"");
    fails(copy, 1, "fails its checksum");
    fails(
        site.run(&["serve", "--data", "copy"], b""),
        1,
        "not finished",
    );
    site.start(&["--store", &url]);
    fails(site.run(&["get", "QSPACE/Q"], b""), 1, "was set aside");
    assert_eq!(succeeds(site.run(&["get", "QSPACE/Q"], b"")), "sound");
    site.stop(Signal::SIGTERM);

    server.sql("UPDATE atmiq.atmiq_format SET version = 3");
    let epoch = server.sql("SELECT epoch FROM atmiq.holder");
    refuses(&site, &url, "format version 3");
    assert_eq!(server.sql("SELECT epoch FROM atmiq.holder"), epoch);

    server.crash();
    server.start(&["fsync=off"]);
    refuses(&site, &url, "fsync = off");
}

#[test]
fn commits_are_synced_whatever_the_server_prefers() {
    let server = Cluster::running();
    server.set("synchronous_commit", "off");
    let mut daemon = Daemon::new(&[&server], "", "");
    daemon.serve();
    server.sql("ALTER TABLE atmiq.body ADD CHECK (current_setting('synchronous_commit') = 'on')");
    succeeds(daemon.site.run(&["put", "QSPACE/Q"], b"x"));

    daemon.stop(Signal::SIGTERM);
    server.set("synchronous_commit", "remote_apply");
    daemon.serve();
    server.set("synchronous_commit", "off");
    server.sql(
        "ALTER TABLE atmiq.body DROP CONSTRAINT body_check,
            ADD CHECK (current_setting('synchronous_commit') = 'remote_apply') NOT VALID",
    );
    succeeds(daemon.site.run(&["put", "QSPACE/Q"], b"x"));
}

#[test]
fn a_chosen_application_name_does_not_hide_a_daemon_from_its_standby() {
    let server = Cluster::running();
    let [mut first, second] = Daemon::pair(&[&server], "application_name=billing", "");
    let named =
        "SELECT count(*) FROM pg_stat_activity WHERE application_name ~ '^atmiq .* billing$'";
    server.await_value(named, "3");
    assert_eq!(second.turns(), 0);
    first.stop(Signal::SIGKILL);
    second.await_turn(1);
}

#[test]
fn a_daemon_waits_for_its_database_and_can_be_stopped_meanwhile() {
    let site = Site::new();
    let url = format!("postgres://me:{SECRET}@127.0.0.1:{}/db", free_port());
    let mut daemon = crate::common::Process::spawn(&mut site.command(&configure(&site, &url)));
    daemon.await_log("will keep trying");
    assert!(daemon.stop(Signal::SIGTERM).success());
    assert!(!daemon.log().contains(SECRET));
}

fn authority() -> CertifiedIssuer<'static, KeyPair> {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
}

#[test]
fn passwords_and_certificates_are_checked() {
    let (mut server, mut site) = (Cluster::running(), Site::new());
    server.sql(&format!(
        "CREATE ROLE queues LOGIN PASSWORD '{SECRET}'; CREATE SCHEMA atmiq AUTHORIZATION queues"
    ));
    let port = server.port;
    let url = |host: &str, options: &str| {
        format!("postgres://queues:{SECRET}@{host}:{port}/postgres?{options}")
    };
    refuses(
        &site,
        &url("127.0.0.1", "sslmode=require"),
        "does not support TLS",
    );

    let (ours, key) = (authority(), KeyPair::generate().unwrap());
    let mut parameters = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    (parameters.distinguished_name).push(rcgen::DnType::CommonName, "database");
    let certificate = parameters.signed_by(&key, &ours).unwrap();
    server.put_file("server.crt", certificate.pem().as_bytes());
    server.put_file("server.key", key.serialize_pem().as_bytes());
    server.put_file("root.crt", ours.pem().as_bytes());
    let rules = "host all tester all trust\nhostssl all queues all scram-sha-256\nhostssl all signed all cert\n";
    server.put_file("pg_hba.conf", rules.as_bytes());
    server.crash();
    server.start(&["ssl=on", "ssl_ca_file=root.crt"]);
    fs::write(site.path("ours.pem"), ours.pem()).unwrap();
    fs::write(site.path("theirs.pem"), authority().pem()).unwrap();

    let (full, issuer) = (
        "sslmode=verify-full&sslrootcert",
        "sslmode=verify-ca&sslrootcert",
    );
    serves(&mut site, &url("127.0.0.1", ""));
    serves(&mut site, &url("127.0.0.1", &format!("{full}=ours.pem")));
    serves(&mut site, &url("localhost", &format!("{issuer}=ours.pem")));
    for (host, options, cause) in [
        (
            "localhost",
            &*format!("{full}=ours.pem"),
            "not for localhost",
        ),
        (
            "127.0.0.1",
            &format!("{issuer}=theirs.pem"),
            "by a root authority in",
        ),
        ("127.0.0.1", "sslmode=disable", "no encryption"),
    ] {
        refuses(&site, &url(host, options), cause);
    }

    server.sql("CREATE ROLE signed LOGIN IN ROLE queues");
    let mut parameters = CertificateParams::default();
    (parameters.distinguished_name).push(rcgen::DnType::CommonName, "signed");
    let certificate = parameters.signed_by(&key, &ours).unwrap();
    fs::write(site.path("own.pem"), certificate.pem()).unwrap();
    fs::write(site.path("own.key"), key.serialize_pem()).unwrap();
    fs::set_permissions(site.path("own.key"), PermissionsExt::from_mode(0o600)).unwrap();
    let signed = format!("postgres://signed@127.0.0.1:{port}/postgres");
    refuses(&site, &signed, "valid client certificate");
    serves(
        &mut site,
        &format!("{signed}?sslcert=own.pem&sslkey=own.key"),
    );

    let by_file = format!("postgres://queues@127.0.0.1:{port}/postgres?password_file=password");
    fs::write(site.path("password"), format!("\u{feff}{SECRET}\r\n")).unwrap();
    serves(&mut site, &by_file);
    fs::write(site.path("password"), format!("{SECRET}2")).unwrap();
    refuses(&site, &by_file, "password authentication failed");
}
