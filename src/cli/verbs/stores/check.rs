use std::{
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
};

use atmiq_engine::config::StoreUrl;
use atmiq_server::Folder;
use atmiq_store::{
    self as store, Report, StoreError,
    disk::{Disk, RealDisk},
};

use crate::cli::prelude::*;

/// Examine a store that no daemon is using, and change nothing in it
///
/// It names each thing that is damaged, and exits with 1 if there is any.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq check --data /var/lib/atmiq
  atmiq check --data /var/lib/atmiq --salvage /var/lib/atmiq-new")]
pub struct Args {
    /// The store's folder
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    #[command(flatten)]
    form: Form,
    /// Also copy all that can be read to a new store in this folder, which must not exist
    #[arg(long, value_name = "NEW_DIR")]
    salvage: Option<PathBuf>,
}

pub fn run(args: Args) -> Result {
    if StoreUrl::is_one(&args.data.to_string_lossy()) {
        return Err(Failure::usage(
            "--data is a folder, and a URL cannot be checked",
        ));
    }
    let data = args.data.display();
    let cannot = Failure::cannot::<StoreError>("check", &args.data);
    let _locks = Folder::hold_to_read(&args.data).map_err(|cause| cannot(cause.into()))?;
    let database = Folder::database_in(&args.data);
    let report = match &args.salvage {
        None => store::check(&database).map_err(cannot)?,
        Some(target) => salvage(&database, target)
            .map_err(Failure::cannot(&format!("salvage {data} to"), target))?,
    };
    args.form.print(&report, &describe(&report))?;
    match (report.damage.is_empty(), &args.salvage) {
        (true, _) => Ok(()),
        (false, None) => {
            fail!("{data} is damaged; add --salvage NEW_DIR to copy all that can be read")
        }
        (false, Some(target)) => {
            let target = target.display();
            fail!("{data} is damaged; all that could be read is in {target}, ready to serve")
        }
    }
}

/// The new folder gets its name last, so that half a copy is never served.
fn salvage(database: &Path, target: &Path) -> Result<Report, StoreError> {
    let target: PathBuf = std::path::absolute(target)?.components().collect();
    let partial = target.with_added_extension("partial");
    if let Some(taken) = [&target, &partial].iter().find(|path| path.exists()) {
        return Err(io::Error::other(format!("{} exists already", taken.display())).into());
    }
    DirBuilder::new().mode(0o700).create(&partial)?;
    let report = store::salvage(database, &Folder::database_in(&partial)).inspect_err(|_| {
        let _ = fs::remove_dir_all(&partial);
    })?;
    RealDisk.rename(&partial, &target)?;
    RealDisk.sync_folder_of(&target)?;
    Ok(report)
}

fn describe(report: &Report) -> String {
    let rows = Vec::from_iter(report.rows.iter());
    let columns: &[Column<(&&str, &u64)>] = &[
        ("TABLE", |(table, _)| table.to_string()),
        ("SOUND ROWS", |(_, count)| count.to_string()),
    ];
    let mut text = table::render(&rows, columns) + "\n";
    for finding in &report.damage {
        text += &format!("damaged: {}: {}\n", finding.what, finding.problem);
    }
    if report.damage.is_empty() {
        text += "no damage found\n";
    }
    text
}
