//! One allocation that holds all that C is given pointers to, so that one `free` ends them.

use std::{
    ffi::{c_char, c_void},
    ptr,
};

use atmiq_proto::model::Result;

use crate::pointer;

pub(super) struct Block {
    /// Null while it is only measured.
    start: *mut u8,
    len: usize,
}

impl Block {
    /// Runs `fill` to measure, and again to copy. Gives the allocation too, which starts with the
    /// first thing that was added.
    pub fn build<T>(fill: impl Fn(&mut Self) -> T) -> Result<(*mut c_void, T)> {
        let (start, len) = (ptr::null_mut(), 0);
        let mut measured = Self { start, len };
        fill(&mut measured);
        // SAFETY: no conditions.
        let start = unsafe { libc::malloc(measured.len.max(1)) };
        if start.is_null() {
            return Err(pointer::no_memory(measured.len));
        }
        let mut block = Self {
            start: start.cast(),
            len,
        };
        Ok((start, fill(&mut block)))
    }

    pub fn items<T>(&mut self, items: &[T]) -> *const T {
        let offset = self.len.next_multiple_of(align_of::<T>());
        self.len = offset + size_of_val(items);
        let place = self.start.wrapping_add(offset).cast::<T>();
        if !self.start.is_null() {
            // SAFETY: the first run measured this room, and `malloc` aligns for any type.
            unsafe { place.copy_from_nonoverlapping(items.as_ptr(), items.len()) };
        }
        place
    }

    /// With a NUL after their end.
    pub fn bytes(&mut self, bytes: &[u8]) -> *const c_void {
        let start = self.items(bytes);
        self.items(&[0_u8]);
        start.cast()
    }

    pub fn text(&mut self, text: Option<&str>) -> *const c_char {
        text.map_or(ptr::null(), |text| self.bytes(text.as_bytes()).cast())
    }
}
