use std::{fs, sync::Arc};

use atmiq_client::rebase_bookmarks;
use atmiq_engine::config::StoreUrl;
use atmiq_proto::model::StoreId;
use atmiq_server::{Folder, StoreLocation};
use atmiq_store::{self as store, BackupFile, Contents, Purpose, StoreError, disk::RealDisk};
use nix::sys::signal::{SigSet, Signal};

use super::backup;
use crate::cli::{
    prelude::*,
    support::store::{OpenStore, is_vacant, postgres_home},
};

const UNFINISHED: &str = "it is a restore that was not finished";

/// Make a new store from a backup
///
/// The file is verified first, and an existing store is never overwritten. The new store has an
/// id of its own, so that no message id or XID is given twice. Run it as the daemon's user.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq restore monday.db --check
  atmiq restore monday.db --data /var/lib/atmiq
  atmiq restore monday.db --store postgres://atmiq@db1,db2/queues")]
pub struct Args {
    /// A file that `atmiq backup` made
    file: PathBuf,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    form: Form,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Target {
    /// Make the store in this folder, which must be missing or empty
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Make it in PostgreSQL, in a schema that is missing or empty
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// Only verify the file, and say what it holds
    #[arg(long)]
    check: bool,
}

impl Target {
    fn home(&self) -> Result<Option<StoreLocation>> {
        match (&self.data, &self.store) {
            (Some(data), _) if StoreUrl::is_one(&data.to_string_lossy()) => {
                Err(Failure::usage("--data is a folder; give a URL as --store"))
            }
            (Some(data), _) => Ok(Some(StoreLocation::Folder(std::path::absolute(data)?))),
            (None, url) => url.as_deref().map(postgres_home).transpose(),
        }
    }
}

pub fn run(args: Args) -> Result {
    let (name, home) = (args.file.display(), args.target.home()?);
    // Verifying may take long, and this is known at once.
    if let Some(StoreLocation::Folder(path)) = &home {
        let refuse = Failure::cannot("restore to", path);
        let taken = || io::Error::other("it is not empty, and a store is never overwritten");
        (is_vacant(path).and_then(|is| is.then_some(()).ok_or_else(taken))).map_err(refuse)?;
    }
    let unfit = Failure::cannot::<StoreError>("restore", &args.file);
    if !(args.file.metadata().map_err(|cause| unfit(cause.into()))?).is_file() {
        fail!("cannot restore {name}: it is not a regular file");
    }
    let file = BackupFile::open(Arc::new(RealDisk), &args.file).map_err(unfit)?;
    let contents = backup::verify(&file).map_err(unfit)?;
    let made = (home.as_ref()).map(|home| make(&file, &contents, home));
    let id = made.transpose()?.map(|id| hex::encode(id.0));

    let mut facts = backup::to_json(&args.file, &contents);
    facts["new_store"] = id.clone().into();
    let held = backup::describe(&contents);
    let text = match home.zip(id) {
        None => format!("verified {name}\n{held}"),
        Some((home, id)) => format!(
            "restored {name}\n{held}{home} is ready to serve, as store {id}\n{}",
            advice(&contents)
        ),
    };
    args.form.print(&facts, &text)
}

fn make(file: &BackupFile, contents: &Contents, home: &StoreLocation) -> Result<StoreId> {
    // A write past the file size limit should fail as a full disk does.
    (SigSet::from(Signal::SIGXFSZ).thread_block())?;
    let failed = |cause: String| Failure::new(format!("cannot restore to {home}: {cause}"));
    let open = || OpenStore::open(home, Purpose::CopyTo(UNFINISHED));
    match home {
        StoreLocation::Postgres(_) => {
            let target = open().map_err(|cause| failed(cause.to_string()))?;
            fill(file, contents, target)
                .map_err(|cause| failed(format!("{cause}; drop its schema before another try")))
        }
        StoreLocation::Folder(path) => {
            let missing: Vec<_> = path.ancestors().take_while(|up| !up.exists()).collect();
            let filled = open().and_then(|target| fill(file, contents, target));
            filled.map_err(|cause| match discard(path, &missing) {
                Ok(()) => failed(cause.to_string()),
                Err(_) => failed(format!("{cause}; look at the folder before another try")),
            })
        }
    }
}

fn fill(
    file: &BackupFile,
    contents: &Contents,
    mut target: OpenStore,
) -> Result<StoreId, StoreError> {
    let total = contents.messages + contents.entries + contents.records;
    let (bar, mut is_verifying) = (progress::counting("restoring", Some(total)), false);
    let mut show = |at: &store::Progress| {
        if at.is_verifying && !std::mem::replace(&mut is_verifying, true) {
            bar.set_message("comparing");
            bar.reset();
        }
        bar.set_position(at.messages + at.entries);
    };
    let id = store::restore(file, contents, target.store(), rebase_bookmarks, &mut show)?;
    target.set_seal(None)?;
    // A failure leaves only a log for the next start to read.
    let _ = target.store().close(0);
    Ok(id)
}

/// Removes what a failed restore has made, and `missing`, the folders that it made for that.
/// A daemon or another restore may have come first, so it goes by the lock and the seal.
fn discard(path: &Path, missing: &[&Path]) -> io::Result<()> {
    if !is_vacant(path)? {
        let folder = Folder::claim(path)?;
        match folder.check_seal() {
            Err(StoreError::Sealed { reason, .. }) if reason == UNFINISHED => {}
            _ if !folder.database().exists() => {}
            _ => return Err(io::ErrorKind::AlreadyExists.into()),
        }
        folder.remove_store()?;
    }
    missing.iter().for_each(|made| drop(fs::remove_dir(made)));
    Ok(())
}

fn advice(contents: &Contents) -> String {
    let old = hex::encode(contents.store.0);
    let mut text = format!(
        "\nThe resolvers carry out the decisions in the backup. In resources and nodes, end by \
         hand\nany other prepared branch whose global id begins with {old}.\n"
    );
    if !contents.prepared.is_empty() {
        text += "\nThese branches are prepared again. If a coordinator has finished one since the \
                 backup,\nend it the same way with `atmiq tx commit` or `atmiq tx rollback`:\n";
        text.extend(contents.prepared.iter().map(|xid| format!("  {xid}\n")));
    }
    text
}
