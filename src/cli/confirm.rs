//! Asking before what cannot be undone.

use std::io::{self, IsTerminal};

use super::Failure;

#[derive(clap::Args)]
pub(super) struct Confirmation {
    /// Do it without asking
    #[arg(long, short)]
    yes: bool,
}

impl Confirmation {
    /// Fails unless the operator agrees. Piped input is never taken for an answer.
    pub fn ask(&self, question: &str) -> Result<(), Failure> {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(Failure::usage(format!(
                "{question} There is no terminal to ask on, so nothing was done; pass --yes"
            )));
        }
        eprint!("{question} [y/N] ");
        let mut answer = String::new();
        let read = io::stdin().read_line(&mut answer);
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" if read.is_ok() => Ok(()),
            _ => Err(Failure::new("nothing was done")),
        }
    }
}
