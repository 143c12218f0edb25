//! One target for each parser. `packaging/scripts/fuzz` runs them under libFuzzer, and `tests` runs them
//! on seeded mutations. A target takes any bytes, and panics if an invariant does not hold.

mod configuration;
mod events;
mod expressions;
mod hl7;
#[cfg(test)]
mod tests;
mod ubf;
mod wire;

/// A parser under test.
pub struct Target {
    /// What `packaging/scripts/fuzz` calls it.
    pub name: &'static str,
    /// Checks one input, and says whether the parser accepted it.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that it accepts.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

const fn target(name: &'static str, run: fn(&[u8]) -> bool, seeds: fn() -> Vec<Vec<u8>>) -> Target {
    Target { name, run, seeds }
}

/// Every target.
pub static TARGETS: [Target; 8] = [
    target("wire", wire::run, wire::seeds),
    target("ubf", ubf::run, ubf::seeds),
    target("expressions", expressions::run, expressions::seeds),
    target("qconf", configuration::qconf, configuration::qconf_seeds),
    target("adl", configuration::adl, configuration::adl_seeds),
    target("events", events::run, events::seeds),
    target("hl7", hl7::messages, hl7::message_seeds),
    target("mllp", hl7::frames, hl7::frame_seeds),
];

/// Divides an input that has several parts.
const SEPARATOR: u8 = 0x1e;

/// The last part keeps any further separators, and missing parts are empty.
fn parts<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut parts = input.splitn(N, |&byte| byte == SEPARATOR);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

fn joined(parts: &[&[u8]]) -> Vec<u8> {
    parts.join(&SEPARATOR)
}
