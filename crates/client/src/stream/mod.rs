//! Publishing, subscribing and querying.

mod exchange;
mod lost_acks;

use std::{
    collections::{BTreeMap, VecDeque},
    time::{Duration, Instant},
};

use atmiq_proto::{
    format::record::resolve_fields,
    model::{
        Ack, Acks, Bookmark, Command, Deletion, Error, ErrorKind, Event, Name, Numbered,
        Publication, Result, Subscription,
    },
    wire::{FRAME_OVERHEAD, encoded_len, request, unexpected_reply},
};

use crate::{
    Session, Timeout,
    session::ConnectionId,
    stores::{MemoryPublishStore, PublishStore},
};

/// Publishes are sent together once there are this many bytes of them.
const BATCH_BYTES: usize = FRAME_OVERHEAD as usize / 2;

/// A publish that comes this long after the last send goes at once.
const BATCH_TIME: Duration = Duration::from_millis(2);

/// How to open a [`Stream`].
#[derive(Default)]
pub struct StreamOptions {
    /// As in `ATMIQ_ADDR`, which is the default.
    pub address: Option<String>,
    /// Under a name, the daemon drops publishes that it has already had, so they can be sent
    /// again after a lost connection. Keep the name for as long as the sequence ids continue.
    pub name: Option<Name>,
    /// Holds publishes until they are on the daemon's disk. It needs a name.
    /// The default is in memory.
    pub store: Option<Box<dyn PublishStore>>,
    /// For the logon: [`Acks::RECEIVED`] and [`Acks::PROCESSED`]. Its command id is 0.
    pub acks: Acks,
    /// How long a call may take, and keep trying to reach a daemon that has gone.
    pub timeout: Timeout,
}

/// A publish or a delete that the daemon refused.
#[derive(Clone, Debug)]
pub struct FailedWrite {
    /// Its sequence id.
    pub sequence: u64,
    /// The command.
    pub command: Command,
    /// Why. [`ErrorKind::Duplicate`] means that the name had used its sequence id: for this write,
    /// if you are numbering an input again, and otherwise for another client's. A store's leftover
    /// whose id was taken has [`ErrorKind::Conflict`], or [`ErrorKind::CommitUnknown`] if it may
    /// have arrived.
    pub error: Error,
}

/// A connection for topics. It starts no thread: it sends and receives only inside its calls.
///
/// Publishes are gathered and sent together, so call [`Stream::flush`] before you count on them.
/// After a lost connection it logs on again, resends, and resumes its subscriptions where they were.
pub struct Stream {
    session: Session,
    name: Option<Name>,
    store: Box<dyn PublishStore>,
    logged_on_at: Option<ConnectionId>,
    last_persisted: (u64, Option<Bookmark>),
    next_sequence: u64,
    last_command: u64,
    unsent: VecDeque<Numbered>,
    unsent_bytes: usize,
    /// The most publishes in a frame. It follows how many the daemon takes in a turn.
    frame_len: usize,
    /// The last sequence id of a frame that may have arrived, though no reply did.
    unanswered_through: u64,
    sent_at: Instant,
    /// Each as it would be opened again.
    subscriptions: BTreeMap<Name, (Numbered, bool)>,
    events: VecDeque<Event>,
    failed: Vec<FailedWrite>,
    /// The store need not keep this sequence id, or earlier ones.
    settled_through: u64,
    /// Whether `failed` has a leftover. The store keeps it until the caller has been told.
    has_failed_leftover: bool,
}

impl Stream {
    /// Attaches and logs on. A store's leftovers from an earlier run are sent again, or else
    /// reported by [`Stream::flush`].
    pub fn open(options: StreamOptions) -> Result<Self> {
        if options.store.is_some() && options.name.is_none() {
            return Err(ErrorKind::InvalidArgument.because("a publish store needs a client name"));
        }
        let mut store = options
            .store
            .unwrap_or_else(|| Box::new(MemoryPublishStore::new()));
        let leftover = |(sequence, command)| Numbered {
            id: None,
            sequence: Some(sequence),
            acks: Acks::NONE,
            command,
        };
        let mut stream = Self {
            session: Session::new(options.address.as_deref()),
            name: options.name,
            unsent: store.unacknowledged()?.into_iter().map(leftover).collect(),
            store,
            logged_on_at: None,
            last_persisted: (0, None),
            next_sequence: 0,
            last_command: 0,
            unsent_bytes: 0,
            frame_len: usize::MAX,
            unanswered_through: 0,
            sent_at: Instant::now(),
            subscriptions: BTreeMap::new(),
            events: VecDeque::new(),
            failed: Vec::new(),
            settled_through: 0,
            has_failed_leftover: false,
        };
        stream.session.settings.timeout = options.timeout;
        let version = stream.log_on()?;
        let (sequence, bookmark) = stream.last_persisted;
        stream.next_sequence = sequence.max(stream.store.last_sequence()).saturating_add(1);
        let processed = Ack {
            sequence: Some(sequence),
            bookmark,
            client_name: stream.name.clone(),
            version: Some(version),
            ..Ack::new(Acks::PROCESSED, Some(0))
        };
        let acks = [Ack::new(Acks::RECEIVED, Some(0)), processed].into_iter();
        stream.events.extend(
            acks.filter(|ack| options.acks.has(ack.kind))
                .map(|ack| Event::Ack(Box::new(ack))),
        );
        stream.send_all().map(|()| stream)
    }

    /// The last sequence id that the daemon had for this name at logon, and its message's bookmark.
    pub fn last_persisted(&self) -> (u64, Option<Bookmark>) {
        self.last_persisted
    }

    /// The sequence id that the next publish or delete gets.
    pub fn next_sequence(&self) -> u64 {
        self.next_sequence
    }

    /// Numbers later publishes from `sequence`, as when a whole input is read again.
    pub fn set_next_sequence(&mut self, sequence: u64) -> Result<()> {
        if sequence == 0 {
            return Err(ErrorKind::InvalidArgument.because("sequence ids start at 1"));
        }
        self.send_all().map(|()| self.next_sequence = sequence)
    }

    /// Publishes, asking for no ack. Gives the sequence id.
    pub fn publish(&mut self, publication: Publication) -> Result<u64> {
        let sequence = self.next_sequence;
        self.execute(Command::Publish(publication), Acks::NONE)
            .map(|_| sequence)
    }

    /// Subscribes or queries.
    pub fn subscribe(&mut self, subscription: Subscription, acks: Acks) -> Result<u64> {
        self.execute(Command::Subscribe(subscription), acks)
    }

    /// Gives the command's id. Its acks come from [`Stream::next`].
    ///
    /// A publish may only be queued here, and [`Stream::flush`] tells if it was refused. Any
    /// other command is carried out now, and its refusal is this call's error.
    /// If the daemon cannot be reached, a publish or delete stays queued: do not repeat it.
    pub fn execute(&mut self, mut command: Command, acks: Acks) -> Result<u64> {
        if let Command::Subscribe(Subscription {
            filter: Some(filter),
            ..
        })
        | Command::Consume {
            filter: Some(filter),
            ..
        }
        | Command::Delete(_, Deletion::Where(filter)) = &mut command
        {
            resolve_fields(filter);
        }
        let is_publish = matches!(command, Command::Publish(_));
        let size = weight(&command);
        if !is_publish && size > BATCH_BYTES {
            return Err(ErrorKind::InvalidArgument
                .because(format!("the command is over {BATCH_BYTES} bytes")));
        }
        let sequence =
            (is_publish || matches!(command, Command::Delete(..))).then_some(self.next_sequence);
        if let Some(sequence) = sequence {
            if self.name.is_some() && sequence > self.store.last_sequence() {
                self.store.append(sequence, &command)?;
            }
            self.next_sequence = sequence.saturating_add(1);
        }
        self.last_command += 1;
        let id = self.last_command;
        let numbered = Numbered {
            id: Some(id),
            sequence,
            acks,
            command,
        };
        if sequence.is_none() {
            self.send_all()?;
            return self.send_now(numbered).map(|()| id);
        }
        self.unsent.push_back(numbered);
        self.unsent_bytes += size;
        if !is_publish || self.unsent_bytes >= BATCH_BYTES || self.sent_at.elapsed() >= BATCH_TIME {
            self.send_all()?;
        }
        let refusal = self
            .failed
            .pop_if(|failed| !is_publish && Some(failed.sequence) == sequence);
        refusal.map_or(Ok(id), |failed| Err(failed.error))
    }

    /// Returns once every publish is on the daemon's disk, with those that it refused.
    pub fn flush(&mut self) -> Result<Vec<FailedWrite>> {
        self.send_all().map(|()| self.take_failures())
    }

    /// The publishes that are known to have been refused, without waiting for the rest.
    pub fn take_failures(&mut self) -> Vec<FailedWrite> {
        if std::mem::take(&mut self.has_failed_leftover) {
            // If this fails, the next send tries again and says so.
            _ = self.store.discard_through(self.settled_through);
        }
        std::mem::take(&mut self.failed)
    }

    fn fail(&mut self, write: Numbered, error: Error) {
        self.has_failed_leftover |= write.id.is_none();
        self.failed.push(FailedWrite {
            sequence: write.sequence.unwrap_or(0),
            command: write.command,
            error,
        });
    }

    /// The fate of each write up to this one is known.
    fn settle_through(&mut self, sequence: Option<u64>) -> Result<()> {
        let Some(sequence) = sequence else {
            return Ok(());
        };
        self.settled_through = self.settled_through.max(sequence);
        match self.has_failed_leftover {
            true => Ok(()),
            false => self.store.discard_through(sequence),
        }
    }

    /// Whether [`Stream::next`] has an event that it need not ask the daemon for.
    pub fn has_event(&self) -> bool {
        !self.events.is_empty()
    }

    /// The next event, or `None` if there is none within `wait`. `None` waits for ever.
    pub fn next(&mut self, wait: Option<Duration>) -> Result<Option<Event>> {
        let deadline = wait.and_then(|wait| Instant::now().checked_add(wait));
        if self.events.is_empty() {
            self.send_all()?;
        }
        // Look first, so that however short the wait, what is there is found.
        let mut waits = wait.is_none();
        while self.events.is_empty() {
            match self.exchange(
                |_| request::Stream::Fetch { wait: waits },
                waits.then_some(deadline),
            ) {
                Err(error) if waits && error.kind() == ErrorKind::TimedOut => break,
                result => drop(result?),
            }
            waits = true;
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                break;
            }
        }
        Ok(self.events.pop_front())
    }

    fn send_now(&mut self, numbered: Numbered) -> Result<()> {
        let reply = self.exchange(|_| request::Stream::Commands(vec![numbered.clone()]), None)?;
        if let Some((_, error)) = reply.failures.into_iter().next() {
            return Err(error);
        }
        if let Command::Unsubscribe(which) = &numbered.command {
            // What is left over would be taken for a later subscription's under the same id.
            let is_ended = |id: &Name| which.as_ref().is_none_or(|which| which == id);
            self.events
                .retain(|event| !subscription_fed_by(event).is_some_and(is_ended));
        }
        if let Command::Subscribe(Subscription { id, .. }) | Command::Consume { id, .. } =
            &numbered.command
        {
            self.subscriptions.insert(id.clone(), (numbered, false));
            self.track(&reply.positions);
        }
        Ok(())
    }

    fn send_all(&mut self) -> Result<()> {
        while !self.unsent.is_empty() {
            let (mut count, most) = (0, self.frame_len);
            let reply = self.exchange(
                |unsent| {
                    count = batch_len(unsent, most);
                    request::Stream::Commands(unsent.iter().take(count).cloned().collect())
                },
                None,
            )?;
            let done = count.saturating_sub(reply.left as usize);
            if reply.left > 0 {
                self.frame_len = (done + done / 8 + 1).max(count / 2);
            } else if count == most {
                self.frame_len = 2 * most;
            }
            let sent: Vec<_> = self.unsent.drain(..done.min(self.unsent.len())).collect();
            for (place, error) in reply.failures {
                let write = sent.get(place as usize).ok_or_else(unexpected_reply)?;
                self.fail(write.clone(), error);
            }
            self.settle_through(sent.last().and_then(|last| last.sequence))?;
        }
        (self.unsent_bytes, self.sent_at) = (0, Instant::now());
        Ok(())
    }
}

/// The subscription whose messages or progress an event carries.
fn subscription_fed_by(event: &Event) -> Option<&Name> {
    match event {
        Event::Message(message) => Some(&message.subscription),
        Event::GroupBegin(id) | Event::GroupEnd(id) | Event::Ended(id, _) => Some(id),
        Event::Ack(ack) => ack
            .subscription
            .as_ref()
            .filter(|_| ack.kind != Acks::PROCESSED),
    }
}

/// At least its size in a frame.
fn weight(command: &Command) -> usize {
    match command {
        Command::Publish(p) => {
            let content = p.data.len() + p.headers.size();
            64 + p.topic.as_str().len() + content + p.key.as_ref().map_or(0, String::len)
        }
        other => 32 + encoded_len(other),
    }
}

/// How many go in the next frame. Anything but a publish goes alone.
fn batch_len(unsent: &VecDeque<Numbered>, most: usize) -> usize {
    let mut bytes = 0;
    let fitting = unsent.iter().take(most).take_while(|numbered| {
        bytes += weight(&numbered.command);
        bytes <= BATCH_BYTES && matches!(numbered.command, Command::Publish(_))
    });
    fitting.count().max(unsent.len().min(1))
}
