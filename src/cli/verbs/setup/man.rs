use std::fs;

use clap::{Command, CommandFactory};
use clap_mangen::{
    Man,
    roff::{Roff, bold, roman},
};

use crate::cli::{help::verbs, prelude::*};

/// Print a manual page, or write them all to a folder
///
/// `make install` and the packages install them all.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  atmiq man | man -l -
  atmiq man tx commit | man -l -
  atmiq man --dir ~/.local/share/man/man1")]
pub struct Args {
    /// The verb whose page it is [default: the command's own page]
    #[arg(value_name = "VERB")]
    words: Vec<String>,
    /// Write every page to this folder, as atmiq.1, atmiq-put.1 and so on
    #[arg(long, value_name = "DIR", conflicts_with = "words")]
    dir: Option<PathBuf>,
}

pub fn run(args: Args) -> Result {
    let mut root = crate::cli::Command::command().disable_help_subcommand(true);
    root.build();
    if let Some(folder) = args.dir {
        let written = fs::create_dir_all(&folder).and_then(|()| write_all(&root, &[], &folder));
        return written.map_err(Failure::cannot("write to", &folder));
    }
    let (mut command, mut parents) = (&root, Vec::new());
    for word in &args.words {
        parents.push(title(command));
        let unknown = || Failure::usage(format!("there is no verb `{}`", args.words.join(" ")));
        command = (verbs(command).find(|verb| verb.get_name() == word)).ok_or_else(unknown)?;
    }
    print(&page(command, &parents).map_err(Failure::output)?)
}

fn title(command: &Command) -> &str {
    command.get_display_name().unwrap_or(command.get_name())
}

fn write_all(command: &Command, parents: &[&str], folder: &Path) -> io::Result<()> {
    let path = folder.join(format!("{}.1", title(command)));
    fs::write(path, page(command, parents)?)?;
    let parents = [parents, &[title(command)]].concat();
    verbs(command).try_for_each(|verb| write_all(verb, &parents, folder))
}

fn page(command: &Command, parents: &[&str]) -> io::Result<String> {
    // The generator would run the examples together as one paragraph.
    let bare = command.clone().after_help(None).after_long_help(None);
    let mut page = Vec::new();
    Man::new(bare)
        .title(title(command).to_uppercase())
        // An empty date would shift the fields that follow it.
        .date("\\&")
        .source(concat!("atmiq ", env!("CARGO_PKG_VERSION")))
        .manual("atmiq manual")
        .render(&mut page)?;

    let mut ending = Roff::new();
    let after_help = command.get_after_long_help().or(command.get_after_help());
    if let Some(text) = after_help {
        add_after_help(&mut ending, &text.to_string());
    }
    if !parents.is_empty() {
        ending.control("SH", ["SEE ALSO"]);
    }
    for (place, parent) in (1..).zip(parents) {
        let section = if place < parents.len() { "(1)," } else { "(1)" };
        ending.text([bold(*parent), roman(section)]);
    }
    Ok(String::from_utf8_lossy(&page).into_owned() + &ending.render())
}

/// A line such as "Examples:" becomes a heading, and indented lines keep their layout.
fn add_after_help(roff: &mut Roff, text: &str) {
    let is_indented = |line: &str| line.starts_with(' ');
    let mut is_in_notes = false;
    for paragraph in text.split("\n\n") {
        let mut lines: Vec<_> = paragraph.lines().collect();
        match lines.first().and_then(|line| line.strip_suffix(':')) {
            Some(heading) if heading.split(' ').count() <= 2 => {
                roff.control("SH", [&*heading.to_uppercase()]);
                lines.remove(0);
                is_in_notes = false;
            }
            _ if is_in_notes || is_indented(paragraph) => _ = roff.control("PP", []),
            _ => {
                roff.control("SH", ["NOTES"]);
                is_in_notes = true;
            }
        }
        for run in lines.chunk_by(|a, b| is_indented(a) == is_indented(b)) {
            roff.control(if is_indented(run[0]) { "nf" } else { "fi" }, []);
            for line in run {
                roff.text([roman(line.strip_prefix("  ").unwrap_or(line))]);
            }
        }
        roff.control("fi", []);
    }
}
