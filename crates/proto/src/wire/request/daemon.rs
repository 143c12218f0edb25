//! Requests that the server answers, since the engine knows no files, connections or stores.

use super::*;
use crate::wire::{BackupReply, ClientEntry, Summary};

requests! {
    /// An operator's requests about the daemon as a whole.
    DaemonRequest in Request::Daemon;

    /// Reads the configuration again. Gives warnings.
    struct Reload -> Vec<String> {
        nature: |_| Nature::plain(Effect::Settles),
        rights: |_, need| need(Right::Administer),
        edit: |_, _| {},
    }

    struct Summarize -> Summary {
        nature: |_| Nature::plain(Effect::Reads),
        rights: |_, need| need(Right::Administer),
        edit: |_, _| {},
    }

    struct ListClients { after: Option<u64> } -> Vec<ClientEntry> {
        nature: |_| Nature::plain(Effect::Reads),
        rights: |_, need| need(Right::Administer),
        edit: |_, _| {},
    }

    /// A backup belongs to the connection that began it, and ends with it.
    enum Backup { Begin, Next } -> BackupReply {
        nature: |_| Nature::plain(Effect::Changes),
        rights: |_, need| need(Right::Administer),
        edit: |_, _| {},
    }
}
