//! Prints results as text and tables, or as JSON.

use std::fmt::Display;
use std::io::{IsTerminal, Write};

use anyhow::Result;
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde_json::Value;

const MAX_CELL_CHARS: usize = 60;

pub struct Output {
    pub is_json: bool,
}

/// Replaces the control characters in untrusted `text`, which could otherwise inject terminal escape sequences.
pub fn sanitize_text(text: &str) -> String {
    text.replace("\r\n", "\n")
        .replace(|character: char| character.is_control() && !matches!(character, '\n' | '\t'), "\u{fffd}")
}

/// Writes `text` to stdout. It is sanitized only if stdout is a terminal.
pub fn print_text(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout().lock();
    if stdout.is_terminal() {
        stdout.write_all(sanitize_text(text).as_bytes())?
    } else {
        stdout.write_all(text.as_bytes())?
    }
    Ok(stdout.flush()?)
}

pub fn print_line(line: impl Display) -> Result<()> {
    print_text(&format!("{line}\n"))
}

/// The bar is rendered only if stderr is a terminal.
pub fn create_progress_bar(name: &str, size: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}")
        .expect("the template is valid");
    ProgressBar::new(size).with_style(style).with_message(sanitize_text(name))
}

fn format_cell(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::Bool(is_true) => if *is_true { "yes" } else { "no" }.into(),
        Value::String(text) => sanitize_text(&text.split_whitespace().collect::<Vec<_>>().join(" ")),
        Value::Array(items) => items.iter().map(format_cell).collect::<Vec<_>>().join(", "),
        // The only floating-point numbers in the hub's responses are timestamps.
        Value::Number(seconds) if seconds.is_f64() => {
            let time = chrono::DateTime::from_timestamp(seconds.as_f64().unwrap_or_default() as i64, 0);
            time.unwrap_or_default().format("%F %TZ").to_string()
        }
        other_value => other_value.to_string(),
    };
    match text.char_indices().nth(MAX_CELL_CHARS) {
        Some((end_index, _)) if text.contains(' ') => format!("{}…", &text[..end_index]),
        _ => text,
    }
}

impl Output {
    /// Prints `value` with `--json`, otherwise `summary`.
    pub fn print_result(&self, value: &impl Serialize, summary: impl Display) -> Result<()> {
        if self.is_json { print_line(serde_json::to_string_pretty(value)?) } else { print_line(summary) }
    }

    /// Each of `columns` is a heading and the key of a field in `rows`.
    pub fn print_table(&self, rows: &[Value], columns: &[(&str, &str)]) -> Result<()> {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(columns.iter().map(|(heading, _)| heading));
        table.add_rows(rows.iter().map(|row| columns.iter().map(|(_, key)| format_cell(&row[*key]))));
        table.column_iter_mut().for_each(|column| {
            column.set_padding((0, 2));
        });
        self.print_result(&rows, if rows.is_empty() { "None.".into() } else { table.trim_fmt() })
    }
}
