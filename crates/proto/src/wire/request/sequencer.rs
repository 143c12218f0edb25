//! Sequencers.

use super::*;
use crate::model::{
    FirstNumber, Incident, MessageId, Sequenced, SequencerStatus, StreamStatus, Thread,
};

family! {
    /// The rights on a sequencer are those on its intake queue.
    SequencerRequest in Request::Sequencer {
        ListSequencers, Sequence, CheckFields, ListStreams, ListIncidents, SkipGap, ResetStream,
        Resend, ResendCopy,
    }
}

/// In order of name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListSequencers {
    pub after: Option<Name>,
}

impl Call for ListSequencers {
    type Reply = Vec<SequencerStatus>;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Reads)
    }

    /// It shows only what the caller may use.
    fn authorize(&self, _: Guard) -> Result<()> {
        Ok(())
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sequence {
    pub sequencer: Name,
    pub content: Content,
}

impl Call for Sequence {
    type Reply = Sequenced;

    fn nature(&self) -> Nature<'_> {
        let load = Load::Content(&self.content);
        Nature::new(Effect::Changes, Waits::Never, Joins::Nothing, load)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Sequence(&self.sequencer, &self.content))
    }

    fn edit(&mut self, _: Edit) {}
}

/// Fails unless the message has the fields that the checks use.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CheckFields {
    pub sequencer: Name,
    pub content: Content,
}

impl Call for CheckFields {
    type Reply = ();

    fn nature(&self) -> Nature<'_> {
        let load = Load::Content(&self.content);
        Nature::new(Effect::Reads, Waits::Never, Joins::Nothing, load)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Sequence(&self.sequencer, &self.content))
    }

    fn edit(&mut self, _: Edit) {}
}

/// In order of name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListStreams {
    pub sequencer: Name,
    pub after: Option<String>,
}

impl Call for ListStreams {
    type Reply = Vec<StreamStatus>;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Reads)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Intake(Permission::Administer, &self.sequencer))
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListIncidents {
    pub sequencer: Name,
}

impl Call for ListIncidents {
    type Reply = Vec<Incident>;

    fn nature(&self) -> Nature<'_> {
        Nature::plain(Effect::Reads)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Intake(Permission::Administer, &self.sequencer))
    }

    fn edit(&mut self, _: Edit) {}
}

/// Gives up the first gap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SkipGap {
    pub sequencer: Name,
    pub stream: String,
    pub thread: Thread,
}

impl Call for SkipGap {
    /// How many held messages were let go.
    type Reply = u64;

    fn nature(&self) -> Nature<'_> {
        Nature::new(Effect::Changes, Waits::Never, Joins::Nothing, Load::Metered)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Intake(Permission::Administer, &self.sequencer))
    }

    fn edit(&mut self, _: Edit) {}
}

/// With no `next`, the stream is forgotten.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResetStream {
    pub sequencer: Name,
    pub stream: String,
    pub next: Option<FirstNumber>,
}

impl Call for ResetStream {
    /// How many held messages were let go.
    type Reply = u64;

    fn nature(&self) -> Nature<'_> {
        Nature::new(Effect::Changes, Waits::Never, Joins::Nothing, Load::Metered)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Intake(Permission::Administer, &self.sequencer))
    }

    fn edit(&mut self, _: Edit) {}
}

/// Sends on a message that was set aside.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resend {
    pub sequencer: Name,
    pub message: MessageId,
}

impl Call for Resend {
    type Reply = Sequenced;

    fn nature(&self) -> Nature<'_> {
        Nature::new(Effect::Changes, Waits::Never, Joins::Nothing, Load::Metered)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Intake(Permission::Administer, &self.sequencer))
    }

    fn edit(&mut self, _: Edit) {}
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ResendCopy {
    pub sequencer: Name,
    pub content: Content,
}

impl Call for ResendCopy {
    type Reply = Sequenced;

    fn nature(&self) -> Nature<'_> {
        let load = Load::Content(&self.content);
        Nature::new(Effect::Changes, Waits::Never, Joins::Nothing, load)
    }

    fn authorize(&self, need: Guard) -> Result<()> {
        need(Right::Intake(Permission::Administer, &self.sequencer))?;
        need(Right::Sequence(&self.sequencer, &self.content))
    }

    fn edit(&mut self, _: Edit) {}
}
