use atmiq_client::{Client, transport::Address};
use atmiq_server::edge::console_link;
use serde_json::json;

use crate::cli::{Failure, Form};

/// Print a link to the web console, with its token
///
/// It works on the daemon's machine, for the daemon's own user and root.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  xdg-open \"$(atmiq console)\"")]
pub struct Args {
    #[command(flatten)]
    form: Form,
}

pub fn run(args: Args) -> Result<(), Failure> {
    // A daemon that has crashed leaves a link that leads nowhere.
    Client::connect()?;
    let addresses = Address::from_environment()?;
    let found = addresses
        .iter()
        .map(console_link)
        .reduce(|first, next| first.or(next));
    let link = found
        .unwrap_or(Err("ATMIQ_ADDR is empty".to_owned()))
        .map_err(Failure::new)?;
    let (url, token) = link.split_once("#token=").unwrap_or((&link, ""));
    let facts = json!({ "link": link, "url": url, "token": token });
    args.form.print(&facts, &format!("{link}\n"))
}
