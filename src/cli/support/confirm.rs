//! Asking before what cannot be undone.

use std::io::IsTerminal;

use crate::cli::prelude::*;

#[derive(clap::Args)]
pub struct Confirmation {
    /// Do it without asking
    #[arg(long, short)]
    pub yes: bool,
}

impl Confirmation {
    /// For a verb that names one thing by its id. A script that does so has chosen already.
    pub fn ask_if_attended(&self, question: &str) -> Result {
        match io::stdin().is_terminal() && io::stderr().is_terminal() {
            true => self.ask(question),
            false => Ok(()),
        }
    }

    /// Fails unless the operator agrees. Piped input is never taken for an answer.
    pub fn ask(&self, question: &str) -> Result {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(Failure::usage(format!(
                "{question} There is no terminal to ask on, so nothing was done; pass --yes"
            )));
        }
        eprint!("{} [y/N] ", table::escape(question));
        let mut answer = String::new();
        let read = io::stdin().read_line(&mut answer);
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" if read.is_ok() => Ok(()),
            _ => Err(Failure::new("nothing was done")),
        }
    }
}
