//! A store of format 1, and stores in a database that publishes all its tables.

use nix::sys::signal::Signal;

use crate::{
    common::{Site, fails, succeeds},
    postgres::{cluster::Cluster, daemon::Daemon},
};

const PUBLISH: &str = "CREATE PUBLICATION everything FOR ALL TABLES";
const VERSION: &str = "SELECT version FROM atmiq.atmiq_format";
const SETTINGS: &str = include_str!("../compatibility/recorded/atmiq.toml");

fn with_format_1() -> Cluster {
    let server = Cluster::running();
    server.sql(include_str!("format-1.sql"));
    server
}

fn rows(server: &Cluster) -> Vec<String> {
    let tables = "meta space queue message body outcome branch decision state log record";
    let all = |table| server.sql(&format!("SELECT t::text FROM atmiq.{table} t ORDER BY 1"));
    tables.split(' ').map(all).collect()
}

/// Each column, index and constraint, and how each table is replicated.
fn shape(server: &Cluster, schema: &str) -> String {
    let described = server.sql(&format!(
        "SELECT relname, relreplident, attname, atttypid, attnotnull, pg_get_indexdef(c.oid),
            (SELECT array_agg(conname ORDER BY conname) FROM pg_constraint WHERE conrelid = c.oid)
         FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
         WHERE relnamespace = '{schema}'::regnamespace ORDER BY relname, attnum"
    ));
    described.replace(&format!(" {schema}."), " ")
}

#[test]
fn format_1_is_upgraded_with_every_row_or_not_at_all() {
    let (server, mut site) = (with_format_1(), Site::new());
    let (url, before) = (server.url(), rows(&server));
    assert!(before.iter().all(|table| !table.is_empty()));

    // The last step of all is made to fail.
    server.sql("ALTER TABLE atmiq.holder ADD CONSTRAINT stuck CHECK (epoch = 1)");
    let old = shape(&server, "atmiq");
    fails(site.run(&["copy", &url, "copy"], b""), 1, "stuck");
    assert_eq!(
        (shape(&server, "atmiq"), server.sql(VERSION)),
        (old, "1".into())
    );
    server.sql("ALTER TABLE atmiq.holder DROP CONSTRAINT stuck");

    server.sql(
        "CREATE ROLE guest LOGIN; GRANT USAGE ON SCHEMA atmiq TO guest;
         GRANT ALL ON ALL TABLES IN SCHEMA atmiq TO guest",
    );
    let as_guest = site.run(&["serve", "--store", &url.replace("tester", "guest")], b"");
    fails(as_guest, 1, "needs the role that owns its tables");

    let copied = succeeds(site.run(&["copy", &url, "copy"], b""));
    assert!(copied.contains("22 messages, 7 topic entries and 3 branches"));
    assert_eq!((rows(&server), server.sql(VERSION)), (before, "2".into()));
    site.start(&["--store", &format!("{url}?schema=fresh")]);
    assert_eq!(shape(&server, "atmiq"), shape(&server, "fresh"));
}

#[test]
fn an_upgrade_waits_for_the_old_daemon_and_keeps_its_standby_out() {
    let server = with_format_1();
    server.sql(
        "UPDATE atmiq.holder SET daemon = 'old', lease_ms = 3600000,
            server_started = pg_postmaster_start_time()",
    );
    let end_old_daemon = server.linger("atmiq old", "SELECT");
    let end_backup = server.linger("backup", "SELECT FROM atmiq.meta");
    let mut daemon = Daemon::new(&[&server], "", SETTINGS);
    daemon.stand_by();
    assert_eq!(server.sql(VERSION), "1");
    end_old_daemon();
    daemon.await_log("waits for a session that has its tables open", 1);
    assert_eq!(server.sql(VERSION), "1");
    end_backup();
    daemon.await_turn(1);
    assert_eq!(server.sql(VERSION), "2");

    // This is how a daemon of format 1 takes over.
    server.sql(
        "DO $$ BEGIN UPDATE atmiq.holder SET epoch = epoch + 1, daemon = 'old';
            RAISE 'it took over'; EXCEPTION WHEN check_violation THEN END $$",
    );
}

/// Changes or deletes a row of each table that has no primary key, across a takeover.
fn work_under_a_publication(server: &Cluster) -> Daemon {
    server.sql(PUBLISH);
    let [mut first, second] = Daemon::pair(&[server], "", SETTINGS);
    let run = |daemon: &Daemon, words: &str, input: &str| {
        let words: Vec<_> = words.split(' ').collect();
        succeeds(daemon.site.run(&words, input.as_bytes()))
    };
    run(&first, "put BANK/NEW", "kept");
    run(&first, "queue set BANK/NEW high_depth=5", "");
    run(&first, "queue set BANK/NEW high_depth=6", "");
    first.stop(Signal::SIGKILL);
    second.await_turn(1);
    assert!(run(&second, "queue show BANK/NEW", "").contains('6'));
    assert_eq!(run(&second, "get BANK/NEW", ""), "kept");
    run(&second, "backup backup", "");
    let unfit = "SELECT count(*) FROM pg_class c WHERE relnamespace = 'atmiq'::regnamespace
        AND relkind = 'r' AND relreplident <> 'f'
        AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)";
    assert_eq!(server.sql(unfit), "0");
    second
}

#[test]
fn a_new_store_works_under_a_publication() {
    work_under_a_publication(&Cluster::running());
}

#[test]
fn format_1_opens_whole_under_a_publication() {
    let server = with_format_1();
    let daemon = work_under_a_publication(&server);
    crate::common::contents::check(&daemon.site);
}
