use std::{
    fs::{self, File},
    io::{IsTerminal, Read, Write},
    os::unix::fs::{MetadataExt, fchown},
};

use atmiq_client::transport::Password;
use atmiq_engine::config::Passwords;
use atmiq_proto::format::text::TextFile;
use tempfile::NamedTempFile;

use crate::cli::prelude::*;

/// More than the longest password takes in any encoding.
const MAX_INPUT: u64 = 8192;

/// Set a network user's password in a file of hashes, or remove the user
///
/// It asks for the password on a terminal, and otherwise reads the first line of standard input.
/// The daemon sees the change at `atmiq reload`.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  atmiq passwd /etc/atmiq/passwords billing")]
pub struct Args {
    /// The file that `passwords` names in the configuration; made if it is not there
    file: PathBuf,
    /// The name to log on under
    #[arg(value_parser = Passwords::user_name)]
    user: Name,
    /// Remove the user
    #[arg(long)]
    delete: bool,
    #[command(flatten)]
    form: Form,
}

pub fn run(args: Args) -> Result {
    let (file, user, delete) = (args.file, args.user, args.delete);
    let mut entry = match delete {
        true => None,
        false => Some(format!("{user}:{}", Passwords::hash(&ask()?.0)?)),
    };
    let failed = Failure::cannot("change", &file);
    // A link stays a link.
    let path = fs::canonicalize(&file)
        .or_else(|_| std::path::absolute(&file))
        .map_err(failed)?;
    // The file itself is replaced, so two commands take turns by its folder.
    let folder = File::open(path.parent().unwrap_or(&path)).map_err(failed)?;
    folder.lock().map_err(failed)?;
    let old = match path.exists() {
        true => TextFile::read(&path)?,
        false => TextFile::default(),
    };
    let is_known = Passwords::parse(&old)?.knows(&user);
    if delete && !is_known {
        fail!("{} has no user {user}", file.display());
    }
    let keep = |line: &str| match Passwords::entry(line) {
        Some((name, _)) if name == user.as_str() => entry.take(),
        _ => Some(line.to_owned()),
    };
    let mut lines: Vec<_> = old.text.lines().filter_map(keep).collect();
    lines.extend(entry);
    let text: String = lines.into_iter().map(|line| line + "\n").collect();
    replace(&path, &text).map_err(failed)?;
    folder.sync_all().map_err(failed)?;
    let done = match (delete, is_known) {
        (true, _) => "removed",
        (false, true) => "changed",
        (false, false) => "added",
    };
    args.form.print(&json!({ "user": user, "done": done }), "")
}

fn ask() -> Result<Password> {
    let failed = |cause| Failure::new(format!("cannot read the password: {cause}"));
    let password = if io::stdin().is_terminal() {
        let typed = rpassword::prompt_password("Password: ").map_err(failed)?;
        if typed != rpassword::prompt_password("Again: ").map_err(failed)? {
            fail!("the two differ; nothing was changed");
        }
        Password(typed.into())
    } else {
        let mut bytes = Vec::new();
        (io::stdin().take(MAX_INPUT).read_to_end(&mut bytes)).map_err(failed)?;
        Password::from_text(&bytes)
    };
    password.check()?;
    Ok(password)
}

/// In one step, and with the old file's owner and mode, so that the daemon can still read it.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    if let Ok(old) = fs::metadata(path) {
        fchown(&draft, Some(old.uid()), Some(old.gid()))?;
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    Ok(draft.into_temp_path().persist(path)?)
}
