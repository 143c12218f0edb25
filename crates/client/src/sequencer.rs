//! Sequencers: handing them messages, and an operator's view and orders.

use atmiq_proto::{
    model::{
        BufferType, Content, FirstNumber, Incident, MessageId, Name, Result, Sequenced,
        SequencerStatus, StreamStatus, Thread,
    },
    wire::request,
};
use bytes::Bytes;

use super::Client;

impl Client {
    /// Hands a message to a sequencer. It is on disk when this returns, whatever becomes of
    /// the client's transaction; to send in one, enqueue to `SEQUENCER/NAME`.
    ///
    /// Fails with [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if the message cannot
    /// be read, and with [`Full`](crate::ErrorKind::Full) if a later try may work.
    pub fn sequence(&mut self, sequencer: &Name, data: impl Into<Bytes>) -> Result<Sequenced> {
        self.sequence_content(sequencer, Content::new(BufferType::Carray, data))
    }

    /// [`Client::sequence`] for a message of any buffer type.
    pub fn sequence_content(&mut self, sequencer: &Name, content: Content) -> Result<Sequenced> {
        let sequencer = sequencer.clone();
        self.ask(
            request::Sequence { sequencer, content },
            self.steady_patience(),
        )
    }

    /// Fails with `InvalidArgument` if a field that the sequencer's checks use is empty or wrong.
    pub fn check_fields(&mut self, sequencer: &Name, message: &[u8]) -> Result<()> {
        let content = Content::new(BufferType::Carray, message.to_vec());
        let sequencer = sequencer.clone();
        self.ask(
            request::CheckFields { sequencer, content },
            self.steady_patience(),
        )
    }

    /// Every sequencer, in order of name.
    pub fn sequencers(&mut self) -> Result<Vec<SequencerStatus>> {
        let request = |last: Option<&SequencerStatus>| {
            let after = last.map(|last| last.name.clone());
            request::ListSequencers { after }
        };
        self.pages(request)
    }

    /// A sequencer's streams, in order of name. A `resend` thread is listed while it is in use.
    pub fn sequencer_streams(&mut self, sequencer: &Name) -> Result<Vec<StreamStatus>> {
        let request = |last: Option<&StreamStatus>| {
            let after = last.map(|last| last.stream.clone());
            let sequencer = sequencer.clone();
            request::ListStreams { sequencer, after }
        };
        self.pages(request)
    }

    /// The latest duplicated, expired, out-of-sequence and reused messages, oldest first.
    pub fn sequencer_incidents(&mut self, sequencer: &Name) -> Result<Vec<Incident>> {
        let sequencer = sequencer.clone();
        self.ask(request::ListIncidents { sequencer }, self.steady_patience())
    }

    /// Gives up the gap that a stream waits on. Says how many held messages that let go.
    pub fn skip_gap(&mut self, sequencer: &Name, stream: &str, thread: Thread) -> Result<u64> {
        let stream = stream.to_owned();
        let sequencer = sequencer.clone();
        self.ask(
            request::SkipGap {
                sequencer,
                stream,
                thread,
            },
            self.steady_patience(),
        )
    }

    /// Lets go of all that a stream holds, says how many messages that was, and starts the
    /// stream again at `next`. With `None` it is forgotten, and so starts as a new one does.
    pub fn reset_stream(
        &mut self,
        sequencer: &Name,
        stream: &str,
        next: Option<FirstNumber>,
    ) -> Result<u64> {
        let stream = stream.to_owned();
        let sequencer = sequencer.clone();
        self.ask(
            request::ResetStream {
                sequencer,
                stream,
                next,
            },
            self.steady_patience(),
        )
    }

    /// Takes a message that the sequencer set aside, and sends it on past the checks.
    pub fn resend(&mut self, sequencer: &Name, message: MessageId) -> Result<Sequenced> {
        let sequencer = sequencer.clone();
        self.ask(
            request::Resend { sequencer, message },
            self.steady_patience(),
        )
    }

    /// [`Client::resend`] for a message that is in no queue.
    pub fn resend_copy(&mut self, sequencer: &Name, content: Content) -> Result<Sequenced> {
        let sequencer = sequencer.clone();
        self.ask(
            request::ResendCopy { sequencer, content },
            self.steady_patience(),
        )
    }
}
