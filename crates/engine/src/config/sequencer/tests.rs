use std::path::Path;

use atmiq_proto::{format::text::TextFile, model::FirstNumber};

use super::*;

fn load(text: &str) -> Result<Config> {
    let file = TextFile::decode(Path::new("atmiq.toml"), text.as_bytes())?;
    Config::from_file(Some(&file), &[])
}

#[test]
fn an_empty_table_gives_the_defaults_beside_the_default_space() {
    let config = load("[sequencer.adt]").unwrap();
    let adt = &config.sequencers["adt"];
    let times = [adt.wait, adt.resend_window].map(|span| span.as_secs());
    assert_eq!((times, adt.large_gap), ([60, 300], 100));
    assert_eq!(adt.first_sequence, FirstNumber::Exactly(1));
    assert!(adt.check_duplicates && adt.resend_skips_checks && adt.rewrite.is_none());
    let spaces: Vec<_> = config.spaces.keys().map(Name::as_str).collect();
    assert_eq!(spaces, ["QSPACE", "SEQUENCER"]);
}

#[test]
fn naming_a_queue_defines_it_and_leaves_its_space_as_it_was() {
    let text = "[space.A]\n[space.B.queue.X]\n[sequencer.adt]\nto = ['A/OUT', 'B/OUT']";
    let config = load(text).unwrap();
    for (space, makes_queues) in [("A", true), ("B", false)] {
        assert!(config.spaces[space].queues.in_file().contains_key("OUT"));
        assert_eq!(config.spaces[space].auto_create, makes_queues);
    }
}

#[test]
fn mistakes_name_their_key_and_cause() {
    for (settings, expected) in [
        (
            "to = 'NOWHERE/X'",
            "1: sequencer.adt: NOWHERE/X: there is no [space.NOWHERE]",
        ),
        ("to = []", "sequencer.adt.to: name at least one"),
        ("to = 'SEQUENCER/adt.held'", "for held messages alone"),
        (
            "to = 'SEQUENCER/b'\n[sequencer.b]\nto = 'SEQUENCER/adt'",
            "would return",
        ),
        ("stream = 'sendr'", "stream: \"sendr\" is not an HL7 field"),
        ("stream = '/account'", "number: say where the number is"),
        ("stream = 'MSH-3'\nnumber = '/n'", "as the other fields are"),
        (
            "number = '/n'\nrewrite = 'number'",
            "rewrite: it is for HL7",
        ),
        (
            "first_sequence = -1",
            "2: sequencer.adt.first_sequence: -1 is neither",
        ),
        ("last_sequence = 1", "last_sequence: write a number from 4"),
        (
            "output_facility = 'HUB'",
            "output_facility: it needs rewrite",
        ),
        ("on_gap = 'drop'", "expected `release` or `hold`"),
        ("[space.SEQUENCER]\nmax_messages = 5", "limit its queues"),
        (
            "[space.SEQUENCER.queue.'adt.held']\nexpire_after = 5",
            "takes no settings",
        ),
    ] {
        let mistake = load(&format!("[sequencer.adt]\n{settings}")).unwrap_err();
        assert!(mistake.to_string().contains(expected), "{mistake}");
    }
}

#[test]
fn only_a_change_of_listener_needs_a_restart() {
    let old = load("[sequencer.adt]").unwrap();
    let change = |text| old.needs_restart_for(&load(text).unwrap());
    assert_eq!(change("[sequencer.adt]\nwait = 1\n[sequencer.more]"), None);
    assert_eq!(
        change("[sequencer.adt]\nmllp = '127.0.0.1:2575'"),
        Some("mllp")
    );
}
