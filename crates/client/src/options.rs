use std::time::{Duration, Instant};

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a call may take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timeout {
    /// For a call, the client's timeout. For a client, [`DEFAULT_TIMEOUT`](crate::Client::DEFAULT_TIMEOUT),
    /// except that a dequeue that waits in a transaction does so for as long as the transaction lasts.
    #[default]
    Default,
    /// No limit but the transaction's.
    Never,
    /// This long.
    After(Duration),
}

impl Timeout {
    pub(super) fn or(self, fallback: Self) -> Self {
        if self == Self::Default {
            fallback
        } else {
            self
        }
    }

    pub(super) fn deadline(self) -> Option<Instant> {
        match self {
            Self::Default => Instant::now().checked_add(DEFAULT_TIMEOUT),
            Self::Never => None,
            Self::After(span) => Instant::now().checked_add(span),
        }
    }
}

/// How one call behaves: XATMI's call flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CallOptions {
    /// Overrides the client's timeout. `TPNOTIME` is [`Timeout::Never`].
    pub timeout: Timeout,
    /// Commit by itself, even inside a transaction: `TPNOTRAN`.
    pub outside_transaction: bool,
    /// Leave the transaction able to commit if this call fails: `TPNOABORT`.
    pub no_abort: bool,
    /// Fail rather than wait for a daemon that does not take up the request: `TPNOBLOCK`.
    pub no_block: bool,
    /// Let a signal handler end the call: the absence of `TPSIGRSTRT`.
    pub interruptible: bool,
}

impl From<Timeout> for CallOptions {
    fn from(timeout: Timeout) -> Self {
        Self {
            timeout,
            ..Self::default()
        }
    }
}
