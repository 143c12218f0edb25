//! A program in the background, whose output a test reads.

use std::{
    fs::File,
    os::fd::AsRawFd,
    process::{Child, Command, ExitStatus},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::wait_until;

/// It is killed when this is dropped, and a test that fails shows its log.
pub struct Process {
    child: Child,
    output: File,
    log: File,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let [output, log] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        command.stdout(output.try_clone().unwrap());
        let child = command.stderr(log.try_clone().unwrap()).spawn().unwrap();
        Self { child, output, log }
    }

    /// Returns once the daemon that `command` starts is ready.
    #[track_caller]
    pub fn serving(command: &mut Command) -> Self {
        let mut daemon = Self::spawn(command);
        assert!(daemon.becomes_ready(), "{}", daemon.log());
        daemon
    }

    /// Waits until it is ready or has ended.
    #[track_caller]
    pub fn becomes_ready(&mut self) -> bool {
        wait_until(|| self.turns() > 0 || self.ending().is_some());
        self.turns() > 0
    }

    /// How often it has said that it is ready.
    pub fn turns(&self) -> usize {
        read(&self.output).matches("atmiq ready\n").count()
    }

    pub fn log(&self) -> String {
        read(&self.log)
    }

    /// Gives the line.
    #[track_caller]
    pub fn await_log(&self, text: &str) -> String {
        let line = || {
            let log = self.log();
            let mut lines = log.split_inclusive('\n');
            let found = lines.find(|line| line.contains(text) && line.ends_with('\n'));
            found.map(|line| line.trim_end().to_owned())
        };
        wait_until(|| line().is_some());
        line().unwrap()
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    pub fn ending(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        if self.ending().is_none() {
            kill(self.pid(), signal).unwrap();
        }
        self.wait()
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop(Signal::SIGKILL);
        if std::thread::panicking() {
            eprintln!("--- the log of process {}\n{}", self.pid(), self.log());
        }
    }
}

/// Opens it anew, so as not to move the position at which the program writes.
fn read(file: &File) -> String {
    let bytes = std::fs::read(format!("/proc/self/fd/{}", file.as_raw_fd()));
    String::from_utf8_lossy(&bytes.unwrap()).into_owned()
}
