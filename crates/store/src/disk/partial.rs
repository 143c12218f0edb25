//! A file that gets its name only when it is whole, and is otherwise removed.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{Disk, File, Mode};

pub struct Partial {
    pub disk: Arc<dyn Disk>,
    pub path: PathBuf,
    target: PathBuf,
    file: Box<dyn File>,
}

pub(super) fn taken() -> io::Error {
    io::Error::new(
        ErrorKind::AlreadyExists,
        "it exists already; choose another name",
    )
}

impl Partial {
    pub fn create(disk: Arc<dyn Disk>, target: &Path) -> io::Result<Self> {
        let target = std::path::absolute(target)?;
        if disk.len(&target)?.is_some() {
            return Err(taken());
        }
        let path = target.with_added_extension(format!("{}.partial", std::process::id()));
        Self::at(disk, path, target, Mode::New)
    }

    /// For a caller that has `path` to itself.
    pub(crate) fn at(
        disk: Arc<dyn Disk>,
        path: PathBuf,
        target: PathBuf,
        mode: Mode,
    ) -> io::Result<Self> {
        let file = disk.open(&path, mode)?;
        Ok(Self {
            disk,
            path,
            target,
            file,
        })
    }

    /// Syncs it, and names it if it passes `check`. That reads from the disk and not from the page
    /// cache, where the file system allows it.
    pub fn publish<T, E: From<io::Error>>(
        self,
        check: impl FnOnce(&Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.file.sync()?;
        self.file.forget_cached();
        let checked = check(&self)?;
        self.disk.rename(&self.path, &self.target)?;
        self.disk.sync_folder_of(&self.target)?;
        Ok(checked)
    }
}

impl io::Write for Partial {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write_at(bytes, self.file.len()?)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        _ = self.disk.remove(&self.path);
    }
}
