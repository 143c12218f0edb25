//! What it will take to work out a pattern's classes of characters, judged before that is done.
//! The library bounds its automata, and not this.

use std::convert::Infallible;

use regex_syntax::ast::{self, Ast, ClassSetItem, ClassUnicodeKind, Flag, Visitor};

use super::Unit;

/// For the patterns of one expression together.
pub const MOST: usize = 8000;

/// A character or a range in brackets; a class with a name, such as `\w`.
const ITEM: usize = 4;
const NAMED: usize = 24;

/// Ignoring case looks at each character of a class, and this many count as one.
const FOLDED_AT_ONCE: usize = 320;
const FOLDING_LETTERS: usize = 280;
const FOLDING_ALL: usize = char::MAX as usize / FOLDED_AT_ONCE;

/// Puts `.` for classes such as `[\s\S]`, the usual way to write any character, which cost the most.
pub fn simplify(pattern: &mut Ast) {
    match pattern {
        Ast::ClassBracketed(class) if is_any_character(class) => {
            *pattern = (ast::parse::Parser::new().parse("(?s:.)")).expect("it is well formed");
        }
        Ast::Repetition(repetition) => simplify(&mut repetition.ast),
        Ast::Group(group) => simplify(&mut group.ast),
        Ast::Alternation(all) => all.asts.iter_mut().for_each(simplify),
        Ast::Concat(all) => all.asts.iter_mut().for_each(simplify),
        _ => {}
    }
}

fn is_any_character(class: &ast::ClassBracketed) -> bool {
    let ast::ClassSet::Item(ClassSetItem::Union(union)) = &class.kind else {
        return false;
    };
    matches!(&union.items[..], [ClassSetItem::Perl(one), ClassSetItem::Perl(other)]
        if !class.negated && one.kind == other.kind && one.negated != other.negated)
}

/// `\W` and a class that fills its gaps make one range, all of which is folded.
fn may_be_one_range(items: &[ClassSetItem]) -> bool {
    let is_named =
        |item: &&ClassSetItem| matches!(item, ClassSetItem::Perl(_) | ClassSetItem::Unicode(_));
    let is_negated = |item| {
        matches!(
            item,
            &ClassSetItem::Perl(ast::ClassPerl { negated: true, .. })
        )
    };
    let is_wide = |item: &&ClassSetItem| !matches!(item, ClassSetItem::Perl(class) if class.kind != ast::ClassPerlKind::Word);
    items.iter().any(is_negated) && items.iter().filter(is_named).filter(is_wide).count() > 1
}

pub fn of(pattern: &Ast, unit: Unit) -> usize {
    let start = Effort {
        total: 0,
        is_unicode: unit == Unit::Character,
        ignores_case: false,
    };
    let Ok(effort) = ast::visit(pattern, start);
    effort
}

struct Effort {
    total: usize,
    /// Each is taken to hold from the first flag that asks for it, to the end of the pattern.
    is_unicode: bool,
    ignores_case: bool,
}

impl Effort {
    fn add(&mut self, effort: usize, for_folding: usize) {
        // Classes of bytes are small.
        if self.is_unicode {
            self.total += effort + usize::from(self.ignores_case) * for_folding;
        }
    }

    fn add_unicode(&mut self, class: &ast::ClassUnicode) {
        let is_any = |name: &str| {
            let letters = name.replace(|it: char| !it.is_ascii_alphabetic(), "");
            letters.to_ascii_lowercase().ends_with("any")
        };
        let is_all = match &class.kind {
            ClassUnicodeKind::Named(name) | ClassUnicodeKind::NamedValue { value: name, .. } => {
                is_any(name)
            }
            ClassUnicodeKind::OneLetter(_) => false,
        };
        self.add(NAMED, if is_all { FOLDING_ALL } else { FOLDING_LETTERS });
    }
}

impl Visitor for Effort {
    type Output = usize;
    type Err = Infallible;

    fn finish(self) -> Result<usize, Infallible> {
        Ok(self.total)
    }

    fn visit_pre(&mut self, part: &Ast) -> Result<(), Infallible> {
        let flags = match part {
            Ast::Flags(set) => Some(&set.flags),
            Ast::Group(group) => group.flags(),
            _ => None,
        };
        let sets = |flag| flags.and_then(|it| it.flag_state(flag)) == Some(true);
        self.is_unicode |= sets(Flag::Unicode);
        self.ignores_case |= sets(Flag::CaseInsensitive);
        match part {
            Ast::ClassPerl(_) => self.add(NAMED, 0),
            Ast::ClassUnicode(class) => self.add_unicode(class),
            Ast::ClassBracketed(_) => self.add(ITEM, 0),
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Infallible> {
        match item {
            ClassSetItem::Union(union) if may_be_one_range(&union.items) => {
                self.add(0, FOLDING_ALL)
            }
            ClassSetItem::Empty(_) | ClassSetItem::Union(_) => {}
            ClassSetItem::Literal(_) => self.add(ITEM, 0),
            ClassSetItem::Range(range) => {
                let width = range.end.c as usize - range.start.c as usize;
                self.add(ITEM, width / FOLDED_AT_ONCE);
            }
            ClassSetItem::Ascii(class) => self.add(ITEM, usize::from(class.negated) * FOLDING_ALL),
            ClassSetItem::Perl(class)
                if class.negated && class.kind != ast::ClassPerlKind::Word =>
            {
                self.add(NAMED, FOLDING_ALL);
            }
            ClassSetItem::Perl(_) => self.add(NAMED, FOLDING_LETTERS),
            ClassSetItem::Unicode(class) if !class.is_negated() => self.add_unicode(class),
            ClassSetItem::Unicode(_) | ClassSetItem::Bracketed(_) => self.add(NAMED, FOLDING_ALL),
        }
        Ok(())
    }
}
