//! For state that the daemon ties to one connection.

use super::Client;

impl Client {
    /// Whether the connection of the last call still stands, as far as is known without a call.
    pub fn is_connected(&mut self) -> bool {
        self.forget_parent();
        self.connection.as_ref().is_some_and(|c| !c.is_closed())
    }
}
