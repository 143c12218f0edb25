use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::{Command, help, prelude::*};

/// Print a script that completes verbs and options in a shell
///
/// `make install` and the packages install those for bash, zsh and fish.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(atmiq completions bash)
  atmiq completions zsh > ~/.zfunc/_atmiq
  atmiq completions fish > ~/.config/fish/completions/atmiq.fish")]
pub struct Args {
    /// The shell
    shell: Shell,
}

pub fn run(args: Args) -> Result {
    let all = Command::command();
    // The generator would offer hidden verbs too.
    let mut shown = clap::Command::new("atmiq")
        .version(env!("CARGO_PKG_VERSION"))
        .subcommands(help::verbs(&all));
    // It also panics if its output is closed.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut shown, "atmiq", &mut script);
    print(&String::from_utf8_lossy(&script))
}
