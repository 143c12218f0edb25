//! Listings, and an operator's orders.

use atmiq_proto::{
    model::{QueueStatus, Result, TransactionId, TransactionStatus},
    wire::{Force, Reply, Request},
};

use super::{Client, unexpected_reply};

impl Client {
    /// Every queue, in order of space and name.
    pub fn queues(&mut self) -> Result<Vec<QueueStatus>> {
        let request = |last: Option<&QueueStatus>| Request::ListQueues {
            after: last.map(|last| (last.space.clone(), last.queue.clone())),
        };
        self.pages(request, |reply| match reply {
            Reply::Queues(page) => Some(page),
            _ => None,
        })
    }

    /// Every transaction that is open or unfinished, oldest first.
    pub fn transactions(&mut self) -> Result<Vec<TransactionStatus>> {
        let request = |last: Option<&TransactionStatus>| Request::ListTransactions {
            after: last.map(|last| last.id),
        };
        self.pages(request, |reply| match reply {
            Reply::Transactions(page) => Some(page),
            _ => None,
        })
    }

    pub fn force(&mut self, id: TransactionId, word: Force) -> Result<()> {
        self.call(&Request::Force(id, word), self.steady_patience())
            .map(drop)
    }

    /// Gives the warnings.
    pub fn reload(&mut self) -> Result<Vec<String>> {
        match self.call(&Request::Reload, self.steady_patience())? {
            Reply::Reloaded(warnings) => Ok(warnings),
            _ => Err(unexpected_reply()),
        }
    }

    pub(super) fn pages<T>(
        &mut self,
        request: impl Fn(Option<&T>) -> Request,
        page: impl Fn(Reply) -> Option<Vec<T>>,
    ) -> Result<Vec<T>> {
        let mut all = Vec::new();
        loop {
            let reply = self.call(&request(all.last()), self.steady_patience())?;
            match page(reply).ok_or_else(unexpected_reply)? {
                page if page.is_empty() => return Ok(all),
                page => all.extend(page),
            }
        }
    }
}
