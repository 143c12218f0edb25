use super::{
    mllp::{Decoder, Piece, breaks_framing, frame},
    *,
};

fn decode(bytes: &[u8], limit: usize, read_size: usize) -> Vec<Piece> {
    let (mut decoder, mut pieces) = (Decoder::new(limit), Vec::new());
    for read in bytes.chunks(read_size) {
        decoder.feed(read, &mut pieces);
    }
    pieces
}

#[test]
fn the_decoder_carries_on_after_damage() {
    let stream = "\u{feff}\x0ba\x1c\r\n junk\x0bb\x1cb\x0b\x1c\n\x0b0123456789AB\x1c\rbare\x1c\r\
        \x0bMS\x0bMSH|c\x1c\x0bd\x1c\r";
    let expected = [
        Piece::Frame("a".into()),
        Piece::Skipped(4),
        Piece::Frame("b\x1cb\x0b".into()),
        Piece::Oversize("0123456789".into()),
        Piece::Unframed("bare".into()),
        Piece::Skipped(3),
        Piece::Frame("MSH|c".into()),
        Piece::Frame("d".into()),
    ];
    assert_eq!(decode(stream.as_bytes(), 10, 1), expected);
}

#[test]
fn a_frame_that_was_given_up_is_skipped_however_the_next_is_padded() {
    for padding in ["\u{feff}", "\r\n", "\0"] {
        let stream = format!("\x0bMSH|a\rOBX|12\x0b{padding}MSH|b\x1c\r");
        let whole = Piece::Frame(format!("{padding}MSH|b").into());
        assert_eq!(
            decode(stream.as_bytes(), 99, 1),
            [Piece::Skipped(13), whole]
        );
    }
}

#[test]
fn a_frame_needs_no_cr_after_its_end() {
    assert_eq!(decode(b"\x0ba\x1c\0\0", 10, 1), [Piece::Frame("a".into())]);
    let frames = ["a\r", "b\n"].map(|content| Piece::Frame(content.into()));
    assert_eq!(decode(b"\x0ba\r\x1c\0\x0bb\n\x1c", 10, 1), frames);

    // Inside a segment, only silence tells the end from data.
    let (mut decoder, mut pieces) = (Decoder::new(10), Vec::new());
    decoder.feed(b"\x0bc", &mut pieces);
    decoder.stop_waiting(&mut pieces);
    decoder.feed(b"\x1c", &mut pieces);
    assert!(pieces.is_empty() && decoder.is_undecided());
    decoder.stop_waiting(&mut pieces);
    decoder.feed(b"\r\0", &mut pieces);
    assert_eq!(pieces, [Piece::Frame("c".into())]);
    assert!(!decoder.is_undecided());
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn reads_may_end_anywhere(bytes in awkward_bytes(), limit in 1..40usize, read_size in 1..9usize) {
        let bytes = [frame(&bytes), bytes].concat();
        prop_assert_eq!(decode(&bytes, limit, read_size), decode(&bytes, limit, bytes.len()));
    }

    #[test]
    fn what_is_framed_comes_back(contents in prop::collection::vec(awkward_bytes(), 1..4), read_size in 1..99usize) {
        let contents: Vec<_> = contents.into_iter().filter(|c| !breaks_framing(c)).collect();
        let stream: Vec<u8> = contents.iter().flat_map(|content| frame(content)).collect();
        let expected: Vec<_> = contents.into_iter().map(Piece::Frame).collect();
        prop_assert_eq!(decode(&stream, 1000, read_size), expected);
    }
}
