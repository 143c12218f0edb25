//! Progress of long work, on standard error and only if that is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Counts things. With no `total` it shows the count alone.
pub fn counting(action: &'static str, total: Option<u64>) -> ProgressBar {
    bar(action, total, "{human_pos}", "{human_len}")
}

pub fn of_bytes(action: &'static str, total: Option<u64>) -> ProgressBar {
    bar(action, total, "{bytes}", "{total_bytes}")
}

/// For work that cannot say how far it has come.
pub fn waiting(action: &'static str) -> ProgressBar {
    let bar = bar(action, None, "{spinner}", "");
    bar.enable_steady_tick(std::time::Duration::from_millis(200));
    bar
}

fn bar(action: &'static str, total: Option<u64>, done: &str, whole: &str) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (
            ProgressBar::new(total),
            format!("{{msg}} {{wide_bar}} {done} of {whole}, {{eta}} left"),
        ),
        None => (ProgressBar::no_length(), format!("{{msg}} {done}")),
    };
    let style = ProgressStyle::with_template(&template).expect("a valid template");
    bar.with_style(style)
        .with_message(action)
        .with_finish(ProgressFinish::AndClear)
}
