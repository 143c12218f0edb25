//! Where other protocols meet the daemon. Each runs on threads of its own, as a client.

mod certificates;
mod console;
mod mllp;
mod renewable;
mod shutdown;

use std::{io, sync::Arc, time::Duration};

use atmiq_client::Client;
use atmiq_engine::config::Config;
use atmiq_proto::model::{Error, ErrorKind};

pub(crate) use self::console::link_file;
use self::shutdown::Shutdown;
pub use self::{
    certificates::check_certificates,
    console::{Console, console_link},
};

/// How long a stop waits for answers that are on their way out.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

type Task = Box<dyn FnOnce(&Arc<Shutdown>) + Send>;

/// Every edge of one daemon.
#[derive(Default)]
pub struct Edges {
    /// What has not started yet, each with a name for its thread.
    tasks: Vec<(String, Task)>,
    shutdown: Arc<Shutdown>,
}

impl Edges {
    /// Takes the ports, so that a daemon that cannot have them never serves.
    pub fn bind(config: &Config) -> io::Result<Self> {
        let mut edges = Self::default();
        for (name, settings) in config.listeners() {
            let listener = mllp::Listener::bind(name, settings, &edges.shutdown)?;
            edges.add(format!("mllp {name}"), |shutdown| listener.run(shutdown));
        }
        for (name, settings) in &config.mllp_senders {
            let tls = mllp::Sender::load_tls(name, settings)?;
            let (sender, settings) = (name.clone(), settings.clone());
            edges.add(format!("mllp_sender {name}"), move |shutdown| {
                mllp::Sender::new(sender, settings, tls).run(shutdown);
            });
        }
        Ok(edges)
    }

    fn add(&mut self, name: String, task: impl FnOnce(&Arc<Shutdown>) + Send + 'static) {
        self.tasks.push((name, Box::new(task)));
    }

    /// Call it once the daemon's signals are blocked, or a thread might take one.
    pub fn start(&mut self) -> io::Result<()> {
        for (name, task) in self.tasks.drain(..) {
            let shutdown = Arc::clone(&self.shutdown);
            crate::spawn(&name, move || task(&shutdown))?;
        }
        Ok(())
    }

    /// The ports are free when it returns. Threads end once they wake, and do nothing more.
    pub fn stop(self) {
        self.shutdown.begin(STOP_TIMEOUT);
    }
}

/// A client of this daemon, known to readers of its messages as `name`.
fn client(name: &str) -> Client {
    let mut client = Client::detached(None);
    // The name is kept even so, and the first call meets the same failure.
    drop(client.set_name(name));
    client
}

/// An edge lives in the daemon's process, so these mean that it is stopping.
fn is_daemon_gone(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::NoDaemon | ErrorKind::DaemonLost)
}
