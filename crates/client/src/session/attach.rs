//! Finding the daemon that serves, among the addresses that a client was given.

use std::time::{Duration, Instant};

use atmiq_proto::{
    model::{ErrorKind, Result},
    wire::{self, Reply, unexpected_reply},
};
use nix::{errno::Errno, poll::ppoll};

use super::{CallLimits, Connection, Failure, Settings, heartbeat::Heartbeat};
use crate::transport::{Address, Link, LocalLink, NetworkLink, fork::ForkSafe, network::Limits};

/// How long one of several addresses has to show life, in the first round and in later ones.
const FIRST_TRY: Duration = Duration::from_secs(1);
const LATER_TRY: Duration = Duration::from_secs(2);
const ROUND_PAUSE: Duration = Duration::from_millis(100);

/// How long a daemon may be silent while there is another to turn to.
const SILENCE_AMONG_SEVERAL: Duration = Duration::from_secs(4);

/// For each step of a logon at the only address.
const ONLY_TRY: Duration = Duration::from_secs(15);

/// Addresses that have failed this process since they last worked, the latest last.
static FAILED: ForkSafe<Vec<Address>> = ForkSafe::new(Vec::new());
const MAX_FAILED: usize = 256;

pub(super) fn note_failure(address: &Address) {
    FAILED.with(|failed| {
        failed.retain(|other| other != address);
        if failed.len() == MAX_FAILED {
            failed.remove(0);
        }
        failed.push(address.clone());
    });
}

fn most_promising_first(addresses: &[Address]) -> Vec<&Address> {
    let mut ordered: Vec<_> = addresses.iter().collect();
    FAILED.with(|failed| ordered.sort_by_key(|&address| failed.iter().position(|f| f == address)));
    ordered
}

impl Connection {
    /// Attaches to one of `addresses`. With several, it goes round until the deadline.
    pub(super) fn open(
        addresses: &[Address],
        settings: &Settings,
        limits: CallLimits,
    ) -> Result<Self> {
        let mut attempt = Attempt {
            settings,
            limits,
            time_to_show_life: None,
        };
        match addresses {
            [] => return Err(ErrorKind::NoDaemon.because("the daemon has gone")),
            [address] => return attempt.at(address),
            _ => {}
        }
        for address in addresses {
            address.endpoint()?;
        }
        attempt.time_to_show_life = Some(FIRST_TRY);
        let mut absent = vec![None; addresses.len()];
        loop {
            if let Some(connection) = attempt.round(addresses, &mut absent)? {
                return Ok(connection);
            }
            if limits.no_block || settings.stop.is_set() || attempt.is_late(ROUND_PAUSE) {
                let causes: Vec<_> = absent.into_iter().flatten().collect();
                return Err(ErrorKind::NoDaemon.because(causes.join("; ")));
            }
            let paused = ppoll(&mut [], Some(ROUND_PAUSE.into()), None);
            if paused == Err(Errno::EINTR) && limits.interruptible {
                return Err(ErrorKind::Interrupted.because("a signal arrived"));
            }
            attempt.time_to_show_life = Some(LATER_TRY);
        }
    }
}

struct Attempt<'a> {
    settings: &'a Settings,
    limits: CallLimits,
    /// `None` if there is no other address to try.
    time_to_show_life: Option<Duration>,
}

impl Attempt<'_> {
    fn is_late(&self, after: Duration) -> bool {
        (self.limits.deadline).is_some_and(|deadline| deadline <= Instant::now() + after)
    }

    /// Tries each address once, and notes in `absent` why it has no daemon. A refusal is final
    /// only if no other address serves.
    fn round(
        &self,
        addresses: &[Address],
        absent: &mut [Option<String>],
    ) -> Result<Option<Connection>> {
        let mut refusal = None;
        for address in most_promising_first(addresses) {
            let error = match self.at(address) {
                Ok(connection) => {
                    FAILED.with(|failed| failed.retain(|other| other != address));
                    return Ok(Some(connection));
                }
                Err(error) => error,
            };
            match error.kind() {
                ErrorKind::Interrupted => return Err(error),
                ErrorKind::NoDaemon | ErrorKind::TimedOut | ErrorKind::WouldBlock => {
                    let place = addresses.iter().position(|other| other == address);
                    absent[place.unwrap_or(0)] = Some(error.to_string());
                }
                _ => refusal = refusal.or(Some(error)),
            }
            note_failure(address);
            if self.is_late(Duration::ZERO) {
                break;
            }
        }
        refusal.map_or(Ok(None), Err)
    }

    fn at(&self, address: &Address) -> Result<Connection> {
        let link = self.link(address)?;
        let among_several = self.time_to_show_life.map(|_| SILENCE_AMONG_SEVERAL);
        let silence = (among_several.into_iter().chain(link.dead_peer_timeout())).min();
        let mut connection = Connection::new(link, address.clone(), self.settings.stop);
        // The logon is answered by another thread than the one that must serve.
        let first_silence = self.time_to_show_life.map(|_| LATER_TRY).or(silence);
        connection.heartbeat = first_silence.map(Heartbeat::new);
        match connection.call(&self.settings.hello(), self.limits) {
            Ok(Ok(Reply::Welcome { version, .. })) if version != wire::VERSION => {
                return Err(wire::unsupported("daemon", version));
            }
            Ok(Ok(Reply::Welcome {
                max_message_size,
                session,
                ..
            })) => (connection.max_message_size, connection.session) = (max_message_size, session),
            Ok(Ok(_)) => return Err(unexpected_reply()),
            Err(Failure::Broken(error)) if error.kind() != ErrorKind::DaemonLost => {
                return Err(error);
            }
            Ok(Err(refusal)) => return Err(refusal),
            Err(_) => {
                return Err(ErrorKind::NoDaemon.because(format!(
                    "the atmiq daemon at {address} has just gone away, or does not answer"
                )));
            }
        }
        connection.heartbeat = silence.map(Heartbeat::new);
        Ok(connection)
    }

    fn link(&self, address: &Address) -> Result<Link> {
        let Some(endpoint) = address.endpoint()? else {
            return self.local_link(address).map(Link::Local);
        };
        // Even a call that may not block has the time that a handshake takes.
        let short_try = self
            .time_to_show_life
            .or(self.limits.no_block.then_some(LATER_TRY));
        let limits = Limits {
            deadline: self.limits.deadline,
            first_sign: short_try.unwrap_or(ONLY_TRY),
            silence: short_try.map_or(ONLY_TRY, |_| SILENCE_AMONG_SEVERAL),
            interruptible: self.limits.interruptible,
        };
        match NetworkLink::attach(&endpoint, &self.settings.credentials, limits) {
            Err(e) if e.kind() == ErrorKind::TimedOut && !self.is_late(Duration::ZERO) => {
                Err(ErrorKind::NoDaemon.because(e.to_string()))
            }
            link => link.map(Link::Network),
        }
    }

    fn local_link(&self, address: &Address) -> Result<LocalLink> {
        let (deadline, too_slow) = self.limits.to_be_taken();
        let turn_ends = self.time_to_show_life.map(|span| Instant::now() + span);
        let deadline = deadline.into_iter().chain(turn_ends).min();
        loop {
            match LocalLink::attach(address, deadline) {
                Err(e) if e.kind() == ErrorKind::Interrupted && !self.limits.interruptible => {}
                Err(e) if e.kind() == ErrorKind::TimedOut => {
                    return Err(too_slow.because(e.to_string()));
                }
                link => return link,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A resolver has none, and went round for ever if its daemon stopped between two requests.
    #[test]
    fn with_no_address_it_does_not_wait() {
        let limits = CallLimits::until(None);
        let opened = Connection::open(&[], &Settings::default(), limits);
        assert_eq!(opened.err().map(|e| e.kind()), Some(ErrorKind::NoDaemon));
    }
}
