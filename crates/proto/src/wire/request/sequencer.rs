//! Sequencers.

use bytes::Bytes;

use super::*;
use crate::model::{
    FirstNumber, Incident, MessageId, Sequenced, SequencerStatus, StreamStatus, Thread,
};

requests! {
    /// The rights on a sequencer are those on its intake queue.
    SequencerRequest in Request::Sequencer;

    /// In order of name.
    struct ListSequencers { after: Option<Name> } -> Vec<SequencerStatus> {
        nature: |_| Nature::plain(Effect::Reads),
        // It shows only what the caller may use.
        rights: |_, _| Ok(()),
        edit: |_, _| {},
    }

    struct Sequence { sequencer: Name, content: Content } -> Sequenced {
        nature: |r| Nature::loaded(Effect::Changes, Load::Content(&r.content)),
        rights: |r, need| need(Right::Sequence(&r.sequencer, &r.content)),
        edit: |_, _| {},
    }

    /// Fails unless the message has the fields that the checks use.
    struct CheckFields { sequencer: Name, content: Content } -> () {
        nature: |r| Nature::loaded(Effect::Reads, Load::Content(&r.content)),
        rights: |r, need| need(Right::Sequence(&r.sequencer, &r.content)),
        edit: |_, _| {},
    }

    /// In order of name.
    struct ListStreams { sequencer: Name, after: Option<String> } -> Vec<StreamStatus> {
        nature: |_| Nature::plain(Effect::Reads),
        rights: |r, need| need(Right::Intake(Permission::Administer, &r.sequencer)),
        edit: |_, _| {},
    }

    struct ListIncidents { sequencer: Name } -> Vec<Incident> {
        nature: |_| Nature::plain(Effect::Reads),
        rights: |r, need| need(Right::Intake(Permission::Administer, &r.sequencer)),
        edit: |_, _| {},
    }

    /// Gives up the first gap. Gives how many held messages were let go.
    struct SkipGap { sequencer: Name, stream: String, thread: Thread } -> u64 {
        nature: |_| Nature::loaded(Effect::Changes, Load::Metered),
        rights: |r, need| need(Right::Intake(Permission::Administer, &r.sequencer)),
        edit: |_, _| {},
    }

    /// With no `next`, the stream is forgotten. Gives how many held messages were let go.
    struct ResetStream { sequencer: Name, stream: String, next: Option<FirstNumber> } -> u64 {
        nature: |_| Nature::loaded(Effect::Changes, Load::Metered),
        rights: |r, need| need(Right::Intake(Permission::Administer, &r.sequencer)),
        edit: |_, _| {},
    }

    /// Sends on a message that was set aside.
    struct Resend { sequencer: Name, message: MessageId } -> Sequenced {
        nature: |_| Nature::loaded(Effect::Changes, Load::Metered),
        rights: |r, need| need(Right::Intake(Permission::Administer, &r.sequencer)),
        edit: |_, _| {},
    }

    struct ResendCopy { sequencer: Name, content: Content } -> Sequenced {
        nature: |r| Nature::loaded(Effect::Changes, Load::Content(&r.content)),
        rights: |r, need| {
            need(Right::Intake(Permission::Administer, &r.sequencer))?;
            need(Right::Sequence(&r.sequencer, &r.content))
        },
        edit: |_, _| {},
    }

    /// As many of these CARRAY messages as it can take now, from the first on, in one commit. It
    /// fails only if the first is refused.
    struct SequenceSome { sequencer: Name, messages: Vec<Bytes> } -> Vec<Sequenced> {
        nature: |_| Nature::loaded(Effect::Changes, Load::Metered),
        rights: |r, need| need(Right::Intake(Permission::Enqueue, &r.sequencer)),
        edit: |_, _| {},
    }
}

impl SequenceSome {
    pub const MAX_MESSAGES: usize = 256;
}
