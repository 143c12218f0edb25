//! Stands between a client and a daemon, and can lose a reply or slow it.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

pub struct Relay {
    pub address: String,
    cuts: Arc<AtomicBool>,
}

impl Relay {
    pub fn to(daemon: &str) -> Self {
        Self::slow(daemon, Duration::ZERO)
    }

    /// It pauses after each 4 KiB from the daemon.
    pub fn slow(daemon: &str, pause: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            address: format!("tls://{}", listener.local_addr().unwrap()),
            cuts: Arc::default(),
        };
        let (daemon, cuts) = (daemon["tls://".len()..].to_owned(), Arc::clone(&relay.cuts));
        thread::spawn(move || {
            for client in listener.incoming() {
                let daemon = TcpStream::connect(&daemon).unwrap();
                let (sockets, cuts) = (Arc::new((client.unwrap(), daemon)), Arc::clone(&cuts));
                let same = Arc::clone(&sockets);
                thread::spawn(move || {
                    let _ = io::copy(&mut &same.0, &mut &same.1);
                    same.1.shutdown(Shutdown::Write)
                });
                thread::spawn(move || pass_replies(&sockets.1, &sockets.0, &cuts, pause));
            }
        });
        relay
    }

    /// The next bytes from the daemon are dropped, and end their connection.
    pub fn cut_at_next_reply(&self) {
        self.cuts.store(true, SeqCst);
    }
}

fn pass_replies(
    mut daemon: &TcpStream,
    mut client: &TcpStream,
    cuts: &AtomicBool,
    pause: Duration,
) {
    let mut bytes = [0; 4096];
    while let Ok(len @ 1..) = daemon.read(&mut bytes) {
        if cuts.swap(false, SeqCst) || client.write_all(&bytes[..len]).is_err() {
            break;
        }
        thread::sleep(pause);
    }
    let _ = (
        client.shutdown(Shutdown::Both),
        daemon.shutdown(Shutdown::Both),
    );
}
