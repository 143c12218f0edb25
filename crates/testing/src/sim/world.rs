//! One run: the event loop's part, with faults between its steps.

use std::{
    rc::Rc,
    sync::Arc,
    task::{Context, Waker},
    time::Duration,
};

use atmiq_engine::{Output, SessionId, Tick};
use atmiq_proto::{
    model::{ErrorKind, Principal, Result},
    wire::{self, CallId, Reply, Request},
};
use atmiq_server::Core;

use super::{
    client::{Client, Line, Phase, Scene, Wish},
    daemon::{self, Machine},
    disk::{self, Crash, Disk, Sites},
    faults::{Counts, Fault, Schedule},
    flaws::Flaw,
    one_in, skewed,
    trace::Trace,
    workloads::{self, Role, Script, Task},
};

const STORM_STEPS: u32 = 1000;

/// Once faults stop, for writers to finish, and again for readers.
const MAX_CALM_STEPS: u32 = 20_000;

/// Longer than a hold on forwarding, or a delay that a clock step has stretched.
const QUIET: Duration = Scene::MAX_WALL_ERROR.saturating_mul(4);

const GREETING: CallId = 0;

pub struct Outcome {
    pub faults: Counts,
    pub sites: Sites,
    pub messages: u64,
}

enum State {
    Wishing(Wish),
    Asleep(Tick),
    /// Without a time to cancel it, its answer is due with this batch.
    Calling(CallId, Option<Tick>),
    Finished,
}

struct Actor {
    name: &'static str,
    role: Role,
    task: Task,
    line: Rc<Line>,
    state: State,
    session: Option<SessionId>,
}

impl Actor {
    fn resume(&mut self, answer: Option<Result<Reply>>) {
        self.line.answer.set(answer);
        let _ = (self.task.as_mut()).poll(&mut Context::from_waker(Waker::noop()));
        self.state = (self.line.wish.take()).map_or(State::Finished, State::Wishing);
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
    core: Option<Core>,
    machine: Rc<Machine>,
    scene: Rc<Scene>,
    schedule: Arc<Schedule>,
    actors: Vec<Actor>,
    /// Of sessions and of calls.
    last_number: u64,
    flaw: Option<Flaw>,
    store_may_fail: bool,
    trace: Trace,
}

/// Without `faults`, the seed chooses them.
pub fn run(seed: u64, faults: Option<&[Fault]>, flaw: Option<Flaw>, trace: Trace) -> Outcome {
    fastrand::seed(seed);
    let scripts = workloads::choose();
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
    disk.skips_workers_syncs = flaw == Some(Flaw::CheckpointerDoesNotSync);
    let mut world = World {
        core: None,
        machine: Rc::new(Machine::new(Disk::new(disk))),
        scene: Rc::default(),
        schedule,
        actors: Vec::new(),
        last_number: GREETING,
        flaw,
        store_may_fail: faults.iter().any(|f| Fault::IO_ERRORS.contains(f)),
        trace,
    };
    scripts.into_iter().for_each(|script| world.add(script));
    (0..STORM_STEPS).for_each(|_| world.step());
    world.drain();
    let messages = world.scene.ledger.borrow_mut().audit();

    world.machine.disk.state().crash = Some(Crash::PowerCut);
    world.bury();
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
        let line = Rc::<Line>::default();
        let mut actor = Actor {
            name,
            role,
            task: start(Client {
                scene: Rc::clone(&self.scene),
                line: Rc::clone(&line),
            }),
            line,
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
        self.scene.phase.set(Phase::Calm);
        self.run_until("writing", |world| world.has_finished(Role::Writer));
        let mut last_sighting = (u64::MAX, Tick(0));
        self.run_until("draining", |world| {
            let (count, now) = (
                world.scene.ledger.borrow().sightings,
                world.scene.tick.get(),
            );
            if count != last_sighting.0 {
                last_sighting = (count, now);
            }
            now.since(last_sighting.1) > QUIET
        });
        self.scene.phase.set(Phase::Drained);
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

    fn step(&mut self) {
        self.change_surroundings();
        let Some(mut core) = self.core.take().or_else(|| self.start()) else {
            return self.bury();
        };
        self.machine.disk.state().is_recovering = false;
        fastrand::shuffle(&mut self.actors);
        (0..self.actors.len()).for_each(|index| self.serve(&mut core, index));
        let is_stopping = self.schedule.strikes(Fault::CleanStop);
        if is_stopping {
            core.dismiss_waiters();
        }
        let outputs = core.commit(self.scene.now());
        self.deliver(&mut core, outputs);
        if self.machine.disk.state().crash.is_some() {
            drop(core);
            return self.bury();
        }
        if is_stopping {
            core.stop(self.scene.now());
            return self.bury();
        }
        self.pass_time(&core);
        self.core = Some(core);
    }

    fn change_surroundings(&mut self) {
        if self.schedule.strikes(Fault::ClockStep) {
            self.scene.step_wall_clock();
        }
        let mut disk = self.machine.disk.state();
        if disk.is_limited() && one_in(100) {
            self.trace.note(|| "the disk has room again".to_owned());
            disk.leave_free(None);
        } else if !disk.is_limited() && self.schedule.strikes(Fault::FullDisk) {
            disk.leave_free(Some(skewed(18) as usize));
        }
    }

    fn start(&mut self) -> Option<Core> {
        let started = daemon::start(&self.machine, &self.scene, self.flaw);
        let failed = |cause: &_| {
            self.trace
                .note(|| format!("the daemon cannot start: {cause}"));
            let is_calm = self.scene.phase.get() > Phase::Storm;
            require!(!is_calm, "the daemon cannot start: {cause}");
        };
        started.inspect_err(failed).ok()
    }

    /// Clears up after the daemon's process, however it ended.
    fn bury(&mut self) {
        self.core = None;
        self.machine.disk.state().come_back();
        self.actors.iter_mut().for_each(Actor::lose_connection);
        let downtime = Duration::from_millis(skewed(12));
        self.scene.tick.update(|tick| tick.after(downtime));
    }

    fn serve(&mut self, core: &mut Core, index: usize) {
        let (now, actor) = (self.scene.now(), &mut self.actors[index]);
        let note = |name, what: &dyn std::fmt::Debug| {
            (self.trace).note(|| format!("{} {name} > {what:?}", now.tick.0));
        };
        loop {
            match std::mem::replace(&mut actor.state, State::Finished) {
                State::Asleep(until) if until <= now.tick => actor.resume(Some(Ok(Reply::Done))),
                State::Wishing(Wish::Sleep(span)) => {
                    actor.state = State::Asleep(now.tick.after(span));
                }
                State::Wishing(Wish::HangUp) => {
                    if let Some(session) = actor.session.take() {
                        note(actor.name, &"hangs up");
                        core.disconnect(session, now);
                    }
                    // Not at once, or the ledger would run ahead of this batch's replies.
                    return actor.state = State::Asleep(now.tick);
                }
                State::Wishing(Wish::Call(request, patience)) => {
                    self.last_number += 1;
                    let call = self.last_number;
                    let session = *actor.session.get_or_insert_with(|| {
                        let (version, name) = (wire::VERSION, actor.name.to_owned());
                        core.connect(call, Principal::root(), "uid=0".to_owned());
                        core.handle(call, GREETING, Request::Hello { version, name }, now);
                        call
                    });
                    note(actor.name, &request);
                    core.handle(session, call, request, now);
                    let cancel_at = patience.map(|span| now.tick.after(span));
                    return actor.state = State::Calling(call, cancel_at);
                }
                State::Calling(call, Some(cancel_at)) if cancel_at <= now.tick => {
                    note(actor.name, &Request::Cancel);
                    let session = actor.session.expect("it is calling");
                    core.handle(session, call, Request::Cancel, now);
                    return actor.state = State::Calling(call, None);
                }
                state => return actor.state = state,
            }
        }
    }

    fn deliver(&mut self, core: &mut Core, mut outputs: Vec<Output>) {
        if self.machine.disk.state().crash.is_some() {
            return;
        }
        let is_cut = self.schedule.strikes(Fault::CutBetweenBatches);
        if is_cut {
            self.machine.disk.state().crash = Some(Crash::PowerCut);
            outputs.truncate(fastrand::usize(..=outputs.len()));
        }
        let (now, mut dead) = (self.scene.now(), Vec::new());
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
                self.scene.ledger.borrow_mut().has_unknown_locks = true;
                dead.push((to.session, receipt));
                actor.lose_connection();
                continue;
            }
            (self.trace).note(|| format!("{} {} < {result:?}", now.tick.0, actor.name));
            receipt
                .into_iter()
                .for_each(|receipt| core.reply_was_read(receipt));
            actor.resume(Some(result));
        }
        for (session, receipt) in dead {
            core.disconnect(session, now);
            receipt
                .into_iter()
                .for_each(|receipt| core.reply_was_lost(receipt, now));
        }
        self.scene.ledger.borrow_mut().has_unknown_locks = false;
        for actor in self.actors.iter().filter(|_| !is_cut) {
            let is_overdue = matches!(actor.state, State::Calling(_, None));
            require!(!is_overdue, "{} got no answer", actor.name);
        }
    }

    /// Never past a deadline, so that clients can tell exactly when one falls.
    fn pass_time(&self, core: &Core) {
        let now = self.scene.tick.get();
        let soon = now.after(Duration::from_micros(skewed(13)));
        let wakings = self.actors.iter().filter_map(|actor| match actor.state {
            State::Wishing(_) => Some(soon),
            State::Asleep(until) | State::Calling(_, Some(until)) => Some(until),
            _ => None,
        });
        let next = (wakings.chain(core.next_deadline()))
            .chain(core.has_changes().then_some(now))
            .fold(now.after(QUIET), Tick::min);
        self.scene.tick.set(next.max(now));
    }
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
