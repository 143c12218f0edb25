//! All that happens in a run, in words.

use std::sync::{Arc, Mutex};

const MAX_PRINTED: usize = 600;

#[derive(Clone)]
pub enum Trace {
    Off,
    Printed,
    Kept(Arc<Mutex<Vec<String>>>),
}

impl Trace {
    pub fn note(&self, line: impl FnOnce() -> String) {
        match self {
            Self::Off => {}
            Self::Printed => println!("{:.MAX_PRINTED$}", line()),
            Self::Kept(lines) => lines.lock().unwrap().push(line()),
        }
    }
}
