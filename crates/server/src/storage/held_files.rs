//! Serving a SQLite store only while its files are where the next start will look for them.

use std::{
    cell::OnceCell,
    fs::{File, OpenOptions},
    io,
    os::{fd::AsRawFd, unix::fs::OpenOptionsExt},
    path::Path,
    rc::Rc,
};

use atmiq_client::transport::WatchedFile;
use atmiq_store::{FolderOwner, SqliteStore, StoreError};

use super::Folder;

pub struct HeldFiles {
    folder: Folder,
    /// The store's files as first opened. They stay open through a failure, since one that
    /// was removed exists nowhere else.
    files: OnceCell<Vec<(File, WatchedFile)>>,
}

impl HeldFiles {
    pub fn new(folder: Folder) -> Rc<Self> {
        let files = OnceCell::new();
        Rc::new(Self { folder, files })
    }

    /// After the first time, it opens those very files or none.
    pub fn open(self: &Rc<Self>) -> Result<SqliteStore, StoreError> {
        self.check()?;
        self.folder.check_seal()?;
        let store = SqliteStore::open(&self.folder.database())?;
        if self.files.get().is_none() {
            let files = store.files();
            let held: io::Result<_> = files.iter().map(|path| hold(path)).collect();
            let _ = self.files.set(held?);
        }
        store.watched(Rc::clone(self) as _)
    }

    pub fn places(&self) -> impl Iterator<Item = &WatchedFile> {
        let files = self.files.get().into_iter().flatten();
        (self.folder.places()).chain(files.map(|(_, place)| place))
    }

    /// How to save a database or large bodies that are no longer at their paths.
    fn rescue(&self) -> Option<String> {
        let [database, bodies] = self.files.get()?.first_chunk()?;
        database.1.loss().or(bodies.1.loss())?;
        let [database, bodies] = [database, bodies]
            .map(|(file, _)| format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()));
        Some(format!(
            ". Until it stops, its large bodies are at {bodies} and its database is at {database}"
        ))
    }
}

impl FolderOwner for HeldFiles {
    fn check(&self) -> Result<(), StoreError> {
        match self
            .places()
            .find_map(|place| Some((place.path().display(), place.loss()?)))
        {
            None => Ok(()),
            Some((path, fate)) => Err(StoreError::Gone(format!(
                "{path} was {fate}, so the daemon acknowledges nothing; put it back, or restart \
                 the daemon{}",
                self.rescue().unwrap_or_default()
            ))),
        }
    }

    fn seal(&self, reason: &str) -> io::Result<()> {
        self.folder.set_seal(Some(reason))
    }
}

/// With `O_PATH`, since closing any other descriptor of a file drops SQLite's locks on it.
fn hold(path: &Path) -> io::Result<(File, WatchedFile)> {
    let mut options = OpenOptions::new();
    let file = options.read(true).custom_flags(libc::O_PATH).open(path)?;
    let place = WatchedFile::new(path, &file.metadata()?);
    Ok((file, place))
}
