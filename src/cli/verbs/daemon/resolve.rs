mod registration;

use std::time::Duration;

use atmiq_client::{self as client};
use atmiq_engine::config::{LogFormat, parse_duration};
use atmiq_proto::model::Name;
use nix::sys::signal::{SigSet, Signal};

use crate::cli::Failure;

/// Finish branches in doubt in one resource or node. The daemon runs this itself
#[derive(clap::Args)]
pub struct Args {
    resource: Name,
    #[arg(long, value_parser = parse_duration)]
    interval: Duration,
    #[arg(long, default_value = "text")]
    log_format: LogFormat,
}

pub fn run(args: Args) -> Result<(), Failure> {
    // A signal to the whole group stops the daemon, and this then closes its resource properly.
    let ignored: SigSet = Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP;
    ignored.thread_set_mask().map_err(Failure::new)?;
    crate::cli::support::logging::start(args.log_format)?;
    Ok(client::resolve(args.resource, args.interval)?)
}
