//! The webMethods Broker client calls of `aweb.h`. They turn pointers into values and errors into
//! codes; the rules are in [`atmiq_client::broker`].

#![allow(non_snake_case, reason = "the names are the Broker API's")]

#[macro_use]
mod macros;

mod callbacks;
mod client;
mod codes;
mod date;
mod descriptor;
mod error;
mod event;
mod field;
mod field_generic;
mod field_typed;
mod field_values;
mod filter;
mod handles;
mod long;
mod pointers;
mod receive;
mod reply;
mod send;
mod state;
mod subscribe;
mod transaction;
mod type_codes;
mod typedef;
mod types;

// What nearly every export uses.
use std::{
    ffi::{c_char, c_int, c_short, c_void},
    ptr::null_mut,
};

use atmiq_client::broker::LiveEvent;
use atmiq_proto::format::event::{Code, Event, TypeDef, Value, Verdict};

use self::{
    client::handle,
    event::{new_event, with_event},
    handles::Registry,
    pointers::*,
    types::*,
};
