use super::*;

fn contents(batch: &Batch) -> Vec<String> {
    let messages = batch.messages.iter();
    messages
        .map(|(_, bytes)| String::from_utf8_lossy(bytes).into_owned())
        .collect()
}

fn in_file(text: &str) -> Vec<String> {
    let batch = Batch::in_file(text.as_bytes());
    assert_eq!(batch.mistakes, [], "{text:?}");
    contents(&batch)
}

#[test]
fn every_wrapper_is_optional() {
    for layout in [
        "{}{}",
        "\u{feff}{}\r\r\u{feff}{}\r\x1a",
        "BHS|^~\\&\r{}{}BTS|2\r",
        "BHS|^~\\&\r{}{}",
        "FHS|^~\\&\r{}{}FTS|2",
        "FHS|^~\\&\rBHS|^~\\&\r{}BTS|1\rBHS|^~\\&\rBTS|0\rBHS|^~\\&\r{}BTS\rFTS|3\r",
        "\x0b{}\x1c\r\x0b{}\x1c\r",
    ] {
        for end in ["\r", "\n", "\r\n"] {
            let file = layout.replace("{}", CLEAN).replace('\r', end);
            assert_eq!(
                in_file(&file),
                vec![CLEAN.replace('\r', end); 2],
                "{file:?}"
            );
        }
    }
}

fn in_frame(text: &str) -> Vec<String> {
    contents(&Batch::in_frame(text.as_bytes(), 9).unwrap())
}

#[test]
fn joined_files_keep_their_messages_apart() {
    let other_marks = CLEAN.replace('|', "#").replace('^', "$");
    let header_alone = CLEAN.split_inclusive('\r').next().unwrap();
    for end in ["\r", "\n", "\r\n"] {
        for last_end in ["", "\n", end] {
            for joint in [
                "",
                "\u{feff}",
                "\0\0\0",
                "\x1a",
                "\x1c\r",
                "\0 \x1a\r\n\u{feff}",
            ] {
                let parts = [CLEAN, &other_marks, header_alone, CLEAN]
                    .map(|text| text.trim_end().replace('\r', end) + last_end);
                let joined = parts.join(joint) + joint;
                assert_eq!(in_file(&joined), parts, "{joined:?}");
                assert_eq!(in_frame(&joined), parts, "{joined:?}");
            }
        }
    }
    let bare = CLEAN.trim_end();
    let batch = format!("FHS|^~\\&\rBHS|^~\\&\r{CLEAN}BTS|1\rFTS|1");
    assert_eq!(
        in_file(&format!("{bare}{batch}{batch}{bare}")),
        [bare, CLEAN, CLEAN, bare]
    );
}

#[test]
fn a_header_that_cannot_be_read_is_not_merged_either() {
    let bare = CLEAN.trim_end();
    for marks in ["", "^~", "^~&", "^~\\\\&", "^\u{2dc}\\&", "^~\\&amp;"] {
        let garbled = CLEAN.replacen("^~\\&", marks, 1);
        assert_eq!(in_file(&format!("{bare}{garbled}")), [bare, &garbled]);
    }
    for end in ["", "\r"] {
        let joined = format!("{bare}{end}{}", CLEAN.replace('|', "¦"));
        let batch = Batch::in_file(joined.as_bytes());
        assert_eq!(contents(&batch), [format!("{bare}{end}")]);
        assert_eq!(batch.mistakes.len(), 1);
    }
    let marked = format!("\u{feff}{CLEAN}");
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let wide = marked.encode_utf16().flat_map(unit);
        let joined: Vec<u8> = bare.bytes().chain(wide).chain(bare.bytes()).collect();
        let batch = Batch::in_file(&joined);
        let mistake = (bare.len(), Hl7Error::Encoding("UNICODE UTF-16"));
        assert_eq!(
            (contents(&batch), batch.mistakes),
            (vec![bare.to_owned(); 2], vec![mistake])
        );
    }
}

#[test]
fn a_start_mark_alone_is_stray_unless_a_capture_broke_off() {
    let bare = CLEAN.trim_end();
    assert_eq!(in_file(&format!("\x0b{CLEAN}\x0b{CLEAN}")), [CLEAN; 2]);
    assert_eq!(in_file(&format!("{bare}\x0b{bare}")), [bare; 2]);
    for (text, whole) in [
        (format!("\x0b{bare}"), 0),
        (format!("\x0b{CLEAN}\x0b{CLEAN}\x1c\r"), 1),
    ] {
        let batch = Batch::in_file(text.as_bytes());
        assert_eq!(batch.mistakes, [(1, Hl7Error::CutShort)]);
        assert_eq!(batch.messages.len(), whole);
    }
}

#[test]
fn a_file_is_read_past_its_mistakes() {
    let text = format!("title\rdate\rBHS|^~\\&\r{CLEAN}BTS|2\r\x0b{CLEAN}\x1c\rnote\r{CLEAN}");
    let batch = Batch::in_file(text.as_bytes());
    assert_eq!(contents(&batch), [CLEAN; 3]);
    let mistakes = [
        ("title", Hl7Error::NoHeader),
        ("BTS", Hl7Error::Count("BTS", 1, "messages")),
        ("note", Hl7Error::NoHeader),
    ];
    let mistakes = mistakes.map(|(word, why)| (text.find(word).unwrap(), why));
    assert_eq!(batch.mistakes, mistakes);
}

#[test]
fn what_only_resembles_a_header_is_data() {
    let at_a_facility = format!("{CLEAN}PV1|1|MSH||A|||20010101|20010102|0|120\r");
    assert_eq!(in_file(&at_a_facility), [at_a_facility.as_str()]);
    let coded = format!("{CLEAN}OBX|3|CE|D1^x^MSH|^1&2~3|MSH||BHS|^^|FHS-(a)||||||||\r");
    assert_eq!(in_file(&coded.repeat(2)), vec![coded; 2]);
    let fragment = format!("{CLEAN}NTE|1||it starts with MSH|^~\\&|\r\0");
    assert_eq!(in_frame(&fragment), [fragment.as_str()]);
    let quoting = format!("{CLEAN}NTE|1||see\nMSH|3\nBTS|x\n\r");
    assert_eq!(in_file(&quoting.repeat(2)), vec![quoting; 2]);
}

#[test]
fn a_batch_that_does_not_add_up_is_refused() {
    let problem = |text: String| Batch::in_frame(text.as_bytes(), 2).err();
    assert_eq!(
        problem(format!("BHS|^~\\&\r{CLEAN}BTS|2")),
        Some(Hl7Error::Count("BTS", 1, "messages"))
    );
    assert_eq!(
        problem("BHS|^~\\&\rFTS|2".to_owned()),
        Some(Hl7Error::Count("FTS", 1, "batches"))
    );
    assert_eq!(problem(CLEAN.repeat(3)), Some(Hl7Error::TooMany(2)));
    assert_eq!(problem(" \r".to_owned()), Some(Hl7Error::Empty));
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn whatever_comes_before_a_message_it_is_never_part_of_another(noise in awkward_bytes()) {
        let bytes = [CLEAN.as_bytes(), &noise, CLEAN.as_bytes()].concat();
        let (last, batch) = (bytes.len() - CLEAN.len(), Batch::in_file(&bytes));
        let is_cut = batch.mistakes.contains(&(last, Hl7Error::CutShort));
        prop_assert!(is_cut || batch.messages.last() == Some(&(last, CLEAN.as_bytes())));
    }

    #[test]
    fn a_frame_loses_only_wrappers_and_blank_space(noise in awkward_bytes()) {
        let bytes = [CLEAN.as_bytes(), &noise].concat();
        if let Ok(batch) = Batch::in_frame(&bytes, 99) {
            let mut at = 0;
            for (offset, message) in batch.messages.iter().copied().chain([(bytes.len(), &[][..])]) {
                for line in bytes[at..offset].split(boundaries::is_line_end) {
                    let line = &line[boundaries::filler(line)..];
                    let is_wrapper = [b"FHS", b"BHS", b"BTS", b"FTS"].iter().any(|name| line.starts_with(*name));
                    prop_assert!(line.is_empty() || is_wrapper);
                }
                prop_assert!(bytes[offset..].starts_with(message));
                at = offset + message.len();
            }
        }
    }
}
