//! UBF as text, for a process whose own UBF calls are another library's and make other bytes.

use atmiq_proto::{
    format::ubf::{self, Builder, FieldNames, FieldType, Ubf, text_form},
    model::{ErrorKind, Result},
};

pub(super) fn to_body(text: &[u8]) -> Result<Vec<u8>> {
    let refuse_name = |name: &str| {
        let problem = format!("{name:?} is not an id; write ((BFLDID32)id) in place of a name");
        Err(ubf::ErrorKind::BadName.because(problem))
    };
    Ok(text_form::read(Builder::default(), text, &refuse_name)?)
}

/// What `Bprint` writes with no field tables, except that no number is rounded.
pub(super) fn from_body(body: &[u8]) -> Result<String> {
    let print = || {
        let fields = Ubf::from_message(body)?;
        let rounded = text_form::print(fields, &FieldNames::default())?;
        let mut text = String::with_capacity(rounded.len());
        unround(&mut text, &mut rounded.split_inclusive('\n'), fields)?;
        ubf::Result::Ok(text)
    };
    print().map_err(|cause| {
        ErrorKind::Damaged.because(format!("the message is not valid UBF: {cause}"))
    })
}

/// Copies the line of each occurrence, giving floats and doubles the digits that read back exactly.
fn unround<'a>(
    text: &mut String,
    lines: &mut impl Iterator<Item = &'a str>,
    fields: Ubf,
) -> ubf::Result<()> {
    for entry in fields.values() {
        let (id, value) = entry?;
        let line = lines.next().expect("each occurrence has a line");
        let name = line.trim_end_matches(|character| character != '\t');
        match id.field_type() {
            FieldType::Float => *text += &format!("{name}{:?}\n", value.real() as f32),
            FieldType::Double => *text += &format!("{name}{:?}\n", value.real()),
            _ => *text += line,
        }
        if id.field_type() == FieldType::Ubf {
            unround(text, lines, value.buffer()?)?;
        }
    }
    Ok(())
}
