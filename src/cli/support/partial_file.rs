//! A file that gets its name only when it is whole, and is otherwise removed.

use std::{
    fs::{self, File, OpenOptions},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    thread,
};

use nix::{
    fcntl::{PosixFadviseAdvice, posix_fadvise},
    sys::signal::{Signal, raise},
};

use super::signals::endings;

pub struct Partial {
    pub file: File,
    pub path: PathBuf,
    target: PathBuf,
}

impl Partial {
    /// Call it before starting any thread, which would take the signals that end the process.
    pub fn create(target: &Path) -> io::Result<Self> {
        refuse_if_taken(target)?;
        let target = std::path::absolute(target)?;
        let path = target.with_added_extension(format!("{}.partial", std::process::id()));
        // A write past the file size limit should fail as a full disk does.
        let endings = endings();
        (endings | Signal::SIGXFSZ).thread_block()?;
        let mut options = OpenOptions::new();
        let file = options.write(true).create_new(true).mode(0o600).open(&path);
        let partial = Self {
            file: file?,
            path: path.clone(),
            target,
        };
        thread::Builder::new().spawn(move || {
            if let Ok(signal) = endings.wait() {
                let _ = fs::remove_file(path);
                let _ = endings.thread_unblock().and_then(|()| raise(signal));
            }
        })?;
        Ok(partial)
    }

    /// What is read afterwards comes from the disk, where the file system allows that.
    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_all()?;
        let _ = posix_fadvise(&self.file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
        Ok(())
    }

    pub fn publish(self) -> io::Result<()> {
        // Unlike a rename, a link fails if the name has been taken meanwhile. Not every file
        // system has links.
        if fs::hard_link(&self.path, &self.target).is_err() {
            refuse_if_taken(&self.target)?;
            fs::rename(&self.path, &self.target)?;
        }
        let folder = self.target.with_file_name("");
        drop(self);
        File::open(folder)?.sync_all()
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn refuse_if_taken(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(_) => Err(io::Error::other("it exists already; choose another name")),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(cause) => Err(cause),
    }
}
