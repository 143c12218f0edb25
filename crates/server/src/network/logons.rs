//! The thread that holds every connection that has not logged on. It waits on none of them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    io,
    net::{IpAddr, SocketAddr, TcpListener},
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::Ordering::SeqCst,
        mpsc::{Receiver, Sender, SyncSender, channel},
    },
    time::{Duration, Instant},
};

use atmiq_client::transport::NetworkPeer;
use atmiq_engine::config::NetworkConfig;
use atmiq_proto::model::Name;
use nix::poll::{PollFd, PollFlags, ppoll};

use super::{
    Shared,
    handshake::{Handshake, Stage, Step},
};

const ACCEPTS_PER_POLL: usize = 32;

/// Keeps an accept that fails for want of descriptors from spinning.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Each check of a password takes a thread, and with the usual hashes 19 MiB.
const MAX_CHECKS: usize = 2;

/// After a wrong password, its answer and the next try for that user from that source wait.
const PENALTY: Duration = Duration::from_secs(1);

const WRONG_PASSWORD: &str = "the user or the password is wrong";

const REFUSALS_LOGGED_PER_SECOND: u32 = 20;

struct Checked {
    id: u64,
    from: SocketAddr,
    source: IpAddr,
    user: Name,
    /// Why it failed, for the log.
    refusal: Option<String>,
}

pub(super) struct Logons {
    /// Each with whether it speaks TLS.
    ports: Vec<(TcpListener, bool)>,
    shared: Arc<Shared>,
    config: NetworkConfig,
    admitted: SyncSender<NetworkPeer>,
    /// In order of arrival.
    handshakes: BTreeMap<u64, Handshake>,
    max_handshakes: usize,
    last_id: u64,
    accept_at: Option<Instant>,
    /// The sources of the passwords that are being checked.
    checking: Vec<IpAddr>,
    checked: (Sender<Checked>, Receiver<Checked>),
    /// Kept apart from the connection, which a guesser would not wait on.
    penalties: HashMap<(IpAddr, Name), Instant>,
    /// When the current second began, and the refusals in it.
    refusals: (Instant, u32),
}

impl Logons {
    pub fn new(
        ports: Vec<(TcpListener, bool)>,
        shared: Arc<Shared>,
        admitted: SyncSender<NetworkPeer>,
        max_handshakes: usize,
    ) -> Self {
        let config = shared.config.lock().clone();
        Self {
            ports,
            shared,
            config,
            admitted,
            handshakes: BTreeMap::new(),
            max_handshakes,
            last_id: 0,
            accept_at: None,
            checking: Vec::new(),
            checked: channel(),
            penalties: HashMap::new(),
            refusals: (Instant::now(), 0),
        }
    }

    pub fn run(mut self) {
        while !self.shared.is_closing.load(SeqCst) {
            let ready = self.wait();
            self.config = self.shared.config.lock().clone();
            ready.into_iter().for_each(|id| self.advance(id));
            self.take_checks();
            self.expire();
            self.accept();
            while self.checking.len() < MAX_CHECKS && self.start_check().is_some() {}
        }
    }

    /// Gives the handshakes that have something new.
    fn wait(&self) -> Vec<u64> {
        let mut watched: Vec<_> = self.handshakes.values().map(Handshake::interest).collect();
        let ports = self.ports.iter().filter(|_| self.accept_at.is_none());
        let others = ports
            .map(|(port, _)| port.as_fd())
            .chain([self.shared.logons_wakeup.as_fd()]);
        watched.extend(others.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN)));
        let times = self.handshakes.values().map(|handshake| handshake.deadline);
        let next = times
            .chain(self.penalties.values().copied())
            .chain(self.accept_at)
            .min();
        let timeout = next.map(|at| at.saturating_duration_since(Instant::now()).into());
        let _ = ppoll(&mut watched, timeout, None);
        let _ = self.shared.logons_wakeup.read();
        let all = self.handshakes.keys().zip(&watched);
        all.filter(|(_, watched)| watched.any() != Some(false))
            .map(|(&id, _)| id)
            .collect()
    }

    fn accept(&mut self) {
        for port in 0..self.ports.len() {
            for _ in 0..ACCEPTS_PER_POLL {
                let (socket, is_tls) = &self.ports[port];
                let begin = |new| Handshake::new(new, *is_tls, &self.config);
                match socket.accept().and_then(begin) {
                    Ok(handshake) => self.add(handshake),
                    Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => break,
                    Err(cause) if cause.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(cause) => {
                        if self.accept_at.is_none() {
                            tracing::warn!("cannot accept a network client: {cause}");
                        }
                        self.accept_at.get_or_insert(Instant::now() + ACCEPT_PAUSE);
                        break;
                    }
                }
            }
        }
    }

    /// When there are too many, the source with the most connections loses its oldest.
    fn add(&mut self, handshake: Handshake) {
        if self.handshakes.len() >= self.max_handshakes {
            let counts = self.counts();
            let rank = |&(&id, it): &(&u64, &Handshake)| {
                (counts[&it.source()], !it.waits_for_daemon(), Reverse(id))
            };
            if let Some((&id, _)) = self.handshakes.iter().max_by_key(rank) {
                let why = "it has not logged on, and others need its place";
                self.conclude(id, Step::Refused(why.to_owned()));
            }
        }
        self.last_id += 1;
        self.handshakes.insert(self.last_id, handshake);
        self.advance(self.last_id);
    }

    fn counts(&self) -> HashMap<IpAddr, usize> {
        let mut counts = HashMap::new();
        for handshake in self.handshakes.values() {
            *counts.entry(handshake.source()).or_default() += 1;
        }
        counts
    }

    fn advance(&mut self, id: u64) {
        if let Some(handshake) = self.handshakes.get_mut(&id) {
            let step = handshake.advance(&self.config);
            self.conclude(id, step);
        }
    }

    fn conclude(&mut self, id: u64, step: Step) {
        if matches!(step, Step::Pending) {
            return;
        }
        let Some(handshake) = self.handshakes.remove(&id) else {
            return;
        };
        let from = handshake.from;
        match step {
            Step::Pending | Step::Left => {}
            Step::Refused(why) => self.log_refusal(from, &why),
            Step::Known(name) => match handshake.admit(name, &self.config) {
                Ok(peer) => match self.admitted.try_send(peer) {
                    Ok(()) => drop(self.shared.arrival_wakeup.write(1)),
                    Err(_) => self.log_refusal(from, "too many clients wait for the daemon"),
                },
                Err(cause) => self.log_refusal(from, &cause.to_string()),
            },
        }
    }

    fn expire(&mut self) {
        let now = Instant::now();
        self.accept_at.take_if(|at| *at <= now);
        self.penalties.retain(|_, until| *until > now);
        let late = self.handshakes.extract_if(.., |_, it| it.deadline <= now);
        for (_, mut handshake) in late.collect::<Vec<_>>() {
            match handshake.stage {
                Stage::WrongPassword => drop(handshake.refuse(WRONG_PASSWORD)),
                _ => self.log_refusal(handshake.from, "it did not log on in time"),
            }
        }
    }

    /// One at a time for each source, and first for the source that asks least.
    fn start_check(&mut self) -> Option<()> {
        let counts = self.counts();
        let ready = self.handshakes.iter_mut().filter(|(_, handshake)| {
            let source = handshake.source();
            matches!(&handshake.stage, Stage::Queued(user, _)
                if !self.checking.contains(&source)
                    && !self.penalties.contains_key(&(source, user.clone())))
        });
        let (&id, handshake) = ready.min_by_key(|(_, handshake)| counts[&handshake.source()])?;
        let Stage::Queued(user, password) =
            std::mem::replace(&mut handshake.stage, Stage::Checking)
        else {
            return None;
        };
        let (from, source) = (handshake.from, handshake.source());
        let passwords = self.config.passwords.clone().unwrap_or_default();
        let (done, shared) = (self.checked.0.clone(), Arc::clone(&self.shared));
        let check = move || {
            let refusal = match passwords.verify(&user, &password.0) {
                true => None,
                false if passwords.knows(&user) => Some(format!("the password of {user} is wrong")),
                // Not named, as it may be a password in the wrong place.
                false => Some("there is no such user".to_owned()),
            };
            let _ = done.send(Checked {
                id,
                from,
                source,
                user,
                refusal,
            });
            let _ = shared.logons_wakeup.write(1);
        };
        match crate::spawn("password", check) {
            Ok(_) => self.checking.push(source),
            Err(cause) => {
                self.conclude(id, Step::Refused(format!("cannot start a thread: {cause}")))
            }
        }
        Some(())
    }

    fn take_checks(&mut self) {
        while let Ok(check) = self.checked.1.try_recv() {
            self.checking.retain(|&source| source != check.source);
            let Some(why) = check.refusal else {
                self.conclude(check.id, Step::Known(check.user));
                continue;
            };
            self.log_refusal(check.from, &why);
            let until = Instant::now() + PENALTY;
            self.penalties.insert((check.source, check.user), until);
            if let Some(handshake) = self.handshakes.get_mut(&check.id) {
                (handshake.stage, handshake.deadline) = (Stage::WrongPassword, until);
            }
        }
    }

    fn log_refusal(&mut self, from: SocketAddr, why: &str) {
        let (since, count) = &mut self.refusals;
        if since.elapsed() >= Duration::from_secs(1) {
            (*since, *count) = (Instant::now(), 0);
        }
        *count += 1;
        if *count <= REFUSALS_LOGGED_PER_SECOND {
            tracing::warn!(%from, "refused a network client: {why}");
        } else if *count == REFUSALS_LOGGED_PER_SECOND + 1 {
            tracing::warn!(
                "further network clients that are refused in this second are not logged"
            );
        }
    }
}
