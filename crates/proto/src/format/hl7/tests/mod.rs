mod acks;
mod batches;
mod fields;
mod framing;

use proptest::prelude::*;

use super::*;
use crate::{format::ubf::tests::seeded, model::Timestamp};

const CLEAN: &str = "MSH|^~\\&|LAB|NORTH^1.2^ISO|EHR|MAIN|20260101||ADT^A01|C1|P|2.5|7\r\
    PID|1||77^^^NORTH&1.2~88||O\\T\\Neil^\"\"\r\
    OBX|1|TX|||MSH is \\H\\not\\N\\ a header\r\
    OBX|2|TX|||\\X41\\\\F\\\\E\\\r";

fn get(bytes: impl AsRef<[u8]>, path: &str) -> String {
    let message = Message::parse(bytes.as_ref()).unwrap();
    String::from_utf8(message.get(&path.parse().unwrap())).unwrap()
}

fn stamp() -> Stamp {
    Stamp {
        time: Timestamp::from_unix_seconds(86_461),
        serial: 9,
    }
}

/// Runs of bytes in which those that mean something to HL7 or MLLP are common.
fn awkward_bytes() -> impl Strategy<Value = Vec<u8>> {
    const WORDS: &[&str] = &[
        "MSH|^~\\&|",
        "MSH",
        "BHS|^~\\&",
        "FHS",
        "BTS|1",
        "FTS",
        "PID",
        "|",
        "||||",
        "^",
        "~",
        "\\",
        "&",
        "X0D",
        "F",
        "\r",
        "\n",
        " ",
        "\x0b",
        "\x1c",
        "\0",
        "\u{feff}",
    ];
    let word = prop::sample::select(WORDS).prop_map(|word| word.as_bytes().to_vec());
    let piece = prop_oneof![6 => word, 1 => any::<u8>().prop_map(|byte| vec![byte])];
    prop::collection::vec(piece, 0..30).prop_map(|pieces| pieces.concat())
}
