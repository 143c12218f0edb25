//! Noticing that a file has been removed or swapped.

use std::{
    fs::{self, Metadata},
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// A path, and the file that it led to. Keep that file open, or another may get its number.
pub struct WatchedFile {
    path: PathBuf,
    file: (u64, u64),
}

impl WatchedFile {
    pub fn new(path: &Path, file: &Metadata) -> Self {
        Self::of(path, (file.dev(), file.ino()))
    }

    /// By its device and inode.
    pub fn of(path: &Path, file: (u64, u64)) -> Self {
        let path = path.into();
        Self { path, file }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// What has become of the file, if the path no longer leads to it. Any other failure to look
    /// proves nothing.
    pub fn loss(&self) -> Option<&'static str> {
        match fs::metadata(&self.path) {
            Ok(found) => ((found.dev(), found.ino()) != self.file).then_some("replaced"),
            Err(cause) => matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
                .then_some("removed or moved"),
        }
    }
}
