//! The network ports. Handshakes and logons happen on other threads, so the commit loop sees
//! only clients that have proved who they are.

mod handshake;
mod logons;

use std::{
    io,
    net::TcpListener,
    os::fd::{AsFd, BorrowedFd},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc::{Receiver, sync_channel},
    },
    thread::JoinHandle,
    time::SystemTime,
};

use atmiq_client::transport::NetworkPeer;
use atmiq_engine::config::{NetworkConfig, Port};
use nix::sys::{
    eventfd::{EfdFlags, EventFd},
    socket::{Backlog, listen},
};
use parking_lot::Mutex;

use self::logons::Logons;

/// Clients that have logged on, and wait for the commit loop to take them.
const MAX_ARRIVALS: usize = 256;

/// The descriptors that it takes besides those of clients, for this many handshakes.
pub(crate) fn descriptors(max_handshakes: usize) -> usize {
    max_handshakes + max_handshakes.min(MAX_ARRIVALS)
}

/// Dropping it closes the ports.
pub(crate) struct Network {
    shared: Arc<Shared>,
    arrivals: Receiver<NetworkPeer>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    config: Mutex<NetworkConfig>,
    is_closing: AtomicBool,
    logons_wakeup: EventFd,
    arrival_wakeup: EventFd,
}

impl Network {
    /// Call it once the daemon's signals are blocked, or its threads might take one.
    pub fn open(config: &NetworkConfig, max_handshakes: usize) -> io::Result<Self> {
        let bound = |port| Ok((bind(port)?, port.is_tls));
        let ports = config.ports.iter().map(bound).collect::<io::Result<_>>()?;
        put_in_force(config);
        let wakeup = || EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK);
        let shared = Arc::new(Shared {
            config: config.clone().into(),
            is_closing: false.into(),
            logons_wakeup: wakeup()?,
            arrival_wakeup: wakeup()?,
        });
        let (admitted, arrivals) = sync_channel(max_handshakes.min(MAX_ARRIVALS));
        let logons = Logons::new(ports, Arc::clone(&shared), admitted, max_handshakes);
        Ok(Self {
            shared,
            arrivals,
            thread: Some(crate::spawn("logons", || logons.run())?),
        })
    }

    /// Readable when a client has logged on.
    pub fn wakeup(&self) -> BorrowedFd<'_> {
        self.shared.arrival_wakeup.as_fd()
    }

    pub fn take_arrivals(&self) -> Vec<NetworkPeer> {
        let _ = self.shared.arrival_wakeup.read();
        self.arrivals.try_iter().collect()
    }

    /// For the logons that follow. The ports stay as they are.
    pub fn reconfigure(&self, config: &NetworkConfig) {
        put_in_force(config);
        *self.shared.config.lock() = config.clone();
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, SeqCst);
        let _ = self.shared.logons_wakeup.write(1);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// A standby may take over long after it read its certificate.
fn put_in_force(config: &NetworkConfig) {
    config.put_in_force();
    if let Some(tls) = &config.tls
        && let Err(why) = tls.lifetime.check(SystemTime::now())
    {
        let file = tls.file.display();
        tracing::error!("the certificate that was read from {file} {why}; renew it, and reload");
    }
}

fn bind(port: &Port) -> io::Result<TcpListener> {
    let scheme = if port.is_tls { "tls" } else { "tcp" };
    let address = port.address;
    let failed = |e| io::Error::other(format!("cannot listen at {scheme}://{address}: {e}"));
    let socket = TcpListener::bind(address).map_err(failed)?;
    // After a failover all clients come at once.
    listen(&socket, Backlog::MAXCONN)?;
    socket.set_nonblocking(true)?;
    let address = format!("{scheme}://{}", socket.local_addr()?);
    tracing::info!(%address, "listening for clients");
    Ok(socket)
}
