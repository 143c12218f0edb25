use atmiq_engine::config::{LogFormat, StoreUrl};
use atmiq_server::StoreLocation;
use atmiq_store::{self as store, Purpose};

use crate::cli::{
    prelude::*,
    support::{
        logging,
        store::{OpenStore, postgres_home},
    },
};

const UNFINISHED: &str = "it is a copy that was not finished";

/// Copy a store that no daemon is using between SQLite and PostgreSQL
///
/// The copy keeps the store's id and its prepared branches, and is read back and compared.
/// The original keeps all its data, but is sealed so that no daemon serves it again.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq copy /var/lib/atmiq postgres://atmiq@db1,db2/queues
  atmiq copy postgres://atmiq@db1,db2/queues /var/lib/atmiq-new")]
pub struct Args {
    /// A data folder, or a PostgreSQL URL
    from: String,
    /// A folder or a URL's schema that is missing or empty
    to: String,
    #[command(flatten)]
    form: Form,
}

fn home(text: &str) -> Result<StoreLocation> {
    match StoreUrl::is_one(text) {
        true => postgres_home(text),
        false => Ok(StoreLocation::Folder(std::path::absolute(text)?)),
    }
}

pub fn run(args: Args) -> Result {
    logging::start(LogFormat::Text)?;
    let (from, to) = (home(&args.from)?, home(&args.to)?);
    let mut source = OpenStore::open(&from, Purpose::CopyFrom)
        .map_err(|cause| format!("cannot copy from {from}: {cause}"))?;
    let mut target = OpenStore::open(&to, Purpose::CopyTo(UNFINISHED))
        .map_err(|cause| format!("cannot copy to {to}: {cause}"))?;

    let bar = progress::of_bytes("copying", None);
    let copied = store::copy(source.store(), target.store(), &mut |at| {
        if at.is_verifying {
            bar.set_message("verifying");
        }
        bar.set_position(at.bytes);
    });
    drop(bar);
    let copied = copied.map_err(|cause| {
        format!(
            "the copy failed: {cause}. {from} can still be served; remove {to} before another try"
        )
    })?;
    // In this order there is no moment at which both can be served.
    let moved = format!(
        "it was copied to {to}, and serving both would deliver messages twice and end \
         transactions wrongly"
    );
    // If a daemon has taken the source meanwhile, the copy is out of date.
    source.set_seal(Some(&moved)).map_err(|cause| {
        format!(
            "cannot seal {from}: {cause}. Never serve the copy: remove {to}, and lift the \
             source's seal if it has one"
        )
    })?;
    target.set_seal(None).map_err(|cause| {
        format!(
            "the copy is complete and {from} is sealed, but {to} may be sealed too; lift its \
             seal: {cause}"
        )
    })?;
    // A failure leaves only a log for the next start to read.
    let _ = target.store().close(0);
    let facts = json!({
        "from": from.to_string(),
        "to": to.to_string(),
        "messages": copied.messages,
        "entries": copied.entries,
        "branches": copied.branches,
        "bytes": copied.bytes,
    });
    let (messages, entries, branches) = (copied.messages, copied.entries, copied.branches);
    let size = table::size(copied.bytes);
    let held =
        format!("{messages} messages, {entries} topic entries and {branches} branches ({size})");
    let text = format!("copied and verified {held}\n{from} is sealed; serve {to}\n");
    args.form.print(&facts, &text)
}
