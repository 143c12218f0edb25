//! The two forms of a listing.

use super::Failure;

pub(super) fn json(value: &impl serde::Serialize) -> Result<String, Failure> {
    Ok(serde_json::to_string_pretty(value).map_err(Failure::new)? + "\n")
}

pub(super) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

/// Lines up columns: numbers to the right, all else to the left.
pub(super) fn render<'a>(
    titles: impl IntoIterator<Item = &'a str>,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let mut lines = vec![titles.into_iter().map(str::to_owned).collect::<Vec<_>>()];
    lines.extend(rows);
    let formats: Vec<(usize, bool)> = (0..lines[0].len())
        .map(|column| {
            let width = lines.iter().map(|line| line[column].chars().count()).max();
            let numeric = lines[1..]
                .iter()
                .all(|line| line[column].parse::<u64>().is_ok());
            (width.unwrap_or(0), numeric)
        })
        .collect();
    let render_line = |line: &Vec<String>| {
        let cells = line
            .iter()
            .zip(&formats)
            .map(|(cell, &format)| match format {
                (width, true) => format!("{cell:>width$}"),
                (width, false) => format!("{cell:width$}"),
            });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned() + "\n"
    };
    lines.iter().map(render_line).collect()
}
