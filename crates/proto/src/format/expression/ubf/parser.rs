//! The grammar, parsed by precedence climbing.

use super::{
    UbfField, locate,
    operand::{Binary, Form, Operand, too_deep},
    syntax,
};
use crate::{
    format::{
        expression::{
            Expression, MAX_DEPTH, MAX_LEN, Patterns,
            tree::{Arithmetic::*, Comparison::*, Logic::*, Node, Occurrence, Scalar, Unary},
        },
        ubf::{Error, FieldId, FieldType, Result, number},
    },
    model::Rules,
};

/// Each with how tightly it binds. A symbol comes before those that are its prefixes.
const BINARY: [(&str, u8, Binary); 16] = [
    ("||", 1, Binary::Logic(Or)),
    ("&&", 2, Binary::Logic(And)),
    ("^", 3, Binary::Arithmetic(Xor)),
    ("==", 4, Binary::Compare(Equal)),
    ("!=", 4, Binary::Compare(NotEqual)),
    ("%%", 4, Binary::Match { wanted: true }),
    ("!%", 4, Binary::Match { wanted: false }),
    ("<=", 5, Binary::Compare(LessOrEqual)),
    (">=", 5, Binary::Compare(GreaterOrEqual)),
    ("<", 5, Binary::Compare(Less)),
    (">", 5, Binary::Compare(Greater)),
    ("+", 6, Binary::Arithmetic(Add)),
    ("-", 6, Binary::Arithmetic(Subtract)),
    ("*", 7, Binary::Arithmetic(Multiply)),
    ("/", 7, Binary::Arithmetic(Divide)),
    ("%", 7, Binary::Arithmetic(Remainder)),
];

const UNARY: [(&str, Option<Unary>); 4] = [
    ("!", Some(Unary::Not)),
    ("-", Some(Unary::Negate)),
    ("~", Some(Unary::Complement)),
    ("+", None),
];

/// Parses what `Bboolco` takes. `id_of` looks up the names of fields.
pub fn parse(
    text: &[u8],
    id_of: &dyn Fn(&str) -> Result<FieldId>,
    rules: &Rules,
) -> Result<Expression<UbfField>> {
    parse_with(text, id_of, rules, Patterns::posix())
}

pub fn parse_with(
    text: &[u8],
    id_of: &dyn Fn(&str) -> Result<FieldId>,
    rules: &Rules,
    patterns: Patterns,
) -> Result<Expression<UbfField>> {
    if text.len() > MAX_LEN {
        let problem = format!("an expression has at most {MAX_LEN} bytes");
        return Err(syntax(MAX_LEN, problem));
    }
    let mut parser = Parser {
        text,
        rest: text.trim_ascii_start(),
        id_of,
        nesting: 0,
        rules,
        patterns,
    };
    let root = parser.binary(0)?.condition();
    match parser.rest {
        [] => Ok(Expression { root }),
        _ => Err(parser.expected("an operator")),
    }
}

struct Parser<'a> {
    text: &'a [u8],
    /// Never starts with a blank.
    rest: &'a [u8],
    id_of: &'a dyn Fn(&str) -> Result<FieldId>,
    nesting: usize,
    rules: &'a Rules,
    patterns: Patterns,
}

impl<'a> Parser<'a> {
    fn offset(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    fn take(&mut self, len: usize) -> &'a [u8] {
        let (token, rest) = self.rest.split_at(len);
        self.rest = rest.trim_ascii_start();
        token
    }

    fn take_while(&mut self, belongs: impl Fn(&u8) -> bool) -> &'a [u8] {
        self.take(self.rest.iter().take_while(|byte| belongs(byte)).count())
    }

    fn accept(&mut self, symbol: &str) -> bool {
        let found = self.rest.starts_with(symbol.as_bytes());
        if found {
            self.take(symbol.len());
        }
        found
    }

    fn expect(&mut self, symbol: &str) -> Result<()> {
        match self.accept(symbol) {
            true => Ok(()),
            false => Err(self.expected(symbol)),
        }
    }

    fn expected(&self, what: &str) -> Error {
        let found = match self.rest {
            [] => "the end".into(),
            [b'=', after @ ..] if !after.starts_with(b"=") => "=; equality is ==".into(),
            [b'"', ..] => "\"; strings go in single quotes".into(),
            rest => String::from_utf8_lossy(&rest[..rest.len().min(16)]),
        };
        syntax(self.offset(), format!("expected {what}, found {found}"))
    }

    /// Operands joined by operators that bind more tightly than `floor`.
    fn binary(&mut self, floor: u8) -> Result<Operand> {
        let mut left = self.unary()?;
        loop {
            let next = |(symbol, ..): &(&str, _, _)| self.rest.starts_with(symbol.as_bytes());
            let next = BINARY.into_iter().find(next);
            let Some((symbol, binding, operator)) = next.filter(|next| next.1 > floor) else {
                return Ok(left);
            };
            self.take(symbol.len());
            let right = self.nested(|parser| parser.binary(binding))?;
            left = left.binary(operator, right, self.rules, &mut self.patterns)?;
        }
    }

    fn nested(&mut self, parse: impl FnOnce(&mut Self) -> Result<Operand>) -> Result<Operand> {
        self.nesting += 1;
        if self.nesting >= MAX_DEPTH {
            return Err(too_deep(self.offset()));
        }
        let operand = parse(self)?;
        self.nesting -= 1;
        Ok(operand)
    }

    fn unary(&mut self) -> Result<Operand> {
        let offset = self.offset();
        if let Some((_, operator)) = UNARY.into_iter().find(|(symbol, _)| self.accept(symbol)) {
            return self
                .nested(Self::unary)?
                .unary(offset, operator, self.rules);
        }
        if self.accept("(") {
            let inner = self.nested(|parser| parser.binary(0))?;
            return self.expect(")").map(|()| inner);
        }
        let form = match self.rest {
            [b'\'', ..] => self.quoted(),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => self.number(),
            _ => self.field(),
        };
        Ok(Operand::leaf(offset, form?))
    }

    fn number(&mut self) -> Result<Form> {
        let offset = self.offset();
        let token = self.take(number::decimal_len(self.rest));
        let real = || number::whole(token).filter(|real: &f64| real.is_finite());
        let constant = (number::whole(token).map(Scalar::Integer))
            .or_else(|| real().map(Scalar::Real))
            .ok_or_else(|| syntax(offset, "the number is too large"))?;
        Ok(Form::Number(Node::Constant(constant)))
    }

    /// A backslash that escapes nothing stays, for the sake of regular expressions.
    fn quoted(&mut self) -> Result<Form> {
        let (mut text, mut len) = (Vec::new(), 1);
        loop {
            let (byte, written_len) = match &self.rest[len..] {
                [] => return Err(syntax(self.offset(), "the string has no closing quote")),
                [b'\'', ..] => break,
                [b'\\', escaped @ (b'\\' | b'\''), ..] => (*escaped, 2),
                [b'\\', rest @ ..] => number::hex_pair(rest).map_or((b'\\', 1), |byte| (byte, 3)),
                [byte, ..] => (*byte, 1),
            };
            text.push(byte);
            len += written_len;
        }
        self.take(len + 1);
        Ok(Form::Quoted(text))
    }

    /// `NAME`, `NAME[2]` or `NAME[?]`, after any number of `OUTER.` or `OUTER[2].`
    fn field(&mut self) -> Result<Form> {
        let mut within = Vec::new();
        loop {
            let offset = self.offset();
            let (id, occurrence) = (self.name()?, self.occurrence()?);
            if !self.accept(".") {
                let field = UbfField {
                    within,
                    id,
                    as_text: false,
                    may_be_null: false,
                };
                return Ok(Form::Field(field, occurrence));
            }
            match (id.field_type(), occurrence) {
                (FieldType::Ubf, Occurrence::At(occurrence)) => within.push((id, occurrence)),
                (FieldType::Ubf, _) => return Err(syntax(offset, "[?] must come last in a path")),
                _ => return Err(syntax(offset, format!("{id} has no fields inside it"))),
            }
        }
    }

    fn name(&mut self) -> Result<FieldId> {
        let offset = self.offset();
        match self.take_while(|&byte| byte.is_ascii_alphanumeric() || byte == b'_') {
            [] => Err(self.expected("a field, a number or a string")),
            name => (self.id_of)(&String::from_utf8_lossy(name))
                .and_then(|id| id.field_type().supported().map(|_| id))
                .map_err(|error| locate(error, offset)),
        }
    }

    fn occurrence(&mut self) -> Result<Occurrence> {
        if !self.accept("[") {
            return Ok(Occurrence::At(0));
        }
        let offset = self.offset();
        let occurrence = match self.accept("?") {
            true => Occurrence::Any,
            false => number::whole(self.take_while(u8::is_ascii_digit))
                .map(Occurrence::At)
                .ok_or_else(|| syntax(offset, "expected an occurrence number or ?"))?,
        };
        self.expect("]").map(|()| occurrence)
    }
}
