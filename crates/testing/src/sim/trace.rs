//! All that happens in a run, in words.

use std::{cell::RefCell, rc::Rc};

const MAX_PRINTED: usize = 600;

#[derive(Clone)]
pub enum Trace {
    Off,
    Printed,
    Kept(Rc<RefCell<Vec<String>>>),
}

impl Trace {
    pub fn note(&self, line: impl FnOnce() -> String) {
        match self {
            Self::Off => {}
            Self::Printed => println!("{:.MAX_PRINTED$}", line()),
            Self::Kept(lines) => lines.borrow_mut().push(line()),
        }
    }
}
