//! The daemon's configuration, and another that a reload may bring.

use std::{
    path::Path,
    sync::{Arc, LazyLock},
};

use atmiq_engine::config::Config;
use atmiq_proto::format::text::TextFile;

use crate::sim::one_in;

const TEXT: &str = include_str!("atmiq.toml");

/// Each changes a limit, or how something is found, and no promise.
const CHANGES: [(&str, &str); 4] = [
    ("max_messages = 3\n", "max_messages = 1\n"),
    ("topic = \"news\"", "pattern = \"^news$\""),
    ("max_bytes = \"20KiB\"", "max_bytes = \"2KiB\""),
    ("SHELF = {}", "SHELF = { order = \"arrival\" }"),
];

pub static FIRST_CONFIG: LazyLock<Arc<Config>> = LazyLock::new(|| Arc::new(parse(TEXT)));

static SECOND_CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let change = |text: String, (old, new): &(&str, &str)| {
        assert!(text.contains(old), "{old}");
        text.replace(old, new)
    };
    parse(&CHANGES.iter().fold(TEXT.to_owned(), change))
});

fn parse(text: &str) -> Config {
    let file = TextFile::decode(Path::new("atmiq.toml"), text.as_bytes()).expect("it is text");
    Config::from_file(Some(&file), &[]).unwrap_or_else(|mistake| panic!("{mistake}"))
}

pub fn next_config() -> Config {
    Config::clone(if one_in(2) {
        &FIRST_CONFIG
    } else {
        &SECOND_CONFIG
    })
}
