use atmiq_client::transport::Address;
use atmiq_server::edge::console_link;

use crate::cli::prelude::*;

/// Print a link to the web console, with its token
///
/// It works on the daemon's machine, for the daemon's own user and root.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  xdg-open \"$(atmiq console)\"")]
pub struct Args {
    #[command(flatten)]
    form: Form,
}

pub fn run(args: Args) -> Result {
    // A daemon that has crashed leaves a link that leads nowhere.
    Client::connect()?;
    let addresses = Address::from_environment()?;
    let found = addresses.iter().map(console_link).reduce(Result::or);
    let link = found.ok_or("ATMIQ_ADDR is empty")??;
    let (url, token) = link.split_once("#token=").unwrap_or((&link, ""));
    let facts = json!({ "link": link, "url": url, "token": token });
    args.form.print(&facts, &format!("{link}\n"))
}
