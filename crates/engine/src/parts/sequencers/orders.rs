//! An operator's orders: skipping a gap, resetting a stream, and resending what was set aside.

use std::sync::Arc;

use atmiq_proto::model::{
    Disposition, ErrorKind, FirstNumber, MessageId, Result, Sequenced, Thread, invalid,
};

use super::{
    Sequencer,
    delivery::{Parcel, configured_queue, load_parcel},
    notice::{self, GapCause},
    reading,
    record::{Goal, Passage},
};
use crate::{
    config::{Cycle, LARGEST_NUMBER},
    core::Core,
    record::{Body, BodySource},
};

impl Sequencer {
    pub fn skip_gap(
        &mut self,
        core: &mut Core,
        stream: &str,
        thread: Thread,
        by: &str,
    ) -> Result<()> {
        self.check_may_let_go(core, stream)?;
        if !self.streams[stream].holds_any(thread) {
            let problem = format!("the {thread} thread of {stream} waits on no gap");
            return Err(ErrorKind::WrongState.because(problem));
        }
        tracing::info!(sequencer = %self.shared.name, stream, by, "a gap was skipped");
        self.release(core, stream, Goal::GiveUp(thread, GapCause::Skip));
        Ok(())
    }

    pub fn reset_stream(
        &mut self,
        core: &mut Core,
        stream: &str,
        next: Option<FirstNumber>,
        by: &str,
    ) -> Result<()> {
        self.check_may_let_go(core, stream)?;
        let cycle = self.shared.config.cycle;
        let (first, last) =
            cycle.map_or((0, LARGEST_NUMBER), |Cycle { first, last }| (first, last));
        if let Some(FirstNumber::Exactly(number)) = next
            && !(first..=last).contains(&number)
        {
            return Err(invalid(format!("{number} is outside {first} to {last}")));
        }
        tracing::info!(sequencer = %self.shared.name, stream, by, "a stream was reset");
        self.release(core, stream, Goal::Reset { next, then: None });
        Ok(())
    }

    fn check_may_let_go(&self, core: &mut Core, stream: &str) -> Result<()> {
        match self.streams.contains_key(stream) {
            true => self.shared.secure_records(core),
            false => Err(invalid(format!(
                "sequencer {0} has no stream {stream:?}; `atmiq sequencer streams {0}` lists them",
                self.shared.name
            ))),
        }
    }

    pub fn resend_set_aside(
        &mut self,
        core: &mut Core,
        id: MessageId,
        by: &str,
        bodies: &mut dyn BodySource,
    ) -> Result<Sequenced> {
        let config = Arc::clone(&self.shared.config);
        let paths = [
            &config.duplicates.queue,
            &config.out_of_sequence.queue,
            &config.errors,
        ];
        let message = (paths.iter())
            .find_map(|path| core.find_by_id(configured_queue(core, path), id))
            .filter(|message| core.messages[message].state.is_available())
            .ok_or_else(|| {
                let [first, second, third] = paths;
                ErrorKind::NoMessage.because(format!(
                    "message {id} is not available in {first}, {second} or {third}"
                ))
            })?;
        let mut parcel = load_parcel(core, message, bodies)?;
        if notice::is_notice(&self.shared.name, &parcel.body) {
            let content = notice::enclosed(&parcel.body);
            let content = content.ok_or_else(|| invalid("that notice holds no message"))?;
            let sender = by.into();
            parcel = parcel.with_body(Body { content, sender });
        }
        let sequenced = self.resend_parcel(core, &parcel, by)?;
        core.remove(message);
        Ok(sequenced)
    }

    pub fn resend_parcel(
        &mut self,
        core: &mut Core,
        parcel: &Parcel,
        by: &str,
    ) -> Result<Sequenced> {
        if !self.shared.config.resend_skips_checks {
            let sequenced = self.accept(core, parcel)?;
            tracing::info!(sequencer = %self.shared.name, by, "a message was resent");
            return Ok(sequenced);
        }
        let reading = reading::read(&self.shared.config, &parcel.body.content);
        let passage = match reading.is_ok_and(|reading| reading.is_passed_through) {
            true => Passage::PassedThrough,
            false => Passage::Ordinary,
        };
        self.send_on(core, parcel, passage)?;
        tracing::info!(sequencer = %self.shared.name, by, "a message was resent past the checks");
        Ok(Sequenced {
            disposition: Disposition::Released,
            ack_number: None,
            reused: false,
        })
    }
}
