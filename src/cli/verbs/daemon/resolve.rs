mod registration;

use atmiq_engine::config::LogFormat;
use nix::sys::signal::{SigSet, Signal};

use crate::cli::{prelude::*, support::logging};

/// Finish branches in doubt in one resource or node. The daemon runs this itself
#[derive(clap::Args)]
pub struct Args {
    resource: Name,
    #[arg(long, value_parser = parse_duration)]
    interval: Duration,
    #[arg(long, default_value = "text")]
    log_format: LogFormat,
}

pub fn run(args: Args) -> Result {
    // A signal to the whole group stops the daemon, and this then closes its resource properly.
    let ignored: SigSet = Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP;
    ignored.thread_set_mask()?;
    logging::start(args.log_format)?;
    Ok(atmiq_client::resolve(args.resource, args.interval)?)
}
