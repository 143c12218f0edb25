//! `--json`, which every verb has.

use serde::Serialize;

use crate::cli::prelude::*;

#[derive(Clone, Copy, clap::Args)]
pub struct Form {
    /// Print JSON with every field
    #[arg(long)]
    pub json: bool,
}

/// Prints a report. A reader that has seen enough, such as `head`, is no failure.
pub fn print(report: &str) -> Result {
    match io::Write::write_all(&mut io::stdout(), report.as_bytes()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(Failure::output(cause)),
        _ => Ok(()),
    }
}

impl Form {
    /// Prints the same facts for programs or for people.
    pub fn print(self, facts: &impl Serialize, text: &str) -> Result {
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
    ) -> Result {
        print(&match self.json {
            true => table::json(&items.iter().map(facts).collect::<Vec<_>>())?,
            false => table::render(items, columns),
        })
    }
}
