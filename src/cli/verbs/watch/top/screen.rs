//! A terminal that is taken over, and given back as it was.

use std::{
    io::{self, IsTerminal, Write},
    os::fd::AsFd,
    time::Duration,
};

use nix::{
    poll::{PollFd, PollFlags, ppoll},
    sys::{
        signal::Signal,
        signalfd::SignalFd,
        termios::{self, LocalFlags, SetArg, SpecialCharacterIndices, Termios},
    },
};

use crate::cli::support::table;

pub(super) enum Input {
    Key(u8),
    Redraw,
    Quit,
}

pub(super) struct Screen {
    before: Termios,
    signals: SignalFd,
}

fn send(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes())?;
    io::stdout().flush()
}

impl Screen {
    pub fn is_there() -> bool {
        io::stdin().is_terminal() && io::stdout().is_terminal()
    }

    pub fn take() -> io::Result<Self> {
        let signals = Signal::SIGINT | Signal::SIGTERM | Signal::SIGQUIT | Signal::SIGWINCH;
        signals.thread_block()?;
        let screen = Self {
            signals: SignalFd::new(&signals)?,
            before: termios::tcgetattr(io::stdin())?,
        };
        let mut keys = screen.before.clone();
        keys.local_flags -= LocalFlags::ICANON | LocalFlags::ECHO;
        keys.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
        // Suspended, it could not give the terminal back.
        keys.control_chars[SpecialCharacterIndices::VSUSP as usize] = termios::_POSIX_VDISABLE;
        termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &keys)?;
        send("\x1b[?1049h\x1b[?25l").map(|()| screen)
    }

    /// As much of `text` as fits above `footer`.
    pub fn draw(&self, text: &str, footer: &str) -> io::Result<()> {
        let size = terminal_size::terminal_size();
        let (width, height) = size.map_or((80, 24), |(w, h)| (w.0.into(), usize::from(h.0)));
        // A line that fills the last column loses its last character to the erasing.
        let fit = |line| table::clip(line, usize::saturating_sub(width, 1));
        let lines = text.lines().take(height.saturating_sub(1));
        let lines: String = lines.map(|line| fit(line) + "\x1b[K\n").collect();
        let footer = fit(footer);
        send(&format!(
            "\x1b[H{lines}\x1b[J\x1b[{height};1H\x1b[7m{footer}\x1b[m"
        ))
    }

    pub fn wait(&self, span: Duration) -> io::Result<Input> {
        let keyboard = io::stdin();
        let mut sources =
            [self.signals.as_fd(), keyboard.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        ppoll(&mut sources, Some(span.into()), None)?;
        let mut key = [0];
        Ok(match sources.map(|source| source.any() == Some(true)) {
            [true, _] => match self.signals.read_signal()? {
                Some(signal) if signal.ssi_signo == Signal::SIGWINCH as u32 => Input::Redraw,
                _ => Input::Quit,
            },
            [_, true] if nix::unistd::read(&keyboard, &mut key) == Ok(1) => Input::Key(key[0]),
            [_, true] => Input::Quit,
            _ => Input::Redraw,
        })
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        _ = send("\x1b[?25h\x1b[?1049l");
        _ = termios::tcsetattr(io::stdin(), SetArg::TCSANOW, &self.before);
    }
}
