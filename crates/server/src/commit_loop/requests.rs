//! Passing a request to the engine, or answering one that is about the daemon itself.

use atmiq_engine::{Caller, Engine, Now, Output, ReplyTo, SessionId, check_right, hash::HashMap};
use atmiq_proto::{
    model::{Error, ErrorKind, Result},
    wire::{self, CallId, DaemonRequest, Reply, Request, request},
};
use atmiq_store::StoreError;

use super::{
    CommitLoop, Running, State,
    sessions::{self, Session},
};

/// A sender's label fits XATMI's CLIENTID, with its terminator.
const MAX_LABEL_LEN: usize = 95;

fn unusable(cause: &str) -> Error {
    ErrorKind::Storage.because(format!("the daemon cannot use its store: {cause}"))
}

impl CommitLoop {
    pub fn handle(&mut self, session: SessionId, call: CallId, request: Request, now: Now) {
        let caller = self.sessions.get_mut(&session).and_then(|session| {
            session.note_request(now.tick);
            Some((session.caller.as_ref()?, &mut session.habit))
        });
        let result = match (request, caller, &mut self.state) {
            (Request::Hello { version, name }, ..) => self.greet(session, version, &name),
            (_, None, _) => Err(ErrorKind::Protocol.because("a client must greet first")),
            (Request::Daemon(request), Some((caller, _)), _) => {
                let caller = caller.clone();
                match self.daemon_request(&caller, call, request, now) {
                    Ok(()) => return,
                    Err(refusal) => Err(refusal),
                }
            }
            (request, Some((caller, habit)), State::Running(running)) => {
                let Running {
                    engine,
                    store,
                    gathering,
                    ..
                } = &mut **running;
                let changes_before = engine.change_count();
                engine.handle(caller, call, request, now, &mut **store);
                if engine.change_count() > changes_before {
                    gathering.note_change(habit, now.tick);
                }
                for cause in engine.take_refusals() {
                    self.refusals
                        .note(caller.rights.account(), &caller.label, &cause);
                }
                return;
            }
            (Request::Cancel, ..) => return,
            (_, _, State::Failed { cause, .. }) => Err(unusable(cause)),
        };
        self.direct
            .push(Output::new(ReplyTo { session, call }, result));
    }

    /// Unless it is refused, its reply comes with a commit.
    fn daemon_request(
        &mut self,
        caller: &Caller,
        call: CallId,
        request: DaemonRequest,
        now: Now,
    ) -> Result<()> {
        let session = caller.session;
        if let Err(refusal) = request.authorize(&|right| check_right(None, caller, right)) {
            (self.refusals).note(caller.rights.account(), &caller.label, &refusal.to_string());
            // A reload may have taken the permission away in the middle of a backup.
            self.direct
                .extend(self.backups.give_up_for(session, refusal.clone()));
            return Err(refusal);
        }
        let to = ReplyTo { session, call };
        match request {
            DaemonRequest::Reload(_) => self.reload_for(caller.label.clone(), Some(to)),
            DaemonRequest::Backup(step) => self.back_up_for(caller, call, step, now)?,
            DaemonRequest::Summarize(_) => self.observe(to, now, |engine, sessions| {
                Reply::Summary(Box::new(engine.summary(sessions.len() as u64)))
            })?,
            DaemonRequest::ListClients(r) => self.observe(to, now, |engine, sessions| {
                Reply::Clients(sessions::list_clients(sessions, engine, r.after, now.tick))
            })?,
        }
        Ok(())
    }

    /// Answers through the batch, so that nothing is shown before it is durable.
    fn observe(
        &mut self,
        to: ReplyTo,
        now: Now,
        look: impl FnOnce(&Engine, &HashMap<SessionId, Session>) -> Reply,
    ) -> Result<()> {
        let Running { engine, store, .. } = match &mut self.state {
            State::Running(running) => &mut **running,
            State::Failed { cause, .. } => return Err(unusable(cause)),
        };
        engine.advance(now, &mut **store);
        engine.send(to, look(engine, &self.sessions));
        Ok(())
    }

    fn back_up_for(
        &mut self,
        caller: &Caller,
        call: CallId,
        request: request::Backup,
        now: Now,
    ) -> Result<()> {
        if let (request::Backup::Begin, Some(running)) = (&request, self.running()) {
            // The snapshot must have what was waiting for a later commit to ride with.
            running.engine.write_deferred();
            self.direct = self.drain(now);
        }
        let start = |wake| match &mut self.state {
            State::Running(running) => running.store.back_up(wake),
            State::Failed { cause, .. } => Err(StoreError::Unreachable(cause.clone())),
        };
        self.backups.handle(caller, call, request, now.tick, start)
    }

    fn greet(&mut self, id: SessionId, version: u32, name: &str) -> Result<Reply> {
        if version != wire::VERSION {
            return Err(wire::unsupported("client", version));
        }
        if let Some(session) = self.sessions.get_mut(&id) {
            let mut label = format!("{},name=", session.identity);
            for character in name.chars().filter(|c| !c.is_control()) {
                if label.len() + character.len_utf8() > MAX_LABEL_LEN {
                    break;
                }
                label.push(character);
            }
            session.caller = Some(Caller {
                session: id,
                principal: session.principal.clone(),
                rights: self.config.access.rights_of(&session.principal),
                label: label.into(),
            });
        }
        Ok(Reply::Welcome {
            version,
            session: id,
            max_message_size: self.config.max_message_size,
        })
    }
}
