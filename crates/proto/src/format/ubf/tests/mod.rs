mod damage;
mod model;
mod tables;
mod text;
mod values;
mod versions;

use std::path::Path;

use proptest::{
    prelude::*,
    test_runner::{Config as RunConfig, RngSeed},
};

use super::*;

const TABLE: &str = "\
*base 100
COUNT 1 short
TOTAL 2 long
GRADE 3 char
RATE 4 float
PRICE 5 double
NAME 6 string
CITY 7 string
BLOB 8 carray
LINK 9 ptr
ITEM 10 ubf
FORM 11 view
LABEL 12 mbstring
";

pub(in crate::format) fn seeded(cases: u32) -> RunConfig {
    RunConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..RunConfig::default()
    }
}

pub(in crate::format) fn names() -> &'static FieldNames {
    static NAMES: std::sync::LazyLock<FieldNames> = std::sync::LazyLock::new(|| {
        let mut names = FieldNames::default();
        names.add(&FieldTable::parse(Path::new("t"), TABLE.as_bytes()).unwrap());
        names
    });
    &NAMES
}

fn id(name: &str) -> FieldId {
    names().id(name).unwrap()
}

pub(in crate::format) fn from_text(text: impl AsRef<[u8]>) -> Result<Vec<u8>> {
    text_form::read(Builder::default(), text.as_ref(), &|name| names().id(name))
}

fn to_text(buffer: &[u8]) -> String {
    text_form::print(Ubf::open(buffer).unwrap(), names()).unwrap()
}

type Field = (FieldId, Value<'static>);

fn build(fields: &[Field]) -> Vec<u8> {
    let mut builder = Builder::default();
    for (id, value) in fields {
        builder.field(*id).push(value.clone());
    }
    builder.finish().unwrap()
}

/// Few ids, so that they meet. Fractions are in eighths, which the text form keeps exactly.
fn field() -> impl Strategy<Value = Field> {
    let bytes = || prop::collection::vec(any::<u8>(), 0..20);
    let scalar = prop_oneof![
        any::<i16>().prop_map(Value::short),
        any::<i64>().prop_map(Value::long),
        any::<u8>().prop_map(Value::char),
        any::<i16>().prop_map(|eighths| Value::float(f32::from(eighths) / 8.0)),
        any::<i32>().prop_map(|eighths| Value::double(f64::from(eighths) / 8.0)),
        bytes().prop_map(|text| Value::string(&text)),
        bytes().prop_map(Value::carray),
        bytes().prop_map(|text| Value::carray(text).convert(FieldType::Mbstring).unwrap()),
    ];
    let numbered = |(value, number): (Value<'static>, i64)| {
        (FieldId::new(value.field_type(), number).unwrap(), value)
    };
    let scalar = (scalar, 106..108_i64).prop_map(numbered);
    scalar.prop_recursive(3, 8, 3, |inner| {
        prop::collection::vec(inner, 0..4).prop_map(|fields| {
            let nested = Value::nested(Ubf::open(&build(&fields)).unwrap());
            (id("ITEM"), nested)
        })
    })
}

fn fields() -> impl Strategy<Value = Vec<Field>> {
    prop::collection::vec(field(), 0..12)
}

/// In half of the cases, a field that makes a buffer large enough to get a tail.
fn ballast() -> impl Strategy<Value = Option<Field>> {
    let large = |len| (id("BLOB"), Value::carray(vec![7; len]));
    prop::option::of((4000..4200_usize).prop_map(large))
}

/// C reads values where they lie, at every level.
fn check_alignment(buffer: Ubf) {
    let mut check = |id: FieldId, value: &Value| {
        let offset = value.bytes().as_ptr().addr() - buffer.bytes.as_ptr().addr();
        assert_eq!(offset % id.field_type().fixed_len().unwrap_or(4), 0);
    };
    buffer.walk(1, &mut check).unwrap();
}
