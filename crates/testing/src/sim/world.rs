//! One run: the event loop's part, with faults between its steps.

use std::{
    rc::Rc,
    sync::Arc,
    task::{Context, Waker},
    time::Duration,
};

use atmiq_engine::{Output, SessionId, Spent, Tick, test_mode};
use atmiq_proto::{
    model::{ErrorKind, Principal, Result},
    wire::{self, CallId, Reply, Request},
};
use atmiq_server::CommitLoop;

use super::{
    client::{Action, Client, Environment, Mailbox, Phase},
    daemon::{self, Machine},
    disk::{self, Crash, Disk, Sites},
    faults::{Counts, Fault, Schedule},
    flaws::Flaw,
    one_in, skewed,
    trace::Trace,
    workloads::{self, Role, Script, Task},
};

const STORM_STEPS: u32 = 700;

/// The most turns of the loop, in one step, that leave a write under way.
const OVERLAPPED_TURNS: u32 = 4;

/// How many occasions for a cut it counts as.
const CUTS_PER_EARLY_REPLY: u32 = 32;

/// Once faults stop, for writers to finish, and again for readers.
const MAX_CALM_STEPS: u32 = 20_000;

/// Longer than a hold on forwarding, or a delay that a clock step has stretched.
const QUIET: Duration = Environment::MAX_WALL_ERROR.saturating_mul(4);

const GREETING: CallId = 0;

pub struct Outcome {
    pub faults: Counts,
    pub sites: Sites,
    pub messages: u64,
}

enum State {
    Ready(Action),
    Asleep(Tick),
    /// Without a time to cancel it, its answer is due before time goes on.
    Calling(CallId, Option<Tick>),
    Finished,
}

struct Actor {
    name: &'static str,
    role: Role,
    task: Task,
    mailbox: Rc<Mailbox>,
    state: State,
    session: Option<SessionId>,
}

impl Actor {
    fn resume(&mut self, answer: Option<Result<Reply>>) {
        self.mailbox.answer.set(answer);
        let _ = (self.task.as_mut()).poll(&mut Context::from_waker(Waker::noop()));
        self.state = (self.mailbox.action.take()).map_or(State::Finished, State::Ready);
    }

    fn lose_connection(&mut self) {
        self.session = None;
        if matches!(self.state, State::Calling(..)) {
            self.resume(Some(Err(
                ErrorKind::DaemonLost.because("the connection broke")
            )));
        }
    }
}

struct World {
    commit_loop: Option<CommitLoop>,
    machine: Rc<Machine>,
    environment: Rc<Environment>,
    schedule: Arc<Schedule>,
    actors: Vec<Actor>,
    /// Of sessions and of calls.
    last_number: u64,
    flaw: Option<Flaw>,
    store_may_fail: bool,
    has_started: bool,
    trace: Trace,
}

/// Without `faults`, the seed chooses them.
pub fn run(seed: u64, faults: Option<&[Fault]>, flaw: Option<Flaw>, trace: Trace) -> Outcome {
    fastrand::seed(seed);
    test_mode::OVERLOOKS_CHANGES.set(flaw == Some(Flaw::ReplySkipsAChange));
    let scripts = match flaw {
        Some(Flaw::Wedge(wedge)) => workloads::leading_to(wedge),
        _ => workloads::choose(),
    };
    // Some faults hide others, so each run has only a few kinds.
    let mut chosen: Vec<_> = Fault::all().filter(|_| one_in(2)).collect();
    if one_in(4) {
        // Then nothing excuses a failed commit, not even a full disk.
        chosen.retain(|fault| !Fault::IO_ERRORS.contains(fault));
    }
    let faults = faults.unwrap_or(&chosen);
    trace.note(|| format!("seed {seed}, with {faults:?}"));
    let schedule = Arc::new(Schedule::new(faults, trace.clone()));
    let mut disk = disk::State::new(Arc::clone(&schedule), trace.clone());
    disk.flaw = flaw;
    let mut world = World {
        commit_loop: None,
        machine: Rc::new(Machine::new(Disk::new(disk))),
        environment: Rc::default(),
        schedule,
        actors: Vec::new(),
        last_number: GREETING,
        flaw,
        has_started: false,
        store_may_fail: faults.iter().any(|f| Fault::IO_ERRORS.contains(f)),
        trace,
    };
    scripts.into_iter().for_each(|script| world.add(script));
    (0..STORM_STEPS).for_each(|_| world.step());
    world.drain();
    let messages = world.environment.oracle.borrow_mut().audit();

    world.machine.disk.state().crash = Some(Crash::PowerCut);
    world.clean_up();
    world.add(workloads::INSPECTOR);
    world.run_until("the last inspection", |world| {
        world.has_finished(Role::Writer)
    });
    let faults = world.schedule.counts();
    let sites = std::mem::take(&mut world.machine.disk.state().sites);
    Outcome {
        faults,
        sites,
        messages,
    }
}

impl World {
    fn add(&mut self, Script { name, role, start }: Script) {
        let mailbox = Rc::<Mailbox>::default();
        let mut actor = Actor {
            name,
            role,
            task: start(Client {
                environment: Rc::clone(&self.environment),
                mailbox: Rc::clone(&mailbox),
            }),
            mailbox,
            state: State::Finished,
            session: None,
        };
        actor.resume(None);
        self.actors.push(actor);
    }

    fn drain(&mut self) {
        self.trace.note(|| "faults stop".to_owned());
        self.schedule.stop();
        self.machine.disk.state().leave_free(None);
        self.environment.phase.set(Phase::Calm);
        self.run_until("writing", |world| world.has_finished(Role::Writer));
        let mut last_sighting = (u64::MAX, Tick(0));
        self.run_until("draining", |world| {
            let (count, now) = (
                world.environment.oracle.borrow().sightings,
                world.environment.tick.get(),
            );
            if count != last_sighting.0 {
                last_sighting = (count, now);
            }
            now.since(last_sighting.1) > QUIET
        });
        self.environment.phase.set(Phase::Drained);
        self.run_until("reading", |world| world.has_finished(Role::Reader));
    }

    fn busy(&self, role: Role) -> impl Iterator<Item = &'static str> {
        let busy = self
            .actors
            .iter()
            .filter(|a| !matches!(a.state, State::Finished));
        busy.filter(move |actor| actor.role == role)
            .map(|actor| actor.name)
    }

    fn has_finished(&self, role: Role) -> bool {
        self.busy(role).next().is_none()
    }

    fn run_until(&mut self, work: &str, mut is_done: impl FnMut(&Self) -> bool) {
        for _ in 0..MAX_CALM_STEPS {
            if is_done(self) {
                return;
            }
            self.step();
        }
        let writers: Vec<_> = self.busy(Role::Writer).collect();
        broken!("{work} did not end once faults had stopped; writers at work: {writers:?}");
    }

    /// Time stands still in a step, and all that it writes has ended with it.
    fn step(&mut self) {
        self.change_surroundings();
        let Some(mut commit_loop) = self.commit_loop.take().or_else(|| self.start()) else {
            return self.clean_up();
        };
        let turns = fastrand::u32(1..=OVERLAPPED_TURNS) * u32::from(one_in(2));
        self.environment.oracle.borrow_mut().is_overlapping = turns > 0;
        for _ in 0..turns {
            self.serve_some(&mut commit_loop, || one_in(2));
            let outputs = commit_loop.commit(self.environment.now());
            let gives_message = outputs.iter().any(is_message);
            if !self.deliver(&mut commit_loop, outputs)
                || (gives_message && self.cuts_before_sync(&commit_loop))
            {
                drop(commit_loop);
                return self.clean_up();
            }
        }
        self.serve_some(&mut commit_loop, || turns == 0 || one_in(2));
        let is_stopping = self.schedule.strikes(Fault::CleanStop);
        if is_stopping {
            commit_loop.dismiss_waiters();
        }
        let outputs = commit_loop.drain(self.environment.now());
        if !self.deliver(&mut commit_loop, outputs) {
            drop(commit_loop);
            return self.clean_up();
        }
        let now = self.environment.tick.get();
        let is_busy = commit_loop.next_deadline().is_some_and(|due| due <= now);
        for actor in self.actors.iter().filter(|_| !is_busy) {
            let is_overdue = matches!(actor.state, State::Calling(_, None));
            require!(!is_overdue, "{} got no answer", actor.name);
        }
        if is_stopping {
            commit_loop.stop(self.environment.now());
            return self.clean_up();
        }
        self.pass_time(&commit_loop);
        self.commit_loop = Some(commit_loop);
    }

    /// A reply that left too early shows only if the power fails before the next sync.
    fn cuts_before_sync(&self, commit_loop: &CommitLoop) -> bool {
        let is_cut = (commit_loop.is_writing() || commit_loop.has_changes())
            && (0..CUTS_PER_EARLY_REPLY).any(|_| self.schedule.strikes(Fault::CutBetweenBatches));
        if is_cut {
            self.machine.disk.state().crash = Some(Crash::PowerCut);
        }
        is_cut
    }

    fn change_surroundings(&mut self) {
        if self.schedule.strikes(Fault::ClockStep) {
            self.environment.step_wall_clock();
        }
        let mut disk = self.machine.disk.state();
        if disk.is_limited() && one_in(150) {
            self.trace.note(|| "the disk has room again".to_owned());
            disk.leave_free(None);
        } else if !disk.is_limited() && self.schedule.strikes(Fault::FullDisk) {
            disk.leave_free(Some(skewed(18) as usize));
        }
        self.environment.is_disk_full.set(disk.is_limited());
    }

    fn start(&mut self) -> Option<CommitLoop> {
        let started = daemon::start(&self.machine, &self.environment, self.flaw);
        let failed = |cause: &_| {
            self.trace
                .note(|| format!("the daemon cannot start: {cause}"));
            let is_calm = self.environment.phase.get() > Phase::Storm;
            // A full disk is no excuse, once there is a store.
            let is_excused = self.store_may_fail
                || !self.has_started
                || self.machine.disk.state().crash.is_some();
            require!(!is_calm && is_excused, "the daemon cannot start: {cause}");
        };
        (started.inspect_err(failed).ok()).inspect(|_| self.has_started = true)
    }

    /// Clears up after the daemon's process, however it ended.
    fn clean_up(&mut self) {
        self.commit_loop = None;
        self.machine.disk.state().come_back();
        self.actors.iter_mut().for_each(Actor::lose_connection);
        let downtime = Duration::from_millis(skewed(12));
        self.environment.tick.update(|tick| tick.after(downtime));
    }

    fn serve_some(&mut self, commit_loop: &mut CommitLoop, is_served: impl Fn() -> bool) {
        self.machine.disk.state().is_recovering = false;
        fastrand::shuffle(&mut self.actors);
        for index in (0..self.actors.len()).filter(|_| is_served()) {
            if !commit_loop.batch_is_full() {
                self.serve(commit_loop, index);
            }
        }
    }

    fn serve(&mut self, commit_loop: &mut CommitLoop, index: usize) {
        let (now, actor) = (self.environment.now(), &mut self.actors[index]);
        let note = |name, what: &dyn std::fmt::Debug| {
            (self.trace).note(|| format!("{} {name} > {what:?}", now.tick.0));
        };
        loop {
            match std::mem::replace(&mut actor.state, State::Finished) {
                State::Asleep(until) if until <= now.tick => actor.resume(Some(Ok(Reply::Done))),
                State::Ready(Action::Sleep(span)) => {
                    actor.state = State::Asleep(now.tick.after(span));
                }
                State::Ready(Action::HangUp) => {
                    if let Some(session) = actor.session.take() {
                        note(actor.name, &"hangs up");
                        commit_loop.disconnect(session, now);
                    }
                    // Not at once, or the oracle would run ahead of this batch's replies.
                    return actor.state = State::Asleep(now.tick);
                }
                State::Ready(Action::Call(request, timeout)) => {
                    self.last_number += 1;
                    let call = self.last_number;
                    let session = *actor.session.get_or_insert_with(|| {
                        let (version, name) = (wire::VERSION, actor.name.to_owned());
                        commit_loop.connect(call, Principal::root(), "uid=0".to_owned());
                        commit_loop.handle(call, GREETING, Request::Hello { version, name }, now);
                        call
                    });
                    note(actor.name, &request);
                    commit_loop.handle(session, call, request, now);
                    let cancel_at = timeout.map(|span| now.tick.after(span));
                    return actor.state = State::Calling(call, cancel_at);
                }
                State::Calling(call, Some(cancel_at)) if cancel_at <= now.tick => {
                    note(actor.name, &Request::Cancel);
                    let session = actor.session.expect("it is calling");
                    commit_loop.handle(session, call, Request::Cancel, now);
                    return actor.state = State::Calling(call, None);
                }
                state => return actor.state = state,
            }
        }
    }

    /// Says whether the daemon still lives.
    fn deliver(&mut self, commit_loop: &mut CommitLoop, mut outputs: Vec<Output>) -> bool {
        if self.machine.disk.state().crash.is_some() {
            return false;
        }
        let spent = commit_loop.last_turn();
        require!(
            spent.total() <= Spent::MOST_IN_A_TURN,
            "one turn did {spent:?}"
        );
        if self.schedule.strikes(Fault::CutBetweenBatches) {
            self.machine.disk.state().crash = Some(Crash::PowerCut);
            outputs.truncate(fastrand::usize(..=outputs.len()));
        }
        let (now, mut dead) = (self.environment.now(), Vec::new());
        for output in outputs
            .into_iter()
            .filter(|output| output.to.call != GREETING)
        {
            let Output {
                to,
                result,
                receipt,
            } = output;
            let asker = self.actors.iter_mut().find(|actor| {
                actor.session == Some(to.session)
                    && matches!(actor.state, State::Calling(call, _) if call == to.call)
            });
            let Some(actor) = asker else {
                broken!("nobody awaited this reply: {result:?}");
            };
            check_error(actor.name, &result, self.store_may_fail);
            if self.schedule.strikes(Fault::LostReply) {
                self.environment.oracle.borrow_mut().has_unknown_locks = true;
                dead.push((to.session, receipt));
                actor.lose_connection();
                continue;
            }
            (self.trace).note(|| format!("{} {} < {result:?}", now.tick.0, actor.name));
            receipt
                .into_iter()
                .for_each(|receipt| commit_loop.reply_was_read(receipt));
            actor.resume(Some(result));
        }
        for (session, receipt) in dead {
            commit_loop.disconnect(session, now);
            receipt
                .into_iter()
                .for_each(|receipt| commit_loop.reply_was_lost(receipt, now));
        }
        self.environment.oracle.borrow_mut().has_unknown_locks = false;
        self.machine.disk.state().crash.is_none()
    }

    /// Never past a deadline, so that clients can tell exactly when one falls.
    fn pass_time(&self, commit_loop: &CommitLoop) {
        let now = self.environment.tick.get();
        let soon = now.after(Duration::from_micros(skewed(13)));
        let wakings = self.actors.iter().filter_map(|actor| match actor.state {
            State::Ready(_) => Some(soon),
            State::Asleep(until) | State::Calling(_, Some(until)) => Some(until),
            _ => None,
        });
        let next = (wakings.chain(commit_loop.next_deadline()))
            .chain(commit_loop.has_changes().then_some(now))
            .fold(now.after(QUIET), Tick::min);
        self.environment.tick.set(next.max(now));
    }
}

fn is_message(output: &Output) -> bool {
    matches!(output.result, Ok(Reply::Message(_) | Reply::Job(_)))
}

fn check_error(client: &str, result: &Result<Reply>, store_may_fail: bool) {
    use ErrorKind::*;
    let Err(error) = result else { return };
    let is_fair = match error.kind() {
        NoMessage | Full | TimedOut | TransactionEnded | RolledBack => true,
        Storage => store_may_fail,
        _ => false,
    };
    require!(is_fair, "{client} was told {:?}: {error}", error.kind());
}
