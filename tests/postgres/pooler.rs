//! A store behind PgBouncer.

use std::{
    net::TcpStream,
    process::{Child, Command, Stdio},
};

use nix::sys::signal::Signal;

use crate::{
    common::{Site, fails, succeeds, wait_until},
    postgres::cluster::{Cluster, free_port, program},
};

struct Pooler {
    process: Child,
    url: String,
}

impl Pooler {
    fn start(server: &Cluster, settings: &str) -> Self {
        let port = free_port();
        let config = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=tester\n[pgbouncer]\n\
             listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
             {settings}\n",
            server.port
        );
        server.put_file("pgbouncer.ini", config.as_bytes());
        let mut command = server.as_owner(Command::new("pgbouncer"));
        command.env("PATH", "/usr/sbin:/usr/bin:/usr/local/bin");
        command.arg("data/pgbouncer.ini").stderr(Stdio::null());
        let pooler = Self {
            process: command.spawn().expect("packaging/scripts/need pgbouncer"),
            url: format!("postgres://tester@127.0.0.1:{port}/postgres"),
        };
        wait_until(|| TcpStream::connect(("127.0.0.1", port)).is_ok());
        pooler
    }

    fn psql(&self, sql: &str) -> Command {
        let mut psql = Command::new(program("psql"));
        psql.args(["-XAtqw", "-c", sql, &self.url]).env_clear();
        psql
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
fn a_pool_of_shared_backends_is_refused_and_left_as_it_was() {
    const LEFT: &str = "SELECT string_agg(name || '=' || setting, ' ' ORDER BY name),
        (SELECT count(*) FROM pg_prepared_statements) FROM pg_settings";
    let (server, site) = (Cluster::running(), Site::running());
    succeeds(site.run(&["backup", "backup"], b""));
    for (settings, backends) in [
        ("pool_mode = transaction\ndefault_pool_size = 1", 1),
        ("pool_mode = transaction", 3),
        ("pool_mode = transaction\nserver_round_robin = 1", 2),
        ("pool_mode = statement", 1),
    ] {
        let pooler = Pooler::start(&server, settings);
        // Each waits for the others, so each needs a backend.
        let name = "application_name = 'psql' AND state = 'active'";
        let meet = format!(
            "DO $$ BEGIN WHILE (SELECT count(*) FROM pg_stat_activity WHERE {name}
                OR state = 'idle' AND query LIKE 'DO%') < {backends}
            LOOP PERFORM pg_stat_clear_snapshot(), pg_sleep(0.01); END LOOP; END $$"
        );
        let clients = (0..backends).map(|_| pooler.psql(&meet).spawn().unwrap());
        for mut client in clients.collect::<Vec<_>>() {
            assert!(client.wait().unwrap().success());
        }
        let before = succeeds(pooler.psql(LEFT).output().unwrap());
        for verb in [&["serve"][..], &["restore", "backup"]] {
            let output = site.run(&[verb, &["--store", &pooler.url]].concat(), b"");
            fails(
                output,
                1,
                "behind a pooler in transaction or statement mode",
            );
        }
        for _ in 0..backends {
            assert_eq!(succeeds(pooler.psql(LEFT).output().unwrap()), before);
        }
    }
    assert_eq!(server.sql("SELECT to_regnamespace('atmiq')"), "");
}

#[test]
fn a_pool_of_sessions_serves() {
    let (server, mut site) = (Cluster::running(), Site::new());
    let pooler = Pooler::start(&server, "pool_mode = session");
    site.start(&["--store", &pooler.url]);
    succeeds(site.run(&["put", "QSPACE/Q"], b"kept"));
    succeeds(site.run(&["backup", "backup"], b""));
    site.stop(Signal::SIGKILL);
    site.start(&["--store", &pooler.url]);
    assert_eq!(succeeds(site.run(&["get", "QSPACE/Q"], b"")), "kept");
    site.stop(Signal::SIGTERM);
    succeeds(pooler.psql("CREATE TABLE other ()").output().unwrap());
}
