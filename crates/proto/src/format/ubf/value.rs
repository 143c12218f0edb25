//! The value of one occurrence, and conversions between types.

use std::{borrow::Cow, cmp::Ordering};

use super::{
    Builder, Error, ErrorKind, FieldId, FieldType, Result, Ubf,
    number::{fixed_point, leading_float, leading_integer, real_order},
};

/// A value in its stored form, which is also its form in C: a string has its NUL.
#[derive(Clone, Debug)]
pub struct Value<'a> {
    field_type: FieldType,
    bytes: Bytes<'a>,
}

#[derive(Clone, Debug)]
enum Bytes<'a> {
    Borrowed(&'a [u8]),
    /// So many of these bytes. A number needs no allocation.
    Number(usize, [u8; 8]),
    Owned(Vec<u8>),
}

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.field_type == other.field_type && self.bytes() == other.bytes()
    }
}

impl Value<'static> {
    fn owned(field_type: FieldType, bytes: impl Into<Vec<u8>>) -> Self {
        let bytes = Bytes::Owned(bytes.into());
        Self { field_type, bytes }
    }

    #[inline]
    fn number<const LEN: usize>(field_type: FieldType, number: [u8; LEN]) -> Self {
        let mut room = [0; 8];
        room[..LEN].copy_from_slice(&number);
        let bytes = Bytes::Number(LEN, room);
        Self { field_type, bytes }
    }

    #[inline]
    pub fn short(number: i16) -> Self {
        Self::number(FieldType::Short, number.to_le_bytes())
    }

    #[inline]
    pub fn long(number: i64) -> Self {
        Self::number(FieldType::Long, number.to_le_bytes())
    }

    #[inline]
    pub fn char(byte: u8) -> Self {
        Self::number(FieldType::Char, [byte])
    }

    #[inline]
    pub fn float(number: f32) -> Self {
        Self::number(FieldType::Float, number.to_le_bytes())
    }

    #[inline]
    pub fn double(number: f64) -> Self {
        Self::number(FieldType::Double, number.to_le_bytes())
    }

    /// The text up to its first NUL.
    pub fn string(text: &[u8]) -> Self {
        Self::owned(FieldType::String, [until_nul(text), b"\0"].concat())
    }

    /// A C `int`, which no field holds, as a carray.
    pub fn int(number: i32) -> Self {
        Self::number(FieldType::Carray, number.to_le_bytes())
    }

    pub fn carray(bytes: impl Into<Vec<u8>>) -> Self {
        Self::owned(FieldType::Carray, bytes)
    }

    pub fn nested(buffer: Ubf) -> Self {
        Self::owned(FieldType::Ubf, buffer.compact())
    }

    /// Zero, or nothing.
    pub fn empty(field_type: FieldType) -> Result<Self> {
        let zeroes = |len: usize| Bytes::Number(len, [0; 8]);
        let bytes = match field_type.supported()? {
            FieldType::Ubf => Bytes::Owned(Builder::default().finish()?),
            FieldType::String => zeroes(1),
            _ => zeroes(field_type.fixed_len().unwrap_or(0)),
        };
        Ok(Self { field_type, bytes })
    }
}

impl<'a> Value<'a> {
    /// Checks, in constant time, that a reader of this type will stay within `bytes`.
    #[inline(always)]
    pub fn stored(field_type: FieldType, bytes: &'a [u8]) -> Result<Self> {
        check_value(field_type, bytes)?;
        let bytes = Bytes::Borrowed(bytes);
        Ok(Self { field_type, bytes })
    }

    /// For bytes that a run has checked.
    #[inline(always)]
    pub(super) fn of_field(id: FieldId, bytes: &'a [u8]) -> Self {
        let (field_type, bytes) = (id.field_type(), Bytes::Borrowed(bytes));
        Self { field_type, bytes }
    }

    pub(super) fn check_type(&self, id: FieldId) -> Result<()> {
        let given = self.field_type;
        match id.field_type().supported()? == given {
            true => Ok(()),
            false => Err(ErrorKind::BadType.because(format!("{id} cannot hold a {given}"))),
        }
    }

    #[inline]
    pub fn field_type(&self) -> FieldType {
        self.field_type
    }

    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Borrowed(bytes) => bytes,
            Bytes::Number(len, room) => &room[..*len],
            Bytes::Owned(bytes) => bytes,
        }
    }

    pub fn into_owned(self) -> Value<'static> {
        match self.bytes {
            Bytes::Owned(bytes) => Value::owned(self.field_type, bytes),
            _ => Value::owned(self.field_type, self.bytes()),
        }
    }

    /// The buffer in a ubf field.
    pub fn buffer(&self) -> Result<Ubf<'_>> {
        Ubf::open_exact(self.bytes())
    }

    /// The address in a ptr field.
    pub fn address(&self) -> Option<u64> {
        (self.field_type == FieldType::Ptr).then(|| u64::from_le_bytes(self.array()))
    }

    fn array<const LEN: usize>(&self) -> [u8; LEN] {
        self.bytes().first_chunk().copied().unwrap_or([0; LEN])
    }

    /// A scalar as an integer. A char gives its code, and a fraction is cut off.
    pub fn integer(&self) -> i64 {
        match self.field_type {
            FieldType::Short => i16::from_le_bytes(self.array()).into(),
            FieldType::Long | FieldType::Ptr => i64::from_le_bytes(self.array()),
            FieldType::Char => i8::from_le_bytes(self.array()).into(),
            FieldType::Float | FieldType::Double => self.real() as i64,
            _ => leading_integer(self.bytes()),
        }
    }

    /// A scalar as a floating-point number.
    pub fn real(&self) -> f64 {
        match self.field_type {
            FieldType::Float => f32::from_le_bytes(self.array()).into(),
            FieldType::Double => f64::from_le_bytes(self.array()),
            FieldType::String | FieldType::Carray | FieldType::Mbstring => {
                leading_float(&self.text())
            }
            _ => self.integer() as f64,
        }
    }

    /// A scalar as text, with no terminator.
    pub fn text(&self) -> Cow<'_, [u8]> {
        let number = match self.field_type {
            FieldType::Short | FieldType::Long => self.integer().to_string(),
            FieldType::Float => fixed_point(self.real(), 5),
            FieldType::Double => fixed_point(self.real(), 6),
            FieldType::String => return until_nul(self.bytes()).into(),
            _ => return self.bytes().into(),
        };
        number.into_bytes().into()
    }

    /// [`Self::text`], still borrowed from the buffer if it lies there.
    pub fn into_text(self) -> Cow<'a, [u8]> {
        match (self.field_type, &self.bytes) {
            (FieldType::String, Bytes::Borrowed(bytes)) => until_nul(bytes).into(),
            (text, &Bytes::Borrowed(bytes)) if text.is_text() => bytes.into(),
            _ => self.text().into_owned().into(),
        }
    }

    /// Converts as C's casts, `atol`, `atof` and `printf` do.
    #[inline(always)]
    pub fn convert(self, to: FieldType) -> Result<Self> {
        match to == self.field_type {
            true => Ok(self),
            false => self.converted(to),
        }
    }

    fn converted(&self, to: FieldType) -> Result<Value<'static>> {
        let from = self.field_type;
        let refusal = || ErrorKind::BadOperation.because(format!("no {from} converts to {to}"));
        Ok(match to.supported()? {
            _ if !from.is_scalar() => return Err(refusal()),
            FieldType::Ptr | FieldType::Ubf | FieldType::View => return Err(refusal()),
            FieldType::Short => Value::short(self.integer() as i16),
            FieldType::Long => Value::long(self.integer()),
            FieldType::Char if from.is_text() => Value::char(self.array::<1>()[0]),
            FieldType::Char => Value::char(self.integer() as u8),
            FieldType::Float => Value::float(self.real() as f32),
            FieldType::Double => Value::double(self.real()),
            FieldType::String => Value::string(&self.text()),
            FieldType::Carray | FieldType::Mbstring => Value::owned(to, self.text()),
        })
    }

    /// Orders two values of one type. A NaN equals itself, and so do floats and doubles that are
    /// closer than `tolerance`.
    pub fn compare(&self, other: &Value, tolerance: f64) -> Result<Ordering> {
        Ok(match self.field_type {
            FieldType::Short | FieldType::Long | FieldType::Ptr => {
                self.integer().cmp(&other.integer())
            }
            FieldType::Float | FieldType::Double => {
                let (ours, theirs) = (self.real(), other.real());
                real_order(ours, theirs, tolerance).unwrap_or(ours.total_cmp(&theirs))
            }
            FieldType::Ubf => self.buffer()?.compare(other.buffer()?, tolerance)?,
            _ => self.bytes().cmp(other.bytes()),
        })
    }
}

#[inline(always)]
pub(super) fn check_value(field_type: FieldType, bytes: &[u8]) -> Result<()> {
    let problem = match field_type {
        FieldType::String if bytes.last() == Some(&0) => return Ok(()),
        FieldType::String => "a string has no end",
        FieldType::View => "it has a VIEW field",
        FieldType::Ubf => return check_nested(bytes),
        _ if field_type.fixed_len().is_none_or(|len| len == bytes.len()) => return Ok(()),
        _ => "a value has the wrong length",
    };
    Err(Error::damaged(problem))
}

/// Refuses a value that would make a buffer invalid.
#[inline(always)]
pub(super) fn check_whole_value(field_type: FieldType, bytes: &[u8]) -> Result<()> {
    match field_type {
        FieldType::Ubf => walk_nested(bytes),
        _ => check_value(field_type, bytes),
    }
}

#[inline(never)]
fn walk_nested(bytes: &[u8]) -> Result<()> {
    Ubf::open_exact(bytes)?.walk(2, &mut |_, _| {})
}

#[inline(never)]
fn check_nested(bytes: &[u8]) -> Result<()> {
    Ubf::open_exact(bytes).map(drop)
}

fn until_nul(bytes: &[u8]) -> &[u8] {
    std::ffi::CStr::from_bytes_until_nul(bytes).map_or(bytes, |text| text.to_bytes())
}
