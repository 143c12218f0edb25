//! Hands a backup to its client, a part at a time. The store reads it on another thread.

use std::{sync::Arc, time::Duration};

use atmiq_engine::{Caller, Output, ReplyTo, SessionId, Tick};
use atmiq_proto::{
    model::{Error, ErrorKind, Result},
    wire::{BackupReply, CallId, Reply, request::Backup as Step},
};
use atmiq_store::{Export, StoreError, Wake};

/// How long a client may leave a snapshot open without asking for more.
const TIMEOUT: Duration = Duration::from_secs(60);

/// One at a time: snapshots that overlap could hold the store's log for ever.
#[derive(Default)]
pub(super) struct Backups {
    /// Without it there can be none.
    pub wake: Option<Wake>,
    present: Option<Backup>,
}

struct Backup {
    export: Arc<Export>,
    session: SessionId,
    by: Arc<str>,
    /// The request that has yet to be answered.
    waiting: Option<CallId>,
    began_at: Tick,
    answered_at: Tick,
    bytes: u64,
}

impl Backups {
    /// Unless it fails, the answer comes from [`Backups::advance`].
    pub fn handle(
        &mut self,
        caller: &Caller,
        call: CallId,
        request: Step,
        now: Tick,
        start: impl FnOnce(Wake) -> std::result::Result<Arc<Export>, StoreError>,
    ) -> Result<()> {
        match (request, &mut self.present) {
            (Step::Begin, Some(other)) => Err(ErrorKind::Busy.because(format!(
                "another backup is under way, for {}; try again when it is done",
                other.by
            ))),
            (Step::Begin, None) => {
                let export = start(self.wake.clone().ok_or_else(unable)?).map_err(|cause| {
                    ErrorKind::Storage.because(format!("the daemon cannot begin a backup: {cause}"))
                })?;
                tracing::info!(by = &*caller.label, "a backup began");
                self.present = Some(Backup {
                    export,
                    session: caller.session,
                    by: Arc::clone(&caller.label),
                    waiting: Some(call),
                    began_at: now,
                    answered_at: now,
                    bytes: 0,
                });
                Ok(())
            }
            (Step::Next, Some(own)) if own.session == caller.session => match own.waiting {
                Some(_) => Err(ErrorKind::Protocol.because("a part is asked for already")),
                None => {
                    own.waiting = Some(call);
                    Ok(())
                }
            },
            (Step::Next, _) => Err(ErrorKind::WrongState.because(format!(
                "the daemon has given this backup up: the connection was lost, or nothing was \
                 asked for in {TIMEOUT:?}"
            ))),
        }
    }

    /// Gives the answer that has become ready, if any.
    pub fn advance(&mut self, now: Tick) -> Option<Output> {
        let backup = self.present.as_mut()?;
        let Some(call) = backup.waiting else {
            let is_late = now >= backup.answered_at.after(TIMEOUT);
            let silent = || ErrorKind::TimedOut.because("its client stopped asking for it");
            return is_late.then(|| self.give_up(silent()))?;
        };
        let reply = match backup.export.take()? {
            Ok(reply) => reply,
            Err(cause) => return self.give_up(cause),
        };
        let session = backup.session;
        (backup.waiting, backup.answered_at) = (None, now);
        match &reply {
            BackupReply::Begun { .. } => {}
            BackupReply::Part(part) => backup.bytes += part.len() as u64,
            BackupReply::End => {
                let (by, bytes, took) = (&*backup.by, backup.bytes, now.since(backup.began_at));
                tracing::info!(by, bytes, ?took, "a backup was sent");
                self.present = None;
            }
        }
        let reply = Reply::Backup(Box::new(reply));
        Some(Output::new(ReplyTo { session, call }, Ok(reply)))
    }

    pub fn next_deadline(&self) -> Option<Tick> {
        let idle = self.present.as_ref().filter(|b| b.waiting.is_none());
        idle.map(|backup| backup.answered_at.after(TIMEOUT))
    }

    /// Ends the backup if it is this session's.
    pub fn give_up_for(&mut self, session: SessionId, cause: Error) -> Option<Output> {
        let is_own = self.present.as_ref()?.session == session;
        is_own.then(|| self.give_up(cause))?
    }

    /// Gives the answer to a request that was waiting.
    pub fn give_up(&mut self, cause: Error) -> Option<Output> {
        let backup = self.present.take()?;
        tracing::warn!(by = &*backup.by, "a backup was given up: {cause}");
        backup.export.give_up(cause.clone());
        let (session, call) = (backup.session, backup.waiting?);
        Some(Output::new(ReplyTo { session, call }, Err(cause)))
    }
}

fn unable() -> Error {
    ErrorKind::WrongState.because("this daemon makes no backups")
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use atmiq_engine::config::Rules;
    use atmiq_proto::model::Principal;

    #[test]
    fn a_client_that_stops_asking_loses_its_snapshot() {
        let principal = Principal::Network("operator".parse().unwrap());
        let caller = Caller {
            session: 1,
            rights: Rules::default().rights_of(&principal),
            principal,
            label: "operator".into(),
        };
        let ((wake, woken), (snapshot, released)) = (mpsc::channel(), mpsc::channel::<()>());
        let mut backups = Backups {
            wake: Some(Arc::new(move || wake.send(()).unwrap_or(()))),
            present: None,
        };
        let endless = |wake| {
            Export::start(wake, move |sink| {
                let _held = snapshot;
                loop {
                    sink.begin(1, None)?;
                }
            })
        };
        let began = Tick::default();
        (backups.handle(&caller, 1, Step::Begin, began, endless)).unwrap();
        woken.recv().unwrap();
        assert!(backups.advance(began).unwrap().result.is_ok());

        let deadline = backups.next_deadline().unwrap();
        assert!(backups.advance(began.after(TIMEOUT / 2)).is_none());
        assert_eq!(released.try_recv(), Err(mpsc::TryRecvError::Empty));
        assert!(backups.advance(deadline).is_none());
        released.recv().unwrap_err();
        let late = backups.handle(&caller, 2, Step::Next, deadline, |_| unreachable!());
        assert_eq!(late.unwrap_err().kind(), ErrorKind::WrongState);
    }
}
