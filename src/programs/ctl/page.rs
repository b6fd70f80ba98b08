//! Text for people. Only on a terminal is it coloured, and wrapped to fit.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;

use serde::Serialize;

use crate::base::error::{Context, Result};
use crate::cli::program;
use crate::sys::logging::printable;

const HELP_WIDTH: usize = 80;
const STREAM_BUFFER: usize = 64 << 10;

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
    width: Option<usize>,
    /// How many characters the last line has so far.
    column: usize,
    /// Set if text is printed as it accumulates: how that has gone so far.
    streamed: Option<Result<()>>,
}

impl Page {
    pub fn for_stream(stream: &(impl IsTerminal + AsFd)) -> Self {
        let is_unwanted = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        // A serial console reports no size.
        let size = rustix::termios::tcgetwinsize(stream).ok().filter(|size| size.ws_col > 0);
        Self {
            text: String::new(),
            is_coloured: stream.is_terminal() && !is_unwanted,
            width: size.map(|size| size.ws_col.into()),
            column: 0,
            streamed: None,
        }
    }

    /// It is wrapped off a terminal too.
    pub fn for_help() -> Self {
        let page = Self::new();
        Self { width: Some(page.width.map_or(HELP_WIDTH, |width| width.min(HELP_WIDTH))), ..page }
    }

    pub fn new() -> Self {
        Self::for_stream(&std::io::stdout())
    }

    /// For a report that may be too long to hold. `print` prints the rest, and returns any error.
    pub fn streaming() -> Self {
        Self { streamed: Some(Ok(())), ..Self::new() }
    }

    pub fn write(&mut self, style: Style, text: impl Display) -> &mut Self {
        let text = printable(&text.to_string());
        self.column += text.chars().count();
        match style {
            Style::Plain => self.text += &text,
            _ if !self.is_coloured => self.text += &text,
            _ => self.text += &format!("\x1b[{}m{text}\x1b[0m", style as u8),
        }
        self
    }

    pub fn line(&mut self, style: Style, text: impl Display) {
        self.write(style, text).text.push('\n');
        self.column = 0;
        if let Some(outcome) = self.streamed.as_mut().filter(|_| self.text.len() > STREAM_BUFFER) {
            if outcome.is_ok() {
                *outcome = program::print(&self.text);
            }
            self.text.clear();
        }
    }

    /// Whether this many more characters fit on the line.
    pub fn has_room_for(&self, length: usize) -> bool {
        self.width.is_none_or(|width| self.column + length <= width)
    }

    /// Ends the line with `text`. What does not fit goes on further lines, at `indent`.
    pub fn wrapped(&mut self, indent: usize, style: Style, text: impl Display) {
        if self.width.is_none() {
            return self.line(style, text);
        }
        let mut line = String::new();
        for word in printable(&text.to_string()).split_inclusive(' ') {
            let length = line.chars().count();
            let fits = self.has_room_for(length + word.trim_end().chars().count());
            // A long path is never broken, so that it can be copied.
            if !fits && self.column + length > indent {
                self.line(style, line.trim_end());
                self.write(Style::Plain, " ".repeat(indent));
                line.clear();
            }
            line += word;
        }
        self.line(style, line);
    }

    /// The last cell of a row, which is wrapped within its column.
    pub fn cell(&mut self, style: Style, text: impl Display) {
        self.wrapped(self.column, style, text);
    }

    /// With an empty line after it.
    pub fn paragraph(&mut self, text: &str) {
        self.wrapped(0, Style::Plain, text);
        self.line(Style::Plain, "");
    }

    pub fn print(self) -> Result<()> {
        self.streamed.transpose()?;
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
