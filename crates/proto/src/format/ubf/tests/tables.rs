use super::*;

fn parse(text: impl AsRef<[u8]>) -> Result<FieldTable> {
    FieldTable::parse(Path::new("bank.fd"), text.as_ref())
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let clean = "$/* bank */\n*base 1000\nNAME 1 string - who\nITEM 2 ubf -\n";
    let table = parse(clean).unwrap();
    let codes: Vec<_> = table.fields().map(|(name, id)| (name, id.code())).collect();
    assert_eq!(codes, [("NAME", 167773161), ("ITEM", 335545322)]);
    let utf16 = clean.encode_utf16().flat_map(u16::to_be_bytes);
    let saved: [Vec<u8>; 7] = [
        clean.replace('\n', " \t\r\n").into(),
        clean.replace('\n', "\r").into(),
        format!("\u{feff}{}", clean.trim_end()).into(),
        clean.replace("NAME 1 ", "\n# it's\n  NAME\t\t1\t").into(),
        clean
            .replace("ubf -", "FML32#")
            .replace("base", "BASE")
            .into(),
        [clean.trim_end().as_bytes(), b" Gr\xfc\xdfe"].concat(),
        [0xfe, 0xff].into_iter().chain(utf16).collect(),
    ];
    for text in saved {
        assert_eq!(parse(text).unwrap(), table);
    }
}

#[test]
fn a_mistake_names_file_line_and_cause() {
    let long = format!("{} 1 long", "N".repeat(257));
    for (line, cause) in [
        ("B 2", "write NAME NUMBER TYPE"),
        ("B two long", "B: \"two\" is not a field number"),
        (
            "B 2 text",
            "B: \"text\" is not a type; the types are short,",
        ),
        ("B 33554432 long", "33554432 is outside 0 to 33554431"),
        ("B 0 short", "0 is outside 1 to"),
        ("22 2 long", "\"22\" is not a name"),
        (&long, "has over 256 characters"),
        ("*base", "write *base NUMBER"),
        ("*base 1,000", "*base: \"1,000\" is not a field number"),
    ] {
        let Error { kind, message } = parse(format!("A 1 long\n{line}")).unwrap_err();
        assert_eq!(kind, ErrorKind::TableSyntax);
        assert!(
            message.starts_with("bank.fd:2: ") && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn the_first_table_wins() {
    let mut names = FieldNames::default();
    names.add(&parse("A 1 long\nALIAS 1 long").unwrap());
    names.add(&parse("A 2 long").unwrap());
    let [one, two] = [1, 2].map(|number| FieldId::new(FieldType::Long, number).unwrap());
    assert_eq!((names.id("A"), names.id("ALIAS")), (Ok(one), Ok(one)));
    assert_eq!((names.name(one), names.name(two)), (Some(c"A"), None));
}

#[test]
fn within_a_table_the_last_definition_wins() {
    let mut names = FieldNames::default();
    names.add(&parse("A 1 long\nB 1 long\nA 2 string").unwrap());
    let (one, two) = (
        FieldId::new(FieldType::Long, 1),
        FieldId::new(FieldType::String, 2),
    );
    assert_eq!((names.id("A"), names.name(one.unwrap())), (two, Some(c"B")));
}

#[test]
fn tuxedo_s_types_and_names_load() {
    let text = format!(
        "LABEL 102 mbstring - -\n3DS 1 view32\n{} 1 long",
        "N".repeat(256)
    );
    let codes: Vec<_> = parse(text)
        .unwrap()
        .fields()
        .map(|(_, id)| id.code())
        .collect();
    assert_eq!(codes, [12 << 25 | 102, 11 << 25 | 1, 1 << 25 | 1]);
}
