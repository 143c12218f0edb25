//! The log of the daemon and its resolvers.

use std::{
    io::IsTerminal,
    sync::atomic::{AtomicBool, Ordering},
};

use atmiq_engine::config::LogFormat;

use crate::cli::prelude::*;

static IS_JSON: AtomicBool = AtomicBool::new(false);

pub fn start(format: LogFormat) -> Result {
    let chosen = std::env::var("ATMIQ_LOG").unwrap_or_default();
    let level: tracing::Level = match chosen.trim() {
        "" => tracing::Level::INFO,
        word => (word.parse())
            .map_err(|_| format!("ATMIQ_LOG is {word:?}; write error, warn, info or debug"))?,
    };
    let log = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    match format {
        LogFormat::Text => log.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
    IS_JSON.store(format == LogFormat::Json, Ordering::Relaxed);
    Ok(())
}

/// A program that reads the log as JSON needs the last line most.
pub fn last_words(message: &str) {
    if IS_JSON.load(Ordering::Relaxed) {
        return tracing::error!("{message}");
    }
    let lines: Vec<_> = message.split('\n').map(super::table::escape).collect();
    eprintln!("atmiq: {}", lines.join("\n"));
}
