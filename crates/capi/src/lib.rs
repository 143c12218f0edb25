//! The C entry points. They turn pointers into values and errors into codes, and own the buffers
//! and per-thread state that C programs see.
//!
//! It may use `atmiq_client`, where the rules are, and `atmiq_proto`. So the C libraries cannot
//! contain SQLite.
//!
//! Doc comments on public items here become the comments of the C headers.

#![allow(unsafe_code, reason = "C callers pass raw pointers")]
#![allow(
    non_camel_case_types,
    non_upper_case_globals,
    clippy::upper_case_acronyms
)]
#![allow(clippy::missing_safety_doc, reason = "stated once, in `pointer`")]

/// Exports that are one expression, which needs only the common contract. The header generator
/// reads these too, by their layout: `fn` is indented once, and the block ends with a line of `}`.
macro_rules! exports {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)?
        = $body:expr;)*) => {$(
        $(#[$doc])*
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, clippy::macro_metavars_in_unsafe, reason = "not all take pointers")]
        pub unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            // SAFETY: by the contract in `pointer`, and for UBF that in `ubf::arguments`.
            unsafe { $body }
        }
    )*};
}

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
