//! Another coordinator's branches: prepare, recover, and then commit or roll back.

use std::time::Duration;

use atmiq_proto::{
    model::Result,
    wire::{BranchCall, Reply, request},
    xa::{Code, Xid, abi::*},
};

use super::{Script, transactions};
use crate::sim::{
    client::Client,
    one_in,
    oracle::{Act, Fate},
    skewed,
};

pub const SCRIPTS: &[Script] = &[
    script!(Writer, "first coordinator", coordinate, 1),
    script!(Writer, "second coordinator", coordinate, 2),
];

async fn coordinate(client: &Client, format: u32) {
    let mut count = 0u32;
    let round = async || {
        count += 1;
        let xid: Xid = format!("{format}:{count:08x}:").parse().expect("an XID");
        let act = client.oracle().begin(Fate::Working);
        let branch = Branch { client, xid, act };
        let committed = branch.run().await;
        if committed.is_none() {
            branch.abandon().await;
        }
        committed
    };
    client.keep_writing(round).await;
}

pub async fn recover(client: &Client) -> Vec<Xid> {
    let (after, count) = (None, 100);
    match client
        .call_until_answered(request::Recover { after, count })
        .await
    {
        Ok(Reply::Xids(xids)) => xids,
        other => broken!("xa_recover gave {other:?}"),
    }
}

struct Branch<'a> {
    client: &'a Client,
    xid: Xid,
    act: Act,
}

impl Branch<'_> {
    async fn call(&self, call: BranchCall) -> Result<Reply> {
        (self.client.call(request::Branch(self.xid.clone(), call))).await
    }

    async fn is_recovered(&self) -> bool {
        recover(self.client).await.contains(&self.xid)
    }

    /// Gives `None` if the branch may be left unprepared.
    async fn run(&self) -> Option<()> {
        let Self { client, act, .. } = *self;
        let Reply::Begun(id) = self.call(BranchCall::Start).await.ok()? else {
            broken!("branch {} was not started", self.xid);
        };
        client.oracle().new_id(id);
        transactions::shuffle(client, (act, id)).await?;
        (self.call(BranchCall::End).await == Ok(Reply::Xa(Code(XA_OK)))).then_some(())?;
        if one_in(6) {
            return self.commit_in_one_phase().await;
        }
        match self.call(BranchCall::Prepare).await {
            Ok(Reply::Xa(Code(XA_OK))) => {}
            Err(error) if error.kind().outcome_is_unknown() && self.is_recovered().await => {}
            _ => return None,
        }
        client.oracle().told(act, Fate::Prepared);
        if one_in(3) {
            client.hang_up().await;
        }
        client.sleep(Duration::from_millis(skewed(12))).await;
        require!(
            self.is_recovered().await,
            "prepared branch {} is gone",
            self.xid
        );
        match one_in(4) {
            true => {
                self.finish(BranchCall::Rollback, Fate::Working, Fate::Never)
                    .await
            }
            false => {
                self.finish(BranchCall::Commit, Fate::Asked, Fate::Happened)
                    .await
            }
        }
        Some(())
    }

    async fn commit_in_one_phase(&self) -> Option<()> {
        self.client.oracle().intend(self.act, Fate::Asked);
        match self.call(BranchCall::CommitInOnePhase).await {
            Ok(Reply::Xa(Code(XA_OK))) => self.client.oracle().told(self.act, Fate::Happened),
            // Nobody can be asked. The messages will show.
            Err(error) if error.kind().outcome_is_unknown() => {}
            _ => return None,
        }
        Some(())
    }

    async fn finish(&self, call: BranchCall, meanwhile: Fate, fate: Fate) {
        self.client.oracle().intend(self.act, meanwhile);
        let mut may_be_done = false;
        loop {
            match self.call(call).await {
                Ok(Reply::Xa(Code(XA_OK))) => break,
                Ok(Reply::Xa(Code(XAER_NOTA))) if may_be_done => break,
                Err(error) if error.kind().outcome_is_unknown() => may_be_done = true,
                other => broken!("{call:?} of prepared branch {} gave {other:?}", self.xid),
            }
            self.client.back_off().await;
        }
        self.client.oracle().told(self.act, fate);
    }

    async fn abandon(&self) {
        let _ = self.call(BranchCall::Fail).await;
        let rollback = request::Branch(self.xid.clone(), BranchCall::Rollback);
        let result = self.client.call_until_answered(rollback).await;
        require!(
            matches!(result, Ok(Reply::Xa(Code(XA_OK | XAER_NOTA)))),
            "the rollback of branch {} gave {result:?}",
            self.xid
        );
        self.client.oracle().told(self.act, Fate::Never);
    }
}
