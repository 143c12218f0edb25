use super::*;

fn answer(verdict: Verdict, text: &str, received: &str) -> Option<String> {
    let ack = Ack {
        verdict,
        text: text.to_owned(),
        number: (verdict == Verdict::Accepted).then_some(7),
    };
    ack.answer(received.as_bytes(), Acking::AsAsked, stamp())
        .map(|bytes| String::from_utf8(bytes).unwrap())
}

#[test]
fn an_ack_is_addressed_to_the_sender() {
    assert_eq!(
        answer(Verdict::Accepted, "", CLEAN).unwrap(),
        "MSH|^~\\&|EHR|MAIN|LAB|NORTH^1.2^ISO|19700102000101+0000||ACK^A01^ACK|9|P|2.5\rMSA|AA|C1||7\r"
    );
    assert_eq!(
        answer(Verdict::Unreadable, "a|b\rc", "junk").unwrap(),
        "MSH|^~\\&|||||19700102000101+0000||ACK^^ACK|9|P|2.5\rMSA|AR||a\\F\\b\\X0D\\c\r"
    );
}

#[test]
fn conditions_choose_one_reply_at_most() {
    for (conditions, on_success, on_failure) in [
        ("|", "AA", "AE"),
        ("AL|NE", "CA", "CE"),
        ("AL|AL", "CA", "CE"),
        ("AL|", "CA", "CE"),
        ("NE|AL", "AA", "AE"),
        ("NE|NE", "", ""),
        ("NE|", "", ""),
        ("ER|NE", "", "CE"),
        ("SU|NE", "CA", ""),
        ("SU|ER", "CA", "AE"),
        ("ER|SU", "AA", "CE"),
        ("|AL", "AA", "AE"),
        ("|NE", "CA", "CE"),
    ] {
        let received = CLEAN.replacen('\r', &format!("||{conditions}\r"), 1);
        let code =
            |verdict| answer(verdict, "", &received).map_or(String::new(), |ack| get(ack, "MSA-1"));
        assert_eq!(
            [code(Verdict::Accepted), code(Verdict::Invalid)],
            [on_success, on_failure],
            "{conditions}"
        );
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn any_input_gets_a_well_formed_ack(noise in awkward_bytes(), at in 0..70usize, text in "[ -~\r\x1c]{0,20}") {
        let received = [&CLEAN.as_bytes()[..at], &noise, &CLEAN.as_bytes()[at..]].concat();
        let ack = Ack::negative(Verdict::Unreadable, &text).answer(&received, Acking::Always, stamp()).unwrap();
        let controls: Vec<_> = ack.iter().copied().filter(u8::is_ascii_control).collect();
        prop_assert_eq!(controls, b"\r\r");
        prop_assert!(!Receipt::read(&ack).unwrap().is_positive());
        prop_assert_eq!(get(&ack, "MSA-3"), text);
    }
}
