//! Runs the target that `ATMIQ_FUZZ_TARGET` names, and puts its seeds in `ATMIQ_FUZZ_CORPUS`.

#![no_main]

use std::{env, fs, path::Path, process, sync::LazyLock};

use atmiq_testing::fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let Ok(name) = env::var("ATMIQ_FUZZ_TARGET") else {
        TARGETS
            .iter()
            .for_each(|target| println!("{}", target.name));
        process::exit(0);
    };
    let target = TARGETS.iter().find(|target| target.name == name);
    target.unwrap_or_else(|| {
        eprintln!("there is no fuzz target {name:?}");
        process::exit(2);
    })
});

fn write_seeds(target: &Target) {
    if let Some(corpus) = env::var_os("ATMIQ_FUZZ_CORPUS") {
        for (index, seed) in (target.seeds)().iter().enumerate() {
            let path = Path::new(&corpus).join(format!("seed-{index}"));
            fs::write(path, seed).expect("the corpus can be written");
        }
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(&TARGET), |input: &[u8]| {
    (TARGET.run)(input);
});
