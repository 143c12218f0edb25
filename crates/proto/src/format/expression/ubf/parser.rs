//! The grammar.

use super::{
    UbfField, locate,
    operand::{Binary, Form, Operand},
    syntax,
};
use crate::{
    format::{
        expression::{
            Expression, Patterns,
            grammar::{Cursor, Grammar, Lexicon, Operators},
            tree::{Arithmetic::*, Comparison::*, Logic::*, Node, Occurrence, Scalar, Unary},
        },
        ubf::{Error, FieldId, FieldType, Result, number},
    },
    model::Rules,
};

const LEXICON: Lexicon = Lexicon {
    is_in_word: |letter| letter.is_ascii_alphanumeric() || letter == '_',
    advice: &[
        ("=", "equality is =="),
        ("\"", "strings go in single quotes"),
    ],
};

const BINARY: Operators<Binary> = &[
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
    let mut parser = Parser {
        cursor: Cursor::new(text, &LEXICON)?,
        id_of,
        rules,
        patterns,
    };
    let root = parser.binary(0)?.condition();
    parser.cursor.expect_end("an operator")?;
    let footprint = parser.patterns.footprint_with(text.len());
    Ok(Expression { root, footprint })
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    id_of: &'a dyn Fn(&str) -> Result<FieldId>,

    rules: &'a Rules,
    patterns: Patterns,
}

impl<'a> Grammar<'a> for Parser<'a> {
    type Tree = Operand;
    type Error = Error;

    fn cursor(&mut self) -> &mut Cursor<'a> {
        &mut self.cursor
    }
}

impl Parser<'_> {
    fn binary(&mut self, floor: u8) -> Result<Operand> {
        self.climb(
            BINARY,
            floor,
            Self::unary,
            |parser, left, operator, floor| {
                let right = parser.nested(|parser| parser.binary(floor))?;
                left.binary(operator, right, parser.rules, &mut parser.patterns)
            },
        )
    }

    fn unary(&mut self) -> Result<Operand> {
        let offset = self.cursor.offset();
        if let Some(operator) = self.cursor.accept_one(&UNARY) {
            let operand = self.nested(Self::unary)?;
            return operand.unary(offset, operator, self.rules);
        }
        if self.cursor.accept("(") {
            return self.bracketed(|parser| parser.binary(0));
        }
        let form = match self.cursor.bytes_ahead() {
            [b'\'', ..] => self.quoted(),
            [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => self.number(),
            _ => self.field(),
        };
        Ok(Operand::leaf(offset, form?))
    }

    fn number(&mut self) -> Result<Form> {
        let offset = self.cursor.offset();
        let len = number::decimal_len(self.cursor.bytes_ahead());
        let token = self.cursor.take(len).as_bytes();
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
            let (byte, written_len) = match &self.cursor.bytes_ahead()[len..] {
                [] => {
                    return Err(syntax(
                        self.cursor.offset(),
                        "the string has no closing quote",
                    ));
                }
                [b'\'', ..] => break,
                [b'\\', escaped @ (b'\\' | b'\''), ..] => (*escaped, 2),
                [b'\\', rest @ ..] => number::hex_pair(rest).map_or((b'\\', 1), |byte| (byte, 3)),
                [byte, ..] => (*byte, 1),
            };
            text.push(byte);
            len += written_len;
        }
        self.cursor.skip(len + 1);
        Ok(Form::Quoted(text))
    }

    /// `NAME`, `NAME[2]` or `NAME[?]`, after any number of `OUTER.` or `OUTER[2].`
    fn field(&mut self) -> Result<Form> {
        let mut within = Vec::new();
        loop {
            let offset = self.cursor.offset();
            let (id, occurrence) = (self.name()?, self.occurrence()?);
            if !self.cursor.accept(".") {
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
        let offset = self.cursor.offset();
        (self.id_of)(self.cursor.take_word("a field, a number or a string")?)
            .and_then(|id| id.field_type().supported().map(|_| id))
            .map_err(|error| locate(error, offset))
    }

    fn occurrence(&mut self) -> Result<Occurrence> {
        if !self.cursor.accept("[") {
            return Ok(Occurrence::At(0));
        }
        Ok(match self.cursor.accept("?") {
            true => self.cursor.expect("]").map(|()| Occurrence::Any)?,
            false => Occurrence::At(self.cursor.index("an occurrence number or ?")?),
        })
    }
}
