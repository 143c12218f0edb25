//! Listings, and an operator's orders.

use atmiq_proto::{
    model::{QueueStatus, Result, TransactionId, TransactionStatus},
    wire::{Call, Force, request},
};

use super::Client;

impl Client {
    /// Every queue, in order of space and name.
    pub fn queues(&mut self) -> Result<Vec<QueueStatus>> {
        let request = |last: Option<&QueueStatus>| request::ListQueues {
            after: last.map(|last| (last.space.clone(), last.queue.clone())),
        };
        self.pages(request)
    }

    /// Every transaction that is open or unfinished, oldest first.
    pub fn transactions(&mut self) -> Result<Vec<TransactionStatus>> {
        let request = |last: Option<&TransactionStatus>| request::ListTransactions {
            after: last.map(|last| last.id),
        };
        self.pages(request)
    }

    pub fn force(&mut self, id: TransactionId, word: Force) -> Result<()> {
        self.ask(request::Force(id, word), self.steady_patience())
    }

    /// Gives the warnings.
    pub fn reload(&mut self) -> Result<Vec<String>> {
        self.ask(request::Reload, self.steady_patience())
    }

    pub(super) fn pages<T, C: Call<Reply = Vec<T>>>(
        &mut self,
        request: impl Fn(Option<&T>) -> C,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        loop {
            match self.ask(request(all.last()), self.steady_patience())? {
                page if page.is_empty() => return Ok(all),
                page => all.extend(page),
            }
        }
    }
}
