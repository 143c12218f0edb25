//! Reads the bodies that the engine asks for, beside the loop.

use std::collections::VecDeque;

use atmiq_engine::Body;
use atmiq_proto::model::Serial;
use atmiq_store::{Beside, Store, Wakeup};

/// What was asked for, and what was found.
type Fetched = (Vec<Serial>, Vec<(Serial, Body)>);

#[derive(Default)]
pub(super) struct Fetcher {
    pub wakeup: Option<Wakeup>,
    reader: Option<Beside<Vec<Serial>, Fetched>>,
    under_way: usize,
    done: VecDeque<Fetched>,
}

impl Fetcher {
    pub fn start(&mut self, messages: Vec<Serial>, store: &mut dyn Store) {
        if self.reader.is_none()
            && let Some(mut read) = store.body_reader()
        {
            let work = move |messages: Vec<Serial>| {
                let bodies = read(&messages);
                (messages, bodies)
            };
            self.reader = Some(Beside::new("bodies", self.wakeup.clone(), work));
        }
        match &self.reader {
            Some(reader) => {
                self.under_way += 1;
                reader.start(messages);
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
        if let Some(reader) = self.reader.as_ref().filter(|_| self.under_way > 0)
            && let Some(fetched) = reader.poll().or_else(|| may_wait.then(|| reader.wait()))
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
