//! Reads the bodies that the engine asks for, on a thread that is made at the first need.

use std::collections::VecDeque;

use atmiq_engine::Body;
use atmiq_proto::model::Serial;
use atmiq_store::{Beside, Store, Wakeup};

/// What was asked for, and what was found.
type Fetched = (Vec<Serial>, Vec<(Serial, Body)>);

#[derive(Default)]
pub(super) struct Fetcher {
    /// Without it nothing would wake the loop, so bodies are read on the spot.
    pub wakeup: Option<Wakeup>,
    thread: Option<Beside<Vec<Serial>, Fetched>>,
    under_way: usize,
    done: VecDeque<Fetched>,
}

impl Fetcher {
    pub fn start(&mut self, messages: Vec<Serial>, store: &mut dyn Store) {
        if self.thread.is_none()
            && let Some(mut reader) = store.body_reader()
        {
            let mut read = move |messages: Vec<Serial>| {
                let bodies = reader(&messages);
                (messages, bodies)
            };
            match &self.wakeup {
                Some(_) => self.thread = Beside::spawn("bodies", self.wakeup.clone(), read).ok(),
                None => return self.done.push_back(read(messages)),
            }
        }
        match &self.thread {
            Some(thread) => {
                self.under_way += 1;
                thread.start(messages);
            }
            // The engine reads for itself what was not found.
            None => self.done.push_back((messages, Vec::new())),
        }
    }

    pub fn has_result(&self) -> bool {
        !self.done.is_empty()
    }

    /// Says whether there is a result to take.
    pub fn poll(&mut self, may_wait: bool) -> bool {
        if let Some(thread) = self.thread.as_ref().filter(|_| self.under_way > 0)
            && let Some(fetched) = thread.poll().or_else(|| may_wait.then(|| thread.wait()))
        {
            self.under_way -= 1;
            self.done.push_back(fetched);
        }
        self.has_result()
    }

    pub fn take(&mut self) -> Option<Fetched> {
        self.done.pop_front()
    }
}
