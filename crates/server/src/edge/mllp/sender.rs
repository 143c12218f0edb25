//! Drains a queue to another system, one message at a time.
//!
//! The message in flight is only peeked at. So a wait for the peer holds no transaction open,
//! a retry is no rollback, and an operator can take away a message that holds up the queue.
//! Its removal is a short transaction, once the peer has answered.

use std::{
    collections::VecDeque,
    io,
    net::{TcpStream, ToSocketAddrs},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use atmiq_client::{Client, Timeout};
use atmiq_engine::config::SenderConfig;
use atmiq_proto::{
    format::hl7::{self, mllp},
    model::{Dequeue, Error, ErrorKind, Message, MessageId, Name, NewMessage, Selector},
    wire::QueueCall,
};
use rustls::{ClientConfig, ClientConnection, pki_types::ServerName};

use super::{
    connection::{Answer, Connection},
    link::Link,
};
use crate::edge::{Shutdown, client, is_daemon_gone, renewable::Renewable};

const MAX_ACK_SIZE: usize = 1 << 20;

/// Of messages whose removal failed. Most are gone by then: they expired, or someone took them.
const REMEMBERED_ANSWERS: usize = 1024;

/// A peek does not wait for a paused queue to be resumed, so the sender asks this often.
const PAUSE_POLL: Duration = Duration::from_millis(200);

type Tls = Renewable<Arc<ClientConfig>>;

pub(in crate::edge) struct Sender {
    name: Name,
    config: SenderConfig,
    tls: Option<Tls>,
    client: Client,
    connection: Option<Connection>,
    /// Messages that have had their answer but may still be queued. They are not sent again.
    answered: VecDeque<(MessageId, Answer)>,
}

#[derive(Debug, thiserror::Error)]
enum Setback {
    #[error(transparent)]
    Daemon(#[from] Error),
    #[error("cannot deliver message {0}: {1}")]
    Peer(MessageId, io::Error),
    #[error("message {0} holds up the queue: {1}")]
    Held(MessageId, String),
}

/// Fails unless the body is one message that a frame can carry.
fn control_id_of(body: &[u8]) -> Result<Vec<u8>, String> {
    let message = hl7::Message::parse_in_any_encoding(body).map_err(|why| why.to_string())?;
    if mllp::breaks_framing(body) {
        return Err("it has bytes that mark an MLLP frame".to_owned());
    }
    hl7::Batch::check_single(body).map_err(|why| why.to_string())?;
    Ok(message.control_id())
}

impl Sender {
    pub fn load_tls(name: &Name, config: &SenderConfig) -> io::Result<Option<Tls>> {
        let key = format!("mllp_sender.{name}.tls");
        let tls = (config.tls.clone())
            .map(|tls| Renewable::new(key.clone(), tls.certificate.clone(), move || tls.load()));
        (tls.transpose()).map_err(|why| io::Error::other(format!("{key}: {why}")))
    }

    pub fn new(name: Name, config: SenderConfig, tls: Option<Tls>) -> Self {
        let client = client(&format!("mllp_sender {name}"));
        Self {
            name,
            config,
            tls,
            client,
            connection: None,
            answered: VecDeque::new(),
        }
    }

    pub fn run(mut self, shutdown: &Shutdown) {
        let SenderConfig { from, to, .. } = &self.config;
        let _span = tracing::warn_span!("mllp_sender", name = %self.name, %from, %to).entered();
        let (first, longest) = (self.config.retry_wait, self.config.max_retry_wait);
        let mut last_pause = None;
        while !shutdown.has_begun() {
            let Err(setback) = self.move_one(shutdown) else {
                if last_pause.take().is_some() {
                    tracing::info!("the queue is moving again");
                }
                continue;
            };
            if shutdown.has_begun() {
                return;
            }
            let pause = last_pause.map_or(first, |last| longest.min(last * 2));
            if !matches!(&setback, Setback::Daemon(error) if is_daemon_gone(error)) {
                tracing::warn!("{setback}; trying again in {pause:?}");
            }
            last_pause = Some(pause);
            thread::sleep(pause);
        }
    }

    fn move_one(&mut self, shutdown: &Shutdown) -> Result<(), Setback> {
        let next = Dequeue::default().peeking().waiting();
        let message = (self.client).dequeue_with(&self.config.from, next, Timeout::Never.into())?;
        if self.is_paused()? {
            while !shutdown.has_begun() && self.is_paused()? {
                thread::sleep(PAUSE_POLL);
            }
            return Ok(());
        }
        let id = message.id;
        let known = self.answered.iter().position(|(known, _)| *known == id);
        let answer = match known.and_then(|at| self.answered.remove(at)) {
            Some((_, answer)) => answer,
            None => (self.deliver(&message.content.data, shutdown))
                .map_err(|cause| Setback::Peer(id, cause))?,
        };
        let Err(setback) = self.settle(message, &answer) else {
            return Ok(());
        };
        if let Setback::Daemon(error) = &setback {
            self.answered.truncate(REMEMBERED_ANSWERS - 1);
            self.answered.push_front((id, answer));
            // It expired, or someone took it or paused the queue. A second time, it is stuck.
            if error.kind() == ErrorKind::NoMessage && known.is_none() {
                return Ok(());
            }
        }
        Err(setback)
    }

    fn is_paused(&mut self) -> Result<bool, Error> {
        let mut admin = self.client.admin();
        let queue = admin.about_queue(&self.config.from, QueueCall::Show)?;
        Ok(queue.status.paused)
    }

    /// Takes a message off the queue, if its answer allows that.
    fn settle(&mut self, message: Message, answer: &Answer) -> Result<(), Setback> {
        let (id, from) = (message.id, &self.config.from);
        let remove = |client: &mut Client| client.dequeue(from, Dequeue::of(Selector::Id(id)));
        match (answer, &self.config.park_to) {
            (Answer::Accepted, _) => drop(self.client.transact(None, remove)?),
            (Answer::Rejected(reason), None) => return Err(Setback::Held(id, reason.clone())),
            (Answer::Rejected(reason), Some(park_to)) => {
                let copy = NewMessage {
                    correlation: message.correlation,
                    group: message.group,
                    priority: message.priority,
                    ..message.content.into()
                };
                // In this order, a full `park_to` rolls back no dequeue, which would cost a try.
                let parked = self.client.transact(None, |client| {
                    let parked = client.enqueue(park_to, copy)?;
                    remove(client).map(|_| parked.id)
                })?;
                tracing::warn!("parked message {id} in {park_to} as {parked}: {reason}");
            }
        }
        Ok(())
    }

    fn deliver(&mut self, body: &[u8], shutdown: &Shutdown) -> io::Result<Answer> {
        let control_id = match control_id_of(body) {
            Ok(id) => id,
            Err(problem) => return Ok(Answer::Rejected(problem)),
        };
        let asking = (hl7::Message::parse(body).ok()).and_then(|message| message.asking_for_ack());
        let body = asking.as_deref().unwrap_or(body);
        let control_id = control_id.trim_ascii();
        let mut kept = (self.connection.take()).filter(|old| old.can_carry(control_id));
        loop {
            let is_fresh = kept.is_none();
            let mut connection = kept.take().map_or_else(|| self.connect(shutdown), Ok)?;
            match connection.exchange(body, control_id, Instant::now() + self.config.ack_timeout) {
                Ok(answer) => {
                    self.connection = Some(connection);
                    return Ok(answer);
                }
                Err(cause) if cause.kind() == io::ErrorKind::TimedOut => {
                    let waited = self.config.ack_timeout;
                    return Err(io::Error::other(format!(
                        "no ack named its control id within {waited:?}"
                    )));
                }
                Err(cause) if is_fresh => return Err(cause),
                // Peers close connections that are quiet, and some close after every ack.
                Err(_) => {}
            }
        }
    }

    fn begin_tls(&self) -> io::Result<Option<rustls::Connection>> {
        let Some(tls) = &self.tls else {
            return Ok(None);
        };
        let host = self.config.to.rsplit_once(':').map_or("", |(host, _)| host);
        let host = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let settings = tls.current().map_err(io::Error::other)?.settings;
        let begun = ClientConnection::new(settings, host.map_err(io::Error::other)?);
        Ok(Some(begun.map_err(io::Error::other)?.into()))
    }

    fn connect(&self, shutdown: &Shutdown) -> io::Result<Connection> {
        let mut failure = io::Error::other("the host has no address");
        for address in self.config.to.to_socket_addrs()? {
            match TcpStream::connect_timeout(&address, self.config.ack_timeout) {
                Ok(socket) => {
                    let mut link =
                        Link::new(shutdown.watch(socket)?, self.begin_tls()?, MAX_ACK_SIZE)?;
                    link.shake_hands(Instant::now() + self.config.ack_timeout)?;
                    return Ok(Connection::new(link, self.config.check_ack_id));
                }
                Err(cause) => failure = cause,
            }
        }
        Err(failure)
    }
}
