//! The values that a filter allows some fields to have, so that a reader can look them up.

use super::{Path, Step};
use crate::format::expression::{
    Expression, Fault, Scalar, Source,
    tree::{Comparison, Logic, Node, Predicate, Unary},
};

/// Past this, `AND` keeps one side and does not multiply the two.
const MAX_CASES: usize = 4096;

/// For each field, the constants of which it must equal one. With none, it may be anything.
pub type Case = Vec<Vec<Scalar<'static>>>;

impl Expression<Path> {
    /// Every body that passes, and has one value in each of `fields`, fits one of these cases.
    /// Others may fit too.
    pub fn cases_for(&self, fields: &[Path]) -> Vec<Case> {
        Fields(fields).cases(&self.root, true)
    }

    /// Names and values of which every message that passes has at least one among its headers.
    pub fn required_headers(&self) -> Option<Vec<(&str, Scalar<'static>)>> {
        required_headers(&self.root)
    }
}

fn required_headers(node: &Node<Path>) -> Option<Vec<(&str, Scalar<'static>)>> {
    match node {
        Node::Logic(Logic::And, all) => {
            all.iter().filter_map(required_headers).min_by_key(Vec::len)
        }
        Node::Logic(Logic::Or, any) => {
            let each: Option<Vec<_>> = any.iter().map(required_headers).collect();
            Some(each?.concat())
        }
        Node::Predicate(subject, Predicate::Compare(Comparison::Equal, others)) => {
            let pair = |other| {
                header_and_value(subject, other).or_else(|| header_and_value(other, subject))
            };
            others.iter().map(pair).collect()
        }
        _ => None,
    }
}

fn header_and_value<'a>(
    field: &'a Node<Path>,
    other: &Node<Path>,
) -> Option<(&'a str, Scalar<'static>)> {
    match field {
        Node::Field(path, _) => Some((path.header()?, constant(other)?)),
        _ => None,
    }
}

struct Fields<'a>(&'a [Path]);

impl Fields<'_> {
    /// Those in which `node` is known to be `wanted`.
    fn cases(&self, node: &Node<Path>, wanted: bool) -> Vec<Case> {
        match node {
            Node::Unary(Unary::Not, operand) => self.cases(operand, !wanted),
            Node::Logic(logic, operands) => {
                let each = operands.iter().map(|operand| self.cases(operand, wanted));
                match (*logic == Logic::And) == wanted {
                    true => each.reduce(both).unwrap_or_default(),
                    false => either(each),
                }
            }
            _ if constant(node).is_some_and(|value| value.is_true() != wanted) => Vec::new(),
            Node::Predicate(subject, predicate) => match (predicate, wanted) {
                (Predicate::Compare(Comparison::Equal, others), true)
                | (Predicate::Compare(Comparison::NotEqual, others), false) => {
                    either(others.iter().map(|other| self.equal(subject, other)))
                }
                (Predicate::Between(bounds), true) if are_one_constant(bounds) => {
                    self.equal(subject, &bounds[0])
                }
                _ => vec![self.anything()],
            },
            _ => vec![self.anything()],
        }
    }

    fn equal(&self, left: &Node<Path>, right: &Node<Path>) -> Vec<Case> {
        let mut case = self.anything();
        for (field, other) in [(left, right), (right, left)] {
            if let Node::Field(path, _) = field
                && let Some(index) = self.0.iter().position(|field| reads_only(path, field))
                && let Some(value) = constant(other)
            {
                case[index].push(value);
            }
        }
        vec![case]
    }

    fn anything(&self) -> Case {
        vec![Vec::new(); self.0.len()]
    }
}

/// Neighbours that fix the same one field become one case, as those of `IN` do.
fn either(alternatives: impl Iterator<Item = Vec<Case>>) -> Vec<Case> {
    let only_field = |case: &Case| {
        let mut fixed = (0..case.len()).filter(|&index| !case[index].is_empty());
        fixed.next().filter(|_| fixed.next().is_none())
    };
    let mut all: Vec<Case> = Vec::new();
    for mut case in alternatives.flatten() {
        match (all.last_mut(), only_field(&case)) {
            (Some(last), Some(index)) if only_field(last) == Some(index) => {
                last[index].append(&mut case[index])
            }
            _ => all.push(case),
        }
    }
    all
}

/// Where both sides fix a field, the shorter list will do.
fn both(left: Vec<Case>, right: Vec<Case>) -> Vec<Case> {
    let size = |cases: &[Case]| cases.iter().flatten().map(Vec::len).sum::<usize>();
    if size(&left) * right.len() + size(&right) * left.len() > 4 * MAX_CASES
        || left.len() * right.len() > MAX_CASES
    {
        return left;
    }
    let join = |one: &Case, other: &Case| -> Case {
        let lists = one.iter().zip(other).map(|(one, other)| {
            std::cmp::min_by_key(one, other, |list| (list.is_empty(), list.len()))
        });
        lists.cloned().collect()
    };
    let pairs = (left.iter()).flat_map(|one| right.iter().map(move |other| join(one, other)));
    pairs.collect()
}

/// Whether all that `path` leads to is something that `field` leads to.
fn reads_only(path: &Path, field: &Path) -> bool {
    let is_index = |step: &&Step| matches!(step, Step::Index(_));
    let takes_every_element = !field.steps.iter().any(|step| is_index(&step));
    let steps = (path.steps.iter()).filter(|step| !(takes_every_element && is_index(step)));
    let is_same = |pair: (&Step, &Step)| match pair {
        // A name with no id is in no UBF body.
        (Step::Field(name, id), Step::Field(other_name, other_id)) => {
            name == other_name && id.zip(*other_id).is_none_or(|(id, other)| id == other)
        }
        (step, other) => step == other,
    };
    steps.clone().count() == field.steps.len() && steps.zip(&field.steps).all(is_same)
}

fn are_one_constant(bounds: &[Node<Path>; 2]) -> bool {
    match bounds.each_ref().map(constant) {
        [Some(Scalar::Integer(low)), Some(Scalar::Integer(high))] => low == high,
        [Some(Scalar::Real(low)), Some(Scalar::Real(high))] => low == high,
        [Some(Scalar::Text(low)), Some(Scalar::Text(high))] => low == high,
        _ => false,
    }
}

/// The node's value, if that depends on no field.
fn constant(node: &Node<Path>) -> Option<Scalar<'static>> {
    Some(match node.value(&NoFields).ok()? {
        Scalar::Null => Scalar::Null,
        Scalar::Integer(number) => Scalar::Integer(number),
        Scalar::Real(number) => Scalar::Real(number),
        Scalar::Text(text) => Scalar::Text(text.into_owned().into()),
    })
}

struct NoFields;

struct NotConstant;

impl From<Fault> for NotConstant {
    fn from(_: Fault) -> Self {
        Self
    }
}

impl Source<Path> for NoFields {
    type Error = NotConstant;

    fn occurrences(&self, _: &Path) -> Result<usize, NotConstant> {
        Err(NotConstant)
    }

    fn value(&self, _: &Path, _: usize) -> Result<Scalar<'_>, NotConstant> {
        Err(NotConstant)
    }
}
