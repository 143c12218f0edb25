//! `--json`, which every verb has.

use serde::Serialize;

use super::table::{self, Column};
use crate::cli::{Failure, print};

#[derive(Clone, Copy, clap::Args)]
pub struct Form {
    /// Print JSON with every field
    #[arg(long)]
    pub json: bool,
}

impl Form {
    /// Prints the same facts for programs or for people.
    pub fn print(self, facts: &impl Serialize, text: &str) -> Result<(), Failure> {
        match self.json {
            true => print(&table::json(facts)?),
            false => print(text),
        }
    }

    pub fn print_table<T>(
        self,
        items: &[T],
        facts: impl Fn(&T) -> serde_json::Value,
        columns: &[Column<T>],
    ) -> Result<(), Failure> {
        print(&match self.json {
            true => table::json(&items.iter().map(facts).collect::<Vec<_>>())?,
            false => table::render(items, columns),
        })
    }
}
