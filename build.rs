//! Exports two symbols from the program.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    for symbol in ["ax_reg", "ax_unreg"] {
        // A resource manager's library looks for these in the resolver, which is this program.
        println!(
            "cargo::rustc-link-arg-bins=-Wl,--undefined={symbol},--export-dynamic-symbol={symbol}"
        );
    }
}
