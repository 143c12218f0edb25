use super::*;

fn contents(batch: &Batch) -> Vec<String> {
    let messages = batch.messages.iter();
    messages
        .map(|(_, bytes)| String::from_utf8_lossy(bytes).into_owned())
        .collect()
}

fn in_file(text: &str) -> Vec<String> {
    contents(&Batch::in_file(text.as_bytes()).unwrap())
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

#[test]
fn a_header_after_a_bare_newline_starts_a_message_only_in_a_file() {
    let line = CLEAN.trim_end().to_owned() + "\n";
    assert_eq!(in_file(&line.repeat(2)), vec![line.clone(); 2]);
    let frame = line.repeat(2);
    assert_eq!(
        contents(&Batch::in_frame(frame.as_bytes(), 9).unwrap()),
        [frame.as_str()]
    );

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
    fn a_frame_loses_only_wrappers_and_blank_space(noise in awkward_bytes()) {
        let bytes = [CLEAN.as_bytes(), &noise].concat();
        drop(Batch::in_file(&noise));
        if let Ok(batch) = Batch::in_frame(&bytes, 99) {
            let mut at = 0;
            for (offset, message) in batch.messages.iter().copied().chain([(bytes.len(), &[][..])]) {
                for line in bytes[at..offset].split(segments::is_line_end) {
                    let line = &line[segments::padding(line)..];
                    let is_wrapper = [b"FHS", b"BHS", b"BTS", b"FTS"].iter().any(|name| line.starts_with(*name));
                    prop_assert!(line.is_empty() || is_wrapper);
                }
                prop_assert!(bytes[offset..].starts_with(message));
                at = offset + message.len();
            }
        }
    }
}
