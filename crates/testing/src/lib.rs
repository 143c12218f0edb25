//! Tests that reach inside several crates at once: the simulator, the fuzz targets and the
//! recordings of earlier releases.
//!
//! It may use every other crate, and none uses it. Tests from outside are in `tests/`.

#[cfg(test)]
mod compatibility;
pub mod fuzz;
mod rig;
#[cfg(test)]
mod sim;
#[cfg(test)]
mod topics;
