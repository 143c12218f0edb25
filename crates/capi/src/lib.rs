//! The C entry points: thin exports over the safe client.
//!
//! Doc comments on public items here become the comments of the C headers.

#![allow(unsafe_code, reason = "C callers pass raw pointers")]
#![allow(
    non_camel_case_types,
    non_upper_case_globals,
    clippy::upper_case_acronyms
)]
#![allow(clippy::missing_safety_doc, reason = "stated once, in `pointer`")]

/// The name of the constant, among those listed, that has a value.
macro_rules! name_of {
    ($value:expr; $($name:ident)*) => {
        match $value {
            $($name => stringify!($name),)*
            _ => "unknown error",
        }
    };
}

mod boundary;
mod broker;
mod context;
mod native;
mod participant;
mod pointer;
mod registration;
mod settings;
mod thread;
mod ubf;
mod xatmi;
