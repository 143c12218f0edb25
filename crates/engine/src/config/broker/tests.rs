use std::time::Duration;

use super::*;
use crate::config::Config;

const SAMPLE: &str = r#"_fileVersion = 2.1;
// Zürich
clientgroup "shop" {
    description = "a \"shop\"; // not a comment";
    lifeCycle = DestroyOnDisconnect;
    storageType = Volatile;
    requiredEncryption = None;
    accessLabelRequired = false;
    canPublish = { Shop::Order, Adapter::refresh };
    canSubscribe = { };
}
/* Over
   two lines */
eventtype Shop::Order {
    storageType = Persistent;
    timeToLive = 60; # seconds
    struct { int sizes[][]; } rows[];
}
"#;

fn load(adl: &[u8], tables: &str) -> Result<BrokerConfig, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("atmiq.toml");
    std::fs::write(folder.path().join("t.adl"), adl).unwrap();
    std::fs::write(&path, format!("[broker]\nadl = ['t.adl']\n{tables}")).unwrap();
    let config = Config::load(Some(&path), &[]).map_err(|error| error.to_string())?;
    Ok(config.broker)
}

#[test]
fn an_adl_file_defines_types_and_groups() {
    let config = load(SAMPLE.as_bytes(), "").unwrap();
    let many = |kind| FieldType::Sequence(Box::new(kind));
    let row = FieldType::Struct(vec![("sizes".into(), many(many(FieldType::Int)))]);
    let order = TypeDef {
        fields: vec![("rows".into(), many(row))],
        time_to_live: Some(Duration::from_secs(60)),
        ..empty_type("Shop::Order")
    };
    assert_eq!(config.types["Shop::Order"], order);
    assert!(config.types.contains_key("Adapter::ack"));
    let shop = &config.groups["shop"];
    assert!(shop.destroys_on_disconnect && !shop.is_guaranteed);
    assert!(shop.can_publish("Shop::Order") && !shop.can_publish("Shop::Orders"));
    assert!(!shop.can_subscribe("Shop::Order"));
    assert!(config.groups["default"].can_subscribe("Shop::Order"));
}

#[test]
fn the_way_a_file_was_saved_makes_no_difference() {
    let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = SAMPLE.chars().map(|letter| letter as u8).collect();
    let twice = windows.repeat(2).into_bytes();
    let plain = load(SAMPLE.as_bytes(), "").unwrap();
    for bytes in [windows.into_bytes(), utf16, latin1, twice] {
        assert_eq!(load(&bytes, "").unwrap(), plain);
    }
}

#[test]
fn a_mistake_in_adl_names_its_line() {
    let deep = "struct { ".repeat(10_000);
    for (from, to, said) in [
        ("= None", "= USDomestic", "7: requiredEncryption: atmiq"),
        ("= false", "= true", "8: accessLabelRequired: atmiq"),
        ("canSubscribe", "acl", "10: acl: atmiq has no such"),
        ("canSubscribe", "canPublish", "10: canPublish: it is given"),
        ("Order,", "Odrer,", "9: canPublish: there is no event type"),
        ("lines */", "lines", "12: the comment has no end"),
        ("= 60", "= -1", "16: timeToLive: write"),
        ("int sizes", "integer sizes", "17: expected a field's type"),
        ("rows[];", "rows[]", "17: expected `;`"),
        ("rows[];", "a; int a;", "17: there is already a field a"),
        ("struct {", &deep, "17: a field has at most"),
        (
            "// Zürich",
            "eventtype Shop::Order {}",
            "14: Shop::Order is",
        ),
    ] {
        let error = load(SAMPLE.replace(from, to).as_bytes(), "").unwrap_err();
        assert!(error.contains(&format!("t.adl:{said}")), "{error}");
    }
}

#[test]
fn our_tables_add_to_the_files_and_change_them() {
    let tables = r#"
        [broker.type."Shop::Eu::Quote"]
        fields = ["double price", "string notes[];"]
        storage = "Volatile"
        [broker.group.shop]
        users = ["root", 1234]
        can_subscribe = ["Shop::*"]
    "#;
    let config = load(SAMPLE.as_bytes(), tables).unwrap();
    let quote = &config.types["Shop::Eu::Quote"];
    assert_eq!((quote.fields.len(), quote.is_guaranteed), (2, false));
    let shop = &config.groups["shop"];
    assert_eq!(
        shop.users,
        Some([0, 1234].map(crate::config::Who::User).into())
    );
    assert!(shop.destroys_on_disconnect && shop.can_publish("Shop::Order"));
    assert!(shop.can_subscribe("Shop::Eu::Quote") && !shop.can_subscribe("Adapter::ack"));
}

#[test]
fn a_mistake_in_our_tables_names_its_line() {
    for tables in [
        "\n[broker.type.'1::x']",
        "[broker.type.'A::B']\nfields = ['int']",
        "[broker.group.g]\nusers = ['no such user']",
        "[broker.group.g]\ncan_publish = ['A::B']",
        "[broker.group.g]\nlife_cycle = 'short'",
    ] {
        let error = load(b"", tables).unwrap_err();
        assert!(error.contains("atmiq.toml:4: broker."), "{error}");
    }
}
