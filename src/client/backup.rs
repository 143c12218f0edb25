//! Requests for a copy of the store.
