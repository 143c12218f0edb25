//! Sequencers: handing them messages, and an operator's view and orders.

use atmiq_proto::{
    model::{
        BufferType, Content, FirstNumber, Incident, MessageId, Name, Result, Sequenced,
        SequencerStatus, StreamStatus, Thread,
    },
    wire::{FRAME_OVERHEAD, request},
};
use bytes::Bytes;

use crate::Client;

impl Client {
    /// Hands a message to a sequencer. It is on disk when this returns, whatever becomes of
    /// the client's transaction; to send in one, enqueue to `SEQUENCER/NAME`.
    ///
    /// Fails with [`InvalidArgument`](atmiq_proto::model::ErrorKind::InvalidArgument) if the message cannot
    /// be read, and with [`Full`](atmiq_proto::model::ErrorKind::Full) if a later try may work.
    pub fn sequence(&mut self, sequencer: &Name, data: impl Into<Bytes>) -> Result<Sequenced> {
        self.sequence_content(sequencer, Content::new(BufferType::Carray, data))
    }

    /// [`Client::sequence`] for a message of any buffer type.
    pub fn sequence_content(&mut self, sequencer: &Name, content: Content) -> Result<Sequenced> {
        let sequencer = sequencer.clone();
        self.session().ask(request::Sequence { sequencer, content })
    }

    /// [`Client::sequence`] for the first of `messages`, and for as many after it as the daemon takes
    /// in the same commit. Says what became of each that it took: call it again with the rest.
    ///
    /// An error is the first message's. If it leaves the outcome unknown, up to 256 may have been taken.
    pub fn sequence_some(
        &mut self,
        sequencer: &Name,
        messages: &[Bytes],
    ) -> Result<Vec<Sequenced>> {
        let mut room = FRAME_OVERHEAD as usize / 2;
        let fits = |data: &&Bytes| {
            room.checked_sub(data.len())
                .map(|left| room = left)
                .is_some()
        };
        let page = messages.iter().take(request::SequenceSome::MAX_MESSAGES);
        match (Vec::from_iter(page.take_while(fits).cloned()), messages) {
            (page, [large, ..]) if page.is_empty() => {
                Ok(vec![self.sequence(sequencer, large.clone())?])
            }
            (messages, _) => {
                let sequencer = sequencer.clone();
                self.session().ask(request::SequenceSome {
                    sequencer,
                    messages,
                })
            }
        }
    }

    /// Every sequencer, in order of name.
    pub fn sequencers(&mut self) -> Result<Vec<SequencerStatus>> {
        let request = |last: Option<&SequencerStatus>| {
            let after = last.map(|last| last.name.clone());
            request::ListSequencers { after }
        };
        self.session().list(request)
    }

    /// A sequencer's streams, in order of name. A `resend` thread is listed while it is in use.
    pub fn sequencer_streams(&mut self, sequencer: &Name) -> Result<Vec<StreamStatus>> {
        let request = |last: Option<&StreamStatus>| {
            let after = last.map(|last| last.stream.clone());
            let sequencer = sequencer.clone();
            request::ListStreams { sequencer, after }
        };
        self.session().list(request)
    }

    /// The latest duplicated, expired, out-of-sequence and reused messages, oldest first.
    pub fn sequencer_incidents(&mut self, sequencer: &Name) -> Result<Vec<Incident>> {
        let sequencer = sequencer.clone();
        self.session().ask(request::ListIncidents { sequencer })
    }

    /// Gives up the gap that a stream waits on. Says how many held messages that let go.
    pub fn skip_gap(&mut self, sequencer: &Name, stream: &str, thread: Thread) -> Result<u64> {
        let (sequencer, stream) = (sequencer.clone(), stream.to_owned());
        self.session().ask(request::SkipGap {
            sequencer,
            stream,
            thread,
        })
    }

    /// Lets go of all that a stream holds, says how many messages that was, and starts the
    /// stream again at `next`. With `None` it is forgotten, and so starts as a new one does.
    pub fn reset_stream(
        &mut self,
        sequencer: &Name,
        stream: &str,
        next: Option<FirstNumber>,
    ) -> Result<u64> {
        let (sequencer, stream) = (sequencer.clone(), stream.to_owned());
        self.session().ask(request::ResetStream {
            sequencer,
            stream,
            next,
        })
    }

    /// Takes a message that the sequencer set aside, and sends it on past the checks.
    pub fn resend(&mut self, sequencer: &Name, message: MessageId) -> Result<Sequenced> {
        let sequencer = sequencer.clone();
        self.session().ask(request::Resend { sequencer, message })
    }

    /// [`Client::resend`] for a message that is in no queue.
    pub fn resend_copy(&mut self, sequencer: &Name, content: Content) -> Result<Sequenced> {
        let sequencer = sequencer.clone();
        self.session()
            .ask(request::ResendCopy { sequencer, content })
    }
}
