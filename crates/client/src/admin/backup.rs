//! Requests for a copy of the store.

use atmiq_proto::{
    model::{Result, Timestamp},
    wire::{BackupReply, request, unexpected_reply},
};
use bytes::Bytes;

use super::Admin;
use crate::Session;

/// A backup that the daemon has begun to send.
pub struct Backup<'a> {
    home: &'a mut Session,
    pub format: i64,
    pub taken_at: Timestamp,
    /// An estimate.
    pub size: Option<u64>,
}

impl<'a> Admin<'a> {
    pub fn begin_backup(self) -> Result<Backup<'a>> {
        let home = &mut self.0.routing.home;
        match home.ask(request::Backup::Begin)? {
            BackupReply::Begun {
                format,
                taken_at,
                size,
            } => Ok(Backup {
                home,
                format,
                taken_at,
                size,
            }),
            _ => Err(unexpected_reply()),
        }
    }
}

impl Backup<'_> {
    /// Gives `None` once all has come.
    pub fn next_part(&mut self) -> Result<Option<Bytes>> {
        match self.home.ask(request::Backup::Next)? {
            BackupReply::Part(part) => Ok(Some(part)),
            BackupReply::End => Ok(None),
            BackupReply::Begun { .. } => Err(unexpected_reply()),
        }
    }
}
