//! The filters of Broker subscriptions: C's operators over the fields of an event.
//!
//! They have a tree of their own. Their values are strictly typed, `+` joins strings and `and`
//! evaluates both sides, and the shared tree holds to none of that.

mod function;
mod operand;
mod parser;
#[cfg(test)]
mod tests;

use self::{
    function::Function,
    operand::{Binary, Operand, Unary, fault},
};
use super::{Pattern, Unit};
use crate::format::event::{Code, Event, FieldType, TypeDef, Verdict};

#[derive(Debug)]
pub struct EventFilter {
    root: Node,
    reads_body: bool,
    /// The memory that it takes.
    pub footprint: usize,
    /// Whether events delivered to the client are filtered too.
    pub include_deliver: bool,
    /// Whether only events that nobody else subscribes to are wanted.
    pub dead_letter_only: bool,
}

#[derive(Debug)]
enum Node {
    Constant(Operand<'static>),
    Field(String),
    Unary(Unary, Box<Self>),
    /// Folded from the left. A list, so that a long chain is not deep.
    Chain(Box<Self>, Vec<(Binary, Self)>),
    Call(Function, Vec<Self>),
    Match(Box<Self>, Pattern),
}

impl EventFilter {
    pub fn parse(text: &str) -> Verdict<Self> {
        Self::parse_for(text, Unit::Character)
    }

    /// `unit` is for its regular expressions.
    pub fn parse_for(text: &str, unit: Unit) -> Verdict<Self> {
        parser::parse(text, unit).map_err(|error| Code::FilterParse.because(error.to_string()))
    }

    pub fn matches(&self, event: &Event, definition: Option<&TypeDef>) -> Verdict<bool> {
        self.root.value(event, definition)?.truth()
    }

    /// The first path that could lead nowhere in any event of this type.
    pub fn undeclared_field(&self, definition: &TypeDef) -> Option<&str> {
        let mut nodes = vec![&self.root];
        while let Some(node) = nodes.pop() {
            match node {
                Node::Field(path)
                    if !path.starts_with("_env.") && declared(definition, path).is_none() =>
                {
                    return Some(path);
                }
                Node::Constant(_) | Node::Field(_) => {}
                Node::Unary(_, operand) | Node::Match(operand, _) => nodes.push(operand),
                Node::Chain(first, rest) => {
                    nodes.extend(rest.iter().rev().map(|(_, right)| right));
                    nodes.push(first);
                }
                Node::Call(_, arguments) => nodes.extend(arguments.iter().rev()),
            }
        }
        None
    }

    pub fn uses_only_envelope(&self) -> bool {
        !self.reads_body
    }
}

impl Node {
    fn value<'a>(&'a self, event: &'a Event, definition: Option<&TypeDef>) -> Verdict<Operand<'a>> {
        let value = |node: &'a Self| node.value(event, definition);
        match self {
            Self::Constant(Operand::Text(text)) => Ok(Operand::Text(text.as_ref().into())),
            Self::Constant(constant) => Ok(constant.clone()),
            Self::Field(path) => match event.lookup(path) {
                Some(found) => Operand::of(found),
                // An element past the end is missing, not unset.
                None if path.contains('[') => None,
                None => definition.and_then(|it| Operand::unset(declared(it, path)?)),
            }
            .ok_or_else(|| fault(format!("the event has no single value at {path}"))),
            Self::Unary(operator, operand) => operator.apply(&value(operand)?),
            Self::Chain(first, rest) => rest
                .iter()
                .try_fold(value(first)?, |left, (operator, right)| {
                    operator.apply(left, &value(right)?)
                }),
            Self::Call(function, arguments) => {
                function.apply(&arguments.iter().map(value).collect::<Verdict<Vec<_>>>()?)
            }
            Self::Match(subject, pattern) => {
                let found = pattern.matches(value(subject)?.text()?.as_bytes());
                Ok(Operand::Boolean(found))
            }
        }
    }
}

/// The type of the field that `path` would lead to, if every sequence on the way is long enough.
fn declared<'a>(definition: &'a TypeDef, path: &str) -> Option<&'a FieldType> {
    let mut fields = definition.fields.as_slice();
    let mut found = None;
    for step in path.split('.') {
        let mut parts = step.split('[');
        let wanted = parts.next()?;
        let (_, field) = fields.iter().find(|(name, _)| name == wanted)?;
        let kind = parts.try_fold(field, |kind, _| match kind {
            FieldType::Sequence(element) => Some(&**element),
            _ => None,
        })?;
        fields = match kind {
            FieldType::Struct(inner) => inner,
            _ => &[],
        };
        found = Some(kind);
    }
    found
}
