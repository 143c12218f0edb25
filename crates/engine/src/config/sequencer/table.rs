//! `[sequencer.NAME]`.

use std::time::Duration;

use atmiq_proto::{
    format::{hl7::FieldPath, record::KeyFields},
    model::{FirstNumber, Name, QueuePath},
};
use serde::Deserialize;
use toml::Value;

use super::{
    Cycle, Field, Fields, Form, HELD, LARGEST_NUMBER, OnGap, Rewrite, SEQUENCER_SPACE, Siding,
};
use crate::config::{
    ListenerConfig,
    entry::{Entry, Result, settings},
    values::{either, is_word, parsed, plain, positive, seconds, several, span, word},
};

const PASS_THROUGH: [&str; 5] = ["QBP_Q21", "QBP_Q22", "RSP_K21", "RSP_K22", "ACK"];

/// Leaves room for the endings of its queues' names.
const MAX_NAME_LEN: usize = 100;

const PARTIES: &str = "sender, receiver, sending_facility, sending_application, \
                       receiving_facility, receiving_application";

/// The fields of MSH with a side's facility and application.
const SENDER: [usize; 2] = [4, 3];
const RECEIVER: [usize; 2] = [6, 5];

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Rewritten {
    Sender,
    Receiver,
    Number,
    None,
}

settings! {
    fn read_keys(name: &Name, table: &Entry);

    #[derive(Clone, Debug, PartialEq)]
    pub struct SequencerConfig {
        pub first_sequence: FirstNumber =
            table.get_or("first_sequence", first, FirstNumber::Exactly(1))?,
        pub mllp: Option<ListenerConfig> = table.get("mllp", ListenerConfig::read)?,
        pub intake: QueuePath = own(name, ""),
        pub held: QueuePath = own(name, HELD),
        pub errors: QueuePath = own(name, ".errors"),
        pub to: Vec<QueuePath> = table.get_or("to", targets, vec![own(name, ".out")])?,
        pub duplicates: Siding = siding(name, table, "duplicates")?,
        pub out_of_sequence: Siding = siding(name, table, "out_of_sequence")?,
        pub notices_to: Option<QueuePath> = table.get("notices_to", parsed)?,
        pub check_duplicates: bool = table.get_or("check_duplicates", plain, true)?,
        /// Whether a message that repeats a control id or number is a duplicate only if the rest
        /// is the same too.
        pub compares_content: bool =
            table.get_or("duplicates_by", either(&["content", "id"]), true)?,
        pub cycle: Option<Cycle> = table.get("last_sequence", |last| cycle(first_sequence, last))?,
        pub large_gap: u64 = table.get_or("large_gap", plain, 100)?,
        pub wait: Duration = table.get_or("wait", span, seconds(60))?,
        pub on_gap: OnGap = table.get_or("on_gap", word, OnGap::Release)?,
        pub resend_window: Duration = table.get_or("resend_window", span, seconds(300))?,
        pub pass_through: Vec<String> =
            table.get_or("pass_through", message_types, PASS_THROUGH.map(String::from).into())?,
        pub resend_skips_checks: bool = table.get_or("resend_skips_checks", plain, true)?,
        pub max_streams: usize = table.get_or("max_streams", positive, 10_000)?,
        pub max_held: usize = table.get_or("max_held", positive, 10_000)?,
        pub max_remembered: usize = table.get_or("max_remembered", positive, 1_000_000)?,
        pub rewrite: Option<Rewrite> = rewrite(table)?,
        pub fields: Fields = fields(table)?,
    }
}

impl SequencerConfig {
    pub(in crate::config) fn read(name: &Name, table: &Entry) -> Result<Self> {
        table.expect_table("a table such as [sequencer.adt]")?;
        if name.as_str().len() > MAX_NAME_LEN || name.as_str().contains('.') {
            let problem = format!("a sequencer's name has at most {MAX_NAME_LEN} bytes and no dot");
            return Err(table.mistake(problem));
        }
        Self::read_keys(name, table)
    }
}

fn own(name: &Name, ending: &str) -> QueuePath {
    let path = format!("{SEQUENCER_SPACE}/{name}{ending}");
    path.parse().expect("the name leaves room")
}

fn siding(name: &Name, table: &Entry, kind: &str) -> Result<Siding> {
    let usual = own(name, &format!(".{kind}"));
    Ok(Siding {
        queue: table.get_or(&format!("{kind}_to"), parsed, usual)?,
        form: table.get_or(&format!("{kind}_as"), word, Form::Message)?,
    })
}

fn targets(entry: &Entry) -> Result<Vec<QueuePath>> {
    let to = several(parsed)(entry)?;
    match to.is_empty() || (1..to.len()).any(|index| to[..index].contains(&to[index])) {
        true => Err(entry.mistake("name at least one queue, and each once")),
        false => Ok(to),
    }
}

fn first(entry: &Entry) -> Result<FirstNumber> {
    match plain(entry)? {
        Value::Integer(number) if (0..=LARGEST_NUMBER as i64).contains(&number) => {
            Ok(FirstNumber::Exactly(number as u64))
        }
        _ if is_word(entry, "adopt") => Ok(FirstNumber::Adopt),
        other => Err(entry.mistake(format!(
            "{other} is neither a number of up to 18 digits nor \"adopt\""
        ))),
    }
}

fn cycle(first: FirstNumber, entry: &Entry) -> Result<Cycle> {
    let first = match first {
        FirstNumber::Exactly(first) => first,
        FirstNumber::Adopt => 1,
    };
    let (least, last) = (first + 3, plain(entry)?);
    match (least..=LARGEST_NUMBER).contains(&last) {
        true => Ok(Cycle { first, last }),
        false => Err(entry.mistake(format!("write a number from {least} to {LARGEST_NUMBER}"))),
    }
}

fn message_types(entry: &Entry) -> Result<Vec<String>> {
    let written = several(plain::<String>)(entry)?;
    let names = written.iter().flat_map(|text| text.split(','));
    let names = names.map(|name| name.trim().replace('^', "_"));
    Ok(names.filter(|name| !name.is_empty()).collect())
}

/// Side, facility and application.
fn party(word: &str) -> Option<Vec<Field>> {
    let field = |number| Field::Hl7(FieldPath::header(number));
    let (sender, receiver, any) = (SENDER.map(field), RECEIVER.map(field), Field::Constant("*"));
    let (side, [facility, application]) = match word.trim().to_lowercase().as_str() {
        "sender" => ("sender", sender),
        "sending_facility" => ("sender", [field(SENDER[0]), any]),
        "sending_application" => ("sender", [any, field(SENDER[1])]),
        "receiver" => ("receiver", receiver),
        "receiving_facility" => ("receiver", [field(RECEIVER[0]), any]),
        "receiving_application" => ("receiver", [any, field(RECEIVER[1])]),
        _ => return None,
    };
    Some(vec![Field::Constant(side), facility, application])
}

fn is_record_path(text: &str) -> bool {
    text.trim().starts_with('/')
}

fn field(key: &str, text: &str, is_hl7: bool) -> Result<Field, String> {
    match (is_hl7, is_record_path(text)) {
        (true, _) => text.parse().map(Field::Hl7).map_err(|problem| {
            let words = format!(", one of {PARTIES} and none");
            let words = if key == "stream" { &words } else { "" };
            format!("{problem}{words}, or a JSON or UBF path such as /id")
        }),
        (false, true) => KeyFields::parse(&[text.trim().to_owned()])
            .map(Field::Record)
            .map_err(|error| error.to_string()),
        (false, false) => Err(format!(
            "{text:?} is not a JSON or UBF path such as /id, as the other fields are"
        )),
    }
}

/// It reads the last of the table's keys.
fn fields(table: &Entry) -> Result<Fields> {
    let parts = table.get("stream", several(plain::<String>))?;
    let (number, control_id) = (table.get("number", plain)?, table.get("control_id", plain)?);
    table.check_keys()?;
    let mut written = parts.iter().flatten().chain(&number).chain(&control_id);
    let is_hl7 = !written.any(|text| is_record_path(text));
    let field =
        |key, text: &str| field(key, text, is_hl7).map_err(|why| table.at(key).mistake(why));
    let stream = match parts.as_deref() {
        None if is_hl7 => party("sender"),
        None => Some(Vec::new()),
        Some([word]) if word.trim().eq_ignore_ascii_case("none") => None,
        Some([word]) if is_hl7 && party(word).is_some() => party(word),
        Some(parts) => {
            let parts = parts.iter().map(|text| field("stream", text));
            Some(parts.collect::<Result<_>>()?)
        }
    };
    let single = |key, text: Option<String>, usual| match text {
        Some(text) => field(key, &text).map(Some),
        None => Ok(is_hl7.then_some(Field::Hl7(FieldPath::header(usual)))),
    };
    let sender = party("sender").filter(|_| is_hl7).or(stream.clone());
    let fields = Fields {
        is_hl7,
        sender: sender.unwrap_or_default(),
        number: single("number", number, 13)?,
        control_id: single("control_id", control_id, 10)?,
        stream,
    };
    if fields.stream.is_some() && fields.number.is_none() {
        let problem = "say where the number is, or write stream = \"none\"";
        return Err(table.at("number").mistake(problem));
    }
    let rewrites = Some("rewrite").filter(|key| !is_word(&table.at(key), "none"));
    let mut for_hl7 = ["mllp", "pass_through"].into_iter().chain(rewrites);
    match for_hl7.find(|key| !is_hl7 && table.has(key)) {
        Some(key) => Err(table.at(key).mistake("it is for HL7, not for JSON or UBF")),
        None => Ok(fields),
    }
}

fn rewrite(table: &Entry) -> Result<Option<Rewrite>> {
    let refuse = |key, problem: &str| Err(table.at(key).mistake(problem));
    let rewritten = table.get_or("rewrite", word, Rewritten::None)?;
    let (side, fields) = match rewritten {
        Rewritten::Sender => ("sender", Some(SENDER)),
        Rewritten::Receiver => ("receiver", Some(RECEIVER)),
        Rewritten::Number | Rewritten::None => ("sender", None),
    };
    let mut values = Vec::new();
    for (index, key) in [(0, "output_facility"), (1, "output_application")] {
        match (table.get(key, plain)?, fields) {
            (None, _) => {}
            (Some(value), Some(fields)) => values.push((FieldPath::header(fields[index]), value)),
            (Some(_), None) => return refuse(key, "it needs rewrite = \"sender\" or \"receiver\""),
        }
    }
    let key = "output_counter";
    let counter = table.get(key, plain::<String>)?;
    let counter = counter.filter(|_| !is_word(&table.at(key), "auto"));
    match (rewritten, party(counter.as_deref().unwrap_or(side))) {
        (_, None) => refuse(key, &format!("write auto, or one of {PARTIES}")),
        (Rewritten::None, _) if counter.is_some() => refuse(key, "it needs a rewrite"),
        (Rewritten::None, _) => Ok(None),
        (_, Some(counter)) => Ok(Some(Rewrite { values, counter })),
    }
}
