//! Encodings in which a byte of a character can equal a delimiter, which makes fields unreadable.

/// How MSH-18 starts, without punctuation, and the name to report.
const UNSUPPORTED: [(&str, &str); 13] = [
    ("UNICODEUTF16", "UNICODE UTF-16"),
    ("UTF16", "UTF-16"),
    ("UNICODEUTF32", "UNICODE UTF-32"),
    ("UTF32", "UTF-32"),
    ("GB18030", "GB 18030-2000"),
    ("GBK", "GBK"),
    ("BIG5", "BIG-5"),
    ("ISOIR87", "ISO IR87"),
    ("ISOIR159", "ISO IR159"),
    ("ISO2022", "ISO 2022"),
    ("JISX0202", "JIS X 0202"),
    ("SHIFTJIS", "Shift_JIS"),
    ("SJIS", "Shift_JIS"),
];

pub(super) fn unsupported(declared: &[u8]) -> Option<&'static str> {
    let letters = declared.iter().filter(|byte| byte.is_ascii_alphanumeric());
    let plain: Vec<u8> = letters.map(u8::to_ascii_uppercase).collect();
    let found = UNSUPPORTED
        .iter()
        .find(|e| plain.starts_with(e.0.as_bytes()));
    found.map(|entry| entry.1)
}

/// Recognizes a header in a wide encoding, with or without a byte order mark.
pub(super) fn wide(bytes: &[u8]) -> Option<&'static str> {
    let start = &bytes[..bytes.len().min(32)];
    let has_header_every = |step: usize| {
        let spells = |from: usize, name: &[u8; 3]| {
            let letters = start[from..].iter().step_by(step).take(3);
            letters.eq(name) && start[from + 1] == 0
        };
        (0..start.len()).any(|from| [b"MSH", b"BHS", b"FHS"].iter().any(|n| spells(from, n)))
    };
    [(2, "UNICODE UTF-16"), (4, "UNICODE UTF-32")]
        .into_iter()
        .find_map(|(step, name)| has_header_every(step).then_some(name))
}
