use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed, TestRunner},
};

use super::TARGETS;

const CASES: u32 = 400;

#[derive(Clone, Debug)]
enum Edit {
    Set(u8),
    Add(u8),
    Insert(u8),
    Remove(usize),
    /// Inserts so many bytes from another place.
    Copy(Index, usize),
    Truncate,
}

fn edit() -> impl Strategy<Value = Edit> {
    prop_oneof![
        3 => any::<u8>().prop_map(Edit::Set),
        3 => select(&[1, 0x7f, 0x80, 0xff][..]).prop_map(Edit::Add),
        2 => any::<u8>().prop_map(Edit::Insert),
        2 => (1..16usize).prop_map(Edit::Remove),
        3 => (any::<Index>(), 1..32usize).prop_map(|(from, len)| Edit::Copy(from, len)),
        1 => Just(Edit::Truncate),
    ]
}

fn mutated(mut input: Vec<u8>, edits: Vec<(Index, Edit)>) -> Vec<u8> {
    for (at, edit) in edits {
        let end = input.len();
        if end == 0 {
            break;
        }
        let at = at.index(end);
        match edit {
            Edit::Set(byte) => input[at] = byte,
            Edit::Add(step) => input[at] = input[at].wrapping_add(step),
            Edit::Insert(byte) => input.insert(at, byte),
            Edit::Remove(len) => drop(input.drain(at..end.min(at + len))),
            Edit::Copy(from, len) => {
                let from = from.index(end);
                let piece = input[from..end.min(from + len)].to_vec();
                input.splice(at..at, piece);
            }
            Edit::Truncate => input.truncate(at),
        }
    }
    input
}

#[test]
fn every_seed_is_accepted() {
    let refused = TARGETS.iter().flat_map(|target| {
        let seeds = (target.seeds)()
            .into_iter()
            .filter(|seed| !(target.run)(seed));
        seeds.map(|seed| format!("{}: {}", target.name, seed.escape_ascii()))
    });
    assert_eq!(refused.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn every_invariant_holds_for_mutated_seeds() {
    for target in &TARGETS {
        let inputs = (
            select((target.seeds)()),
            vec((any::<Index>(), edit()), 1..4),
        );
        let inputs = inputs.prop_map(|(seed, edits)| mutated(seed, edits));
        let mut runner = TestRunner::new(Config {
            cases: CASES,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        });
        let result = runner.run(&inputs, |input| {
            (target.run)(&input);
            Ok(())
        });
        result.unwrap_or_else(|failure| panic!("{}: {failure}", target.name));
    }
}
