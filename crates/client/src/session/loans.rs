//! What a direct channel needs of the connection to the daemon that made it.

use std::os::fd::BorrowedFd;

use atmiq_proto::wire::Loan;

use super::{CallLimits, Session};
use crate::transport::{ChannelEnd, Link, LocalLink};

impl Session {
    /// The one that came with a loan that the daemon has just told of.
    pub(crate) fn take_channel(&mut self, loan: &Loan) -> Option<ChannelEnd> {
        (self.local_link()?.take_channel()).filter(|end| end.loan == loan.id)
    }

    /// Whether this server is recalled, or the daemon has said anything else unasked.
    pub(crate) fn has_news(&self) -> bool {
        self.connection().is_none_or(|open| {
            open.is_recalled || open.link.input_len() > 0 || open.decoder.held() > 0
        })
    }

    /// A server that is recalled ends its loan after the present call.
    pub(crate) fn set_recalled(&mut self, is_recalled: bool) {
        (self.connection.iter_mut()).for_each(|open| open.is_recalled = is_recalled);
    }

    /// Runs a sleep on what such news makes readable. Gives `None` if it has come already.
    pub(crate) fn sleep_beside<T>(&mut self, sleep: impl FnOnce(BorrowedFd) -> T) -> Option<T> {
        self.local_link()?.sleep_by(sleep)
    }

    pub(crate) fn heeds_signals(&self, limits: CallLimits) -> bool {
        limits.interruptible && !self.settings.stop.is_set()
    }

    fn local_link(&mut self) -> Option<&mut LocalLink> {
        match &mut self.connection.as_mut()?.link {
            Link::Local(link) => Some(link),
            Link::Network(_) => None,
        }
    }
}
