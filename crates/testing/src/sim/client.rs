//! What a workload has: a connection, a clock and the oracle.

use std::{
    cell::{Cell, RefCell, RefMut},
    future::poll_fn,
    rc::Rc,
    task::Poll,
    time::Duration,
};

use atmiq_engine::{Now, Tick};
use atmiq_proto::{
    model::{Result, Timestamp},
    wire::{Reply, Request, Waits},
};

use super::{oracle::Oracle, skewed};

const RECHECK_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum Phase {
    #[default]
    Storm,
    /// Faults have stopped. Each writer must get one more piece of work done.
    Calm,
    /// Readers have found nothing for a long time.
    Drained,
}

/// A delay is stored as wall time, so it is exact unless both of these have changed.
#[derive(Clone, Copy, Default)]
pub struct Era {
    clock_steps: u32,
    recoveries: u32,
}

/// What all clients share.
#[derive(Default)]
pub struct Environment {
    pub tick: Cell<Tick>,
    pub phase: Cell<Phase>,
    /// Whether another program has taken the free room.
    pub is_disk_full: Cell<bool>,
    pub oracle: RefCell<Oracle>,
    wall_error_micros: Cell<i64>,
    era: Cell<Era>,
    recovered_at: Cell<Tick>,
}

impl Environment {
    pub const MAX_WALL_ERROR: Duration = Duration::from_secs(30);
    const FIRST_WALL_MICROS: i64 = 1_800_000_000_000_000;

    pub fn now(&self) -> Now {
        let tick = self.tick.get();
        let micros = Self::FIRST_WALL_MICROS + tick.0 as i64 + self.wall_error_micros.get();
        let wall = Timestamp::from_unix_micros(micros);
        Now { tick, wall }
    }

    pub fn step_wall_clock(&self) {
        let most = Self::MAX_WALL_ERROR.as_micros() as i64;
        self.wall_error_micros.set(fastrand::i64(-most..=most));
        self.era.update(|era| Era {
            clock_steps: era.clock_steps + 1,
            ..era
        });
    }

    /// Whether readers may still be waiting for the resolver.
    pub fn has_just_recovered(&self) -> bool {
        self.tick.get() <= self.recovered_at.get().after(RECHECK_TIMEOUT)
    }

    pub fn note_recovery(&self) {
        self.recovered_at.set(self.tick.get());
        self.era.update(|era| Era {
            recoveries: era.recoveries + 1,
            ..era
        });
    }
}

#[derive(Clone, Copy, Default)]
pub struct Moment {
    pub tick: Tick,
    era: Era,
}

impl Moment {
    pub fn after(self, span: Duration) -> Self {
        let tick = self.tick.after(span);
        Self { tick, ..self }
    }

    /// Whether the daemon has opened its store again since then.
    pub fn follows_a_start_after(self, earlier: Self) -> bool {
        self.era.recoveries != earlier.era.recoveries
    }

    /// `None` if the daemon may rightly think either.
    pub fn has_reached(self, due: Self) -> Option<bool> {
        (self.era.clock_steps == due.era.clock_steps || self.era.recoveries == due.era.recoveries)
            .then_some(self.tick >= due.tick)
    }
}

pub enum Action {
    /// With how long it may wait before it is cancelled.
    Call(Request, Option<Duration>),
    Sleep(Duration),
    HangUp,
}

/// Between one client and the world.
#[derive(Default)]
pub struct Mailbox {
    pub action: Cell<Option<Action>>,
    pub answer: Cell<Option<Result<Reply>>>,
}

/// It connects when it needs to. It resumes as each reply is given, so unless writes
/// overlap, the oracle learns of events in the engine's order.
pub struct Client {
    pub environment: Rc<Environment>,
    pub mailbox: Rc<Mailbox>,
}

impl Client {
    pub fn oracle(&self) -> RefMut<'_, Oracle> {
        self.environment.oracle.borrow_mut()
    }

    pub fn now(&self) -> Moment {
        Moment {
            tick: self.environment.tick.get(),
            era: self.environment.era.get(),
        }
    }

    pub fn is_reading(&self) -> bool {
        self.environment.phase.get() < Phase::Drained
    }

    async fn perform(&self, action: Action) -> Result<Reply> {
        self.mailbox.action.set(Some(action));
        poll_fn(|_| {
            self.mailbox
                .answer
                .take()
                .map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    pub async fn call(&self, request: impl Into<Request>) -> Result<Reply> {
        let request: Request = request.into();
        let timeout = request
            .can_wait()
            .then(|| match self.environment.phase.get() {
                Phase::Storm => Duration::from_millis(skewed(13)),
                _ => Duration::from_secs(60),
            });
        // After a start, these wait for the resolver.
        let reads_queues = request.nature().waits == Waits::ForRecovery;
        let timeout = timeout.or(reads_queues.then_some(RECHECK_TIMEOUT));
        loop {
            match self.perform(Action::Call(request.clone(), timeout)).await {
                Ok(Reply::Again) => {}
                result => return result,
            }
        }
    }

    /// Repeats a request until its outcome is known.
    pub async fn call_until_answered(&self, request: impl Into<Request>) -> Result<Reply> {
        let request: Request = request.into();
        assert!(request.may_repeat(), "{request:?}");
        loop {
            match self.call(request.clone()).await {
                Err(error) if error.kind().outcome_is_unknown() => self.back_off().await,
                result => return result,
            }
        }
    }

    pub async fn hang_up(&self) {
        let _ = self.perform(Action::HangUp).await;
    }

    pub async fn sleep(&self, span: Duration) {
        let _ = self.perform(Action::Sleep(span)).await;
    }

    pub async fn pause(&self) {
        self.sleep(Duration::from_millis(skewed(8))).await;
    }

    pub async fn back_off(&self) {
        self.sleep(RETRY_PAUSE).await;
    }

    /// Runs rounds until one that began after the storm gives `Some`.
    pub async fn keep_writing(&self, mut round: impl AsyncFnMut() -> Option<()>) {
        loop {
            let is_calm = self.environment.phase.get() > Phase::Storm;
            match round().await {
                Some(()) if is_calm => return,
                Some(()) => self.pause().await,
                None => self.back_off().await,
            }
        }
    }

    pub async fn keep_reading(&self, mut round: impl AsyncFnMut() -> Option<()>) {
        while self.is_reading() {
            if round().await.is_none() {
                self.back_off().await;
            }
        }
    }
}
