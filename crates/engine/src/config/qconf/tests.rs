use super::*;

const PLAIN: &str = "# Queues\n\
    EARLY,tries=2\n\
    @,svcnm=-,autoq=n,waitinit=0,waitretry=0,waitretrymax=0,memonly=n,mode=lifo\n\
    \n\
    PAY,svcnm=@,autoq=T,tries=3,waitinit=1,waitretry=2,waitretryinc=9,waitretrymax=5\n\
    PAY,txtout=7,errorq=BAD,workers=4,sync=c,mode=fifo\n";

fn read(text: impl AsRef<[u8]>, tag: Option<&str>) -> Result<Queues, FileError> {
    let (mut ini, path) = (Ini::default(), Path::new("q.conf"));
    ini.add(path, text.as_ref())?;
    let environment: Environment = &|name| (name == "SITE").then(|| "RIGA".into());
    let definitions = definitions(&ini, path, tag.unwrap_or_default(), environment)?;
    define(definitions, &QueueConfig::default())
}

#[test]
fn every_key_has_its_meaning_and_new_queues_copy_the_default_as_it_stands() {
    let queues = read(PLAIN, None).unwrap();
    let seconds = Duration::from_secs;
    let pay = QueueConfig {
        order: Order::Arrival,
        automation: Automation::InTransaction,
        target: Target::OwnName,
        tries: 3,
        first_wait: seconds(1),
        retry_wait: seconds(2),
        max_retry_wait: Some(seconds(5)),
        forward_timeout: Some(seconds(7)),
        error_queue: Some("BAD".parse().unwrap()),
        workers: 4,
        ordering: Ordering::Committed,
        waits_for_server: false,
        paces_readers: false,
        is_from_qconf: true,
        ..QueueConfig::default()
    };
    assert_eq!(queues["PAY"], pay);
    assert_eq!(
        [1, 2, 3].map(|failures| pay.wait_after(failures, 0.0)),
        [2, 4, 5].map(seconds)
    );
    assert_eq!(
        (queues["EARLY"].mode, queues["@"].mode),
        (Mode::Fifo, Mode::Lifo)
    );
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let variants = [
        format!("\u{feff}{}", PLAIN.replace('\n', "\r\n")),
        PLAIN
            .replace(',', " ,\t")
            .replace('=', " = ")
            .replace('\n', "  \n"),
        PLAIN
            .replace("=T", "=t")
            .replace("=c", "=C")
            .replace("lifo", "LIFO")
            .replace("=n", "=N"),
        PLAIN
            .replace("=5\n", "=5, # the most\n")
            .trim_end()
            .to_owned(),
    ];
    for variant in variants {
        assert_eq!(
            read(&variant, None).unwrap(),
            read(PLAIN, None).unwrap(),
            "{variant}"
        );
    }
}

#[test]
fn an_ini_file_gives_its_queue_sections_and_those_of_the_tag() {
    let ini = "[@global]\nNDRX_TOUT=9\n[@queue/RM1]\nA=tries=5\n[@queue/RM2]\nB=nonsense\n\
               [@queue]\n; a comment\nA=tries=2,workers=2\n@=mode=lifo\n[@debug]\n*=ndrx=5";
    let general = read(ini, None).unwrap();
    assert_eq!(
        general.keys().map(Name::as_str).collect::<Vec<_>>(),
        ["@", "A"]
    );
    let a = &read(ini, Some("RM1")).unwrap()["A"];
    assert_eq!(
        (general["A"].tries, a.tries, a.workers, a.mode),
        (2, 5, 2, Mode::Lifo)
    );
}

#[test]
fn only_a_comment_may_be_in_a_legacy_encoding() {
    assert!(read(b"# Z\xfcrich\nA,tries=2 ; \xfc", None).is_ok());
    let error = read(b"A\nZ\xfcrich", None).unwrap_err().to_string();
    assert_eq!(error, format!("q.conf:2: {NOT_UTF8}"));
}

#[test]
fn variables_come_from_the_global_sections_and_the_environment() {
    let ini = "[@queue]\nA=svcnm=${SERVICE},autoq=y,${MORE}\n\
               [@global]\nSERVICE=PAY\nMORE=tries=4\nKEY=${dec=AAAA}\n\
               [@global/T]\nSERVICE=PAY_${SITE}";
    for (tag, service) in [(None, "PAY"), (Some("T"), "PAY_RIGA")] {
        let a = &read(ini, tag).unwrap()["A"];
        assert_eq!((&a.target, a.tries), (&Target::parse(service).unwrap(), 4));
    }
}

#[test]
fn an_automatic_queue_with_no_service_calls_one_that_nobody_offers() {
    let text = "@,svcnm=-,autoq=n\nPARK,autoq=y,errorq=LATER\nLATER";
    let queues = read(text, None).unwrap();
    let services = queues.iter().map(|(name, queue)| queue.service(name));
    let services: Vec<_> = services.map(|name| name.map(Name::as_str)).collect();
    assert_eq!(services, [None, None, Some(FILLER)]);
}

#[test]
fn a_manual_queue_may_have_any_dummy_for_a_service() {
    for dummy in ["N/A", "...", "@none"] {
        let queues = read(format!("A,svcnm={dummy},autoq=n"), None).unwrap();
        assert_eq!(queues, read("A", None).unwrap());
    }
}

#[test]
fn a_tag_that_selects_nothing_is_a_mistake() {
    let ini = "[@queue]\nA=tries=1\n[@queue/RM1]\n[@debug/LOUD]";
    assert!(read(ini, Some("RM1/LOUD")).is_ok());
    for (text, tag) in [(ini, "rm1"), (ini, "RM1/rm1"), ("A,tries=1", "rm1")] {
        let error = read(text, Some(tag)).unwrap_err().to_string();
        assert!(
            error.contains("there is no [@queue/rm1] section"),
            "{error}"
        );
    }
}

#[test]
fn a_mistake_names_file_and_line() {
    for (text, expected) in [
        ("\nA,trys=1", "2: trys: unknown key"),
        ("A,tries=", "1: tries: it has no value"),
        ("A,tries=-1", "1: tries: \"-1\" is not a number"),
        ("A,autoq=x", "1: autoq: \"x\" is not n, y or T"),
        ("A,workers=0", "1: workers: it must be"),
        ("A,svcnm=a/b,autoq=y", "1: svcnm: "),
        (",tries=1", "1: the name is empty"),
        ("A=tries=1", "1: write a queue as NAME,"),
        ("[@queue]\nA,tries=1", "2: write a queue as NAME="),
        ("[@queue/RM1]\nA=tries=1", " there is no [@queue] section"),
        ("A,svcnm=PAY${KIND}", "1: KIND is set neither in"),
        (
            "[@global]\nS=${T}\n[@queue]\nA=svcnm=${S}",
            "4: T is set neither in",
        ),
    ] {
        let error = read(text, None).unwrap_err().to_string();
        assert!(error.starts_with(&format!("q.conf:{expected}")), "{error}");
    }
}
