//! Listings of who and what is using the daemon.
