//! Handing a caller and the server that it has borrowed the ends of a channel.

use atmiq_client::transport::{Peer, introduce};
use atmiq_engine::SessionId;
use atmiq_proto::wire::Loan;

use super::EventLoop;

impl EventLoop {
    /// Goes before each tells of the loan. If it fails, the two find no channel and do without.
    pub(super) fn introduce(&mut self, session: SessionId, loan: &Loan) {
        if (self.connections.get(&session)).is_none_or(|first| first.loan == Some(loan.id)) {
            return;
        }
        let peers =
            (self.connections.get_disjoint_mut(loan.parties.each_ref())).map(|connection| {
                let connection = connection?;
                connection.loan = Some(loan.id);
                Some(&connection.peer)
            });
        if let [Some(Peer::Local(caller)), Some(Peer::Local(server))] = peers
            && let Err(cause) = introduce(loan.id, [caller, server])
        {
            tracing::debug!("cannot introduce a caller to a server: {cause}");
        }
    }
}
