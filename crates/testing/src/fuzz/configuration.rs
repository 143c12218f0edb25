//! q.conf and ADL, loaded as the daemon loads them.

use std::{fs::File, io::Write, os::fd::AsRawFd};

use atmiq_engine::config::Config;
use nix::sys::memfd::{MFdFlags, memfd_create};

/// A file in memory, and its path.
fn file_of(bytes: &[u8]) -> (File, String) {
    let mut file = File::from(memfd_create("fuzz", MFdFlags::MFD_CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    (file, path)
}

/// Loads `toml`, in which `FILE` stands for the path of a file that holds `bytes`.
pub(super) fn load(toml: &str, bytes: &[u8]) -> Option<Config> {
    let (_named, path) = file_of(bytes);
    let (_main, main_path) = file_of(toml.replace("FILE", &path).as_bytes());
    let loaded = Config::load(Some(main_path.as_ref()), &[]);
    loaded
        .inspect_err(|mistake| assert!(!mistake.to_string().is_empty()))
        .ok()
}

/// A file means the same when an editor has saved it for Windows.
fn load_both_ways(toml: &str, input: &[u8]) -> bool {
    let config = load(toml, input);
    if let Ok(text) = str::from_utf8(input)
        && !text.contains('\r')
    {
        let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(load(toml, saved.as_bytes()), config);
    }
    config.is_some()
}

pub(super) fn qconf(input: &[u8]) -> bool {
    let tagged = load_both_ways("[space.S]\nqconf = 'FILE'\nqconf_tag = 'T'", input);
    load_both_ways("[space.S]\nqconf = 'FILE'", input) || tagged
}

pub(super) fn qconf_seeds() -> Vec<Vec<u8>> {
    [
        "# Defaults\n@,svcnm=-,autoq=n,waitinit=0,waitretry=0,waitretrymax=0,memonly=n\n\
         PAY,svcnm=DEBIT,autoq=y,tries=3,waitinit=1,waitretry=2,waitretrymax=9,mode=lifo,errorq=BAD\n",
        "[@global]\nA=b${B}\nB=c\n[@queue]\n@=svcnm=-,autoq=n\nIN=svcnm=${A},autoq=T,tries=2,txtout=30\n\
         [@queue/T]\nIN=workers=4,sync=y ; late\n",
    ]
    .map(Vec::from)
    .into()
}

pub(super) fn adl(input: &[u8]) -> bool {
    load_both_ways("[broker]\nadl = ['FILE']", input)
}

pub(super) const ORDER_ADL: &str = "_fileVersion = 2.1;
/* An order. */
eventtype Shop::Order {
    storageType = Guaranteed;
    timeToLive = 3600; // an hour
    long id; double price; string name; unicode_string note; date due; boolean paid; char grade;
    byte blob[]; short grid[][];
    struct { string item; int count; } rows[];
}
";

pub(super) fn adl_seeds() -> Vec<Vec<u8>> {
    let group = r#"clientgroup "shop" {
    lifeCycle = DestroyOnDisconnect;
    canPublish = { Shop::Order };
    canSubscribe = { "Shop::*", "Adapter::ack" };
}"#;
    vec![ORDER_ADL.into(), format!("{ORDER_ADL}{group}").into()]
}
