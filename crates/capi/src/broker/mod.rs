//! The webMethods Broker client calls of `aweb.h`.

#![allow(non_snake_case, reason = "the names are the Broker API's")]

mod callbacks;
mod client;
mod codes;
mod date;
mod descriptor;
mod dispatch;
mod error;
mod event;
mod field;
mod field_generic;
mod field_get;
mod field_get_sequence;
mod field_set;
mod field_set_sequence;
mod field_values;
mod filter;
mod handles;
mod long;
mod pointers;
mod receive;
mod reply;
mod request;
mod send;
mod state;
mod subscribe;
mod thread;
mod transaction;
mod twins;
mod type_codes;
mod typedef;
mod types;
