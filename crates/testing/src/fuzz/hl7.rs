//! HL7 messages, and the MLLP frames that carry them.

use atmiq_proto::{
    format::hl7::{
        Ack, Acking, Batch, FieldPath, Message, Receipt, Stamp, Verdict,
        mllp::{self, Decoder, Piece},
    },
    model::Timestamp,
};

use super::{joined, parts};

const MESSAGE: &str = "MSH|^~\\&|LAB|NORTH|EHR|SOUTH|20260131090000||ORU^R01|c1|P|2.5|7||AL|NE||UNICODE UTF-8\r\
    PID|1||12^^^A&B~34||O\\T\\Brien^\\X41\\da||\"\"\rOBX|1|TX|||one\\.br\\two\rOBX|2\r";

/// Whatever came, the answer to it can be framed and read.
fn check_answer(received: &[u8], text: &[u8]) {
    let stamp = || Stamp {
        time: Timestamp::from_unix_seconds(0),
        serial: 1,
    };
    let refusal = Ack::negative(Verdict::Unreadable, String::from_utf8_lossy(text));
    let Some(answer) = refusal.answer(received, Acking::AsAsked, stamp()) else {
        return;
    };
    assert!(!mllp::breaks_framing(&answer));
    assert!(!Receipt::read(&answer).expect("our own ACK").is_positive());
    if let Ok(batch) = Batch::in_frame(received, 8) {
        let _ = batch.reply(&[answer], stamp());
    }
}

/// An input is a path, a value for it, and a message or a batch.
pub(super) fn messages(input: &[u8]) -> bool {
    let [path, value, bytes] = parts(input);
    check_answer(bytes, value);
    let _ = Receipt::read(bytes);
    let batch = Batch::in_file(bytes);
    for &(offset, message) in &batch.messages {
        assert!(bytes[offset..].starts_with(message));
    }
    let Ok(message) = Message::parse(bytes) else {
        return batch.mistakes.is_empty();
    };
    let _ = (
        message.control_id(),
        message.type_and_event(),
        message.sequence_number(),
        message.lasting_parts().count(),
    );
    assert_eq!(message.with_fields(&[]).unwrap(), bytes);
    let Ok(path) = String::from_utf8_lossy(path).parse::<FieldPath>() else {
        return true;
    };
    assert_eq!(path.to_string().parse().ok(), Some(path.clone()));
    let _ = (message.get(&path), message.raw(&path));
    let changed = message.with_fields(&[(path.clone(), value)]);
    // A change to the header may change how the rest is read, and a few values mean "empty".
    let is_plain = !value.contains(&b'^') && !value.contains(&b'&') && value != b"\"\"";
    if let Ok(changed) = changed
        && is_plain
        && !path.to_string().starts_with("MSH")
    {
        let changed = Message::parse(&changed).unwrap();
        assert_eq!(changed.get(&path), value);
        assert_eq!(changed.control_id(), message.control_id());
    }
    true
}

pub(super) fn message_seeds() -> Vec<Vec<u8>> {
    let batch = format!("FHS|^~\\&|LAB\rBHS|^~\\&|LAB\r{MESSAGE}{MESSAGE}BTS|2\rFTS|1\r");
    let other = "\u{feff}MSH#*@%$#A#B#C#D#1##ACK#9#P#2.3\r\nMSA#AA#c1#fine#8\r\n";
    [
        ("PID-3[2].4.1", MESSAGE),
        ("OBX[2]-5", MESSAGE),
        ("MSH-13", &batch),
        ("MSA-3", other),
    ]
    .map(|(path, message)| joined(&[path.as_bytes(), b"a|b\\c~\r", message.as_bytes()]))
    .into()
}

const FRAME_LIMIT: usize = 300;

fn pieces<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> Vec<Piece> {
    let (mut decoder, mut pieces) = (Decoder::new(FRAME_LIMIT), Vec::new());
    for chunk in chunks {
        decoder.feed(chunk, &mut pieces);
    }
    decoder.stop_waiting(&mut pieces);
    pieces
}

pub(super) fn frames(input: &[u8]) -> bool {
    let whole = pieces([input]);
    for len in [1, 2 + input.len() % 13] {
        assert_eq!(pieces(input.chunks(len)), whole);
    }
    for piece in &whole {
        if let Piece::Frame(kept) | Piece::Oversize(kept) | Piece::Unframed(kept) = piece {
            assert!(kept.len() <= FRAME_LIMIT);
        }
    }
    if input.len() <= FRAME_LIMIT && !mllp::breaks_framing(input) {
        assert_eq!(pieces([&*mllp::frame(input)]), [Piece::Frame(input.into())]);
    }
    whole.iter().any(|piece| matches!(piece, Piece::Frame(_)))
}

pub(super) fn frame_seeds() -> Vec<Vec<u8>> {
    let frame = mllp::frame(MESSAGE.as_bytes());
    let oversize = mllp::frame(&[b'x'; FRAME_LIMIT + 1]);
    let unruly = [
        b"noise\x1c\r\n\x0bMSH|gave up",
        &frame[..],
        &oversize,
        b"\x0b\x1cx\x1c\n",
    ]
    .concat();
    vec![frame.repeat(2), unruly]
}
