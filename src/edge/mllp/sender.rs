//! Drains a queue to another system, one message at a time.
//!
//! The message in flight is only peeked at. So a wait for the peer holds no transaction open,
//! a retry is no rollback, and an operator can take away a message that holds up the queue.

use std::{
    collections::VecDeque,
    io,
    net::{TcpStream, ToSocketAddrs},
    thread,
    time::Instant,
};

use rustls::{ClientConnection, pki_types::ServerName};

use super::link::Link;
use crate::{
    client::{Client, Timeout},
    config::SenderConfig,
    edge::{Shutdown, client, is_daemon_gone},
    format::hl7::{
        self, Receipt,
        mllp::{self, Piece},
    },
    model::{Dequeue, Error, ErrorKind, Message, MessageId, Name, NewMessage, Selector},
};

const MAX_ACK_SIZE: usize = 1 << 20;

/// How far back a second ack for an earlier message is guarded against.
const REMEMBERED_IDS: usize = 1024;

pub(in crate::edge) struct Sender {
    name: Name,
    config: SenderConfig,
    client: Client,
    connection: Option<Connection>,
    /// A message that has had its answer but is still queued. It is not sent again.
    answered: Option<(MessageId, Answer)>,
}

#[derive(Clone)]
enum Answer {
    Accepted,
    Rejected(String),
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

impl Sender {
    pub fn new(name: Name, config: SenderConfig) -> Self {
        let client = client(&format!("mllp_sender {name}"));
        Self {
            name,
            config,
            client,
            connection: None,
            answered: None,
        }
    }

    pub fn run(mut self, shutdown: &Shutdown) {
        let SenderConfig {
            from,
            to,
            retry_wait,
            max_retry_wait,
            ..
        } = self.config.clone();
        let _span = tracing::warn_span!("mllp_sender", name = %self.name, %from, %to).entered();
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
            let pause = last_pause.map_or(retry_wait, |last| max_retry_wait.min(last * 2));
            if !matches!(&setback, Setback::Daemon(error) if is_daemon_gone(error)) {
                tracing::warn!("{setback}; trying again in {pause:?}");
            }
            last_pause = Some(pause);
            thread::sleep(pause);
        }
    }

    fn move_one(&mut self, shutdown: &Shutdown) -> Result<(), Setback> {
        let (id, answer) = match self.answered.clone() {
            Some(answered) => answered,
            None => {
                let next = Dequeue::default().peeking().waiting();
                let message =
                    self.client
                        .dequeue_with(&self.config.from, next, Timeout::Never.into())?;
                let answer = self.deliver(&message.content.data, shutdown);
                (
                    message.id,
                    answer.map_err(|cause| Setback::Peer(message.id, cause))?,
                )
            }
        };
        let (from, by_id) = (&self.config.from, Dequeue::of(Selector::Id(id)));
        let removal = match (&answer, &self.config.park_to) {
            (Answer::Accepted, _) => self.client.dequeue(from, by_id).map(drop),
            (Answer::Rejected(reason), None) => return Err(Setback::Held(id, reason.clone())),
            (Answer::Rejected(reason), Some(park_to)) => {
                let parked = self.client.transact(None, |client| {
                    let Message {
                        content,
                        correlation,
                        priority,
                        ..
                    } = client.dequeue(from, by_id)?;
                    client.enqueue(
                        park_to,
                        NewMessage {
                            correlation,
                            priority,
                            ..content.into()
                        },
                    )
                });
                parked.map(|new| {
                    tracing::warn!("parked message {id} in {park_to} as {}: {reason}", new.id)
                })
            }
        };
        self.answered = None;
        match removal {
            // With no such message, it has expired or been taken meanwhile.
            Err(error) if error.kind() != ErrorKind::NoMessage => {
                self.answered = Some((id, answer));
                Err(error.into())
            }
            _ => Ok(()),
        }
    }

    fn deliver(&mut self, body: &[u8], shutdown: &Shutdown) -> io::Result<Answer> {
        let control_id = match hl7::Message::parse_in_any_encoding(body) {
            Err(problem) => return Ok(Answer::Rejected(problem.to_string())),
            Ok(_) if mllp::breaks_framing(body) => {
                return Ok(Answer::Rejected(
                    "it has bytes that mark an MLLP frame".to_owned(),
                ));
            }
            Ok(message) => message.control_id(),
        };
        if let Err(problem) = hl7::Batch::check_single(body) {
            return Ok(Answer::Rejected(problem.to_string()));
        }
        let asking = hl7::Message::parse(body)
            .ok()
            .and_then(|message| message.asking_for_ack());
        let body = asking.as_deref().unwrap_or(body);
        // Where an id comes again, a late ack for the earlier message would pass for this one's.
        let mut kept = self
            .connection
            .take()
            .filter(|old| !old.sent.contains(&control_id));
        loop {
            let is_fresh = kept.is_none();
            let mut connection = kept.take().map_or_else(|| self.connect(shutdown), Ok)?;
            match connection.exchange(body, &control_id, Instant::now() + self.config.ack_timeout) {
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
        let Some(tls) = &self.config.tls else {
            return Ok(None);
        };
        let host = self.config.to.rsplit_once(':').map_or("", |(host, _)| host);
        let host = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let settings = tls.load().map_err(io::Error::other)?;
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
                    return Ok(Connection {
                        link,
                        sent: VecDeque::new(),
                    });
                }
                Err(cause) => failure = cause,
            }
        }
        Err(failure)
    }
}

struct Connection {
    link: Link,
    /// The latest control ids.
    sent: VecDeque<Vec<u8>>,
}

impl Connection {
    fn exchange(
        &mut self,
        body: &[u8],
        control_id: &[u8],
        deadline: Instant,
    ) -> io::Result<Answer> {
        self.sent.truncate(REMEMBERED_IDS - 1);
        self.sent.push_front(control_id.to_vec());
        self.link.send(body, deadline)?;
        loop {
            let receipt = match self.link.receive(Some(deadline))? {
                None => {
                    return Err(io::Error::other(
                        "the peer closed the connection with no ack",
                    ));
                }
                Some(Piece::Frame(reply) | Piece::Oversize(reply)) => Receipt::read(&reply),
                Some(Piece::Unframed(_) | Piece::Skipped(_)) => None,
            };
            let Some(receipt) = receipt else {
                tracing::warn!("ignored a reply that is not an HL7 ack in an MLLP frame");
                continue;
            };
            let (code, is_ours) = (receipt.code, receipt.control_id == control_id);
            match receipt.is_positive() {
                true if is_ours => return Ok(Answer::Accepted),
                true => tracing::debug!("ignored {code} for another message"),
                // A peer that cannot read a message cannot name it either.
                false if is_ours || receipt.control_id.is_empty() => {
                    return Ok(Answer::Rejected(format!("the peer answered {code}")));
                }
                false => tracing::warn!("ignored {code} for another message"),
            }
        }
    }
}
