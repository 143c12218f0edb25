//! Access rules in a real daemon, against real other users. `ctests/access.c` has those of the
//! calls that only C has: services, feeds, XA and the Broker.

mod attaching;
mod namespaces;
mod network;
mod operating;
mod queues;
mod sequencers;
mod topics;
mod transactions;

use std::{fmt::Debug, fs, os::unix::fs::PermissionsExt};

use atmiq::{Client, Dequeue, ErrorKind, NewMessage, Stream, StreamOptions};

use crate::common::{Site, queues::queue, succeeds, topics::options, wait_until};

#[derive(Clone, Copy)]
struct User {
    uid: u32,
    gid: u32,
    groups: &'static [u32],
}

const ALICE: User = User::numbered(61001);
const BOB: User = User::numbered(61002);
const CAROL: User = User::numbered(61003);

impl User {
    const fn numbered(uid: u32) -> Self {
        Self {
            uid,
            gid: uid,
            groups: &[],
        }
    }

    fn acts<T>(self, action: impl FnOnce() -> T) -> T {
        self.take_this_thread();
        let result = action();
        Self::numbered(0).take_this_thread();
        result
    }

    /// The system calls change one thread, where libc's functions change them all.
    fn take_this_thread(self) {
        // SAFETY: the list of groups has the length that is given.
        let codes = unsafe {
            [
                libc::syscall(libc::SYS_setresuid, -1, 0, -1),
                libc::syscall(libc::SYS_setgroups, self.groups.len(), self.groups.as_ptr()),
                libc::syscall(libc::SYS_setresgid, -1, self.gid, -1),
                libc::syscall(libc::SYS_setresuid, -1, self.uid, -1),
            ]
        };
        assert_eq!(codes, [0; 4], "only root can act as another user");
    }

    fn client(self, site: &Site) -> Client {
        self.acts(|| site.client())
    }

    fn stream(self, site: &Site) -> Stream {
        self.acts(|| site.stream())
    }

    fn log_on(self, site: &Site, name: &str) -> atmiq::Result<Stream> {
        let options: StreamOptions = options(site.address(), Some(name));
        self.acts(|| Stream::open(options))
    }

    /// A rule for this user.
    fn may(self, grants: &str) -> String {
        format!("[[allow]]\nwho = ['user:{}']\n{grants}\n", self.uid)
    }
}

/// A running daemon with this configuration, which other users can reach.
fn shared_site(config: &str) -> Site {
    let site = Site::configured(config);
    fs::set_permissions(site.path(""), fs::Permissions::from_mode(0o711)).unwrap();
    site
}

fn reload(site: &Site, config: &str) {
    fs::write(site.path("atmiq.toml"), config).unwrap();
    succeeds(site.run(&["reload"], b""));
}

fn put(client: &mut Client, name: &str) -> atmiq::Result<atmiq::Enqueued> {
    client.enqueue(&queue(name), NewMessage::new("body"))
}

fn get(client: &mut Client, name: &str) -> atmiq::Result<atmiq::Message> {
    client.dequeue(&queue(name), Dequeue::default())
}

#[track_caller]
fn refused<T>(result: atmiq::Result<T>, lack: &str) {
    let error = result.err().expect("it was allowed");
    assert_eq!(error.kind(), ErrorKind::PermissionDenied, "{error}");
    assert!(error.to_string().contains(lack), "{error}");
}

#[track_caller]
fn fails_as<T: Debug>(result: atmiq::Result<T>, kind: ErrorKind) {
    assert_eq!(result.unwrap_err().kind(), kind);
}
