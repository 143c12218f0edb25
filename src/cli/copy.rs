use std::{fs, io, path::Path, rc::Rc};

use atmiq_engine::config::{LogFormat, StoreUrl};
use atmiq_server::{Folder, StoreLocation};
use atmiq_store::{
    self as store, Candidate, Lease, PostgresStore, Progress, Purpose, SqliteStore, Store,
    StoreError,
};
use serde_json::json;

use super::{Failure, Form, logging, progress, table};

const UNFINISHED: &str = "it is a copy that was not finished";

/// Copy a store that no daemon is using between SQLite and PostgreSQL
///
/// The copy keeps the store's id and its prepared branches, and is read back and compared.
/// The original keeps all its data, but is sealed so that no daemon serves it again.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq copy /var/lib/atmiq postgres://atmiq@db1,db2/queues
  atmiq copy postgres://atmiq@db1,db2/queues /var/lib/atmiq-new")]
pub(super) struct Args {
    /// A data folder, or a PostgreSQL URL
    from: String,
    /// A folder or a URL's schema that is missing or empty
    to: String,
    #[command(flatten)]
    form: Form,
}

/// An open store that nobody else can use. The store closes first.
pub(super) enum Held {
    Sqlite(SqliteStore, Folder),
    Postgres {
        store: Box<PostgresStore>,
        _lease: Box<Lease>,
    },
}

impl Held {
    pub fn open(home: &StoreLocation, purpose: Purpose) -> Result<Self, StoreError> {
        let path = match home {
            StoreLocation::Folder(path) => path,
            StoreLocation::Postgres(url) => {
                let mut candidate =
                    Candidate::new(StoreUrl::clone(url), purpose, Rc::new(|| false))?;
                let lease = Box::new(candidate.await_turn()?);
                return Ok(Self::Postgres {
                    store: Box::new(lease.open()?),
                    _lease: lease,
                });
            }
        };
        let refuse = |cause| Err(io::Error::other(cause).into());
        let folder = match purpose {
            Purpose::CopyTo(_) if !is_vacant(path)? => return refuse("its folder is not empty"),
            Purpose::CopyTo(seal) => {
                let folder = Folder::claim(path)?;
                folder.set_seal(Some(seal)).map(|()| folder)?
            }
            _ if !Folder::database_in(path).exists() => return refuse("there is no such store"),
            _ => {
                let folder = Folder::claim(path)?;
                folder.check_seal().map(|()| folder)?
            }
        };
        let store = SqliteStore::open(&folder.database())?;
        Ok(Self::Sqlite(store, folder))
    }

    pub fn store(&mut self) -> &mut dyn Store {
        match self {
            Self::Sqlite(store, _) => store,
            Self::Postgres { store, .. } => &mut **store,
        }
    }

    pub fn set_seal(&mut self, seal: Option<&str>) -> Result<(), StoreError> {
        match self {
            Self::Sqlite(_, folder) => Ok(folder.set_seal(seal)?),
            Self::Postgres { store, .. } => store.set_seal(seal),
        }
    }
}

/// A disk of its own has `lost+found`.
pub(super) fn is_vacant(folder: &Path) -> io::Result<bool> {
    match fs::read_dir(folder) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(true),
        entries => Ok(entries?.all(|entry| entry.is_ok_and(|e| e.file_name() == "lost+found"))),
    }
}

fn home(text: &str) -> Result<StoreLocation, Failure> {
    match StoreUrl::is_one(text) {
        true => super::serve::postgres_home(text),
        false => Ok(StoreLocation::Folder(
            std::path::absolute(text).map_err(Failure::new)?,
        )),
    }
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    logging::start(LogFormat::Text)?;
    let (from, to) = (home(&args.from)?, home(&args.to)?);
    let mut source = Held::open(&from, Purpose::CopyFrom)
        .map_err(|cause| Failure::new(format!("cannot copy from {from}: {cause}")))?;
    let mut target = Held::open(&to, Purpose::CopyTo(UNFINISHED))
        .map_err(|cause| Failure::new(format!("cannot copy to {to}: {cause}")))?;

    let bar = progress::of_bytes("copying", None);
    let copied = store::copy(source.store(), target.store(), &mut |at| {
        if at.is_verifying {
            bar.set_message("verifying");
        }
        bar.set_position(at.bytes);
    });
    drop(bar);
    let copied = copied.map_err(|cause| {
        Failure::new(format!(
            "the copy failed: {cause}. {from} can still be served; remove {to} before another try"
        ))
    })?;
    // In this order there is no moment at which both can be served.
    let moved = format!(
        "it was copied to {to}, and serving both would deliver messages twice and end \
         transactions wrongly"
    );
    // If a daemon has taken the source meanwhile, the copy is out of date.
    source.set_seal(Some(&moved)).map_err(|cause| {
        Failure::new(format!(
            "cannot seal {from}: {cause}. Never serve the copy: remove {to}, and lift the \
             source's seal if it has one"
        ))
    })?;
    target.set_seal(None).map_err(|cause| {
        Failure::new(format!(
            "the copy is complete and {from} is sealed, but {to} may be sealed too; lift its \
             seal: {cause}"
        ))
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
    let held = describe(&copied);
    let text = format!("copied and verified {held}\n{from} is sealed; serve {to}\n");
    args.form.print(&facts, &text)
}

fn describe(progress: &Progress) -> String {
    format!(
        "{} messages, {} topic entries and {} branches ({})",
        progress.messages,
        progress.entries,
        progress.branches,
        table::size(progress.bytes)
    )
}
