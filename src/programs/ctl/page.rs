//! Text for people, coloured only on a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use serde::Serialize;

use crate::base::error::{Context, Result};
use crate::cli::program;
use crate::sys::logging::printable;

#[derive(Clone, Copy)]
pub enum Style {
    Plain = 0,
    Bold = 1,
    Faint = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

pub struct Page {
    pub text: String,
    is_coloured: bool,
}

impl Page {
    pub fn for_stream(stream: &impl IsTerminal) -> Self {
        let is_unwanted = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self { text: String::new(), is_coloured: stream.is_terminal() && !is_unwanted }
    }

    pub fn new() -> Self {
        Self::for_stream(&std::io::stdout())
    }

    pub fn write(&mut self, style: Style, text: impl Display) -> &mut Self {
        let text = printable(&text.to_string());
        match style {
            Style::Plain => self.text += &text,
            _ if !self.is_coloured => self.text += &text,
            _ => self.text += &format!("\x1b[{}m{text}\x1b[0m", style as u8),
        }
        self
    }

    pub fn line(&mut self, style: Style, text: impl Display) {
        self.write(style, text).text.push('\n');
    }

    pub fn print(self) -> Result<()> {
        program::print(&self.text)
    }
}

/// Shows the page on standard error, and asks whether to go ahead.
pub fn ask(page: Page) -> Result<bool> {
    Ok(is_yes(&answer(page, "Go ahead? [y/N] ")?))
}

/// Shows the page and the question on standard error. The answer is in lower case.
pub fn answer(mut page: Page, question: &str) -> Result<String> {
    page.write(Style::Bold, question);
    let mut answer = String::new();
    let shown = io::stderr().write_all(page.text.as_bytes());
    shown.and_then(|()| io::stdin().read_line(&mut answer)).context(|| "asking")?;
    Ok(answer.trim().to_lowercase())
}

pub fn is_yes(answer: &str) -> bool {
    matches!(answer, "y" | "yes")
}

pub fn print_json(report: &impl Serialize) -> Result<()> {
    program::print_with(|stdout| {
        serde_json::to_writer_pretty(&mut *stdout, report)?;
        writeln!(stdout)
    })
}

/// Such as "1 change" or "3 changes".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first few items, and how many more there are.
pub fn some_of(items: &[String]) -> String {
    match items.split_at_checked(3) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ => items.join(", "),
    }
}

/// In the largest unit that fits, rounded down.
pub fn span(seconds: u64) -> String {
    let units = [(86_400, "day"), (3_600, "hour"), (60, "minute")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds >= *length).unwrap_or((1, "second"));
    count((seconds / length) as usize, unit)
}
