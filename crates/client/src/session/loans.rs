//! What a direct channel needs of the connection to the daemon that made it.

use std::os::fd::BorrowedFd;

use super::{CallLimits, Session};
use crate::transport::{ChannelEnd, Link, LocalLink};

impl Session {
    /// The one that came with the loan that the daemon has just told of.
    pub(crate) fn take_channel(&mut self) -> Option<ChannelEnd> {
        self.connection.as_mut()?.is_recalled = false;
        self.local_link()?.take_channel()
    }

    /// Whether the daemon has said anything unasked since then.
    pub(crate) fn has_news(&self) -> bool {
        self.connection().is_none_or(|open| {
            open.is_recalled || open.link.input_len() > 0 || open.decoder.held() > 0
        })
    }

    /// Ends a loan after its present call, as the daemon's word would.
    pub(crate) fn recall(&mut self) {
        (self.connection.iter_mut()).for_each(|open| open.is_recalled = true);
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
