use super::*;

const SAMPLE: &str = "COUNT\t7\nGRADE\t\\00\nRATE\t1.50000\nPRICE\t-2.250000\nNAME\t a#b \n\
    BLOB\t\\\\\\0a\\ff\nITEM\t\n\tCITY\t\n\tITEM\t\n\t\t((BFLDID32)33554433)\t5\nITEM\t\n";

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn what_is_printed_reads_back(fields in fields()) {
        let buffer = build(&fields);
        prop_assert_eq!(from_text(to_text(&buffer)).unwrap(), buffer);
    }

    #[test]
    fn junk_gives_a_sound_buffer_or_names_its_line(
        text in "((\t{0,2}[-+=#]?(NAME|ITEM|COUNT|GRADE|LINK|FORM|7)\t?(NAME|[1e.\\\\é ]{0,3})\n){0,5})",
    ) {
        match from_text(&text) {
            Ok(buffer) => prop_assert!(Ubf::from_message(&buffer).is_ok()),
            Err(error) => prop_assert!(error.message.starts_with("line "), "{error}"),
        }
    }
}

#[test]
fn text_reads_the_same_however_it_was_saved() {
    let utf16 = SAMPLE.encode_utf16().flat_map(u16::to_le_bytes);
    let saved: [Vec<u8>; 7] = [
        SAMPLE.into(),
        SAMPLE.replace('\n', "\r\n").into(),
        format!("\u{feff}{SAMPLE}\u{1a}").into(),
        SAMPLE.replace("\t\n", "\n").trim_end().into(),
        SAMPLE.replace('\n', "\n\n# note\n").into(),
        SAMPLE.replace("COUNT\t7", "((FLDID32)101) \t +7 ").into(),
        [0xff, 0xfe].into_iter().chain(utf16).collect(),
    ];
    for text in saved {
        assert_eq!(to_text(&from_text(text).unwrap()), SAMPLE);
    }
    assert_eq!(to_text(&from_text(b"NAME\t\xe9").unwrap()), "NAME\t\\e9\n");
}

#[test]
fn flags_set_delete_and_copy_the_first_occurrence() {
    let text = "NAME\ta\nNAME\tb\nNAME\tc\n-NAME\t\n+ NAME\t12\n+CITY\tz\n=TOTAL\tNAME\nLINK\t0x10";
    let expected = "TOTAL\t12\nNAME\t12\nNAME\tc\nCITY\tz\n";
    assert_eq!(to_text(&from_text(text).unwrap()), expected);
}

#[test]
fn a_mistake_names_its_line_and_cause() {
    use ErrorKind::*;
    let deep: String = (0..40).map(|n| "\t".repeat(n) + "ITEM\t\n").collect();
    for (text, kind, message) in [
        ("\nNAME Ann", Syntax, "line 2: write a field's name, a tab"),
        ("NOPE\t1", BadName, "line 1: no field table has \"NOPE\""),
        ("COUNT\t70000", Syntax, "short field cannot hold \"70000\""),
        ("PRICE\t1,5", Syntax, "double field cannot hold \"1,5\""),
        ("RATE\t1e50", Syntax, "float field cannot hold \"1e50\""),
        ("GRADE\tAB", Syntax, "char field cannot hold \"AB\""),
        ("NAME\ta\\00b", Syntax, "string field cannot hold"),
        ("NAME\tC:\\tmp", Syntax, "a backslash needs"),
        ("NAME\ta\n\tCITY\tb", Syntax, "line 2: only the fields of"),
        ("ITEM\tx", Syntax, "on the lines below"),
        ("-NAME\t", NotPresent, "string field 106 is not in"),
        ("FORM\tx", BadOperation, "VIEW fields are not supported"),
        (&deep, InvalidArgument, "line 32: UBF buffers nest at most"),
    ] {
        let error = from_text(text).unwrap_err();
        assert!(
            error.kind == kind && error.message.contains(message),
            "{error:?}"
        );
    }
}
