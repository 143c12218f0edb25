use super::*;

#[test]
fn values_convert_as_in_c() {
    let text = |text: &str| Value::string(text.as_bytes());
    for (from, to) in [
        (text(" -12abc"), Value::long(-12)),
        (text("1e3"), Value::long(1)),
        (text("abc"), Value::short(0)),
        (text("99999999999999999999"), Value::long(i64::MAX)),
        (text("-9223372036854775808"), Value::long(i64::MIN)),
        (text("-.5e1x"), Value::double(-5.0)),
        (text("2e+"), Value::float(2.0)),
        (text("-"), Value::double(0.0)),
        (text("xy"), Value::char(b'x')),
        (text("xy"), Value::carray(*b"xy")),
        (Value::carray(*b"7\08"), text("7")),
        (Value::carray(*b"7.5"), Value::double(7.5)),
        (Value::carray([]), Value::char(0)),
        (Value::char(b'A'), Value::long(65)),
        (Value::char(b'A'), text("A")),
        (Value::char(0), text("")),
        (Value::long(66), Value::char(b'B')),
        (Value::long(65537), Value::short(1)),
        (Value::short(-3), Value::carray(*b"-3")),
        (Value::double(-2.9), Value::long(-2)),
        (Value::double(0.1), text("0.100000")),
        (Value::double(f64::NAN), text("nan")),
        (Value::float(0.1), text("0.10000")),
    ] {
        assert_eq!(from.clone().convert(to.field_type()), Ok(to), "{from:?}");
    }
}

#[test]
fn only_numbers_and_text_convert() {
    for other in [FieldType::Ptr, FieldType::Ubf] {
        let value = Value::empty(other).unwrap();
        assert_eq!(value.clone().convert(other), Ok(value.clone()));
        for refused in [
            value.convert(FieldType::Long),
            Value::long(1).convert(other),
        ] {
            assert_eq!(refused.unwrap_err().kind, ErrorKind::BadOperation);
        }
    }
}
