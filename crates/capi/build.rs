//! Compiles the few C entry points that Rust cannot define.

const SOURCES: [&str; 2] = ["src/shim.c", "src/logging.c"];

fn main() {
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
    }
    cc::Build::new()
        .files(SOURCES)
        .warnings(true)
        .extra_warnings(true)
        .compile("atmiq_shim");
}
