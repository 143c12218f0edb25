//! The buffer that a service is called with.

use std::{
    collections::BTreeMap,
    ffi::{c_char, c_long},
    ptr::with_exposed_provenance_mut,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use atmiq_client::transport::fork::ForkSafe;
use atmiq_proto::model::{BufferType, Content, Dialect, Result};

use super::{Buffer, MAX_ROOM, UBF_HEADROOM};

/// Where each request that is being served now is, by its ticket.
static REQUESTS: ForkSafe<BTreeMap<u64, usize>> = ForkSafe::new(BTreeMap::new());

pub(super) fn follow(ticket: u64, to: *mut c_char) {
    REQUESTS.with(|requests| requests.insert(ticket, to.expose_provenance()));
}

pub(super) fn forget(ticket: u64) -> Option<usize> {
    REQUESTS.with(|requests| requests.remove(&ticket))
}

/// Frees a request's buffer, wherever it has moved by then, unless the service has.
pub(in crate::xatmi) struct Request(u64);

impl Request {
    /// Puts `content` in a buffer as roomy as its sender's. Gives that and its length too.
    pub fn new(
        content: &Content,
        room: u32,
        dialect: Dialect,
    ) -> Result<(Self, *mut c_char, c_long)> {
        static NEXT_TICKET: AtomicU64 = AtomicU64::new(0);
        let headroom = match content.buffer_type {
            BufferType::Ubf => dialect.rules().request_headroom.max(UBF_HEADROOM),
            _ => dialect.rules().request_headroom,
        };
        let len = content.data.len() + usize::from(content.buffer_type.is_text());
        let ticket = NEXT_TICKET.fetch_add(1, Relaxed);
        let mut empty = Buffer::NULL;
        empty.shape.size = MAX_ROOM.min(room as usize).max(len + headroom);
        empty.shape.ticket = Some(ticket);
        let request = Self(ticket);
        let (buffer, len) = empty.receive(content)?;
        Ok((request, buffer.start, len))
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if let Some(address) = forget(self.0) {
            let start = with_exposed_provenance_mut(address);
            let shape = Buffer::NULL.shape;
            Buffer { start, shape }.free();
        }
    }
}
