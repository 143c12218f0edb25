use std::{ffi::OsString, fs};

use super::{variables::globals, *};

/// The variables as `NAME=value`, then the warnings. `@` in `environment` is the files' folder.
fn load(files: &[(&str, &[u8])], environment: &[(&str, &str)]) -> Result<Vec<String>, String> {
    let folder = tempfile::tempdir().unwrap();
    let prefix = format!("{}/", folder.path().display());
    for (name, content) in files {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let look_up = |name: &OsStr| {
        let (_, value) = environment.iter().find(|(known, _)| name == *known)?;
        Some(OsString::from(value.replace('@', &prefix)))
    };
    let found = globals(&look_up).map_err(|error| error.to_string().replace(&prefix, ""))?;
    let spell = |(name, value): &(OsString, OsString)| {
        let value = value.as_encoded_bytes().escape_ascii();
        format!("{}={value}", name.display())
    };
    let warnings = found.warnings.iter().map(|text| text.replace(&prefix, ""));
    Ok(found.variables.iter().map(spell).chain(warnings).collect())
}

fn load_one(text: impl AsRef<[u8]>, tag: &str) -> Result<Vec<String>, String> {
    let environment = [
        ("NDRX_CCONFIG", "@a.ini"),
        ("NDRX_CCTAG", tag),
        ("PATH", "/bin"),
        ("HOME", "/root"),
    ];
    load(&[("a.ini", text.as_ref())], &environment)
}

#[test]
fn nothing_is_read_unless_a_file_is_named() {
    let environment = [("NDRX_CCONFIG", ""), ("NDRX_CCTAG", "A")];
    assert_eq!(load(&[], &environment), Ok(Vec::new()));
}

#[test]
fn each_tag_overrides_those_before_it_wherever_its_section_stands() {
    let text = "[@global/A/B]\nW=both\n[@global/B]\nW=b\nX=b\n[@global/A]\nX=a\nY=a\n\
                [@global/C]\nnonsense\n[@debug]\nZ=debug\n[@global]\nY=all\nZ=all";
    assert_eq!(load_one(text, "").unwrap(), ["Y=all", "Z=all"]);
    assert_eq!(
        load_one(text, "A/B").unwrap(),
        ["Z=all", "Y=a", "X=b", "W=both"]
    );
}

#[test]
fn later_files_override_earlier_ones_and_a_folder_goes_by_name() {
    let files: [(_, &[u8]); 4] = [
        ("b.cfg", b"C=outside any section\n[@global]\nB=b\nC=b"),
        ("a.ini", b"[@global]\nA=a\nB=a"),
        ("c.ini.old", b"[@global]\nA=old"),
        ("last", b"[@global]\nC=last"),
    ];
    let environment = [("NDRX_CCONFIG", "@"), ("NDRX_CCONFIG3", "@last")];
    assert_eq!(
        load(&files, &environment).unwrap(),
        ["A=a", "B=b", "C=last"]
    );
}

#[test]
fn a_value_uses_the_final_values_of_others_and_the_environment() {
    let text = "[@global]\nDIR=${APP}/fd\nAPP=/opt\nPATH=${PATH}:${DIR}\nOPEN=a=\"b\";c#d \\${X} $Y\n\
                [@global/T]\nAPP=${HOME}/app";
    let expected = [
        "DIR=/root/app/fd",
        "PATH=/bin:/root/app/fd",
        "OPEN=a=\\\"b\\\";c#d ${X} $Y",
        "APP=/root/app",
    ];
    assert_eq!(load_one(text, "T").unwrap(), expected);
}

#[test]
fn a_variable_can_add_to_the_value_that_it_overrides() {
    let text =
        "[@global/T]\nDIRS=${DIRS}:/t\nPATH=/t:${PATH}\n[@global]\nDIRS=/all\nPATH=${PATH}:/all";
    assert_eq!(
        load_one(text, "T").unwrap(),
        ["DIRS=/all:/t", "PATH=/t:/bin:/all"]
    );
}

#[test]
fn no_comment_starts_inside_quotes() {
    let text = "[@global]\nA={\"key\": \"a #1 ;2\"} # a \"note\"\nB=5\" ; inches";
    assert_eq!(
        load_one(text, "").unwrap(),
        [r#"A={\"key\": \"a #1 ;2\"}"#, r#"B=5\""#]
    );
}

#[test]
fn a_name_that_matches_nothing_is_warned_of() {
    let expected = [
        "A=/x",
        "a.ini: NDRX_CCTAG has \"RM2\", but no section has that tag",
        "a.ini:2: NOWHERE is not set, and counts as empty",
    ];
    let text = "[@global]\nA=${NOWHERE}/x\n[@debug/DBG]";
    assert_eq!(load_one(text, "DBG/RM2").unwrap(), expected);
    assert_eq!(
        load_one("[global]\nA=1", "").unwrap(),
        ["a.ini: there is no [@global] section"]
    );
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let clean = "# Zürich\n[@global]\nA=one two\nB=\n";
    let marked = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let saved: [Vec<u8>; 6] = [
        clean.chars().map(|latin1| latin1 as u8).collect(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.repeat(2).into(),
        clean.replace('\n', " ; note\r\t").into(),
        clean.replace('=', "\u{a0}= ").trim_end().into(),
        clean.replace("@global]", " @GLOBAL ] # all").into(),
    ];
    for bytes in saved {
        assert_eq!(load_one(bytes, "").unwrap(), ["A=one two", "B="]);
    }
    assert_eq!(load_one(b"[@global]\nA=\xfc", "").unwrap(), ["A=\\xfc"]);
}

#[test]
fn a_mistake_names_file_and_line() {
    let chain = |length: usize, value: fn(usize) -> String| -> String {
        (0..length)
            .map(|n| format!("V{n}={}\n", value(n)))
            .collect()
    };
    let doubling = chain(40, |n| format!("x${{V{0}}}${{V{0}}}", n + 1));
    let deep = chain(100, |n| format!("${{V{}}}", n + 1));
    for (text, expected) in [
        ("A", "2: write NAME=value"),
        ("export A=1", "2: write NAME=value"),
        ("A=${B", "2: a ${ has no }"),
        ("A=${dec=AAAA}", "2: a function such as"),
        ("[@global/T", "2: write a section as [NAME]"),
        ("A\0=\0", "2: it has a NUL byte"),
        (&doubling, "24: with its variables it has over"),
        (&deep, "66: variables are made of others"),
    ] {
        let error = load_one(format!("[@global]\n{text}"), "").unwrap_err();
        assert!(error.starts_with(&format!("a.ini:{expected}")), "{error}");
    }
    let named = |path| load(&[], &[("NDRX_CCONFIG1", path)]).unwrap_err();
    assert!(named("@absent").starts_with("absent: cannot read it"));
    assert!(named("@").contains("the folder has no *.ini"));
}
