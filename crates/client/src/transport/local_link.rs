//! The client's end of a connection on one machine.

use std::{
    os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
    sync::{Arc, Mutex, PoisonError, atomic::Ordering::SeqCst},
    time::{Duration, Instant},
};

use atmiq_proto::{
    model::{Error, ErrorKind, Result},
    wire::Outbox,
};
use nix::{
    errno::Errno,
    sys::socket::{
        AddressFamily, SockFlag, SockType, connect, getsockopt, socket, sockopt::PeerCredentials,
    },
    unistd::Uid,
};

use super::{
    Address, ChannelEnd,
    fork::PrivateFd,
    greeting,
    link::{Wake, silent, sleep_beside, sleep_on},
    memory::{ASLEEP_ON_FUTEX, ASLEEP_ON_SOCKET, AWAKE, Direction, Memory},
    notice,
    ring::{Reader, Writer},
    unmapped_ids::overflow_uid,
};

/// A notice can be stolen, and a futex cannot tell that the daemon died. So this long after
/// a notice, the client rings on its socket and sleeps there instead.
const NOTICE_WAIT: Duration = Duration::from_millis(50);

const BACKLOG_PAUSE: Duration = Duration::from_millis(2);

pub struct LocalLink {
    socket: PrivateFd,
    notices: Option<PrivateFd>,
    token: u64,
    memory: Arc<Memory>,
    pub(super) requests: Writer,
    pub(super) replies: Reader,
    may_use_futex: bool,
    noticed_at: Option<Instant>,
    /// The last that came over the socket.
    channel: Mutex<Option<ChannelEnd>>,
    /// While set, the daemon sees no reply as read whole before [`LocalLink::admit`].
    pub is_tentative: bool,
}

impl LocalLink {
    /// Fails with `TimedOut` at `deadline`, or `Interrupted` on a signal.
    pub fn attach(address: &Address, deadline: Option<Instant>) -> Result<Self> {
        let socket = connect_to(address, deadline)?;
        match sleep_on(socket.as_fd(), false, deadline) {
            Wake::TimedOut => return Err(silent(address)),
            Wake::Interrupted => return Err(ErrorKind::Interrupted.because("a signal arrived")),
            Wake::Changed | Wake::Closed => {}
        }
        let greeting = greeting::receive(socket.as_raw_fd()).map_err(|cause| {
            cause
                .kind()
                .because(format!("cannot use {address}: {cause}"))
        })?;
        let (offer, files) = greeting.ok_or_else(|| no_daemon(address, "it is stopping"))?;
        let mut files = files.into_iter();
        let memory = files.next().ok_or(Errno::EBADF);
        let memory = memory.and_then(|file| Memory::map(&file, offer.ring_capacity as usize));
        let memory = memory.map_err(|cause| Error::os("map the connection's memory", cause))?;
        address.keep_to();
        Ok(Self {
            notices: PrivateFd::open(|| files.next().ok_or(())).ok(),
            token: offer.token,
            may_use_futex: true,
            ..Self::to_server(socket, memory)
        })
    }

    /// Over a direct channel. It sleeps only on the socket, so it learns at once if that closes.
    pub(super) fn to_server(socket: PrivateFd, memory: Arc<Memory>) -> Self {
        Self {
            socket,
            notices: None,
            token: 0,
            requests: Writer::new(&memory, Direction::Requests),
            replies: Reader::new(&memory, Direction::Replies),
            memory,
            may_use_futex: false,
            noticed_at: None,
            channel: Mutex::default(),
            is_tentative: false,
        }
    }

    /// Sends what fits, and says how much that was.
    pub fn send(&mut self, outbox: &mut Outbox) -> Result<usize> {
        let len = outbox.send(|parts| self.requests.write(&parts))?;
        if len > 0 {
            self.notify();
        }
        Ok(len)
    }

    pub fn read(&mut self, out: &mut Vec<u8>) -> Result<()> {
        if self.replies.read(out, !self.is_tentative)? {
            self.notify();
        }
        Ok(())
    }

    pub fn admit(&self) {
        self.replies.admit();
    }

    /// Whether there is input or, if `wants_room`, room to write.
    pub fn is_ready(&self, wants_room: bool) -> bool {
        self.replies.has_input() || (wants_room && self.requests.has_room())
    }

    /// Sleeps until there is input or, if `wants_room`, room to write.
    pub fn wait(
        &mut self,
        wants_room: bool,
        deadline: Option<Instant>,
        bell: Option<BorrowedFd>,
    ) -> Wake {
        if bell.is_some() {
            self.give_up_futex();
        }
        let now = Instant::now();
        if deadline.is_some_and(|deadline| deadline <= now) {
            return Wake::TimedOut;
        }
        let futex_until = self.noticed_at.map(|at| at + NOTICE_WAIT);
        if futex_until.is_some_and(|until| until <= now) {
            self.noticed_at = None;
            greeting::ring(&self.socket);
        }
        let futex_until = futex_until.filter(|&until| until > now);
        let sleep = &self.memory.control().client_sleep;
        sleep.store(
            futex_until.map_or(ASLEEP_ON_SOCKET, |_| ASLEEP_ON_FUTEX),
            SeqCst,
        );
        if wants_room {
            self.requests.ask_for_room();
        }
        let wake = if self.is_ready(wants_room) {
            Wake::Changed
        } else if let Some(until) = futex_until {
            let until = deadline.map_or(until, |deadline| deadline.min(until));
            match self.memory.futex_wait(until - now) {
                Err(Errno::EINTR) => Wake::Interrupted,
                _ => Wake::Changed,
            }
        } else {
            match sleep_beside(bell, self.socket.as_fd(), false, deadline) {
                Wake::Changed if self.is_closed() => Wake::Closed,
                wake => wake,
            }
        };
        sleep.store(AWAKE, SeqCst);
        wake
    }

    pub fn prepare_to_sleep(&mut self) -> Option<RawFd> {
        self.give_up_futex();
        (self.memory.control().client_sleep).store(ASLEEP_ON_SOCKET, SeqCst);
        (!self.is_ready(false)).then(|| self.socket.as_raw_fd())
    }

    /// For a sleep on more than this link, which cannot wait to see if its notice was stolen.
    fn give_up_futex(&mut self) {
        if self.noticed_at.take().is_some() && self.requests.taken() < self.requests.position() {
            greeting::ring(&self.socket);
        }
    }

    /// Whether the daemon runs as this user or as root.
    pub fn daemon_is_trusted(&self) -> bool {
        daemons_user(&self.socket).is_some_and(|uid| [0, Uid::effective().as_raw()].contains(&uid))
    }

    /// Whether the daemon's end has closed.
    pub fn is_closed(&self) -> bool {
        !self.drain()
    }

    /// Swallows the daemon's rings, and keeps any channel. Says whether the daemon is still there.
    fn drain(&self) -> bool {
        let mut bytes = [0; 256];
        match greeting::receive_with_files(self.socket.as_raw_fd(), &mut bytes) {
            Ok((len, files)) => {
                if let Some(end) = ChannelEnd::open(&bytes[..len], files) {
                    *self.channel.lock().unwrap_or_else(PoisonError::into_inner) = Some(end);
                }
                len > 0
            }
            Err(cause) => matches!(cause, Errno::EAGAIN | Errno::EINTR | Errno::EMFILE),
        }
    }

    /// The one that the daemon handed over before its last reply.
    pub fn take_channel(&mut self) -> Option<ChannelEnd> {
        self.drain();
        self.channel.get_mut().ok()?.take()
    }

    /// Runs a sleep on the socket, which the next input makes readable. Gives `None` if there is
    /// input already.
    pub fn sleep_by<T>(&mut self, sleep: impl FnOnce(BorrowedFd) -> T) -> Option<T> {
        // Old rings would end the sleep at once.
        let can_sleep = self.drain() && self.prepare_to_sleep().is_some();
        let result = can_sleep.then(|| sleep(self.socket.as_fd()));
        self.memory.control().client_sleep.store(AWAKE, SeqCst);
        result
    }

    fn notify(&mut self) {
        self.noticed_at = self.may_use_futex.then(Instant::now);
        if self.memory.control().is_expected.load(SeqCst) != 0 {
            return;
        }
        let queue = self.notices.as_ref();
        if queue.is_none_or(|queue| notice::send(queue.as_fd(), self.token).is_err()) {
            greeting::ring(&self.socket);
        }
    }
}

fn no_daemon(address: &Address, why: &str) -> Error {
    let text = address.to_string();
    let has_port = (text.rsplit_once(':')).is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let advice = match has_port && !text.contains('/') {
        true => format!("for a network address, write tls://{text}"),
        false => address.remedy(),
    };
    ErrorKind::NoDaemon.because(format!("no atmiq daemon at {address} ({why}); {advice}"))
}

fn connect_to(address: &Address, deadline: Option<Instant>) -> Result<PrivateFd> {
    let target = address.socket().map_err(|why| no_daemon(address, why))?;
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    let socket = PrivateFd::open(|| socket(AddressFamily::Unix, SockType::Stream, flags, None))
        .map_err(|cause| Error::os("make a socket", cause))?;
    let denied = |why: &str| ErrorKind::PermissionDenied.because(format!("{address}: {why}"));
    while let Err(cause) = connect(socket.as_raw_fd(), &target) {
        match cause {
            Errno::EAGAIN if deadline.is_some_and(|end| end <= Instant::now()) => {
                return Err(silent(address));
            }
            // The daemon's backlog is full, and nothing signals when it is not.
            Errno::EAGAIN => std::thread::sleep(BACKLOG_PAUSE),
            Errno::EACCES => {
                return Err(denied(
                    "its socket is closed to this user: no [[allow]] rule names other local users, \
                     or a folder is in the way",
                ));
            }
            _ => return Err(no_daemon(address, cause.desc())),
        }
    }
    match address.is_default.then(|| daemons_user(&socket)) {
        Some(None) => Err(denied(
            "this user namespace does not show who is listening on the default address; set \
             ATMIQ_ADDR",
        )),
        Some(Some(uid)) if uid != Uid::effective().as_raw() => Err(denied(
            "another user is listening on this user's default address",
        )),
        _ => Ok(socket),
    }
}

/// `None` if it could be anyone.
fn daemons_user(socket: &PrivateFd) -> Option<u32> {
    let uid = getsockopt(socket, PeerCredentials).ok()?.uid();
    (Some(uid) != overflow_uid()).then_some(uid)
}
