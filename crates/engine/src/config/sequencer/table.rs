//! `[sequencer.NAME]`.

use std::{num::NonZeroUsize, time::Duration};

use atmiq_proto::{
    format::{hl7::FieldPath, record::KeyFields},
    model::{FirstNumber, Name, QueuePath},
};
use serde::{Deserialize, Deserializer, de::Error};
use toml::Value;

use super::{
    Cycle, Field, Fields, Form, HELD, LARGEST_NUMBER, OnGap, Rewrite, SEQUENCER_SPACE,
    SequencerConfig, Siding,
};
use crate::config::{
    mllp::ListenerTable,
    values::{Span, Word},
};

const PASS_THROUGH: [&str; 5] = ["QBP_Q21", "QBP_Q22", "RSP_K21", "RSP_K22", "ACK"];

/// Leaves room for the endings of its queues' names.
const MAX_NAME_LEN: usize = 100;

const SENDING_APPLICATION: FieldPath = FieldPath::header(3);
const SENDING_FACILITY: FieldPath = FieldPath::header(4);
const RECEIVING_APPLICATION: FieldPath = FieldPath::header(5);
const RECEIVING_FACILITY: FieldPath = FieldPath::header(6);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [sequencer.adt]")]
pub(in crate::config) struct SequencerTable {
    mllp: Option<ListenerTable>,
    to: Option<List>,
    duplicates_to: Option<String>,
    duplicates_as: Option<Word<Form>>,
    out_of_sequence_to: Option<String>,
    out_of_sequence_as: Option<Word<Form>>,
    notices_to: Option<String>,
    stream: Option<List>,
    number: Option<String>,
    control_id: Option<String>,
    check_duplicates: Option<bool>,
    duplicates_by: Option<Word<Likeness>>,
    first_sequence: Option<First>,
    last_sequence: Option<u64>,
    large_gap: Option<u64>,
    wait: Option<Span>,
    on_gap: Option<Word<OnGap>>,
    resend_window: Option<Span>,
    pass_through: Option<List>,
    rewrite: Option<Word<Rewritten>>,
    output_facility: Option<String>,
    output_application: Option<String>,
    output_counter: Option<String>,
    resend_skips_checks: Option<bool>,
    max_streams: Option<NonZeroUsize>,
    max_held: Option<NonZeroUsize>,
    max_remembered: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Rewritten {
    Sender,
    Receiver,
    Number,
    None,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Likeness {
    Content,
    Id,
}

/// One string, or several.
struct List(Vec<String>);

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Value::deserialize(input)? {
            Value::String(only) => Ok(Self(vec![only])),
            other => (other.try_into().map(Self))
                .map_err(|_| D::Error::custom("write a string, or a list of strings")),
        }
    }
}

struct First(FirstNumber);

impl<'de> Deserialize<'de> for First {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Value::deserialize(input)? {
            Value::Integer(number) if (0..=LARGEST_NUMBER as i64).contains(&number) => {
                Ok(Self(FirstNumber::Exactly(number as u64)))
            }
            Value::String(word) if word.trim().eq_ignore_ascii_case("adopt") => {
                Ok(Self(FirstNumber::Adopt))
            }
            other => Err(D::Error::custom(format!(
                "{other} is neither a number of up to 18 digits nor \"adopt\""
            ))),
        }
    }
}

/// The key that is wrong, and why.
type Mistake = (&'static str, String);

/// Side, facility and application.
fn party(word: &str) -> Option<Vec<Field>> {
    let (side, facility, application) = match word.trim().to_lowercase().as_str() {
        "sender" => ("sender", Some(SENDING_FACILITY), Some(SENDING_APPLICATION)),
        "sending_facility" => ("sender", Some(SENDING_FACILITY), None),
        "sending_application" => ("sender", None, Some(SENDING_APPLICATION)),
        "receiver" => (
            "receiver",
            Some(RECEIVING_FACILITY),
            Some(RECEIVING_APPLICATION),
        ),
        "receiving_facility" => ("receiver", Some(RECEIVING_FACILITY), None),
        "receiving_application" => ("receiver", None, Some(RECEIVING_APPLICATION)),
        _ => return None,
    };
    let field = |path: Option<FieldPath>| path.map_or(Field::Constant("*"), Field::Hl7);
    Some(vec![
        Field::Constant(side),
        field(facility),
        field(application),
    ])
}

const PARTIES: &str = "sender, receiver, sending_facility, sending_application, \
                       receiving_facility, receiving_application";

fn is_record_path(text: &str) -> bool {
    text.trim().starts_with('/')
}

fn field(key: &'static str, text: &str, is_hl7: bool) -> Result<Field, Mistake> {
    let parsed = match (is_hl7, is_record_path(text)) {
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
    };
    parsed.map_err(|problem| (key, problem))
}

impl SequencerTable {
    pub fn to_config(&self, name: &Name) -> Result<SequencerConfig, Mistake> {
        if name.as_str().len() > MAX_NAME_LEN || name.as_str().contains('.') {
            let problem = format!("a sequencer's name has at most {MAX_NAME_LEN} bytes and no dot");
            return Err(("", problem));
        }
        let path = |key, text: &str| -> Result<QueuePath, Mistake> {
            text.parse().map_err(|error| (key, format!("{error}")))
        };
        let own = |ending: &str| path("", &format!("{SEQUENCER_SPACE}/{name}{ending}"));
        let siding = |key, queue: &Option<String>, ending, form: Option<Word<Form>>| {
            let queue = match queue {
                Some(text) => path(key, text),
                None => own(ending),
            };
            let form = form.map_or(Form::Message, |word| word.0);
            queue.map(|queue| Siding { queue, form })
        };
        let to = match &self.to {
            Some(List(paths)) => paths.iter().map(|text| path("to", text)).collect(),
            None => own(".out").map(|path| vec![path]),
        }?;
        if to.is_empty() || (1..to.len()).any(|index| to[..index].contains(&to[index])) {
            return Err(("to", "name at least one queue, and each once".to_owned()));
        }
        let fields = self.fields()?;
        let first_sequence =
            (self.first_sequence.as_ref()).map_or(FirstNumber::Exactly(1), |f| f.0);
        let seconds =
            |span: Option<Span>, default| span.map_or(Duration::from_secs(default), |s| s.0);
        let mllp = self.mllp.as_ref().map(ListenerTable::to_config);
        let notices_to = self.notices_to.as_ref();
        Ok(SequencerConfig {
            mllp: mllp.transpose().map_err(|problem| ("mllp", problem))?,
            check_duplicates: self.check_duplicates.unwrap_or(true),
            compares_content: self
                .duplicates_by
                .is_none_or(|word| word.0 == Likeness::Content),
            first_sequence,
            cycle: self.cycle(first_sequence)?,
            large_gap: self.large_gap.unwrap_or(100),
            wait: seconds(self.wait, 60),
            on_gap: self.on_gap.map_or(OnGap::Release, |word| word.0),
            resend_window: seconds(self.resend_window, 300),
            pass_through: self.pass_through(),
            rewrite: self.rewrite()?,
            resend_skips_checks: self.resend_skips_checks.unwrap_or(true),
            max_streams: self.max_streams.map_or(10_000, Into::into),
            max_held: self.max_held.map_or(10_000, Into::into),
            max_remembered: self.max_remembered.map_or(1_000_000, Into::into),
            fields,
            intake: own("")?,
            held: own(HELD)?,
            errors: own(".errors")?,
            to,
            duplicates: siding(
                "duplicates_to",
                &self.duplicates_to,
                ".duplicates",
                self.duplicates_as,
            )?,
            out_of_sequence: siding(
                "out_of_sequence_to",
                &self.out_of_sequence_to,
                ".out_of_sequence",
                self.out_of_sequence_as,
            )?,
            notices_to: notices_to
                .map(|text| path("notices_to", text))
                .transpose()?,
        })
    }

    fn fields(&self) -> Result<Fields, Mistake> {
        let parts = self.stream.as_ref().map(|list| &list.0[..]);
        let written = parts.into_iter().flatten();
        let mut written = written.chain(&self.number).chain(&self.control_id);
        let is_hl7 = !written.any(|text| is_record_path(text));
        let stream = match parts {
            None if is_hl7 => party("sender"),
            None => Some(Vec::new()),
            Some([word]) if word.trim().eq_ignore_ascii_case("none") => None,
            Some([word]) if is_hl7 && party(word).is_some() => party(word),
            Some(parts) => {
                let parts = parts.iter().map(|text| field("stream", text, is_hl7));
                Some(parts.collect::<Result<_, _>>()?)
            }
        };
        let single = |key, text: &Option<String>, usual| match text {
            Some(text) => field(key, text, is_hl7).map(Some),
            None => Ok(is_hl7.then_some(Field::Hl7(FieldPath::header(usual)))),
        };
        let fields = Fields {
            is_hl7,
            sender: (if is_hl7 {
                party("sender")
            } else {
                stream.clone()
            })
            .unwrap_or_default(),
            number: single("number", &self.number, 13)?,
            control_id: single("control_id", &self.control_id, 10)?,
            stream,
        };
        if fields.stream.is_some() && fields.number.is_none() {
            let problem = "say where the number is, or write stream = \"none\"";
            return Err(("number", problem.to_owned()));
        }
        let for_hl7 = [
            ("mllp", self.mllp.is_some()),
            ("pass_through", self.pass_through.is_some()),
            ("rewrite", self.rewritten() != Rewritten::None),
        ];
        match for_hl7.into_iter().find(|&(_, is_set)| is_set && !is_hl7) {
            Some((key, _)) => Err((key, "it is for HL7, not for JSON or UBF".to_owned())),
            None => Ok(fields),
        }
    }

    fn cycle(&self, first_sequence: FirstNumber) -> Result<Option<Cycle>, Mistake> {
        let first = match first_sequence {
            FirstNumber::Exactly(first) => first,
            FirstNumber::Adopt => 1,
        };
        match self.last_sequence {
            Some(last) if last < first + 3 || last > LARGEST_NUMBER => {
                let problem = format!("write a number from {} to {LARGEST_NUMBER}", first + 3);
                Err(("last_sequence", problem))
            }
            last => Ok(last.map(|last| Cycle { first, last })),
        }
    }

    fn pass_through(&self) -> Vec<String> {
        let Some(List(written)) = &self.pass_through else {
            return PASS_THROUGH.map(str::to_owned).into();
        };
        let names = written.iter().flat_map(|text| text.split(','));
        let names = names.map(|name| name.trim().replace('^', "_"));
        names.filter(|name| !name.is_empty()).collect()
    }

    fn rewritten(&self) -> Rewritten {
        self.rewrite.map_or(Rewritten::None, |word| word.0)
    }

    fn rewrite(&self) -> Result<Option<Rewrite>, Mistake> {
        let rewritten = self.rewritten();
        let (side, paths) = match rewritten {
            Rewritten::Sender => ("sender", Some([SENDING_FACILITY, SENDING_APPLICATION])),
            Rewritten::Receiver => (
                "receiver",
                Some([RECEIVING_FACILITY, RECEIVING_APPLICATION]),
            ),
            Rewritten::Number | Rewritten::None => ("sender", None),
        };
        let written = [
            ("output_facility", &self.output_facility),
            ("output_application", &self.output_application),
        ];
        let mut values = Vec::new();
        for (index, (key, value)) in written.into_iter().enumerate() {
            match (value, &paths) {
                (None, _) => {}
                (Some(value), Some(paths)) => values.push((paths[index].clone(), value.clone())),
                (Some(_), None) => {
                    return Err((
                        key,
                        "it needs rewrite = \"sender\" or \"receiver\"".to_owned(),
                    ));
                }
            }
        }
        let counter = self.output_counter.as_deref();
        let counter = counter.filter(|word| !word.trim().eq_ignore_ascii_case("auto"));
        match (rewritten, party(counter.unwrap_or(side))) {
            (_, None) => Err(("output_counter", format!("write auto, or one of {PARTIES}"))),
            (Rewritten::None, _) if counter.is_some() => {
                Err(("output_counter", "it needs a rewrite".to_owned()))
            }
            (Rewritten::None, _) => Ok(None),
            (_, Some(counter)) => Ok(Some(Rewrite { values, counter })),
        }
    }
}
