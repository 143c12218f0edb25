//! A folder and a daemon that go away when they are dropped.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use nix::{
    sys::{prctl, signal::Signal},
    unistd::mkdtemp,
};

use super::Failure;

pub(super) struct Folder {
    pub path: PathBuf,
}

impl Folder {
    pub fn inside(parent: &Path) -> Result<Self, Failure> {
        let path = mkdtemp(&parent.join("atmiq-bench-XXXXXX")).map_err(|cause| {
            let (parent, cause) = (parent.display(), cause.desc());
            Failure::new(format!("cannot make a folder in {parent}: {cause}"))
        })?;
        Ok(Self { path })
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if let Err(cause) = fs::remove_dir_all(&self.path) {
            eprintln!("atmiq: cannot remove {}: {cause}", self.path.display());
        }
    }
}

pub(super) struct PrivateDaemon {
    pub address: String,
    process: Child,
    /// Apart from the data, since a socket's path must be short.
    _socket_folder: Folder,
}

impl PrivateDaemon {
    pub fn start(data: &Path) -> Result<Self, Failure> {
        let socket_folder = Folder::inside(Path::new("/tmp"))?;
        let address = socket_folder.path.join("socket").display().to_string();
        let process = this_program()?
            .args(["bench", "--be-daemon", "--data"])
            .arg(Path::new(".").join(data))
            .env("ATMIQ_ADDR", &address)
            .env("ATMIQ_LOG", "error")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            // Out of Ctrl-C's way, so that calls in progress get their answers.
            .process_group(0)
            .spawn()
            .map_err(cannot_start)?;
        let mut daemon = Self {
            address,
            process,
            _socket_folder: socket_folder,
        };
        let output = daemon.process.stdout.take().map(BufReader::new);
        match output.and_then(|output| output.lines().next()) {
            Some(Ok(_)) => Ok(daemon),
            _ => Err(cannot_start("it ended before it was ready")),
        }
    }
}

impl Drop for PrivateDaemon {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Replaces this process with a daemon that ends with its parent, or says why it cannot.
pub(super) fn become_daemon(data: &Path) -> Failure {
    if let Err(cause) = prctl::set_pdeathsig(Signal::SIGKILL) {
        return cannot_start(cause);
    }
    match this_program() {
        Ok(mut command) => cannot_start(command.args(["serve", "--data"]).arg(data).exec()),
        Err(failure) => failure,
    }
}

fn this_program() -> Result<Command, Failure> {
    env::current_exe().map(Command::new).map_err(cannot_start)
}

fn cannot_start(cause: impl std::fmt::Display) -> Failure {
    Failure::new(format!("cannot start a private daemon: {cause}"))
}
