//! A commit on a thread of its own, which borrows the session. Meanwhile reads use a second one.

use std::sync::{Arc, atomic::Ordering::SeqCst};

use atmiq_engine::{BodySource, Change, config::StoreUrl};
use atmiq_proto::model::{self, ErrorKind};

use super::{
    PostgresStore, Result,
    candidate::STOP_TIMEOUT,
    heartbeat::session_name,
    read::Tables,
    schema,
    session::{Interrupt, Session},
    write,
};
use crate::{Beside, StoreError, overlay::Layer};

pub(super) type Writer = Beside<(Session, Arc<[Change]>), (Session, Result<()>)>;

/// A commit that has been begun, and has not been seen to end.
pub(super) struct Write {
    changes: Arc<[Change]>,
    /// Made when a read first needs it.
    layer: Option<Layer>,
    ending: Option<Result<()>>,
}

impl PostgresStore {
    pub(super) fn begin_write(&mut self, changes: &[Change]) -> Result<()> {
        let (epoch, changes) = (self.epoch, Arc::<[Change]>::from(changes));
        let commit = move |(mut session, changes): (Session, Arc<[Change]>)| {
            let result = write::commit(&mut session, epoch, &changes);
            (session, result)
        };
        if self.writer.is_none() {
            self.writer = Some(Beside::spawn("commits", self.wakeup.clone(), commit)?);
        }
        let mut session = self.session.take().expect("one commit at a time");
        session.set_interrupt(self.interrupt_beside());
        (self.writer.as_ref().expect("just made")).start((session, Arc::clone(&changes)));
        self.write = Some(Write {
            changes,
            layer: None,
            ending: None,
        });
        Ok(())
    }

    /// Takes the session back, if its commit has ended.
    fn recall_session(&mut self, may_wait: bool) {
        if let (None, Some(writer), Some(write)) = (&self.session, &self.writer, &mut self.write)
            && let Some((mut session, result)) =
                writer.poll().or_else(|| may_wait.then(|| writer.wait()))
        {
            session.set_interrupt(Arc::clone(&self.interrupt));
            (self.session, write.ending) = (Some(session), Some(result));
        }
    }

    pub(super) fn end_write(&mut self, may_wait: bool) -> Result<bool> {
        self.recall_session(may_wait);
        let ended = self.write.take_if(|write| write.ending.is_some());
        ended.and_then(|write| write.ending).transpose()?;
        Ok(self.write.is_none())
    }

    /// The loop takes the signal to stop, so another thread must be told of it.
    fn interrupt_beside(&self) -> Interrupt {
        let (own, is_stopping) = (Arc::clone(&self.interrupt), Arc::clone(&self.is_stopping));
        Arc::new(
            move |waited| match waited >= STOP_TIMEOUT && is_stopping.load(SeqCst) {
                true => Err(StoreError::Stopped),
                false => own(waited),
            },
        )
    }

    /// Opens one more session to the same host, on any thread.
    pub(super) fn session_opener(&self) -> impl Fn() -> Result<Session> + Send + use<> {
        let url = StoreUrl {
            hosts: vec![self.host.clone()],
            ..StoreUrl::clone(&self.candidate.url)
        };
        let (name, interrupt) = (session_name(&self.candidate.id), self.interrupt_beside());
        move || {
            let mut session = Session::open(&url, &name, Arc::clone(&interrupt))?;
            schema::configure(&mut session, &url).map(|()| session)
        }
    }

    /// Shows the tables as they are once any commit that is under way has ended.
    pub(super) fn read<T>(
        &mut self,
        read: impl Fn(&mut dyn BodySource) -> model::Result<T>,
    ) -> model::Result<T> {
        self.recall_session(false);
        if self.session.is_none() {
            match self.read_beside(&read) {
                Some(Err(error)) if error.kind() == ErrorKind::Storage => self.second = Some(None),
                Some(result) => return result,
                None => {}
            }
            self.recall_session(true);
        }
        if let Some(Err(cause)) = self.write.as_ref().and_then(|write| write.ending.as_ref()) {
            return Err(StoreError::Unreachable(cause.to_string()).for_client());
        }
        read(&mut Tables {
            session: self.session.as_mut().expect("just recalled"),
            epoch: self.epoch,
            bodies: &mut self.bodies,
            passed_over: &mut self.passed_over,
        })
    }

    fn read_beside<T>(&mut self, read: impl Fn(&mut dyn BodySource) -> T) -> Option<T> {
        if self.second.is_none() {
            self.second = Some(self.session_opener()().ok());
        }
        let Write { changes, layer, .. } = self.write.as_mut()?;
        let layer = layer.get_or_insert_with(|| {
            let mut layer = Layer::default();
            changes.iter().for_each(|change| layer.add_again(change));
            layer
        });
        Some(read(&mut layer.over(&mut Tables {
            session: self.second.as_mut()?.as_mut()?,
            epoch: self.epoch,
            bodies: &mut self.bodies,
            passed_over: &mut self.passed_over,
        })))
    }
}
