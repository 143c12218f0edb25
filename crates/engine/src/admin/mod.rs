//! What an operator sees and does. None of it keeps state between requests.

pub(crate) mod configuration;
pub(crate) mod definitions;
pub(crate) mod messages;
pub(crate) mod queues;
pub(crate) mod transactions;

/// The entries in one page of a listing.
pub(crate) const PAGE_LEN: usize = 1000;

/// A page of subscriptions ends once it has read this many entries to count their lags.
pub(crate) const LAG_READS_PER_PAGE: u64 = 8192;
