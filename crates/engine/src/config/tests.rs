use super::*;

const SAMPLE: &str = r#"# Zürich
data = "data"
max_message_size = "1MiB"

[space.BANK.queue."@"]
mode = "LIFO"
max_messages = 10
expire_after = "1h"

[space.BANK.queue.PAYMENTS]
max_messages = "none"
max_bytes = 4096
"#;

fn parse_bytes(bytes: &[u8]) -> Result<Config> {
    let file = TextFile::decode(Path::new("etc/atmiq.toml"), bytes)?;
    Config::from_file(Some(&file), &[])
}

#[test]
fn queues_take_what_they_do_not_set_from_the_default_queue() {
    let config = parse_bytes(SAMPLE.as_bytes()).unwrap();
    assert_eq!(config.data, Some("etc/data".into()));
    assert_eq!(config.max_message_size, 1 << 20);
    let payments = QueueConfig {
        mode: Mode::Lifo,
        expire_after: Some(Duration::from_secs(3600)),
        limits: Limits {
            max_messages: None,
            max_bytes: Some(4096),
        },
        ..QueueConfig::default()
    };
    assert_eq!(config.spaces["BANK"].queues.in_file()["PAYMENTS"], payments);
}

#[test]
fn a_space_makes_queues_unless_it_lists_some_and_has_no_default() {
    for (text, expected) in [
        ("[space.A]", true),
        ("[space.A.queue.Q]", false),
        ("[space.A.queue.Q]\n[space.A.queue.'@']", true),
        ("[space.A]\nauto_create = true\n[space.A.queue.Q]", true),
        ("[space.A]\nauto_create = false", false),
    ] {
        let config = parse_bytes(text.as_bytes()).unwrap();
        assert_eq!(config.spaces["A"].auto_create, expected, "{text}");
    }
}

#[test]
fn a_file_as_editors_save_it_reads_like_a_clean_one() {
    let clean = parse_bytes(SAMPLE.as_bytes()).unwrap();
    let marked = format!("\u{feff}{SAMPLE}");
    let variants: [Vec<u8>; 6] = [
        SAMPLE.replace('\n', "\r\n").into(),
        SAMPLE.replace('\n', "\r").into(),
        SAMPLE.replace('\n', " \t\n").trim_end().into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        marked.into(),
    ];
    for variant in variants {
        assert_eq!(parse_bytes(&variant).unwrap(), clean);
    }
}

#[test]
fn a_mistake_names_file_line_and_key() {
    let cases: [(&[u8], &str); 11] = [
        (b"\ndta = 'x'", "2: dta: unknown key `dta`"),
        (b"data = data", "1: data: "),
        (
            b"max_message_size = '1GiB'",
            "1: max_message_size: the most",
        ),
        (
            b"max_message_size = 'big'",
            "1: max_message_size: \"big\" is not a size",
        ),
        (
            b"[space.A]\n\nsrvid = 0",
            "3: space.A.srvid: write a number",
        ),
        (b"[space.'A/B']", "1: space.A/B: a space's name"),
        (
            b"[space.A.queue.Q]\nmode = 'filo'",
            "2: space.A.queue.Q.mode: unknown variant",
        ),
        (
            b"[space.A.queue.Q]\nmax_messages = -1",
            "2: space.A.queue.Q.max_messages: ",
        ),
        (
            b"[space.A.queue.Q]\nexpire_after = 0",
            "2: space.A.queue.Q.expire_after: 0 would",
        ),
        (
            b"[space.A]\nsrvid = 7\n[space.B]\nsrvid = 7",
            "4: space.B.srvid: space A has",
        ),
        (b"\n[space.'Z\xfcrich']", "2: not UTF-8"),
    ];
    for (text, expected) in cases {
        let error = parse_bytes(text).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("etc/atmiq.toml:{expected}")),
            "{error}"
        );
    }
}

#[test]
fn every_table_refuses_an_unknown_key_and_a_value_in_its_place() {
    for (table, keys) in [
        ("space.A", ""),
        ("space.A.queue.Q", ""),
        ("space.A.queue.'@'", ""),
        ("topic.t", ""),
        ("topic.'@'", ""),
        ("subscription.s", "topic = 't'\nto = 'QSPACE/Q'"),
        ("resource.r", "postgresql = ''"),
        ("node.n", "address = 'x'\nnodeid = 2"),
        ("broker", ""),
        ("broker.type.'A::B'", ""),
        ("broker.group.g", ""),
        ("network", "listen = 'tcp://localhost:1'"),
        ("sequencer.s", ""),
        ("sequencer.s.mllp", "address = '[::1]:1'"),
        ("mllp_sender.m", "from = 'QSPACE/Q'\nto = 'lab:1'"),
    ] {
        let mistake = |text: String| parse_bytes(text.as_bytes()).unwrap_err().to_string();
        let key = table.replace('\'', "");
        let unknown = mistake(format!("[{table}]\nodd = 1\n{keys}"));
        let expected = format!(":2: {key}.odd: unknown key `odd`, expected one of `");
        assert!(unknown.contains(&expected), "{unknown}");
        let scalar = mistake(format!("\n{table} = 7"));
        let expected = format!(":2: {key}: invalid type: integer, expected ");
        assert!(scalar.contains(&expected), "{scalar}");
    }
}
