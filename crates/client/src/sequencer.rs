//! Sequencers: handing them messages, and an operator's view and orders.

use atmiq_proto::{
    model::{
        BufferType, Content, FirstNumber, Incident, MessageId, Name, Result, Sequenced,
        SequencerStatus, StreamStatus, Thread,
    },
    wire::{Reply, Request, SequencerCall, SequencerReply, SequencerRequest},
};
use bytes::Bytes;

use super::{Client, unexpected_reply};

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
        self.offer(sequencer, SequencerCall::Accept(content))
    }

    /// Fails with `InvalidArgument` if a field that the sequencer's checks use is empty or wrong.
    pub fn check_fields(&mut self, sequencer: &Name, message: &[u8]) -> Result<()> {
        let content = Content::new(BufferType::Carray, message.to_vec());
        match self.call_sequencer(sequencer, SequencerCall::Check(content))? {
            SequencerReply::Checked => Ok(()),
            _ => Err(unexpected_reply()),
        }
    }

    /// Every sequencer, in order of name.
    pub fn sequencers(&mut self) -> Result<Vec<SequencerStatus>> {
        let request = |last: Option<&SequencerStatus>| {
            let after = last.map(|last| last.name.clone());
            Request::Sequencer(Box::new(SequencerRequest::List { after }))
        };
        self.pages(request, |reply| match unwrapped(reply)? {
            SequencerReply::Sequencers(page) => Some(page),
            _ => None,
        })
    }

    /// A sequencer's streams, in order of name. A `resend` thread is listed while it is in use.
    pub fn sequencer_streams(&mut self, sequencer: &Name) -> Result<Vec<StreamStatus>> {
        let request = |last: Option<&StreamStatus>| {
            let after = last.map(|last| last.stream.clone());
            addressed(sequencer, SequencerCall::Streams { after })
        };
        self.pages(request, |reply| match unwrapped(reply)? {
            SequencerReply::Streams(page) => Some(page),
            _ => None,
        })
    }

    /// The latest duplicated, expired, out-of-sequence and reused messages, oldest first.
    pub fn sequencer_incidents(&mut self, sequencer: &Name) -> Result<Vec<Incident>> {
        match self.call_sequencer(sequencer, SequencerCall::Recent)? {
            SequencerReply::Recent(incidents) => Ok(incidents),
            _ => Err(unexpected_reply()),
        }
    }

    /// Gives up the gap that a stream waits on. Says how many held messages that let go.
    pub fn skip_gap(&mut self, sequencer: &Name, stream: &str, thread: Thread) -> Result<u64> {
        let stream = stream.to_owned();
        self.let_go(sequencer, SequencerCall::Skip { stream, thread })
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
        self.let_go(sequencer, SequencerCall::Reset { stream, next })
    }

    /// Takes a message that the sequencer set aside, and sends it on past the checks.
    pub fn resend(&mut self, sequencer: &Name, message: MessageId) -> Result<Sequenced> {
        self.offer(sequencer, SequencerCall::Resend(message))
    }

    /// [`Client::resend`] for a message that is in no queue.
    pub fn resend_copy(&mut self, sequencer: &Name, content: Content) -> Result<Sequenced> {
        self.offer(sequencer, SequencerCall::ResendCopy(content))
    }

    fn offer(&mut self, sequencer: &Name, call: SequencerCall) -> Result<Sequenced> {
        match self.call_sequencer(sequencer, call)? {
            SequencerReply::Accepted(sequenced) => Ok(sequenced),
            _ => Err(unexpected_reply()),
        }
    }

    fn let_go(&mut self, sequencer: &Name, call: SequencerCall) -> Result<u64> {
        match self.call_sequencer(sequencer, call)? {
            SequencerReply::Released(count) => Ok(count),
            _ => Err(unexpected_reply()),
        }
    }

    fn call_sequencer(&mut self, sequencer: &Name, call: SequencerCall) -> Result<SequencerReply> {
        let reply = self.call(&addressed(sequencer, call), self.steady_patience())?;
        unwrapped(reply).ok_or_else(unexpected_reply)
    }
}

fn addressed(sequencer: &Name, call: SequencerCall) -> Request {
    Request::Sequencer(Box::new(SequencerRequest::Call(sequencer.clone(), call)))
}

fn unwrapped(reply: Reply) -> Option<SequencerReply> {
    match reply {
        Reply::Sequencer(reply) => Some(*reply),
        _ => None,
    }
}
