//! A sender's connection, and which message each ack on it is for.

use std::{collections::VecDeque, io, time::Instant};

use atmiq_proto::format::hl7::{Receipt, mllp::Piece};

use super::link::Link;

/// How far back a second ack for an earlier message is guarded against.
const REMEMBERED_IDS: usize = 1024;

/// The length of MSA-2 up to HL7 2.6. Peers that hold to it cut a longer id short.
const SHORTEST_CUT: usize = 20;

const MAX_LOGGED_ID_LEN: usize = 64;

pub(super) enum Answer {
    Accepted,
    Rejected(String),
}

pub(super) struct Connection {
    link: Link,
    checks_id: bool,
    /// The control ids of the latest messages that had their answer.
    earlier: VecDeque<Vec<u8>>,
    /// How much of a control id the peer's acks can be trusted to have.
    echoed_len: usize,
}

/// Whether `echo`, the MSA-2 of an ack, is this control id, whole or cut short.
fn names(echo: &[u8], control_id: &[u8]) -> bool {
    echo == control_id || (echo.len() >= SHORTEST_CUT && control_id.starts_with(echo))
}

fn printable(id: &[u8]) -> impl std::fmt::Display {
    id[..id.len().min(MAX_LOGGED_ID_LEN)].escape_ascii()
}

impl Connection {
    pub fn new(link: Link, checks_id: bool) -> Self {
        Self {
            link,
            checks_id,
            earlier: VecDeque::new(),
            echoed_len: usize::MAX,
        }
    }

    /// False if a late ack for an earlier message could pass for this one's.
    pub fn can_carry(&self, control_id: &[u8]) -> bool {
        let echo = control_id.iter().take(self.echoed_len);
        !(self.earlier.iter()).any(|id| id.iter().take(self.echoed_len).eq(echo.clone()))
    }

    pub fn exchange(
        &mut self,
        body: &[u8],
        control_id: &[u8],
        deadline: Instant,
    ) -> io::Result<Answer> {
        self.link.send(body, deadline)?;
        let receipt = loop {
            let receipt = self.next_receipt(deadline)?;
            if self.is_answer(&receipt, control_id) {
                break receipt;
            }
        };
        if receipt.control_id != control_id {
            if names(&receipt.control_id, control_id) {
                self.echoed_len = self.echoed_len.min(receipt.control_id.len());
            } else if receipt.code == "CA" {
                // An application ack may follow, and nothing would tell it from the next one.
                self.echoed_len = 0;
            }
        }
        self.earlier.truncate(REMEMBERED_IDS - 1);
        self.earlier.push_front(control_id.to_vec());
        Ok(match receipt.is_positive() {
            true => Answer::Accepted,
            false => Answer::Rejected(format!("the peer answered {}", receipt.code)),
        })
    }

    fn next_receipt(&mut self, deadline: Instant) -> io::Result<Receipt> {
        loop {
            let closed = || io::Error::other("the peer closed the connection with no ack");
            if let Piece::Frame(reply) | Piece::Oversize(reply) =
                self.link.receive(Some(deadline))?.ok_or_else(closed)?
                && let Some(receipt) = Receipt::read(&reply)
            {
                return Ok(receipt);
            }
            tracing::warn!("ignored a reply that is not an HL7 ack in an MLLP frame");
        }
    }

    /// Whether the ack is for the message in flight. Logs one that is not.
    fn is_answer(&self, receipt: &Receipt, control_id: &[u8]) -> bool {
        let (code, echo) = (receipt.code, &receipt.control_id[..]);
        if echo == control_id {
            return true;
        }
        if !echo.is_empty() && self.earlier.iter().any(|id| names(echo, id)) {
            let id = printable(echo);
            match receipt.is_positive() {
                true => tracing::debug!("ignored {code} for the earlier message \"{id}\""),
                false => tracing::warn!("ignored {code} for the earlier message \"{id}\""),
            }
            return false;
        }
        // A peer that cannot read a message cannot name it either.
        let is_unread = echo.is_empty() && !receipt.is_positive();
        let is_answer = names(echo, control_id) || is_unread || !self.checks_id;
        if !is_answer {
            tracing::warn!(
                "ignored {code} with the control id \"{}\" in MSA-2, as the message has \"{}\"; \
                 if this peer never gives the right id, set check_ack_id = false",
                printable(echo),
                printable(control_id),
            );
        }
        is_answer
    }
}
