//! Requests for a copy of the store.

use atmiq_proto::{
    model::{Result, Timestamp},
    wire::{BackupReply, request},
};
use bytes::Bytes;

use super::{Client, unexpected_reply};

/// A backup that the daemon has begun to send.
pub struct Backup<'a> {
    client: &'a mut Client,
    pub format: i64,
    pub taken_at: Timestamp,
    /// An estimate.
    pub size: Option<u64>,
}

impl Client {
    pub fn begin_backup(&mut self) -> Result<Backup<'_>> {
        match self.backup_call(request::Backup::Begin)? {
            BackupReply::Begun {
                format,
                taken_at,
                size,
            } => Ok(Backup {
                client: self,
                format,
                taken_at,
                size,
            }),
            _ => Err(unexpected_reply()),
        }
    }

    fn backup_call(&mut self, step: request::Backup) -> Result<BackupReply> {
        self.ask(step, self.steady_patience())
    }
}

impl Backup<'_> {
    /// Gives `None` once all has come.
    pub fn next_part(&mut self) -> Result<Option<Bytes>> {
        match self.client.backup_call(request::Backup::Next)? {
            BackupReply::Part(part) => Ok(Some(part)),
            BackupReply::End => Ok(None),
            BackupReply::Begun { .. } => Err(unexpected_reply()),
        }
    }
}
