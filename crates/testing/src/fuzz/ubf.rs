//! UBF: an input is tried as a buffer, as the text form, and as a field table.

use std::sync::LazyLock;

use atmiq_proto::format::ubf::{
    Builder, FieldNames, FieldTable, FieldType, Ubf, UbfMut, text_form,
};

const TABLE: &str = "# Fields\n$#define BANK 1\n*base 100\nS 1 short - small\nL 2 long\nC 3 char\n\
    F 4 float\nD 5 double\nNAME 6 string\nBLOB 7 carray\nSUB 8 ubf\n";

const TEXT: &str = "S\t-7\nL\t1\nL\t9000000000\nC\tx\nF\t1.5\nD\t-2e10\nNAME\tAda\\\\\nBLOB\t\\00\\ff\n\
    SUB\n\tNAME\tinner\n\tSUB\n\t\tL\t3\n+L\t2\n=NAME\tS\n-C\n((BFLDID32)101)\t4\n";

pub(super) static NAMES: LazyLock<FieldNames> =
    LazyLock::new(|| names_in(TABLE.as_bytes()).unwrap());

fn names_in(table: &[u8]) -> Option<FieldNames> {
    let table = FieldTable::parse("table".as_ref(), table).ok()?;
    let mut names = FieldNames::default();
    names.add(&table);
    for (name, _) in table.fields() {
        assert!(names.name(names.id(name).unwrap()).is_some());
    }
    Some(names)
}

fn from_text(text: &[u8]) -> Option<Vec<u8>> {
    text_form::read(Builder::default(), text, &|name| NAMES.id(name)).ok()
}

pub(super) fn sample() -> Vec<u8> {
    from_text(TEXT.as_bytes()).unwrap()
}

/// C programs reach these calls with a buffer that has not been checked.
fn use_unchecked(buffer: Ubf) {
    let sample = sample();
    let _ = buffer.compare(Ubf::open(&sample).unwrap(), 0.0);
    let _ = buffer.addresses();
    let _ = buffer.after(None);
    for (id, value) in buffer.values().take(32).flatten() {
        let _ = buffer.get(id, buffer.occurrences(id).saturating_sub(1));
        let _ = buffer.find(id, |other| Ok(other.compare(&value, 0.0)?.is_eq()));
        let _ = buffer.after(Some((id, 0)));
        for to in [FieldType::Short, FieldType::Double, FieldType::String] {
            let _ = value.clone().convert(to);
        }
    }
}

fn round_trip(body: &[u8]) {
    let buffer = Ubf::from_message(body).unwrap();
    let rebuilt = Builder::from_buffer(buffer).unwrap().finish().unwrap();
    let mut memory = vec![0; body.len()];
    UbfMut::init(&mut memory).unwrap().assign(buffer).unwrap();
    let text = text_form::print(buffer, &NAMES).unwrap();
    let reread = from_text(text.as_bytes()).expect("what is printed can be read");
    for copy in [rebuilt, memory, reread] {
        let copy = Ubf::from_message(&copy).unwrap();
        assert_eq!(text_form::print(copy, &NAMES).unwrap(), text);
    }
}

pub(super) fn run(input: &[u8]) -> bool {
    if let Ok(buffer) = Ubf::open(input) {
        use_unchecked(buffer);
    }
    let is_body = Ubf::from_message(input).is_ok();
    if is_body {
        round_trip(input);
    }
    let read = from_text(input).inspect(|body| Ubf::open(body).unwrap().check().unwrap());
    let read = read.filter(|body| Ubf::from_message(body).is_ok());
    read.inspect(|body| round_trip(body)).is_some() | is_body | names_in(input).is_some()
}

pub(super) fn seeds() -> Vec<Vec<u8>> {
    vec![sample(), TEXT.into(), TABLE.into()]
}
