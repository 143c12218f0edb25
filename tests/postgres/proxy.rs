//! A network between a daemon and its database, which can go silent and leave connections open.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Condvar, Mutex},
    thread,
};

/// As it travels: a simple query, with its length.
const COMMIT: &[u8] = b"Q\0\0\0\x0bCOMMIT\0";

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Line {
    #[default]
    Open,
    /// What is sent meanwhile arrives once the line is open again.
    Cut,
    /// Open, until a commit of something with this text has sent all but its `COMMIT`.
    CutBeforeCommit(&'static str),
    /// The same, but only the reply is held back.
    CutAfterCommit(&'static str),
}

#[derive(Clone, Default)]
pub struct Network(Arc<(Mutex<Line>, Condvar)>);

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}

impl Network {
    pub fn set(&self, line: Line) {
        *self.0.0.lock().unwrap() = line;
        self.0.1.notify_all();
    }

    fn await_open(&self) -> Line {
        let line = self.0.0.lock().unwrap();
        *self.0.1.wait_while(line, |l| *l == Line::Cut).unwrap()
    }

    /// Gives a loopback port that leads to `port`.
    pub fn route_to(&self, port: u16) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (own, network) = (listener.local_addr().unwrap().port(), self.clone());
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", port)) else {
                    continue;
                };
                for (from, to) in [(&near, &far), (&far, &near)] {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    let network = network.clone();
                    thread::spawn(move || {
                        let _ = network.carry(&from, &to);
                        let _ = to.shutdown(Shutdown::Both);
                    });
                }
            }
        });
        own
    }

    fn carry(&self, mut from: &TcpStream, mut to: &TcpStream) -> std::io::Result<()> {
        to.set_nodelay(true)?;
        let (mut buffer, mut has_seen_text) = (vec![0; 1 << 16], false);
        loop {
            let length = from.read(&mut buffer).unwrap_or(0);
            let (mut bytes, line) = (&buffer[..length], self.await_open());
            if length == 0 {
                return Ok(());
            }
            if let Line::CutBeforeCommit(text) | Line::CutAfterCommit(text) = line {
                has_seen_text |= find(bytes, text.as_bytes()).is_some();
                if let Some(at) = find(bytes, COMMIT).filter(|_| has_seen_text) {
                    let is_before = matches!(line, Line::CutBeforeCommit(_));
                    let (sent, held) = bytes.split_at(if is_before { at } else { length });
                    self.set(Line::Cut);
                    to.write_all(sent)?;
                    self.await_open();
                    (bytes, has_seen_text) = (held, false);
                }
            }
            to.write_all(bytes)?;
        }
    }
}
