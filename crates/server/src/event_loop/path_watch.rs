//! Hearing from the kernel that a file has changed, or that its path may lead elsewhere.

use std::{
    collections::BTreeSet,
    fs::File,
    io,
    path::{self, PathBuf},
};

use nix::sys::{
    epoll::{Epoll, EpollEvent, EpollFlags},
    inotify::{AddWatchFlags as Flags, InitFlags, Inotify},
};

const OF_FOLDER: Flags = (Flags::IN_MOVE_SELF.union(Flags::IN_DELETE_SELF))
    .union(Flags::IN_DONT_FOLLOW)
    // The daemon's own writes must not each make an event.
    .union(Flags::IN_ONESHOT);

/// Removing a file that is open changes only its count of links.
const OF_FILE: Flags = OF_FOLDER.union(Flags::IN_ATTRIB).union(Flags::IN_MODIFY);

/// As in the kernel.
const MAX_LINKS_PER_PATH: usize = 40;

pub(super) struct PathWatch {
    paths: Vec<PathBuf>,
    inotify: Inotify,
    /// A mount can hide a file without touching it.
    _mounts: File,
}

impl PathWatch {
    /// `epoll` reports each change under `key`.
    pub fn new(paths: Vec<PathBuf>, epoll: &Epoll, key: u64) -> io::Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?;
        let mounts = File::open("/proc/self/mountinfo")?;
        epoll.add(&inotify, EpollEvent::new(EpollFlags::EPOLLIN, key))?;
        epoll.add(&mounts, EpollEvent::new(EpollFlags::EPOLLPRI, key))?;
        Ok(Self {
            paths,
            inotify,
            _mounts: mounts,
        })
    }

    /// Watches each file, folder and link on the way for its next change. It passes over those
    /// that are missing.
    pub fn arm(&self) -> io::Result<()> {
        let (mut paths, mut seen) = (self.paths.clone(), BTreeSet::new());
        let mut links_left = MAX_LINKS_PER_PATH * paths.len();
        while let Some(path) = paths.pop() {
            for step in path::absolute(path)?.ancestors() {
                if !seen.insert(step.to_owned()) {
                    break;
                }
                let found = match step.symlink_metadata() {
                    Err(cause) if cause.kind() == io::ErrorKind::NotFound => continue,
                    found => found?,
                };
                let flags = if found.is_dir() { OF_FOLDER } else { OF_FILE };
                self.inotify.add_watch(step, flags)?;
                if found.is_symlink() {
                    links_left = links_left.checked_sub(1).ok_or(nix::Error::ELOOP)?;
                    paths.push(step.with_file_name(step.read_link()?));
                }
            }
        }
        Ok(())
    }

    pub fn clear(&self) {
        while self.inotify.read_events().is_ok() {}
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink, path::Path};

    use nix::sys::epoll::EpollCreateFlags;

    use super::*;

    /// `a/link/db` is watched, and is `b/data/db`.
    fn is_noticed(change: impl FnOnce(&dyn Fn(&str) -> PathBuf) -> io::Result<()>) -> bool {
        let root = tempfile::tempdir().unwrap();
        let at = |name: &str| root.path().join(name);
        fs::create_dir_all(at("b/data")).unwrap();
        fs::create_dir(at("a")).unwrap();
        symlink(Path::new("../b/data"), at("a/link")).unwrap();
        fs::write(at("other"), "").unwrap();
        let _held = File::create(at("b/data/db")).unwrap();
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC).unwrap();
        let watch = PathWatch::new(vec![at("a/link/db"), at("a/missing")], &epoll, 0).unwrap();
        watch.arm().unwrap();
        change(&at).unwrap();
        watch.inotify.read_events().is_ok()
    }

    #[test]
    fn every_change_on_the_way_to_a_file_is_noticed() {
        for name in ["a", "a/link", "b", "b/data", "b/data/db"] {
            assert!(is_noticed(|at| fs::rename(at(name), at("away"))), "{name}");
        }
        for name in ["a/link", "b/data/db"] {
            assert!(is_noticed(|at| fs::remove_file(at(name))), "{name}");
            assert!(is_noticed(|at| fs::rename(at("other"), at(name))), "{name}");
        }
        assert!(is_noticed(|at| fs::write(at("b/data/db"), "new")));
    }

    #[test]
    fn a_neighbour_wakes_nobody() {
        assert!(!is_noticed(|at| {
            fs::write(at("b/data/log"), "line")?;
            fs::remove_file(at("other"))
        }));
    }
}
