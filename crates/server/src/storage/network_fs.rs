//! Refusing a network file system, whose locks, shared memory and syncs SQLite cannot rely on.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

use nix::sys::{
    stat::{major, minor},
    statfs::statfs,
};

/// By the type that statfs(2) gives.
const IN_KERNEL: [(u32, &str); 11] = [
    (0x0000_6969, "NFS"),
    (0x0000_517b, "SMB"),
    (0xff53_4d42, "SMB"),
    (0xfe53_4d42, "SMB"),
    (0x00c3_6400, "CephFS"),
    (0x5346_414f, "AFS"),
    (0x6b41_4653, "AFS"),
    (0x7375_7245, "Coda"),
    (0x0bd0_0bd0, "Lustre"),
    (0x1983_0326, "BeeGFS"),
    (0x2003_0528, "OrangeFS"),
];

/// By their names in the table of mounts, since local ones use FUSE too.
const OVER_FUSE: [&str; 15] = [
    "blobfuse",
    "blobfuse2",
    "ceph-fuse",
    "curlftpfs",
    "gcsfuse",
    "glusterfs",
    "goofys",
    "gvfsd-fuse",
    "juicefs",
    "mfs",
    "mountpoint-s3",
    "rclone",
    "s3fs",
    "seaweedfs",
    "sshfs",
];

/// Judges the nearest folder above `path` if that is yet to be made.
pub(super) fn check_is_local(path: &Path) -> io::Result<()> {
    let Some((path, found)) = (path.ancestors()).find_map(|up| Some((up, up.metadata().ok()?)))
    else {
        return Ok(());
    };
    let kind = statfs(path)?.filesystem_type().0 as u32;
    let mounts = fs::read("/proc/self/mountinfo").unwrap_or_default();
    let device = format!("{}:{}", major(found.dev()), minor(found.dev()));
    match network_name(kind, &device, &String::from_utf8_lossy(&mounts)) {
        None => Ok(()),
        Some(name) => Err(io::Error::other(format!(
            "it is on a network file system ({name}), where commits can be lost; move it to a \
             local disk, or keep the store in PostgreSQL"
        ))),
    }
}

/// `mounts` is laid out as proc_pid_mountinfo(5) says.
fn network_name(kind: u32, device: &str, mounts: &str) -> Option<&'static str> {
    if let Some((_, name)) = IN_KERNEL.iter().find(|(known, _)| *known == kind) {
        return Some(name);
    }
    let mount = (mounts.lines()).find(|line| line.split(' ').nth(2) == Some(device))?;
    let mut fields = mount.split_once(" - ")?.1.split(' ');
    let (kind, source, options) = (fields.next()?, fields.next()?, fields.next()?);
    let name = match kind {
        // Sandboxes and virtual machines use it for their host's disks.
        "9p" => {
            let is_remote = |option| matches!(option, "trans=tcp" | "trans=rdma");
            return options.split(',').any(is_remote).then_some("9P");
        }
        "fuse" => source.split('#').next()?,
        _ => kind.strip_prefix("fuse.")?,
    };
    OVER_FUSE.into_iter().find(|known| *known == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn network_file_systems_are_told_from_local_ones() {
        use libc::{EXT4_SUPER_MAGIC as EXT4, FUSE_SUPER_MAGIC as FUSE, NFS_SUPER_MAGIC as NFS};
        const V9FS: libc::c_long = 0x0102_1997;
        for (kind, mount, name) in [
            (NFS, "nfs4 filer:/export rw,vers=4.2", Some("NFS")),
            (FUSE, "fuse.sshfs ann@host:/srv rw", Some("sshfs")),
            (FUSE, "fuse mountpoint-s3 rw", Some("mountpoint-s3")),
            (FUSE, "fuse curlftpfs#ftp://host/ rw", Some("curlftpfs")),
            (V9FS, "9p 192.0.2.1 rw,trans=tcp", Some("9P")),
            (V9FS, "9p none rw,trans=fd,rfdno=4", None),
            (FUSE, "fuse.fuse-overlayfs fuse-overlayfs rw", None),
            (EXT4, "ext4 /dev/vda rw", None),
        ] {
            let mounts = format!(
                "21 1 0:4 / /other rw - fuse.sshfs host: rw\n\
                 22 1 0:44 / /my\\040data rw shared:1 - {mount}\n"
            );
            assert_eq!(network_name(kind as u32, "0:44", &mounts), name, "{mount}");
        }
    }
}
