//! Events as JSON and as text for people. Both leave out the password, since they get logged.

use std::fmt::{self, Write};

use serde::{Serialize, Serializer};

use super::{Event, Kind, Value};

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Boolean(flag) => flag.serialize(out),
            Self::Byte(number) => number.serialize(out),
            Self::Char(byte) => char::from(*byte).serialize(out),
            Self::Short(number) => number.serialize(out),
            Self::Int(number) => number.serialize(out),
            Self::Long(number) => number.serialize(out),
            Self::Float(number) => number.serialize(out),
            Self::Double(number) => number.serialize(out),
            Self::Date(date) => out.collect_str(date),
            Self::String(_) | Self::UnicodeString(_) => self.as_text().serialize(out),
            Self::UnicodeChar(unit) => String::from_utf16_lossy(&[*unit]).serialize(out),
            Self::Struct(fields) => {
                out.collect_map(fields.iter().map(|(name, value)| (name, value)))
            }
            Self::Sequence(elements) => out.collect_seq(elements.iter()),
        }
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let envelope = ("_env".to_owned(), Value::Struct(self.shown_envelope()));
        let all = self.fields.iter().chain([&envelope]);
        out.collect_map(all.map(|(name, value)| (name, value)))
    }
}

impl Event {
    fn shown_envelope(&self) -> Vec<(String, Value)> {
        let shown = (self.envelope.iter()).filter(|(name, _)| name != "appPassword");
        shown.cloned().collect()
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("every key is a string")
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "event {} {{", self.type_name)?;
        for (name, value) in &self.fields {
            write_field(f, name, value, 4)?;
        }
        for (name, value) in self.shown_envelope() {
            write_field(f, &format!("_env.{name}"), &value, 4)?;
        }
        f.write_str("}\n")
    }
}

fn write_field(f: &mut fmt::Formatter, name: &str, value: &Value, indent: usize) -> fmt::Result {
    write!(f, "{:indent$}", "")?;
    let element = match value {
        Value::Sequence(elements) => elements.kind().filter(|kind| *kind != Kind::Sequence),
        _ => None,
    };
    match element {
        Some(kind) => write!(f, "{kind} {name}[] = ")?,
        None => write!(f, "{} {name} = ", value.kind())?,
    }
    write_value(f, value, indent)?;
    f.write_str(";\n")
}

fn write_value(f: &mut fmt::Formatter, value: &Value, indent: usize) -> fmt::Result {
    match value {
        Value::Struct(fields) => {
            f.write_str("{\n")?;
            for (name, value) in fields {
                write_field(f, name, value, indent + 4)?;
            }
            write!(f, "{:indent$}}}", "")
        }
        Value::Sequence(elements) => {
            f.write_char('[')?;
            for (index, element) in elements.iter().enumerate() {
                f.write_str(if index == 0 { "" } else { ", " })?;
                write_value(f, element, indent)?;
            }
            f.write_char(']')
        }
        // JSON has no infinities.
        Value::Float(number) => write!(f, "{number:?}"),
        Value::Double(number) => write!(f, "{number:?}"),
        _ => f.write_str(&serde_json::to_string(value).map_err(|_| fmt::Error)?),
    }
}
