//! Asking the kernel which blocks a file shares with a copy.

#![allow(unsafe_code, reason = "the ioctl that lists a file's extents")]

use std::{fs::File, ops::Range, os::fd::AsRawFd};

use nix::errno::Errno;

// These follow <linux/fiemap.h>.
const FS_IOC_FIEMAP: libc::Ioctl = libc::_IOWR::<Query>(b'f' as u32, 11);
const EXTENT_SHARED: u32 = 0x2000;
const EXTENTS_PER_QUERY: usize = 256;

#[derive(Default)]
#[repr(C)]
struct Query {
    start: u64,
    length: u64,
    flags: u32,
    mapped_extents: u32,
    extent_count: u32,
    reserved: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Extent {
    logical: u64,
    physical: u64,
    length: u64,
    reserved64: [u64; 2],
    flags: u32,
    reserved: [u32; 3],
}

#[repr(C)]
struct Map(Query, [Extent; EXTENTS_PER_QUERY]);

pub fn shared_ranges(file: &File) -> nix::Result<Vec<Range<u64>>> {
    let (mut shared, mut start) = (Vec::new(), 0);
    loop {
        let query = Query {
            start,
            length: u64::MAX,
            extent_count: EXTENTS_PER_QUERY as u32,
            ..Query::default()
        };
        let mut map = Map(query, [Extent::default(); EXTENTS_PER_QUERY]);
        // SAFETY: the query is followed by room for as many extents as it asks for.
        Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), FS_IOC_FIEMAP, &raw mut map) })?;
        let extents = &map.1[..map.0.mapped_extents as usize];
        for extent in extents {
            start = extent.logical + extent.length;
            shared.extend((extent.flags & EXTENT_SHARED != 0).then_some(extent.logical..start));
        }
        if extents.len() < EXTENTS_PER_QUERY {
            return Ok(shared);
        }
    }
}
