//! cbindgen sees no function inside a macro, so it reads a copy of the sources that has them outside.

use std::{fs, io, path::Path};

/// Copies a file, or a folder of them.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_file() {
        let mut source = fs::read_to_string(from)?;
        if from.starts_with("crates/capi/src/broker") {
            source = crate::broker::expand(&source).map_err(io::Error::other)?;
        }
        return fs::write(to, expand_exports(&source));
    }
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let name = entry?.file_name();
        copy(&from.join(&name), &to.join(&name))?;
    }
    Ok(())
}

/// Each `fn NAME(...) = BODY;` becomes an empty export, and a constant that takes the body away.
fn expand_exports(source: &str) -> String {
    let mut parts = source.split("\nexports! {");
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (block, rest) = part.split_once("\n}\n").expect("the block has an end");
        let mut functions = block.split("\n    fn ");
        expanded += functions.next().unwrap_or_default();
        for function in functions {
            expanded += "\n#[unsafe(no_mangle)] pub unsafe extern \"C\" fn ";
            expanded += &function.replacen(" =", " {} const _: () =", 1);
        }
        expanded += &format!("\n{rest}");
    }
    expanded
}
