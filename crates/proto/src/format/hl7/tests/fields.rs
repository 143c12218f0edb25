use super::*;

#[test]
fn deviations_read_as_the_clean_message_does() {
    let other_marks = CLEAN.replace('|', "#").replace('^', "$").replace('~', "%");
    for text in [
        CLEAN.to_owned(),
        CLEAN.replace('\r', "\n"),
        CLEAN.replace('\r', "\r\n"),
        CLEAN.replace('\r', "\n").trim_end().to_owned() + "\r",
        CLEAN.trim_end().to_owned(),
        CLEAN.trim_end().to_owned() + "\n",
        format!("\u{feff}\r\n{CLEAN}"),
        CLEAN.replacen("\\&", "\\&#", 1),
        CLEAN.replace("LAB", "LAB^^"),
        other_marks,
    ] {
        for (path, expected) in [
            ("MSH-3", "LAB"),
            ("msh-4", "NORTH^1.2^ISO"),
            ("MSH-13", "7"),
            ("MSH-14", ""),
            ("PID-3.1", "77"),
            ("PID-3.4.2", "1.2"),
            ("PID-3[2]", "88"),
            ("PID-5", "O&Neil"),
            ("OBX-5", "MSH is \\H\\not\\N\\ a header"),
            ("ZZZ-1", ""),
        ] {
            assert_eq!(get(&text, path), expected, "{path} in {text:?}");
        }
        assert_eq!(
            get(&text, "OBX[2]-5"),
            format!("A{}\\", &text[text.find("MSH").unwrap() + 3..][..1])
        );
    }
}

#[test]
fn a_bare_newline_is_data_where_segments_end_with_cr() {
    let text = CLEAN
        .replace("MSH is", "one\nOBX is")
        .replace("EHR", "E\nHR");
    assert_eq!(get(&text, "MSH-5"), "E\nHR");
    assert!(get(&text, "OBX-5").starts_with("one\nOBX is"));
    assert_eq!(
        Message::parse(text.as_bytes())
            .unwrap()
            .with_standard_ends(),
        text.as_bytes()
    );
}

#[test]
fn unsupported_encodings_are_named() {
    let declaring = |name: &str| CLEAN.replacen('\r', &format!("|||||{name}\r"), 1);
    for name in ["ASCII", "8859/1", "8859/15", "UNICODE UTF-8"] {
        assert_eq!(get(declaring(name), "MSH-18"), name);
    }
    let problem = |bytes: &[u8]| Message::parse(bytes).err();
    for name in ["UNICODE UTF-16", "GB 18030-2000", "BIG-5"] {
        assert_eq!(
            problem(declaring(name).as_bytes()),
            Some(Hl7Error::Encoding(name))
        );
    }
    // One Big5 character, whose second byte is a field separator.
    let shifted = [b"MSH|^~\\&|\xa5|", &declaring("BIG-5").as_bytes()[9..]].concat();
    assert_eq!(problem(&shifted), Some(Hl7Error::Encoding("BIG-5")));
    for text in [CLEAN.to_owned(), format!("\u{feff}{CLEAN}")] {
        for unit in [u16::to_le_bytes, u16::to_be_bytes] {
            let wide: Vec<u8> = text.encode_utf16().flat_map(unit).collect();
            assert_eq!(problem(&wide), Some(Hl7Error::Encoding("UNICODE UTF-16")));
        }
    }
}

#[test]
fn sequence_numbers() {
    let number = |written: &str| {
        let text = CLEAN.replace("|7\r", &format!("|{written}\r"));
        Message::parse(text.as_bytes()).unwrap().sequence_number()
    };
    for (written, expected) in [
        ("", None),
        ("\"\"", None),
        ("-1", Some(-1)),
        (" +007.0 ", Some(7)),
    ] {
        assert_eq!(number(written), Ok(expected));
    }
    for written in ["-2", "1.5", "x", "99999999999999999999"] {
        assert_eq!(number(written), Err(Hl7Error::SequenceNumber));
    }
}

#[test]
fn paths_are_checked() {
    assert_eq!(
        "obx[2]-5[3].1.2".parse::<FieldPath>().unwrap().to_string(),
        "OBX[2]-5[3].1.2"
    );
    for text in [
        "",
        "PID",
        "PID-0",
        "PID-3.",
        "PID-1.1.1.1",
        "MSH-2",
        "PI-3",
        "PID[-3",
    ] {
        assert!(text.parse::<FieldPath>().is_err(), "{text}");
    }
}

#[test]
fn a_rewrite_changes_only_its_fields() {
    let text = format!("\u{feff}{}", CLEAN.replace('\r', "\r\n"));
    let message = Message::parse(text.as_bytes()).unwrap();
    let changes: [(_, &[u8]); 3] = [
        (FieldPath::header(3), b"A|B^C"),
        (FieldPath::header(15), b"AL"),
        ("PID-3[2].3".parse().unwrap(), b"^"),
    ];
    let expected = text
        .replace("LAB", "A\\F\\B^C")
        .replace("|7\r", "|7||AL\r")
        .replace("88", "88^^\\S\\");
    assert_eq!(message.with_fields(&changes).unwrap(), expected.as_bytes());
    let absent = message.with_fields(&[("NK1-1".parse().unwrap(), b"x")]);
    assert_eq!(absent, Err(Hl7Error::NoSegment("NK1".to_owned())));
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn what_is_written_is_read_back(value in awkward_bytes(), field in 3..17usize, component in 1..5usize) {
        let before = Message::parse(CLEAN.as_bytes()).unwrap();
        let path = FieldPath::new(*b"MSH", field, Some(component));
        let bytes = before.with_fields(&[(path.clone(), &value)]).unwrap();
        let after = Message::parse(&bytes).unwrap();
        prop_assert_eq!(after.get(&path), value);
        for other in (3..20).filter(|&other| other != field).map(FieldPath::header) {
            prop_assert_eq!(after.raw(&other), before.raw(&other));
        }
        prop_assert!(bytes.ends_with(&CLEAN.as_bytes()[CLEAN.find('\r').unwrap()..]));
    }
}
