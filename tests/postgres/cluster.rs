//! A PostgreSQL server of the test's own, on a loopback port.

use std::{
    fs,
    io::Write,
    net::TcpListener,
    os::unix::{fs::chown, process::CommandExt},
    path::PathBuf,
    process::{Child, Command, Output, Stdio},
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, Uid},
};
use tempfile::TempDir;

/// PostgreSQL does not run as root.
const NOBODY: u32 = 65534;

pub struct Cluster {
    folder: TempDir,
    pub port: u16,
    server: Option<Child>,
}

pub fn free_port() -> u16 {
    let socket = TcpListener::bind("127.0.0.1:0").unwrap();
    socket.local_addr().unwrap().port()
}

pub fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    let newest = versions
        .map(|entry| entry.unwrap().path().join("bin"))
        .max();
    let folder = std::env::var_os("PG_BINDIR").map(PathBuf::from).or(newest);
    folder.unwrap_or_default().join(name)
}

#[track_caller]
fn text(output: std::io::Result<Output>) -> String {
    let output = output.expect("these tests need PostgreSQL: packaging/scripts/need postgresql");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

impl Cluster {
    fn empty() -> Self {
        let folder = TempDir::new().unwrap();
        if Uid::effective().is_root() {
            chown(folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        Self {
            folder,
            port: free_port(),
            server: None,
        }
    }

    pub fn running() -> Self {
        let mut cluster = Self::empty();
        let arguments = "-D data -U tester -A trust -E UTF8 --no-sync --no-locale";
        text(
            cluster
                .command("initdb")
                .args(arguments.split(' '))
                .output(),
        );
        cluster.start(&[]);
        cluster
    }

    /// A standby for which every commit of this server waits from now on.
    pub fn add_standby(&self) -> Self {
        let mut standby = Self::empty();
        let arguments = "-D data -R -c fast --no-sync -d".split(' ');
        let mut backup = standby.command("pg_basebackup");
        text(backup.args(arguments).arg(self.url()).output());
        standby.start(&[]);
        self.set("synchronous_standby_names", "*");
        self.await_value("SELECT sync_state FROM pg_stat_replication", "sync");
        standby
    }

    fn command(&self, name: &str) -> Command {
        self.as_owner(Command::new(program(name)))
    }

    /// Has `command` run in the server's folder, as its user.
    pub fn as_owner(&self, mut command: Command) -> Command {
        command.current_dir(self.folder.path()).env_clear();
        if Uid::effective().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn start(&mut self, settings: &[&str]) {
        let mut server = self.command("postgres");
        server.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p"]);
        server.arg(self.port.to_string()).stderr(Stdio::null());
        server.args(settings.iter().flat_map(|setting| ["-c", setting]));
        self.server = Some(server.spawn().unwrap());
        self.await_value("SELECT 1", "1");
    }

    /// Every process ends at once, and the next start recovers from the log.
    pub fn crash(&mut self) {
        if let Some(mut server) = self.server.take() {
            kill(Pid::from_raw(server.id() as i32), Signal::SIGQUIT).unwrap();
            server.wait().unwrap();
        }
    }

    pub fn url(&self) -> String {
        format!("postgres://tester@127.0.0.1:{}/postgres", self.port)
    }

    /// Writes a file in the data folder that only the server can read.
    pub fn put_file(&self, name: &str, content: &[u8]) {
        let path = self.folder.path().join("data").join(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
        if Uid::effective().is_root() {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    fn psql(&self, sql: &str) -> std::io::Result<Output> {
        let mut psql = self.command("psql");
        psql.args(["-XAtqw", "-c", sql]).arg(self.url()).output()
    }

    /// A session with this name that runs `sql` in a transaction, and stays until it is ended.
    pub fn linger(&self, name: &str, sql: &str) -> impl FnOnce() {
        let mut psql = self.command("psql");
        psql.args(["-Xqw", &self.url()]).env("PGAPPNAME", name);
        let psql = psql.stdin(Stdio::piped()).stdout(Stdio::null());
        let mut psql = psql.spawn().unwrap();
        writeln!(psql.stdin.as_ref().unwrap(), "BEGIN; {sql};").unwrap();
        let sql = format!("SELECT state FROM pg_stat_activity WHERE application_name = '{name}'");
        self.await_value(&sql, "idle in transaction");
        move || assert!(psql.wait().unwrap().success())
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        text(self.psql(sql))
    }

    pub fn set(&self, setting: &str, value: &str) {
        self.sql(&format!("ALTER SYSTEM SET {setting} = '{value}'"));
        self.sql("SELECT pg_reload_conf()");
        self.await_value(&format!("SHOW {setting}"), value);
    }

    #[track_caller]
    pub fn await_value(&self, sql: &str, value: &str) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while self.psql(sql).unwrap().stdout.trim_ascii() != value.as_bytes() {
            assert!(Instant::now() < deadline, "{sql} never gave {value}");
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.crash();
    }
}
