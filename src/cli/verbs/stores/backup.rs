use std::collections::BTreeSet;

use atmiq_store::{BackupFile, BackupWriter, Contents, StoreError, disk::Partial};

use crate::cli::{prelude::*, support::partial_file};

/// Save the store of a running daemon in a new file
///
/// The file holds all that was committed at one moment, and the daemon goes on serving.
/// It is a SQLite database, whichever kind the store is, and gets its name only once it has been
/// synced and verified. It needs the permission `administer = ["*"]`.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq backup /var/backups/atmiq-$(date +%F).db
  ATMIQ_ADDR=tls://queues1:7433 atmiq backup queues1.db --json")]
pub struct Args {
    /// The file to make, which must not exist
    file: PathBuf,
    /// Leave out messages and topic entries that are damaged in the store, rather than fail
    #[arg(long)]
    skip_damaged: bool,
    #[command(flatten)]
    form: Form,
}

pub fn run(args: Args) -> Result {
    if args.file == Path::new("-") {
        return Err(Failure::usage(
            "a backup is a database, and cannot go to a stream; name a file",
        ));
    }
    let file = args.file.display();
    let (contents, left_out) = save(&args).map_err(|failure| Failure {
        message: format!("cannot back up to {file}: {}", failure.message),
        ..failure
    })?;
    for what in left_out {
        eprintln!("atmiq: left out {what}, which is damaged");
    }
    let text = format!("saved and verified {file}\n{}", describe(&contents));
    args.form.print(&to_json(&args.file, &contents), &text)
}

fn save(args: &Args) -> Result<(Contents, BTreeSet<String>)> {
    let partial = partial_file::create(&args.file)?;
    let left_out = fetch(&mut Client::connect()?, &partial, args.skip_damaged)?;
    let contents = partial.publish(|partial| -> Result<_> {
        let file = BackupFile::open(partial.disk.clone(), &partial.path);
        let contents = file.and_then(|file| verify(&file));
        Ok(contents.map_err(|cause| format!("what was written does not read back: {cause}"))?)
    })?;
    Ok((contents, left_out))
}

/// Names what was left out.
fn fetch(client: &mut Client, file: &Partial, skips: bool) -> Result<BTreeSet<String>> {
    // A backup changes nothing, so no outcome is unknown.
    let from_daemon = |cause: atmiq::Error| match cause.kind() {
        ErrorKind::NoDaemon => cause.into(),
        ErrorKind::DaemonLost => Failure::new("the daemon died or stopped answering"),
        _ => Failure::new(cause),
    };
    let from_writer = |cause| match cause {
        StoreError::Damaged(cause) => Failure::new(format!("the store is damaged: {cause}")),
        StoreError::Sqlite(cause) => Failure::new(format!("cannot write the file: {cause}")),
        cause => Failure::new(cause),
    };
    let mut backup = client.admin().begin_backup().map_err(from_daemon)?;
    let mut writer = BackupWriter::create(file, backup.format, skips).map_err(from_writer)?;
    let bar = progress::of_bytes("saving", backup.size);
    while let Some(part) = backup.next_part().map_err(from_daemon)? {
        writer.add(&part).map_err(from_writer)?;
        bar.inc(part.len() as u64);
    }
    writer.finish(backup.taken_at).map_err(from_writer)
}

pub fn verify(file: &BackupFile) -> Result<Contents, StoreError> {
    let bar = progress::of_bytes("verifying", Some(file.size()));
    file.verify(&mut |bytes| bar.inc(bytes))
}

pub fn describe(contents: &Contents) -> String {
    let lines = [
        ("store", hex::encode(contents.store.0)),
        ("taken at", contents.taken_at.to_utc()),
        ("size", table::size(contents.bytes)),
        ("messages", contents.messages.to_string()),
        ("topic entries", contents.entries.to_string()),
        ("keyed records and unique ids", contents.records.to_string()),
        ("prepared branches", contents.prepared.len().to_string()),
        ("decisions", contents.decisions.to_string()),
    ];
    let damage = (contents.left_out > 0).then(|| ("left out", contents.left_out.to_string()));
    let lines = lines.into_iter().chain(damage);
    String::from_iter(lines.map(|(name, value)| format!("  {name:19}{value}\n")))
}

pub fn to_json(file: &Path, contents: &Contents) -> serde_json::Value {
    json!({
        "file": file.to_string_lossy(),
        "store": hex::encode(contents.store.0),
        "taken_at": contents.taken_at.to_utc(),
        "bytes": contents.bytes,
        "messages": contents.messages,
        "entries": contents.entries,
        "records": contents.records,
        "prepared": contents.prepared,
        "decisions": contents.decisions,
        "left_out": contents.left_out,
    })
}
