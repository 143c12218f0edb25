//! Frames in and out of one client, and which replies it has read.

use std::collections::VecDeque;

use atmiq_client::transport::Peer;
use atmiq_engine::{Output, Receipt};
use atmiq_proto::{
    model::Result,
    wire::{self, CONNECTION, CallId, Decoder, KEPT_CAPACITY, Reply, Request},
};

use crate::CommitLoop;

/// Enough for a ping or a cancellation.
const LAST_WORDS_LEN: u64 = 32;

/// A reply whose fate the engine wants to know.
struct Sent {
    call: CallId,
    /// The position in the stream at which it ends.
    end: u64,
    receipt: Receipt,
}

pub(super) struct Connection {
    pub peer: Peer,
    decoder: Decoder,
    /// Replies that wait for room in the budget. Until then they may share one body.
    unencoded: VecDeque<Output>,
    outbox: Vec<u8>,
    /// How much of `outbox` has gone to the peer.
    flushed: usize,
    receipts: VecDeque<Sent>,
    /// The highest so far. A client makes a call only once it has read the reply to the last.
    last_call: CallId,
    /// Requests that were taken, and have no reply yet.
    unanswered: usize,
    /// Whether it is in the loop's line of connections to serve.
    pub is_runnable: bool,
}

impl Connection {
    pub fn new(peer: Peer) -> Self {
        Self {
            peer,
            decoder: Decoder::default(),
            unencoded: VecDeque::new(),
            outbox: Vec::new(),
            flushed: 0,
            receipts: VecDeque::new(),
            last_call: CONNECTION,
            unanswered: 0,
            is_runnable: false,
        }
    }

    /// The memory that is taken by requests that have arrived in part.
    pub fn held_for_requests(&self) -> usize {
        self.decoder.held()
    }

    /// The memory that is taken by replies that do not fit in the ring.
    pub fn held_for_replies(&self) -> usize {
        match self.outbox.is_empty() {
            true => 0,
            false => self.outbox.capacity(),
        }
    }

    pub fn has_unencoded_replies(&self) -> bool {
        !self.unencoded.is_empty()
    }

    /// Takes in at most one ring of bytes, so that no client can keep the loop to itself.
    /// Says how many.
    pub fn receive(&mut self) -> Result<usize> {
        self.decoder.make_room(self.peer.input_len())?;
        let input = self.decoder.input();
        let before = input.len();
        self.peer.read(input)?;
        Ok(input.len() - before)
    }

    pub fn next_request(&mut self, max_len: u64) -> Result<Option<(CallId, Result<Request>)>> {
        let next = self.decoder.next_request(max_len)?;
        if let Some((call, request)) = &next {
            // This one is made when a reply has not arrived, too.
            if !request.as_ref().is_ok_and(Request::is_settlement) {
                self.last_call = self.last_call.max(*call);
            }
            self.unanswered += usize::from(!matches!(request, Ok(Request::Cancel)));
        }
        Ok(next)
    }

    pub fn queue_reply(&mut self, output: Output) {
        if output.to.call != CONNECTION {
            self.unanswered = self.unanswered.saturating_sub(1);
        }
        self.unencoded.push_back(output);
    }

    /// Encodes replies until they take `room`, and sends what fits. Says how much that was.
    pub fn flush(&mut self, room: usize) -> Result<usize> {
        while self.outbox.len() < room
            && let Some(output) = self.unencoded.front()
        {
            wire::try_encode(&(output.to.call, &output.result), &mut self.outbox)?;
            let end = self.peer.sent() + (self.outbox.len() - self.flushed) as u64;
            let call = output.to.call;
            let receipt = self.unencoded.pop_front().and_then(|output| output.receipt);
            self.receipts
                .extend(receipt.map(|receipt| Sent { call, end, receipt }));
        }
        if self.outbox.is_empty() {
            // The end of the last reply may be left in the peer.
            return self.peer.write(&[]);
        }
        let len = self.peer.write(&self.outbox[self.flushed..])?;
        self.flushed += len;
        if self.flushed >= self.outbox.len() / 2 {
            self.outbox.drain(..std::mem::take(&mut self.flushed));
            self.outbox.shrink_to(KEPT_CAPACITY);
        }
        Ok(len)
    }

    pub fn has_receipts(&self) -> bool {
        !self.receipts.is_empty() || self.has_unencoded_replies()
    }

    /// Passes on the receipts of replies that the client has read since the last call.
    pub fn report_reads(&mut self, commit_loop: &mut CommitLoop) {
        let taken = self.peer.taken();
        // What has gone to the network may yet be lost, so only a later call shows that it was read.
        let is_received = |sent: &&Sent| {
            sent.end <= taken && (self.peer.is_local() || sent.call < self.last_call)
        };
        let count = self.receipts.iter().take_while(is_received).count();
        (self.receipts.drain(..count)).for_each(|sent| commit_loop.reply_was_read(sent.receipt));
    }

    /// Reads what a network client sent last, and acts on none of it. It may show that a reply
    /// was read, and a close with input unread would drop the replies that are on their way.
    pub fn read_remaining(&mut self) {
        if !self.peer.is_local() && self.receive().is_ok() {
            let unanswered = self.unanswered;
            while let Ok(Some(_)) = self.next_request(LAST_WORDS_LEN) {}
            self.unanswered = unanswered;
        }
    }

    /// Tells a network client that whatever it has not had a reply to was not done, if that is so.
    /// A local client can see that in its ring.
    pub fn send_last_frame(&mut self, words: Result<Reply>) {
        let owes_nothing =
            self.unanswered == 0 && self.outbox.is_empty() && self.unencoded.is_empty();
        if owes_nothing && !self.peer.is_local() {
            let mut frame = Vec::new();
            wire::encode(&(CONNECTION, words), &mut frame);
            let _ = self.peer.write(&frame);
        }
    }

    /// Closes, and gives the receipts of replies that the client will never read whole.
    /// One that is still alive can yet read what is in its ring.
    pub fn close(self, client_left: bool) -> impl Iterator<Item = Receipt> {
        let reachable = match client_left {
            true => self.peer.taken(),
            false => self.peer.reachable(),
        };
        let unread = (self.receipts.into_iter()).filter(move |sent| sent.end > reachable);
        let unsent = self.unencoded.into_iter().filter_map(|it| it.receipt);
        unread.map(|sent| sent.receipt).chain(unsent)
    }
}
