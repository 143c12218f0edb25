//! The first page of help, with the verbs in groups.

use std::fmt::Write;

use super::GROUPS;

/// Those that are not hidden.
pub(super) fn verbs(command: &clap::Command) -> impl Iterator<Item = &clap::Command> {
    command.get_subcommands().filter(|verb| !verb.is_hide_set())
}

pub(super) fn grouped(command: clap::Command) -> clap::Command {
    let mut template = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (title, names) in GROUPS {
        _ = writeln!(template, "\n{title}:");
        let find =
            |name: &&str| verbs(&command).find(|verb| verb.get_name() == name.to_lowercase());
        for verb in names.iter().filter_map(find) {
            let about = verb.get_about().cloned().unwrap_or_default();
            _ = writeln!(template, "  {:14} {about}", verb.get_name());
        }
    }
    command.help_template(template + "\nOptions:\n{options}{after-help}")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_verb_is_in_the_help() {
        let mut command = grouped(crate::cli::Command::command());
        let help = command.render_help().to_string();
        for verb in command
            .get_subcommands()
            .filter(|verb| verb.get_name() != "help")
        {
            let is_listed = help.contains(&format!("\n  {} ", verb.get_name()));
            assert_eq!(is_listed, !verb.is_hide_set(), "{}", verb.get_name());
        }
    }

    #[test]
    fn every_verb_has_json_and_examples_and_is_in_the_manual() {
        let command = crate::cli::Command::command();
        command.clone().debug_assert();
        let mut ahead: Vec<_> = verbs(&command).collect();
        for name in ahead.iter().map(|verb| verb.get_name()) {
            let manual = include_str!("../../docs/command.md");
            assert!(manual.contains(&format!("`{name}`")), "{name}");
        }
        while let Some(verb) = ahead.pop() {
            let (name, help) = (verb.get_name(), verb.get_after_help());
            assert!(
                help.is_some_and(|help| help.to_string().contains("Example")),
                "{name}"
            );
            let has_json = verb
                .get_arguments()
                .any(|option| option.get_long() == Some("json"));
            let prints_no_facts = ["serve", "completions", "man"].contains(&name);
            assert!(
                has_json || verb.has_subcommands() || prints_no_facts,
                "{name}"
            );
            ahead.extend(verbs(verb));
        }
    }
}
