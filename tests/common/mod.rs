//! A real daemon in a folder of its own.

pub mod contents;
pub mod machine;
mod process;
pub mod queues;
pub mod raw;
pub mod station;
pub mod topics;

use std::{
    io::Write,
    path::PathBuf,
    process::{Command, ExitStatus, Output, Stdio},
    time::{Duration, Instant},
};

use atmiq::Client;
use nix::{sys::signal::Signal, unistd::Pid};
use tempfile::TempDir;

pub use self::process::Process;

pub struct Site {
    // Ahead of the folder, so that it ends first.
    daemon: Option<Process>,
    folder: TempDir,
}

impl Site {
    pub fn new() -> Self {
        Self {
            folder: TempDir::new().unwrap(),
            daemon: None,
        }
    }

    pub fn running() -> Self {
        let mut site = Self::new();
        site.start(&["--data", "data"]);
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn address(&self) -> String {
        self.path("socket").display().to_string()
    }

    pub fn client(&self) -> Client {
        Client::connect_to(&self.address()).unwrap()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_atmiq"));
        command.args(arguments).current_dir(self.folder.path());
        command
            .env("ATMIQ_ADDR", self.address())
            .env("ATMIQ_LOG", "warn");
        command
            .env("HOME", self.folder.path())
            .env_remove("XDG_DATA_HOME");
        command
    }

    /// Runs the command to its end, with `input` on standard input.
    pub fn run(&self, arguments: &[&str], input: &[u8]) -> Output {
        let mut command = self.command(arguments);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(input);
        child.wait_with_output().unwrap()
    }

    /// With `ATMIQ_TEST_STORE` set to a PostgreSQL URL, a schema there takes the place of `--data`.
    pub fn start(&mut self, arguments: &[&str]) {
        let data = arguments.iter().position(|word| *word == "--data");
        let (Ok(server), Some(at)) = (std::env::var("ATMIQ_TEST_STORE"), data) else {
            return self.start_on_sqlite(arguments);
        };
        let folder = hex::encode(self.path(arguments[at + 1]).as_os_str().as_encoded_bytes());
        let url = format!(
            "{server}&schema=t{}",
            &folder[folder.len().saturating_sub(60)..]
        );
        let mut arguments = arguments.to_vec();
        arguments.splice(at..at + 2, ["--store", &url]);
        self.start_on_sqlite(&arguments);
    }

    pub fn start_on_sqlite(&mut self, arguments: &[&str]) {
        self.daemon = Some(Process::serving(self.command(&["serve"]).args(arguments)));
    }

    /// Starts a daemon with `atmiq.toml`, and does not wait for it.
    pub fn spawn(&mut self, log_level: &str) -> &mut Process {
        let mut command = self.command(&["serve", "--config", "atmiq.toml"]);
        (self.daemon).insert(Process::spawn(command.env("ATMIQ_LOG", log_level)))
    }

    /// The one that was last started.
    pub fn daemon(&self) -> &Process {
        self.daemon.as_ref().unwrap()
    }

    pub fn pid(&self) -> Pid {
        self.daemon().pid()
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.daemon.as_mut().unwrap().stop(signal)
    }
}

#[track_caller]
pub fn succeeds(output: Output) -> String {
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
pub fn fails(output: Output, code: i32, cause: &str) {
    let errors = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(code), "{errors}");
    assert!(errors.contains(cause), "{errors}");
    assert!(output.stdout.is_empty(), "{output:?}");
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        std::thread::sleep(Duration::from_millis(1));
    }
}
