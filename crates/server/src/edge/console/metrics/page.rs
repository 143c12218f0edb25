//! A page of metrics. It keeps each thing's labels once, and its text, which is many times as
//! large, is made a piece at a time as it is sent.

use std::fmt::{Display, Write};

const PIECE_LEN: usize = 64 << 10;

/// A name, its help, and its value for one thing. A name that ends in `_total` is a counter's.
pub(super) type Metric<T> = (&'static str, &'static str, fn(&T) -> u64);

/// As they stand after a metric's name.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Labels(String);

impl Labels {
    pub fn new(labels: &[(&str, &dyn Display)]) -> Self {
        let pairs = labels.iter().map(|(name, value)| {
            let value = value.to_string().replace('\\', r"\\");
            format!(
                "{name}=\"{}\"",
                value.replace('"', "\\\"").replace('\n', r"\n")
            )
        });
        Self(match labels {
            [] => String::new(),
            _ => format!("{{{}}}", pairs.collect::<Vec<_>>().join(",")),
        })
    }
}

/// The metrics of things of one kind.
struct Section {
    things: Vec<Labels>,
    families: Vec<Family>,
}

struct Family {
    name: &'static str,
    help: &'static str,
    /// One for each thing.
    values: Vec<u64>,
}

#[derive(Default)]
pub(super) struct Page(Vec<Section>);

impl Page {
    /// Of things with the same labels, a counter shows the sum, and a gauge the greatest.
    pub fn add<T>(&mut self, metrics: &[Metric<T>], things: &[T], labels: impl Fn(&T) -> Labels) {
        let mut labelled: Vec<_> = things.iter().map(|thing| (labels(thing), thing)).collect();
        labelled.sort_by(|a, b| a.0.cmp(&b.0));
        let family = |&(name, help, value): &Metric<T>| {
            let values = labelled.chunk_by(|a, b| a.0 == b.0).map(|alike| {
                let values = alike.iter().map(|(_, thing)| value(thing));
                match name.ends_with("_total") {
                    true => values.sum(),
                    false => values.max().unwrap_or(0),
                }
            });
            let values = values.collect();
            Family { name, help, values }
        };
        let families = metrics.iter().map(family).collect();
        let mut things: Vec<_> = labelled.into_iter().map(|(labels, _)| labels).collect();
        things.dedup();
        self.0.push(Section { things, families });
    }

    pub fn into_text(self) -> impl Iterator<Item = String> {
        let mut lines = self
            .0
            .into_iter()
            .flat_map(Section::into_pieces)
            .chain(["# EOF\n".to_owned()]);
        std::iter::from_fn(move || {
            let mut piece = lines.next()?;
            while piece.len() < PIECE_LEN
                && let Some(more) = lines.next()
            {
                piece += &more;
            }
            Some(piece)
        })
    }
}

impl Section {
    fn into_pieces(self) -> impl Iterator<Item = String> {
        let (mut family, mut thing) = (0, 0);
        std::iter::from_fn(move || {
            let Family { name, help, values } = self.families.get(family)?;
            let mut text = String::new();
            if thing == 0 && !values.is_empty() {
                let (base, kind) = (name.strip_suffix("_total"))
                    .map_or((*name, "gauge"), |base| (base, "counter"));
                _ = writeln!(
                    text,
                    "# HELP atmiq_{base} {help}.\n# TYPE atmiq_{base} {kind}"
                );
            }
            while thing < values.len() && text.len() < PIECE_LEN {
                _ = writeln!(
                    text,
                    "atmiq_{name}{} {}",
                    self.things[thing].0, values[thing]
                );
                thing += 1;
            }
            if thing == values.len() {
                (family, thing) = (family + 1, 0);
            }
            Some(text)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const METRICS: &[Metric<(String, u64)>] =
        &[("lag", "Lag", |it| it.1), ("seen_total", "Seen", |it| it.1)];

    fn pieces(things: &[(String, u64)]) -> Vec<String> {
        let mut page = Page::default();
        page.add(METRICS, &[], |_| Labels::new(&[]));
        page.add(METRICS, things, |it| Labels::new(&[("name", &it.0)]));
        page.into_text().collect()
    }

    #[test]
    fn names_stay_text_and_things_with_the_same_labels_are_one() {
        let odd = "a\"\\\n".to_owned();
        let expected = r#"# HELP atmiq_lag Lag.
# TYPE atmiq_lag gauge
atmiq_lag{name="a\"\\\n"} 3
# HELP atmiq_seen Seen.
# TYPE atmiq_seen counter
atmiq_seen_total{name="a\"\\\n"} 5
# EOF
"#;
        assert_eq!(pieces(&[(odd.clone(), 2), (odd, 3)]).concat(), expected);
    }

    #[test]
    fn no_piece_grows_with_the_page() {
        for count in [5000, 50_000] {
            let things: Vec<_> = (0..count).map(|n| (n.to_string(), n)).collect();
            let pieces = pieces(&things);
            assert!(pieces.iter().all(|piece| piece.len() < 3 * PIECE_LEN));
            assert_eq!(pieces.concat().lines().count() as u64, 2 * count + 5);
        }
    }
}
