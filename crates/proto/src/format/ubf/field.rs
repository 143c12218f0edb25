//! Field ids, and the types that they carry.

use std::{ffi::CStr, fmt, ops::Range};

use super::{ErrorKind, Result};

/// The numbers are those of the BFLD_* constants, and are stored in buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FieldType {
    Short = 0,
    Long = 1,
    Char = 2,
    Float = 3,
    Double = 4,
    String = 5,
    Carray = 6,
    Ptr = 9,
    Ubf = 10,
    /// Tables may define such fields, but no buffer holds one.
    View = 11,
    /// Tuxedo's text in any encoding. It is held as a carray is.
    Mbstring = 12,
}

impl FieldType {
    pub const ALL: [Self; 11] = [
        Self::Short,
        Self::Long,
        Self::Char,
        Self::Float,
        Self::Double,
        Self::String,
        Self::Carray,
        Self::Ptr,
        Self::Ubf,
        Self::View,
        Self::Mbstring,
    ];

    const BY_CODE: [Option<Self>; 16] = {
        let (mut table, mut at) = ([None; 16], 0);
        while at < Self::ALL.len() {
            table[Self::ALL[at] as usize] = Some(Self::ALL[at]);
            at += 1;
        }
        table
    };

    #[inline]
    pub fn from_code(code: i64) -> Result<Self> {
        let found = usize::try_from(code)
            .ok()
            .and_then(|at| *Self::BY_CODE.get(at)?);
        found
            .ok_or_else(|| ErrorKind::BadType.rarely(move || format!("{code} is not a field type")))
    }

    /// The type in the code of an id.
    #[inline]
    pub(super) fn in_id(code: u32) -> Option<Self> {
        *Self::BY_CODE.get((code >> FieldId::NUMBER_BITS) as usize)?
    }

    /// The codes of the ids of this type.
    #[inline]
    pub(super) fn codes(self) -> Range<u32> {
        (self as u32) << FieldId::NUMBER_BITS..(self as u32 + 1) << FieldId::NUMBER_BITS
    }

    /// The type that a field table means by this word.
    pub fn from_word(word: &str) -> Option<Self> {
        match word.to_ascii_lowercase().as_str() {
            "fml32" => Some(Self::Ubf),
            "view32" => Some(Self::View),
            word => {
                (Self::ALL.into_iter()).find(|known| known.word().to_bytes() == word.as_bytes())
            }
        }
    }

    pub fn word(self) -> &'static CStr {
        match self {
            Self::Short => c"short",
            Self::Long => c"long",
            Self::Char => c"char",
            Self::Float => c"float",
            Self::Double => c"double",
            Self::String => c"string",
            Self::Carray => c"carray",
            Self::Ptr => c"ptr",
            Self::Ubf => c"ubf",
            Self::View => c"view",
            Self::Mbstring => c"mbstring",
        }
    }

    /// The length of every value of this type, if they all have one.
    #[inline]
    pub fn fixed_len(self) -> Option<usize> {
        let len = match self {
            Self::Char => 1,
            Self::Short => 2,
            Self::Float => 4,
            Self::Long | Self::Double | Self::Ptr => 8,
            Self::String | Self::Carray | Self::Ubf | Self::View | Self::Mbstring => 0,
        };
        // In this form it compiles to a table.
        (len > 0).then_some(len)
    }

    /// Whether values are numbers or text, and so convert to each other.
    #[inline]
    pub fn is_scalar(self) -> bool {
        !matches!(self, Self::Ptr | Self::Ubf | Self::View)
    }

    pub fn is_text(self) -> bool {
        matches!(
            self,
            Self::Char | Self::String | Self::Carray | Self::Mbstring
        )
    }

    #[inline]
    pub fn supported(self) -> Result<Self> {
        match self {
            Self::View => {
                Err(ErrorKind::BadOperation.rarely(|| "VIEW fields are not supported".into()))
            }
            _ => Ok(self),
        }
    }
}

impl fmt::Display for FieldType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.word().to_string_lossy())
    }
}

/// A field's type and number. Ids order as their codes do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FieldId {
    code: u32,
    field_type: FieldType,
}

impl FieldId {
    pub(super) const NUMBER_BITS: u32 = 25;
    const MAX_NUMBER: i64 = (1 << Self::NUMBER_BITS) - 1;

    pub fn new(field_type: FieldType, number: i64) -> Result<Self> {
        // A short field 0 would have the code 0, which means "no field".
        let (least, most) = (i64::from(field_type == FieldType::Short), Self::MAX_NUMBER);
        if !(least..=most).contains(&number) {
            let problem = format!("field number {number} is outside {least} to {most}");
            return Err(ErrorKind::BadField.because(problem));
        }
        let code = field_type.codes().start | number as u32;
        Ok(Self { code, field_type })
    }

    #[inline(always)]
    pub fn from_code(code: i64) -> Result<Self> {
        if let Ok(code @ 1..) = u32::try_from(code)
            && let Some(field_type) = FieldType::in_id(code)
        {
            return Ok(Self { code, field_type });
        }
        Err(ErrorKind::BadField.rarely(move || format!("{code} is not a field id")))
    }

    /// The id as C programs and buffers hold it.
    #[inline]
    pub fn code(self) -> u32 {
        self.code
    }

    #[inline]
    pub fn field_type(self) -> FieldType {
        self.field_type
    }

    pub fn number(self) -> u32 {
        self.code & Self::MAX_NUMBER as u32
    }
}

impl fmt::Display for FieldId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} field {}", self.field_type, self.number())
    }
}
