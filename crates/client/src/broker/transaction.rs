//! Transactional clients. Outside a transaction, each of their calls commits by itself.

use std::{collections::HashSet, sync::Arc};

use atmiq_proto::{
    format::event::{Code, Refusal, Verdict},
    model::TransactionId,
    wire::Operation,
};

use super::{Handle, link::Link};

/// Whether a handle has a transaction open, numbered as `AW_TX_STATE_`.
pub enum TransactionState {
    None = 0,
    Active = 1,
    AbortOnly = 2,
}

fn none_open() -> Refusal {
    Code::BadState.because("the client has no open transaction")
}

impl Link {
    fn commit(&mut self) -> Verdict<()> {
        self.transaction.take().ok_or_else(none_open)?;
        if !self.is_connected() {
            let problem = "the transaction was rolled back when the connection was lost";
            return Err(Code::BadState.because(problem));
        }
        Ok(self.client.commit().inspect_err(|_| self.release())?)
    }

    fn abort(&mut self) -> Verdict<()> {
        self.transaction.take().ok_or_else(none_open)?;
        if self.is_connected() {
            self.client.rollback()?;
            self.release();
        }
        Ok(())
    }

    fn hand_over(&mut self) -> Verdict<TransactionId> {
        self.attachment()?;
        let id = self.client.suspend()?;
        self.transaction = None;
        Ok(id)
    }

    fn absorb(&mut self, others: Vec<TransactionId>) -> Verdict<()> {
        let own = self.client.transaction_id();
        if own.is_some_and(|own| others.iter().any(|other| other.store != own.store)) {
            return Err(Code::BadState.because("the clients are not all on one daemon"));
        }
        self.call(Operation::Absorb(others))
    }
}

impl Handle {
    fn with_transactional<T>(&self, action: impl FnOnce(&mut Link) -> Verdict<T>) -> Verdict<T> {
        match self.is_transactional {
            true => self.with_link(action),
            false => Err(Code::InvalidClient.because("the client is not a transactional one")),
        }
    }

    /// Later sends, gets and acknowledgements form one unit. Gives its id.
    pub fn begin(&self) -> Verdict<i64> {
        self.with_transactional(|link| {
            link.attachment()?;
            link.client.begin(None)?;
            link.transaction = link.client.transaction_id().map(|begun| begun.serial.0);
            link.transaction.ok_or_else(none_open)
        })
    }

    /// If it fails, every unacknowledged event goes back in the queue.
    pub fn commit(&self) -> Verdict<()> {
        self.with_transactional(Link::commit)
    }

    /// Discards the work, and puts every unacknowledged event back in the queue.
    pub fn abort(&self) -> Verdict<()> {
        self.with_transactional(Link::abort)
    }

    /// Fails if none is open.
    pub fn transaction_id(&self) -> Verdict<i64> {
        self.with_transactional(|link| link.transaction.ok_or_else(none_open))
    }

    /// Does not reconnect.
    pub fn transaction_state(&self) -> Verdict<TransactionState> {
        self.with_transactional(|link| {
            let is_sound = link.is_connected() && !link.client.is_abort_only();
            Ok(match link.transaction {
                None => TransactionState::None,
                Some(_) if is_sound => TransactionState::Active,
                Some(_) => TransactionState::AbortOnly,
            })
        })
    }

    /// Commits the transactions of `handles` as one unit, or none of them.
    pub fn commit_all(&self, handles: &[Arc<Self>]) -> Verdict<()> {
        let handles = self.all_open(handles)?;
        let Some((first, others)) = handles.split_first() else {
            return Ok(());
        };
        // The others hand theirs over to the first, which commits them with its own.
        let mut ids = Vec::new();
        let handed_over = (others.iter())
            .try_for_each(|other| other.with_link(Link::hand_over).map(|id| ids.push(id)));
        let outcome = first.with_link(|link| {
            if let Err(cause) = handed_over.and_then(|()| link.absorb(ids.clone())) {
                _ = link.abort();
                return Err(Code::BadState.because(format!("all were rolled back: {cause}")));
            }
            link.commit()
        });
        if outcome.is_err() {
            for (other, &id) in others.iter().zip(&ids) {
                _ = other.with_link(|link| {
                    // It is over already if the first had taken it.
                    _ = link.client.resume(id).and_then(|()| link.client.rollback());
                    link.release();
                    Ok(())
                });
            }
            others[ids.len()..].iter().for_each(|one| _ = one.abort());
        }
        outcome
    }

    /// Goes on after a failure, and gives the first.
    pub fn abort_all(&self, handles: &[Arc<Self>]) -> Verdict<()> {
        let outcomes = self.all_open(handles)?.into_iter().map(Self::abort);
        outcomes.fold(Ok(()), Result::and)
    }

    /// Each of `handles` once, if all have a transaction open.
    fn all_open<'a>(&self, handles: &'a [Arc<Self>]) -> Verdict<Vec<&'a Self>> {
        self.with_transactional(|_| Ok(()))?;
        let mut seen = HashSet::new();
        let distinct = handles.iter().filter(|one| seen.insert(one.number));
        distinct
            .map(|one| one.transaction_id().map(|_| &**one))
            .collect()
    }
}
