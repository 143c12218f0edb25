//! Holds this build to what earlier ones sent and stored. `docs/compatibility.md` says how to
//! add to the recordings.

mod descriptions;
mod dialogue;
mod fixture;
mod recorder;
mod sampler;
mod samples;
mod stored_types;
mod versions;

use std::path::{Path, PathBuf};

#[derive(PartialEq)]
enum Recording {
    Nothing,
    /// Adds what is not yet recorded.
    New,
    /// Replaces all but the samples of stored records, which breaks with earlier builds.
    All,
}

impl Recording {
    fn chosen() -> Self {
        match std::env::var("ATMIQ_RECORD").as_deref() {
            Err(_) => Self::Nothing,
            Ok("new") => Self::New,
            Ok("all") => Self::All,
            Ok(other) => panic!("ATMIQ_RECORD is {other:?}; write new or all"),
        }
    }

    /// Whether to write a file that is only ever written whole.
    fn makes(path: &Path) -> bool {
        match Self::chosen() {
            Self::Nothing => false,
            Self::New => !path.exists(),
            Self::All => true,
        }
    }
}

fn recorded(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../tests/compatibility/recorded")
        .join(name)
}
