//! The two forms of a listing, and how values read in the one for people.

pub use atmiq_server::report::escape;
use atmiq_server::report::escape_json;
use comfy_table::{CellAlignment, Table, presets::NOTHING};
use unicode_width::UnicodeWidthStr;

use crate::cli::prelude::*;

pub fn json(value: &impl serde::Serialize) -> Result<String> {
    Ok(escape_json(serde_json::to_string_pretty(value)?) + "\n")
}

/// On one line, without its end.
pub fn json_line(value: &impl serde::Serialize) -> Result<String> {
    Ok(escape_json(serde_json::to_string(value)?))
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

/// Or a dash if there are none.
pub fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    or_dash((!items.is_empty()).then(|| items.join(separator)))
}

/// Such as `1 message` and `2 messages`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Its two largest units, such as `45s`, `3m07s` and `12d04h`.
pub fn age(span: Duration) -> String {
    let seconds = span.as_secs();
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{minutes}m{:02}s", seconds % 60),
        3600..86_400 => format!("{hours}h{:02}m", minutes % 60),
        _ => format!("{days}d{:02}h", hours % 24),
    }
}

pub fn seconds(count: u64) -> String {
    age(Duration::from_secs(count))
}

/// Such as `512B` and `1.5MiB`: one word, so that `awk` can count columns.
pub fn size(bytes: u64) -> String {
    let spaced = bytesize::ByteSize(bytes).display().iec().to_string();
    spaced.replace(' ', "")
}

/// Escaped, and cut with an ellipsis to take at most `width` columns of a terminal.
pub fn clip(text: &str, width: usize) -> String {
    let text = escape(text);
    if text.width() <= width {
        return text.into_owned();
    }
    let ends = text.char_indices().map(|(end, _)| end);
    let fitting = ends.take_while(|&end| text[..end].width() < width).last();
    fitting.map_or(String::new(), |end| format!("{}…", &text[..end]))
}

/// A number, or what [`age`] or [`size`] gives.
fn is_quantity(cell: &str) -> bool {
    let is_number = |text: &str| text.bytes().all(|b| b.is_ascii_digit() || b == b'.');
    let units = ["B", "KiB", "MiB", "GiB", "TiB", "s", "m", "h", "+"];
    let without_unit = units.iter().filter_map(|unit| cell.strip_suffix(unit));
    cell.starts_with(|c: char| c.is_ascii_digit())
        && (is_number(cell) || { without_unit }
            .any(|rest| rest.splitn(2, ['d', 'h', 'm']).all(is_number)))
}

/// A title, and how to fill the cell under it.
pub type Column<T> = (&'static str, fn(&T) -> String);

/// Lines up columns: quantities to the right, all else to the left. Every cell is escaped.
pub fn render<'a, T: 'a>(items: impl IntoIterator<Item = &'a T>, columns: &[Column<T>]) -> String {
    let cell = |item, (_, fill): &Column<T>| escape(&fill(item)).into_owned();
    let row = |item| Vec::from_iter(columns.iter().map(|column| cell(item, column)));
    let rows: Vec<_> = items.into_iter().map(row).collect();
    let mut table = Table::new();
    table.load_style(NOTHING).add_rows(&rows);
    table.set_header(columns.iter().map(|(title, _)| title));
    for (index, column) in table.column_iter_mut().enumerate() {
        let cells = rows.iter().map(|row| row[index].as_str());
        let mut values = cells.filter(|&cell| cell != "-").peekable();
        if values.peek().is_some() && values.all(is_quantity) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        column.set_padding((0, 2));
    }
    table.trim_fmt() + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_the_cells_hold() {
        let rows = [
            ["注文", "3m07s", "1.5KiB"],
            ["a\x1b[2J\n", "-", "7B"],
            ["\u{202e}", "0s", "-"],
        ];

        let expected = [
            r"NAME          AGE    SIZE",
            r"注文        3m07s  1.5KiB",
            r"a\x1b[2J\n      -      7B",
            r"\u{202e}       0s       -",
        ];
        let table = render(
            &rows,
            &[
                ("NAME", |row| row[0].into()),
                ("AGE", |row| row[1].into()),
                ("SIZE", |row| row[2].into()),
            ],
        );
        assert_eq!(table.lines().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn ages_and_sizes_are_one_short_word() {
        let ages = [59, 60, 3599, 3600, 90_000].map(|seconds| age(Duration::from_secs(seconds)));
        assert_eq!(ages, ["59s", "1m00s", "59m59s", "1h00m", "1d01h"]);
        assert_eq!([0, 1536, 5 << 30].map(size), ["0B", "1.5KiB", "5.0GiB"]);
    }

    #[test]
    fn clipping_counts_columns() {
        let clipped = [0, 1, 4, 5, 6].map(|width| clip("注文書", width));
        assert_eq!(clipped, ["", "…", "注…", "注文…", "注文書"]);
    }
}
