//! The characters that a pattern can tell apart.
//!
//! An automaton for all of `\w` takes 50 KB, again for each repetition. But a pattern knows only a
//! few kinds of character beyond ASCII. So one of each kind stands in for the rest, in the pattern
//! and in its subjects, and a pattern on characters is about as small as one on bytes.

use std::collections::BTreeSet;

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind, Repetition};

const FIRST: char = '\u{80}';

/// Ranges of characters, by their first and last.
type Set = Vec<(char, char)>;

/// The start of each run of characters from [`FIRST`] on, and what stands in for them.
#[derive(Debug)]
pub struct Alphabet(Box<[(char, char)]>);

impl Alphabet {
    /// Gives the pattern for subjects that have been through [`Alphabet::spell`]. `None` if it
    /// would gain nothing, or can match part of a character.
    pub fn of(pattern: &Hir) -> Option<(Self, Hir)> {
        let mut sets = BTreeSet::new();
        if !(pattern.properties().is_utf8() && gather(pattern, &mut sets)) {
            return None;
        }
        if pattern.properties().look_set().contains_word_unicode() {
            gather(&regex_syntax::parse(r"\w").ok()?, &mut sets);
        }
        let mut runs = divide(&sets);
        runs.dedup_by_key(|&mut (_, stand_in)| stand_in);
        let own = runs.iter().filter(|(start, stand_in)| start == stand_in);
        let narrowed = narrow(pattern, &Vec::from_iter(own.map(|&(start, _)| start)));
        Some((Self(runs.into()), narrowed))
    }

    pub fn spell(&self, character: char) -> char {
        let after = self.0.partition_point(|&(start, _)| start <= character);
        after.checked_sub(1).map_or(character, |run| self.0[run].1)
    }

    pub fn footprint(&self) -> usize {
        size_of_val(&*self.0)
    }
}

/// Adds what each class and each character of the pattern matches beyond ASCII. Says whether any
/// class matches something there.
fn gather(pattern: &Hir, sets: &mut BTreeSet<Set>) -> bool {
    match pattern.kind() {
        HirKind::Literal(literal) => {
            let text = String::from_utf8_lossy(&literal.0);
            sets.extend(
                text.chars()
                    .filter(|&it| it >= FIRST)
                    .map(|it| vec![(it, it)]),
            );
            false
        }
        HirKind::Class(Class::Unicode(class)) if !class.is_ascii() => {
            let beyond = class.iter().filter(|range| range.end() >= FIRST);
            sets.insert(beyond.map(|it| (it.start().max(FIRST), it.end())).collect());
            true
        }
        other => (other.subs().iter()).fold(false, |any, part| gather(part, sets) | any),
    }
}

/// Cuts the characters into runs, and gives each the first character that is in just the same sets.
fn divide(sets: &BTreeSet<Set>) -> Vec<(char, char)> {
    let edges = |&(first, last): &(char, char)| [Some(first), (last..=char::MAX).nth(1)];
    let mut starts = Vec::from_iter(
        sets.iter()
            .flatten()
            .flat_map(edges)
            .flatten()
            .chain([FIRST]),
    );
    starts.sort_unstable();
    starts.dedup();
    // Each set splits each kind that it meets. A kind notes the last set that did, and into what.
    let (mut kinds, mut splits) = (vec![0; starts.len()], vec![None]);
    for (number, set) in sets.iter().enumerate() {
        for &(first, last) in set {
            let from = starts.partition_point(|&start| start < first);
            let to = starts.partition_point(|&start| start <= last);
            for kind in &mut kinds[from..to] {
                *kind = match splits[*kind] {
                    Some((by, into)) if by == number => into,
                    _ => {
                        splits[*kind] = Some((number, splits.len()));
                        splits.push(None);
                        splits.len() - 1
                    }
                };
            }
        }
    }
    let mut firsts = vec![None; splits.len()];
    let stand_in = |(start, kind): (char, usize)| (start, *firsts[kind].get_or_insert(start));
    starts.into_iter().zip(kinds).map(stand_in).collect()
}

/// Cuts each class down to ASCII and the stand-ins that it has.
fn narrow(pattern: &Hir, stand_ins: &[char]) -> Hir {
    let all = |parts: &[Hir]| parts.iter().map(|it| narrow(it, stand_ins)).collect();
    match pattern.kind() {
        HirKind::Class(Class::Unicode(class)) => {
            let clip = |range: &ClassUnicodeRange| {
                let from = stand_ins.partition_point(|&it| it < range.start());
                let inside = &stand_ins[from..stand_ins.partition_point(|&it| it <= range.end())];
                let ascii = Some(range.start()).filter(char::is_ascii);
                let first = ascii.or(inside.first().copied())?;
                Some(ClassUnicodeRange::new(
                    first,
                    *inside.last().unwrap_or(&range.end()),
                ))
            };
            Hir::class(Class::Unicode(ClassUnicode::new(
                class.iter().filter_map(clip),
            )))
        }
        HirKind::Repetition(repetition) => Hir::repetition(Repetition {
            sub: narrow(&repetition.sub, stand_ins).into(),
            ..*repetition
        }),
        HirKind::Capture(group) => narrow(&group.sub, stand_ins),
        HirKind::Concat(parts) => Hir::concat(all(parts)),
        HirKind::Alternation(parts) => Hir::alternation(all(parts)),
        _ => pattern.clone(),
    }
}
