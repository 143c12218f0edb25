//! How much memory the process may use, for the default of `max_memory`.

use std::{fs, path::Path};

use nix::sys::{
    resource::{Resource, getrlimit},
    sysinfo::sysinfo,
};

/// For the program itself and the store's cache.
const SET_ASIDE: u64 = 64 << 20;

/// The other half is for requests, replies and calls.
pub(super) fn default_budget() -> u64 {
    let own = [Resource::RLIMIT_AS, Resource::RLIMIT_DATA].map(getrlimit);
    let own = own.into_iter().flatten().map(|(soft, _)| soft);
    let machine = sysinfo().map(|info| info.ram_total());
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let group = cgroup_limit(Path::new("/sys/fs/cgroup"), &groups);
    let limit = own.chain(machine).chain(group).min().unwrap_or(u64::MAX);
    (limit.saturating_sub(SET_ASIDE) / 2).max(limit / 8)
}

/// The least limit of the process's control group and of those above it, in either version.
fn cgroup_limit(mount: &Path, groups: &str) -> Option<u64> {
    let files = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let name = match controllers {
            "" => "memory.max",
            "memory" => "memory.limit_in_bytes",
            _ => return None,
        };
        let above = Path::new(group).ancestors();
        Some(above.map(move |group| mount.join(controllers).join(group).join(name)))
    });
    let limit_in = |file| fs::read_to_string(file).ok()?.trim().parse().ok();
    files.flatten().filter_map(limit_in).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_above_the_process_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("a/b/c/memory.max", "max"),
            ("a/b/memory.max", "3000"),
            ("a/memory.max", "2000"),
            ("other/memory.max", "10"),
            ("memory/memory.limit_in_bytes", "5000"),
        ] {
            let file = mount.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("{limit}\n")).unwrap();
        }
        let limit = |groups| cgroup_limit(mount.path(), groups);
        assert_eq!(limit("0::/a/b/c\n"), Some(2000));
        assert_eq!(limit("5:cpu:/other\n4:memory:/container\n"), Some(5000));
        assert_eq!(limit("0::/\n"), None);
    }
}
