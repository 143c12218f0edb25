//! The typing rules. What a field or a string means depends on the operator that takes it.

use super::{UbfField, locate, source::number_in, syntax};
use crate::{
    format::{
        expression::{
            MAX_DEPTH, Patterns,
            grammar::too_deep,
            tree::{Arithmetic, Comparison, Logic, Node, Occurrence, Scalar, Unary},
        },
        ubf::{ErrorKind, Result},
    },
    model::Rules,
};

type UbfNode = Node<UbfField>;

#[derive(Clone, Copy)]
pub(super) enum Binary {
    Logic(Logic),
    Arithmetic(Arithmetic),
    Compare(Comparison),
    Match { wanted: bool },
}

pub(super) enum Form {
    Field(UbfField, Occurrence),
    Quoted(Vec<u8>),
    Number(UbfNode),
}

pub(super) struct Operand {
    /// Where it starts in the text.
    offset: usize,
    depth: usize,
    form: Form,
}

impl Operand {
    pub fn leaf(offset: usize, form: Form) -> Self {
        Self {
            offset,
            depth: 1,
            form,
        }
    }

    fn branch(offset: usize, depth: usize, node: UbfNode) -> Result<Self> {
        let mut branch = Self::leaf(offset, Form::Number(node));
        branch.depth = depth;
        match depth {
            ..=MAX_DEPTH => Ok(branch),
            _ => Err(too_deep(offset).into()),
        }
    }

    /// No operator is the unary plus, which only makes a number of its operand.
    pub fn unary(self, offset: usize, operator: Option<Unary>, rules: &Rules) -> Result<Self> {
        let depth = self.depth + 1;
        let operand = match (operator, &self.form) {
            (Some(Unary::Not), Form::Field(field, Occurrence::At(_)))
                if rules.not_tests_value && field.id.field_type().is_scalar() =>
            {
                let as_text = self.is_text();
                self.values(as_text)?
            }
            (Some(Unary::Not), _) => self.condition(),
            _ => self.number()?,
        };
        let node = match operator {
            Some(operator) => Node::Unary(operator, operand.into()),
            None => operand,
        };
        Self::branch(offset, depth, node)
    }

    pub fn binary(
        self,
        operator: Binary,
        right: Self,
        rules: &Rules,
        patterns: &mut Patterns,
    ) -> Result<Self> {
        let (offset, left_depth, right_depth) = (self.offset, self.depth, right.depth);
        let mut depth = left_depth.max(right_depth) + 1;
        let node = match operator {
            Binary::Logic(logic) => match self.condition() {
                Node::Logic(same, mut operands) if same == logic => {
                    depth = left_depth.max(right_depth + 1);
                    operands.push(right.condition());
                    Node::Logic(logic, operands)
                }
                left => Node::Logic(logic, vec![left, right.condition()]),
            },
            Binary::Arithmetic(operator) => self.computed(operator, right, rules)?,
            Binary::Compare(comparison) => self.compared(comparison, right, rules)?,
            Binary::Match { wanted } => self.matched(right, wanted, rules, patterns)?,
        };
        Self::branch(offset, depth, node)
    }

    /// A field on its own asks whether it is present.
    pub fn condition(self) -> UbfNode {
        match self.form {
            Form::Field(field, occurrence) => Node::Present(field, occurrence),
            Form::Quoted(text) => Node::Constant(Scalar::Text(text.into())),
            Form::Number(node) => node,
        }
    }

    fn number(self) -> Result<UbfNode> {
        match self.is_any() {
            true => Err(syntax(self.offset, "[?] cannot be used in arithmetic")),
            false => self.values(false),
        }
    }

    fn values(self, as_text: bool) -> Result<UbfNode> {
        match self.form {
            Form::Field(field, _) if !field.id.field_type().is_scalar() => {
                let problem = format!("{} can only be tested for presence", field.id);
                Err(locate(
                    ErrorKind::BadOperation.because(problem),
                    self.offset,
                ))
            }
            Form::Field(field, occurrence) => {
                Ok(Node::Field(UbfField { as_text, ..field }, occurrence))
            }
            Form::Quoted(text) if !as_text => Ok(Node::Constant(number_in(&text))),
            Form::Number(node) if as_text => Ok(Node::Unary(Unary::Spell, node.into())),
            _ => Ok(self.condition()),
        }
    }

    /// As a side of a comparison or match.
    fn side(mut self, as_text: bool, rules: &Rules) -> Result<UbfNode> {
        if let Form::Field(field, _) = &mut self.form {
            field.may_be_null = !rules.missing_field_is_empty;
        }
        self.values(as_text)
    }

    fn computed(self, operator: Arithmetic, right: Self, rules: &Rules) -> Result<UbfNode> {
        let (operands, first) = match operator {
            Arithmetic::Xor => (
                [self.condition(), right.condition()],
                // Two negations differ just when the truth values do.
                (!rules.xor_is_bitwise).then_some(Unary::Not),
            ),
            _ => (
                [self.number()?, right.number()?],
                (matches!(operator, Arithmetic::Remainder) && rules.remainder_truncates)
                    .then_some(Unary::Truncate),
            ),
        };
        let operands = operands.map(|operand| match first {
            Some(first) => Node::Unary(first, operand.into()),
            None => operand,
        });
        let operator = match operator {
            Arithmetic::Divide if !rules.zero_divisor_fails => Arithmetic::DivideOrZero,
            Arithmetic::Remainder if !rules.zero_divisor_fails => Arithmetic::RemainderOrAll,
            _ => operator,
        };
        Ok(Node::Arithmetic(operator, operands.into()))
    }

    /// Two texts compare as text, and so does any field with a quoted string.
    fn compared(self, comparison: Comparison, right: Self, rules: &Rules) -> Result<UbfNode> {
        // Every pair would have to be tried, which a large message makes endless.
        if self.is_any() && right.is_any() {
            return Err(syntax(right.offset, "only one side may have [?]"));
        }
        let as_text = match (&self.form, &right.form) {
            (Form::Field(..), Form::Quoted(_)) | (Form::Quoted(_), Form::Field(..)) => true,
            (Form::Quoted(_), _) | (_, Form::Quoted(_)) if rules.quotes_compare_as_text => true,
            _ => self.is_text() && right.is_text(),
        };
        let tolerance = match comparison {
            Comparison::Equal | Comparison::NotEqual => rules.double_tolerance,
            _ => 0.0,
        };
        Ok(Node::Compare {
            comparison,
            operands: [self.side(as_text, rules)?, right.side(as_text, rules)?].into(),
            tolerance,
        })
    }

    fn matched(
        self,
        right: Self,
        wanted: bool,
        rules: &Rules,
        patterns: &mut Patterns,
    ) -> Result<UbfNode> {
        if let Form::Number(_) = self.form {
            return Err(syntax(
                self.offset,
                "only a field or a string can be matched",
            ));
        }
        let Form::Quoted(source) = right.form else {
            return Err(syntax(
                right.offset,
                "expected a regular expression in quotes",
            ));
        };
        let pattern = match rules.match_is_anchored {
            true => patterns.whole(&source),
            false => patterns.anywhere(&source),
        };
        let pattern = pattern.map_err(|bad| {
            syntax(
                right.offset,
                format!("bad regular expression: {}", bad.cause),
            )
        })?;
        Ok(Node::Match {
            subject: self.side(true, rules)?.into(),
            pattern,
            wanted,
        })
    }

    fn is_any(&self) -> bool {
        matches!(self.form, Form::Field(_, Occurrence::Any))
    }

    fn is_text(&self) -> bool {
        match &self.form {
            Form::Field(field, _) => field.id.field_type().is_text(),
            Form::Quoted(_) => true,
            Form::Number(_) => false,
        }
    }
}
