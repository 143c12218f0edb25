//! An operator's requests about queues themselves.
