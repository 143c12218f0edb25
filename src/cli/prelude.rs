//! What nearly every verb uses: the library's API, and the command's ways to report.

pub use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

pub use atmiq::*;
pub use atmiq_engine::config::parse_duration;
pub use atmiq_server::report::listings;
pub use serde_json::json;

pub(super) use super::failure::fail;
pub use super::{
    failure::{Failure, Result},
    support::{
        confirm::Confirmation,
        form::{Form, print},
        progress,
        table::{self, Column, counted},
    },
};
