//! A client that has just had a reply often asks again at once. Until the loop sleeps it looks
//! for that request itself, which spares both sides the system calls of a notice.

use atmiq_client::transport::{LocalPeer, Peer};
use atmiq_engine::SessionId;

use super::{EventLoop, connection::Connection};

/// How many turns a loop that never sleeps keeps looking.
const TURNS: u8 = 3;

fn local(connection: Option<&mut Connection>) -> Option<&mut LocalPeer> {
    match &mut connection?.peer {
        Peer::Local(peer) => Some(peer),
        Peer::Network(_) => None,
    }
}

impl EventLoop {
    pub(super) fn expect(&mut self, session: SessionId) {
        if local(self.connections.get_mut(&session)).is_some_and(|peer| !peer.set_expected(true)) {
            self.expected.push((session, TURNS));
        }
    }

    /// Says whether any has a request. If not and `is_new_turn`, the loop may sleep.
    pub(super) fn look_at_expected(&mut self, is_new_turn: bool) -> bool {
        let found = self.sift_expected(|turns| {
            *turns -= u8::from(is_new_turn);
            *turns > 0
        });
        found || (is_new_turn && self.sift_expected(|_| false))
    }

    fn sift_expected(&mut self, mut keeps: impl FnMut(&mut u8) -> bool) -> bool {
        let (mut expected, mut found) = (std::mem::take(&mut self.expected), false);
        expected.retain_mut(|(session, turns)| {
            let Some(peer) = local(self.connections.get_mut(session)) else {
                return false;
            };
            if !peer.has_input() && keeps(turns) {
                return true;
            }
            peer.set_expected(false);
            if peer.has_input() {
                self.make_runnable(*session);
                found = true;
            }
            false
        });
        self.expected = expected;
        found
    }
}
