//! Keeps a daemon that has been replaced from answering out of what it remembers.
//!
//! A batch with changes is fenced by its commit. Any other is fenced before its answers leave,
//! unless all are steps of a transaction whose commit or prepare will be.

use atmiq_engine::{Output, ReplyTo};
use atmiq_proto::{
    model::ErrorKind,
    wire::{Effect, Reply, Request},
    xa::{Code, abi::XA_OK},
};
use atmiq_store::{Store, StoreError};

#[derive(Default)]
pub(super) struct Fence {
    /// This batch's requests that are steps of a transaction.
    steps: Vec<ReplyTo>,
}

impl Fence {
    pub fn note(&mut self, to: ReplyTo, request: &Request) {
        let is_step = request.nature().effect == Effect::Step;
        self.steps.extend(is_step.then_some(to));
    }

    /// Ends a batch. On a failure its `outputs` become "outcome unknown".
    pub fn pass(
        &mut self,
        store: &mut dyn Store,
        had_changes: bool,
        outputs: &mut [Output],
    ) -> Result<(), StoreError> {
        let steps = &mut self.steps;
        let is_safe = had_changes || {
            steps.sort_unstable();
            (outputs.iter()).all(|o| went_ahead(o) && steps.binary_search(&o.to).is_ok())
        };
        steps.clear();
        if is_safe {
            return Ok(());
        }
        store.fence().inspect_err(|cause| {
            let unknown = ErrorKind::Storage.because(format!(
                "the daemon could not confirm that it holds its store, so the outcome is \
                 unknown: {cause}"
            ));
            for output in outputs {
                *output = Output::new(output.to, Err(unknown.clone()));
            }
        })
    }
}

fn went_ahead(output: &Output) -> bool {
    match &output.result {
        Ok(Reply::Xa(code)) => *code == Code(XA_OK),
        result => result.is_ok(),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use atmiq_proto::wire::{BranchCall::*, request};

    use super::*;
    use atmiq_proto::model::{Serial, StoreId, TransactionId};

    fn is_step(request: impl Into<Request>) -> bool {
        let (mut fence, session, call) = (Fence::default(), 1, 1);
        fence.note(ReplyTo { session, call }, &request.into());
        !fence.steps.is_empty()
    }

    #[test]
    fn a_batch_is_fenced_unless_its_transaction_will_be() {
        let id = TransactionId {
            store: StoreId([0; 16]),
            serial: Serial(1),
        };
        let batch = |transaction| request::EnqueueBatch {
            transaction,
            queue: "S/Q".parse().unwrap(),
            messages: Vec::new(),
        };
        assert_eq!([Some(id), None].map(batch).map(is_step), [true, false]);
    }

    #[test]
    fn a_branch_is_fenced_when_it_is_concluded_and_not_before() {
        let is_step = |call| is_step(request::Branch("7:61:62".parse().unwrap(), call));
        assert_eq!(
            [Start, StartWithin(Duration::MAX), End].map(is_step),
            [true; 3]
        );
        let conclusions = [Prepare, Commit, CommitInOnePhase, Rollback, Forget];
        assert_eq!(conclusions.map(is_step), [false; 5]);
    }
}
