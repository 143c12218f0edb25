//! An operator's requests about the messages in a queue.
