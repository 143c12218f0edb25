//! The regular expressions of UBF and FML programs, which are POSIX's, in the library's syntax.

/// Refuses what the library takes and those programs' own products read otherwise.
pub fn translate(mut source: &[u8]) -> Result<Vec<u8>, String> {
    let mut pattern = Vec::new();
    while !source.is_empty() {
        let len = match source {
            [b'[', ..] => {
                source = bracket(source, &mut pattern)?;
                continue;
            }
            [b'\\', letter, ..] if letter.is_ascii_alphabetic() && !b"bBsSwW".contains(letter) => {
                return Err(foreign(&source[..2]));
            }
            [b'+' | b'}', b'?', ..] | [b'$', b'0'..=b'9', ..] => return Err(foreign(&source[..2])),
            [b'\\', _, ..] => 2,
            _ => 1,
        };
        pattern.extend(source.split_off(..len).unwrap_or_default());
    }
    Ok(pattern)
}

/// Copies a class, in which a backslash is plain and no operator joins sets. Gives what follows it.
fn bracket<'a>(source: &'a [u8], pattern: &mut Vec<u8>) -> Result<&'a [u8], String> {
    let (opening, mut rest) = source.split_at(1 + usize::from(source.starts_with(b"[^")));
    pattern.extend(opening);
    let start = pattern.len();
    loop {
        rest = match rest {
            [] => return Err("unclosed character class".into()),
            [b']', after @ ..] if pattern.len() > start => {
                pattern.push(b']');
                return Ok(after);
            }
            [b'[', b':', ..] => {
                let (name, after) = rest.split_at(named_class_len(rest)?);
                pattern.extend(name);
                after
            }
            [b'[', b'.' | b'=', ..] => return Err(foreign(&rest[..2])),
            [b'\\', letter, ..] if letter.is_ascii_alphabetic() => return Err(foreign(&rest[..2])),
            [low, b'-', high, after @ ..] if *high != b']' => {
                pattern.extend(format!("\\x{low:02x}-\\x{high:02x}").bytes());
                after
            }
            [byte, after @ ..] => {
                pattern.extend(format!("\\x{byte:02x}").bytes());
                after
            }
        };
    }
}

/// The library would read a name that it does not know as a set of letters.
fn named_class_len(text: &[u8]) -> Result<usize, String> {
    let names = "alnum alpha blank cntrl digit graph lower print punct space upper xdigit";
    let mut classes = names.split(' ').map(|name| format!("[:{name}:]"));
    let known = classes.find(|class| text.starts_with(class.as_bytes()));
    let unknown = || format!("the classes between [: and :] are {names}");
    known.map(|class| class.len()).ok_or_else(unknown)
}

fn foreign(written: &[u8]) -> String {
    let written = String::from_utf8_lossy(written);
    format!("{written} is not supported; the syntax is POSIX's, as in [0-9]+ or [[:alpha:]]")
}

/// For a pattern that is read in the library's syntax, though its author may have meant POSIX's.
/// Gives a part of a class that is valid in both, with different meanings.
pub fn ambiguous_part(source: &str) -> Option<&str> {
    let (mut at, mut class_start) = (0, None);
    while at < source.len() {
        at += match (&source.as_bytes()[at..], class_start) {
            ([b'\\', next, ..], Some(_)) if next.is_ascii_punctuation() && *next != b'\\' => {
                return source.get(at..at + 2);
            }
            ([b'\\', ..], _) => 2,
            (rest @ [b'[', ..], None) => {
                let len = 1 + usize::from(rest.starts_with(b"[^"));
                class_start = Some(at + len);
                len
            }
            (rest @ [b'[', ..], Some(_)) => match named_class_len(rest) {
                Ok(len) => len,
                Err(_) => return source.get(at..at + 1),
            },
            ([b'&', b'&', ..] | [b'-', b'-', ..] | [b'~', b'~', ..], Some(_)) => {
                return source.get(at..at + 2);
            }
            ([b']', ..], Some(start)) if at > start => {
                class_start = None;
                1
            }
            _ => 1,
        };
    }
    None
}

/// Whether a pattern may match other text by characters than by bytes. `.*` and `.+` do not.
pub fn depends_on_unit(source: &str) -> bool {
    let plain = ["\\\\", "\\.", "[.]", ".*", ".+"].into_iter();
    let rest = plain.fold(source.to_owned(), |rest, part| rest.replace(part, "x"));
    !rest.is_ascii() || rest.contains('.') || rest.contains("[^")
}
