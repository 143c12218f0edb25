//! Clients that work at random, and tell the oracle all that they ask and see.

/// A client that runs `$function(client, $argument...)`.
macro_rules! script {
    ($role:ident, $name:literal, $function:path $(, $argument:expr)*) => {
        $crate::sim::workloads::Script {
            name: $name,
            role: $crate::sim::workloads::Role::$role,
            start: |client| Box::pin(async move { $function(&client $(, $argument)*).await }),
        }
    };
}

mod branches;
mod broker;
mod configuration;
mod deltas;
mod forwarding;
mod hoard;
mod leases;
mod operations;
mod payments;
mod queues;
mod records;
mod retention;
mod sequencers;
mod topics;
mod transactions;

use std::pin::Pin;

use atmiq_proto::wire::{Reply, request};

use super::{client::Client, one_in, wedges::Wedge};

pub use self::configuration::{FIRST_CONFIG, next_config};

pub type Task = Pin<Box<dyn Future<Output = ()>>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It stops soon after the faults do.
    Writer,
    /// It goes on until all is drained.
    Reader,
}

#[derive(Clone, Copy)]
pub struct Script {
    pub name: &'static str,
    pub role: Role,
    pub start: fn(Client) -> Task,
}

/// Queues always, since the others send their work there, and some of the rest.
pub fn choose() -> Vec<Script> {
    let others = [
        transactions::SCRIPTS,
        branches::SCRIPTS,
        forwarding::SCRIPTS,
        topics::SCRIPTS,
        records::SCRIPTS,
        broker::SCRIPTS,
        sequencers::SCRIPTS,
        hoard::SCRIPTS,
    ];
    let chosen = others.into_iter().filter(|_| !one_in(3)).flatten();
    // These take longer, or write more.
    let heavy = [
        leases::SCRIPTS,
        payments::SCRIPTS,
        leases::BACKLOG_SCRIPTS,
        deltas::SCRIPTS,
        retention::SCRIPTS,
        operations::SCRIPTS,
    ];
    let heavy = heavy.into_iter().filter(|_| one_in(4)).flatten();
    queues::SCRIPTS
        .iter()
        .chain(chosen)
        .chain(heavy)
        .copied()
        .collect()
}

/// Only those that lead to it, so that a few runs do.
pub fn leading_to(wedge: Wedge) -> Vec<Script> {
    let own = match wedge {
        Wedge::SmallDeltas | Wedge::Expiry => deltas::SCRIPTS,
        Wedge::FailedTries => leases::BACKLOG_SCRIPTS,
        Wedge::Retention => retention::SCRIPTS,
    };
    [own, hoard::SCRIPTS, &[queues::RESOLVER]].concat()
}

/// Runs after the drain and one more power cut, which must bring nothing back.
pub const INSPECTOR: Script = script!(Writer, "inspector", inspect);

async fn inspect(client: &Client) {
    let queues = client.call(request::ListQueues { after: None }).await;
    let Ok(Reply::Queues(mut queues)) = queues else {
        broken!("queues cannot be listed: {queues:?}");
    };
    queues.retain(|queue| queue.depth + queue.uncommitted > 0);
    if !queues.is_empty() {
        let holders = client.call(request::ListTransactions { after: None }).await;
        broken!("messages are left: {queues:?}, with these transactions: {holders:?}");
    }
    let branches = branches::recover(client).await;
    require!(branches.is_empty(), "branches are left: {branches:?}");
}
