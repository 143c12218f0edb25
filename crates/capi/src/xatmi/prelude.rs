//! What nearly every file of exports uses.

pub(super) use std::{
    ffi::{c_char, c_int, c_long, c_ulong, c_void},
    ptr::null_mut,
};

pub(super) use atmiq_client::xatmi::Context;
pub(super) use atmiq_proto::model::{Dialect, Error, ErrorKind, Result};

pub(super) use super::{
    constants::*,
    dialect_of_program,
    errors::{TpError, TpResult, export, status},
    types::*,
};
pub(super) use crate::{
    context::with_context,
    pointer::{self, invalid},
};
