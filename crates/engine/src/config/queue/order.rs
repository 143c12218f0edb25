//! What a queue sorts by, before its mode.

use std::{fmt, str::FromStr};

use derive_more::Display;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    Priority,
    Arrival,
    /// By the first, and then by the second, which may be the same. One of them is a time.
    Timed([Criterion; 2]),
}

#[derive(Clone, Copy, Debug, Display, PartialEq)]
#[display(rename_all = "lowercase")]
pub enum Criterion {
    Priority,
    /// When it became available.
    Time,
    Expiration,
}

impl FromStr for Order {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        use Criterion::*;
        let text = text.trim().to_lowercase();
        let read = |word: &str| {
            let mut all = [Priority, Time, Expiration].into_iter();
            all.find(|it| it.to_string() == word.trim())
        };
        match text.split(',').map(read).collect::<Vec<_>>()[..] {
            _ if text == "arrival" => Ok(Self::Arrival),
            [Some(Priority)] => Ok(Self::Priority),
            [Some(only)] => Ok(Self::Timed([only; 2])),
            [Some(first), Some(second)] if first != second => Ok(Self::Timed([first, second])),
            _ => Err(
                "write arrival, or one or two of priority, time and expiration with a comma between",
            ),
        }
    }
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Priority => Criterion::Priority.fmt(f),
            Self::Arrival => "arrival".fmt(f),
            Self::Timed([first, second]) if first == second => first.fmt(f),
            Self::Timed([first, second]) => write!(f, "{first},{second}"),
        }
    }
}
