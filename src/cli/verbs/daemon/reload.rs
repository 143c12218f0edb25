use crate::cli::prelude::*;

/// Have the daemon read its configuration and q.conf files again, as SIGHUP does
///
/// If a file has a mistake, this names it, and the old definitions stay in force.
/// Warnings go to standard error.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  $EDITOR atmiq.toml && atmiq reload")]
pub struct Args {
    #[command(flatten)]
    form: Form,
}

pub fn run(args: Args) -> Result {
    for warning in Client::connect()?.admin().reload()? {
        eprintln!("atmiq: warning: {}", table::escape(&warning));
    }
    args.form.print(&json!({ "reloaded": true }), "")
}
