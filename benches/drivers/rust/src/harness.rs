//! What `driver.h` gives a driver, and wants of it.

#![allow(unsafe_code, reason = "it is linked with driver.c")]

use std::{
    cell::RefCell,
    ffi::{CStr, c_char, c_long},
    ptr, slice,
};

use super::Driver;

unsafe extern "C" {
    #[link_name = "body"]
    safe static BODY: *const u8;
    #[link_name = "body_size"]
    pub safe static BODY_SIZE: usize;
    #[link_name = "depth"]
    pub safe static DEPTH: usize;
    safe fn json_record(id: c_long) -> *const u8;
    safe fn hl7_message(number: c_long) -> *const u8;
}

pub fn body() -> &'static [u8] {
    // SAFETY: `main` makes the body before any operation runs, and nothing changes it.
    unsafe { slice::from_raw_parts(BODY, BODY_SIZE) }
}

pub fn json(id: usize) -> Vec<u8> {
    // SAFETY: the text has that size, and is copied before the next is made.
    unsafe { slice::from_raw_parts(json_record(id as c_long), BODY_SIZE) }.to_vec()
}

pub fn hl7(number: usize) -> Vec<u8> {
    // SAFETY: as in `json`.
    unsafe { slice::from_raw_parts(hl7_message(number as c_long), BODY_SIZE) }.to_vec()
}

thread_local! {
    static DRIVER: RefCell<Driver> = RefCell::new(Driver::attach().expect("cannot attach"));
}

#[unsafe(no_mangle)]
extern "C" fn attach() {
    DRIVER.with(|_| ());
}

#[repr(C)]
struct Operation {
    name: *const c_char,
    call: Option<extern "C" fn()>,
    hooks: [Option<extern "C" fn()>; 3],
}

// SAFETY: its only pointer is to a constant.
unsafe impl Sync for Operation {}

macro_rules! operation {
    ($name:literal, $method:ident) => {{
        extern "C" fn call() {
            DRIVER
                .with_borrow_mut(Driver::$method)
                .expect("a call failed");
        }
        Operation {
            name: CStr::as_ptr($name),
            call: Some(call),
            hooks: [None; 3],
        }
    }};
}

#[unsafe(export_name = "operations")]
static OPERATIONS: [Operation; 14] = [
    operation!(c"enqueue", enqueue),
    operation!(c"enqueue-volatile", enqueue_volatile),
    operation!(c"dequeue", dequeue),
    operation!(c"transaction", transaction),
    operation!(c"fill-plain", enqueue_batch),
    operation!(c"dequeue-batch", dequeue_batch),
    operation!(c"sequence", sequence),
    operation!(c"publish-one", publish_one),
    operation!(c"publish-records", publish_records),
    operation!(c"replay", replay),
    operation!(c"query-all", query_all),
    operation!(c"query-ordered", query_ordered),
    operation!(c"query-by-filter", query_by_filter),
    Operation {
        name: ptr::null(),
        call: None,
        hooks: [None; 3],
    },
];
