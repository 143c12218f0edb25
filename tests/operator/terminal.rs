//! The command as a person meets it: on a terminal.

use std::{
    fs::File,
    io::{Read, Write},
    os::fd::{AsFd, OwnedFd},
    process::Child,
};

use nix::{
    poll::{PollFd, PollFlags, poll},
    pty::{Winsize, openpty},
    sys::{signal::Signal, termios::tcgetattr},
};

use crate::common::{
    Site,
    queues::{drain, put},
};

struct Terminal {
    keyboard: File,
    device: OwnedFd,
    program: Child,
    unread: String,
}

impl Terminal {
    fn running(site: &Site, words: &[&str]) -> Self {
        let size = Winsize {
            ws_row: 24,
            ws_col: 120,
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        let pair = openpty(&size, None).unwrap();
        let end = || pair.slave.try_clone().unwrap();
        let mut command = site.command(words);
        command.env("TERM", "xterm");
        command.stdin(end()).stdout(end()).stderr(end());
        Self {
            program: command.spawn().unwrap(),
            keyboard: pair.master.into(),
            device: pair.slave,
            unread: String::new(),
        }
    }

    /// Gives what came before `text`.
    #[track_caller]
    fn expect(&mut self, text: &str) -> String {
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(60);
        loop {
            if let Some((before, after)) = self.unread.clone().split_once(text) {
                self.unread = after.to_owned();
                return before.to_owned();
            }
            assert!(std::time::Instant::now() < deadline, "{:?}", self.unread);
            let mut source = [PollFd::new(self.keyboard.as_fd(), PollFlags::POLLIN)];
            if poll(&mut source, 1000u16) == Ok(1) {
                let mut bytes = [0; 4096];
                let len = self.keyboard.read(&mut bytes).unwrap();
                self.unread += &String::from_utf8_lossy(&bytes[..len]);
            }
        }
    }

    fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    fn exit_code(&mut self) -> Option<i32> {
        self.program.wait().unwrap().code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.program.kill();
        _ = self.program.wait();
    }
}

#[test]
fn a_purge_asks_first_and_spares_what_came_after_the_question() {
    let site = Site::running();
    put(&mut site.client(), "Q", "old");
    let ask = || {
        let mut terminal = Terminal::running(&site, &["purge", "QSPACE/Q"]);
        terminal.expect("Remove 1 message from QSPACE/Q? [y/N]");
        terminal
    };
    let mut terminal = ask();
    terminal.press("\n");
    assert_eq!(terminal.exit_code(), Some(1));

    let mut terminal = ask();
    put(&mut site.client(), "Q", "new");
    terminal.press("y\n");
    terminal.expect("removing");
    terminal.expect("removed 1 message");
    assert_eq!(terminal.exit_code(), Some(0));
    assert_eq!(drain(&mut site.client(), "Q"), ["new"]);
}

#[test]
fn top_follows_keys_outlasts_the_daemon_and_gives_the_terminal_back() {
    let mut site = Site::running();
    for name in ["A", "B", "B"] {
        put(&mut site.client(), name, "x");
    }
    let mut terminal = Terminal::running(&site, &["top", "--interval", "1h"]);
    assert!(terminal.expect("QSPACE/A").contains("QSPACE/B"));
    terminal.press("n");
    assert!(terminal.expect("QSPACE/B").contains("QSPACE/A"));

    site.stop(Signal::SIGKILL);
    terminal.press("  ");
    terminal.expect("no atmiq daemon");
    site.start(&["--data", "data"]);
    terminal.press(" ");
    terminal.expect("3 messages in 2 queues");

    terminal.press("q");
    terminal.expect("\x1b[?1049l");
    assert_eq!(terminal.exit_code(), Some(0));
    let fresh = openpty(None, None).unwrap();
    let modes = |device| tcgetattr(device).unwrap().local_flags;
    assert_eq!(modes(&terminal.device), modes(&fresh.slave));
}
