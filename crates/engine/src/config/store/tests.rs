//! What cannot be tried against a server of the tests' own. `tests/postgres/libpq.rs` has the rest.

use super::{SslMode::*, *};

fn parse(rest: &str, variables: &[(&str, &str)]) -> Result<StoreUrl, String> {
    let environment = Environment {
        variables: &|name| Some(variables.iter().find(|(it, _)| *it == name)?.1.into()),
        home: None,
    };
    StoreUrl::parse_in(&format!("postgres://{rest}"), "etc".as_ref(), &environment)
}

#[test]
fn only_the_url_lowers_the_mode_beyond_loopback() {
    let modes = |rest: &str, variables| {
        let hosts = parse(rest, variables).unwrap().hosts;
        hosts.iter().map(|host| host.mode).collect::<Vec<_>>()
    };
    let all = "me@localhost,127.0.0.2,[::1],%2Frun,db,192.0.2.1,localhost.example/q";
    let full = [VerifyFull; 3];
    assert_eq!(modes(all, &[])[..4], [Prefer, Prefer, Prefer, Disable]);
    assert_eq!(modes(all, &[])[4..], full);
    assert_eq!(modes(all, &[("PGSSLMODE", "disable")])[..4], [Disable; 4]);
    assert_eq!(modes(all, &[("PGSSLMODE", "disable")])[4..], full);
    assert_eq!(modes(all, &[("PGREQUIRESSL", "1")])[4..], full);
    assert_eq!(modes("me@db/q?sslmode=require", &[]), [Require]);
    assert_eq!(modes("me@db/q?sslmode=", &[]), [VerifyFull]);
    assert_eq!(modes("me@db/q?hostaddr=127.0.0.1", &[]), [Prefer]);
    assert_eq!(modes("me@localhost?hostaddr=192.0.2.1", &[]), [VerifyFull]);
    assert_eq!(modes("me@/q", &[("PGHOST", "db")]), [VerifyFull]);
}

#[test]
fn what_the_url_lacks_has_libpqs_defaults() {
    let shown = |rest, variables| parse(rest, variables).unwrap().to_string();
    let port = [("PGPORT", "7")];
    for (rest, variables, expected) in [
        ("me@", &[][..], "/var/run/postgresql:5432/me"),
        ("me@a/q", &port, "a:7/q"),
        ("me@a,b:8/q", &port, "a:5432,b:8/q"),
        ("me@a/q?port=", &port, "a:5432/q"),
        ("me@a:1/q?host=b,::1&port=2&dbname=r", &[], "b:2,[::1]:2/r"),
    ] {
        let expected = format!("postgres://{expected}?schema=atmiq");
        assert_eq!(shown(rest, variables), expected);
    }
}

#[test]
fn only_the_urls_paths_start_at_its_folder() {
    let url = parse("me@db?sslcert=a", &[("PGSSLKEY", "b")]).unwrap();
    assert_eq!(url.tls.certificate.path(), Some("etc/a".as_ref()));
    assert_eq!(url.tls.key.path(), Some("b".as_ref()));
}

#[test]
fn times_have_libpqs_units() {
    let rest = "me@db?tcp_user_timeout=1500&keepalives_idle=2&keepalives_count=3&keepalives=0";
    let config = parse(rest, &[("PGCONNECT_TIMEOUT", "4")])
        .unwrap()
        .connection;
    assert_eq!(config.get_tcp_user_timeout().unwrap().as_millis(), 1500);
    assert_eq!(config.get_keepalives_idle().as_secs(), 2);
    assert_eq!(config.get_keepalives_retries(), Some(3));
    assert_eq!(config.get_connect_timeout().unwrap().as_secs(), 4);
    assert!(!config.get_keepalives());
}
