//! `--json`, which every verb has.

use serde::Serialize;

use super::table;
use crate::cli::Failure;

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
            true => crate::cli::print(&table::json(facts)?),
            false => crate::cli::print(text),
        }
    }

    pub fn print_table<T, const N: usize>(
        self,
        items: &[T],
        facts: impl Fn(&T) -> serde_json::Value,
        titles: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<(), Failure> {
        crate::cli::print(&match self.json {
            true => table::json(&items.iter().map(facts).collect::<Vec<_>>())?,
            false => table::render(titles, items.iter().map(|item| row(item).into())),
        })
    }
}
