//! Frames in and out of one client, and which replies it has read.

use std::{collections::VecDeque, time::Instant};

use atmiq_client::transport::Peer;
use atmiq_engine::{Output, Receipt};
use atmiq_proto::{
    model::{Result, Serial},
    wire::{CONNECTION, CallId, Decoder, MAX_POSTED_LEN, Outbox, POSTED, Reply, Request},
};

use crate::CommitLoop;

/// More than the library posts in a row.
const MAX_LAST_POSTS: usize = 4;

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
    outbox: Outbox,
    receipts: VecDeque<Sent>,
    /// The highest so far. A client makes a call only once it has read the reply to the last.
    last_call: CallId,
    /// Requests that were taken, and have no reply yet.
    unanswered: usize,
    /// Whether it is in the loop's line of connections to serve.
    pub is_runnable: bool,
    /// Set while the loop looks for its news unasked.
    pub expected_until: Option<Instant>,
    /// The last loan for which it was handed a channel.
    pub loan: Option<Serial>,
}

impl Connection {
    pub fn new(peer: Peer) -> Self {
        Self {
            peer,
            decoder: Decoder::default(),
            unencoded: VecDeque::new(),
            outbox: Outbox::default(),
            receipts: VecDeque::new(),
            last_call: CONNECTION,
            unanswered: 0,
            is_runnable: false,
            expected_until: None,
            loan: None,
        }
    }

    /// The memory that is taken by requests that have arrived in part.
    pub fn held_for_requests(&self) -> usize {
        self.decoder.held()
    }

    /// The memory that is taken by replies that do not fit in the ring.
    pub fn held_for_replies(&self) -> usize {
        self.outbox.held()
    }

    pub fn awaits_reply(&self) -> bool {
        self.unanswered > 0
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
        if let Some((call, request)) = next.as_ref().filter(|(call, _)| *call != POSTED) {
            // This one is made when a reply has not arrived, too.
            if !request.as_ref().is_ok_and(Request::is_settlement) {
                self.last_call = self.last_call.max(*call);
            }
            self.unanswered += usize::from(!matches!(request, Ok(Request::Cancel)));
        }
        Ok(next)
    }

    pub fn queue_reply(&mut self, output: Output) {
        if ![CONNECTION, POSTED].contains(&output.to.call) {
            self.unanswered = self.unanswered.saturating_sub(1);
        }
        self.unencoded.push_back(output);
    }

    /// Encodes replies until they take `room`, and sends what fits. Says how much that was.
    pub fn flush(&mut self, room: usize) -> Result<usize> {
        while self.outbox.len() < room
            && let Some(output) = self.unencoded.front()
        {
            let (call, result) = (output.to.call, &output.result);
            let content = result.as_ref().ok().and_then(Reply::content);
            self.outbox.push(&(call, result), content)?;
            let end = self.peer.sent() + self.outbox.len() as u64;
            let receipt = self.unencoded.pop_front().and_then(|output| output.receipt);
            self.receipts
                .extend(receipt.map(|receipt| Sent { call, end, receipt }));
        }
        // Even with nothing here, the end of the last reply may be left in the peer.
        self.peer.send(&mut self.outbox)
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

    /// Reads what a client sent last, and gives the requests that it posted if it has left. The
    /// rest may show that a reply was read, and to close a network connection with input unread
    /// would drop the replies that are on their way.
    pub fn read_remaining(&mut self, client_left: bool) -> Vec<Request> {
        let mut posted = Vec::new();
        if (client_left || !self.peer.is_local()) && self.receive().is_ok() {
            let unanswered = self.unanswered;
            while let Ok(Some((call, request))) = self.next_request(MAX_POSTED_LEN as u64) {
                let is_wanted = client_left && call == POSTED && posted.len() < MAX_LAST_POSTS;
                posted.extend(request.ok().filter(|_| is_wanted));
            }
            self.unanswered = unanswered;
        }
        posted
    }

    /// Tells a network client that whatever it has not had a reply to was not done, if that is so.
    /// A local client can see that in its ring.
    pub fn send_last_frame(&mut self, words: Result<Reply>) {
        let owes_nothing =
            self.unanswered == 0 && self.outbox.is_empty() && self.unencoded.is_empty();
        if owes_nothing && !self.peer.is_local() {
            let pushed = self.outbox.push(&(CONNECTION, words), None);
            let _ = pushed.and_then(|()| self.peer.send(&mut self.outbox));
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
