//! From the bytes of a YAML or JSON input to typed values, keeping track of where each thing was.

mod encoding;
mod json;
mod typed;
mod untyped;
mod value;
mod yaml;

use std::cell::OnceCell;
use std::fmt::Display;

pub use encoding::decode;
pub use typed::read;
pub use untyped::{all_to_json, to_json};
pub use value::Value;

use crate::error::{Problem, Severity, Source};

/// After this many errors, or warnings, in one document, more of them help nobody.
const MOST_PROBLEMS: usize = 1000;

/// The text of one input.
pub struct Text<'a> {
    text: &'a str,
    line_ends: OnceCell<Vec<u32>>,
}

impl<'a> Text<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text, line_ends: OnceCell::new() }
    }

    /// Parses every document that is not empty.
    pub fn documents(&self) -> Result<Vec<Value<'a>>, String> {
        if !self.text.trim_start().starts_with(['{', '[']) {
            return yaml::documents(self.text);
        }
        match json::documents(self.text) {
            Ok(documents) => Ok(documents),
            // YAML's flow style starts as JSON does.
            Err(error) if error.is_syntax() => {
                yaml::documents(self.text).map_err(|_| error.to_string())
            }
            Err(error) => Err(error.to_string()),
        }
    }

    /// Both parsers lend out the scalars that need no unescaping, so an address gives a position.
    fn offset_of(&self, scalar: &str) -> Option<usize> {
        let offset = scalar.as_ptr().addr().checked_sub(self.text.as_ptr().addr())?;
        (offset < self.text.len()).then_some(offset)
    }

    fn is_unquoted(&self, scalar: &str) -> bool {
        self.offset_of(scalar)
            .and_then(|offset| self.text.get(..offset))
            .is_some_and(|before| !before.ends_with(['"', '\'']))
    }

    fn line_of(&self, scalar: &str) -> Option<usize> {
        let offset = self.offset_of(scalar)?;
        let ends = self.line_ends.get_or_init(|| {
            // The input limit keeps every offset far below 2^32.
            self.text.match_indices('\n').map(|(at, _)| at as u32).collect()
        });
        Some(1 + ends.partition_point(|&end| (end as usize) < offset))
    }
}

/// Collects the problems of one document, finding the line of each.
pub struct Report<'a> {
    text: &'a Text<'a>,
    document: &'a Value<'a>,
    pub source: Source,
    /// Put before every place, such as `spec.config.`.
    pub prefix: &'static str,
    problems: Vec<Problem>,
    errors: usize,
}

impl<'a> Report<'a> {
    pub fn new(text: &'a Text<'a>, document: &'a Value<'a>, source: Source) -> Self {
        Self { text, document, source, prefix: "", problems: Vec::new(), errors: 0 }
    }

    pub fn error(&mut self, place: impl Display, message: impl Display) {
        self.add(Severity::Error, place, message);
    }

    pub fn warn(&mut self, place: impl Display, message: impl Display) {
        self.add(Severity::Warning, place, message);
    }

    pub fn finish(self) -> Vec<Problem> {
        self.problems
    }

    fn add(&mut self, severity: Severity, place: impl Display, message: impl Display) {
        let so_far = match severity {
            Severity::Error => self.errors,
            Severity::Warning => self.problems.len() - self.errors,
        };
        if so_far >= MOST_PROBLEMS {
            return;
        }
        let place = format!("{}{place}", self.prefix);
        let place = place.trim_end_matches('.');
        // A value of the wrong type reads as absent, and saying that it is missing would mislead.
        let is_echo = |earlier: &Problem| earlier.is_error() && earlier.place == place;
        if !place.is_empty() && self.problems.iter().any(is_echo) {
            return;
        }
        self.errors += usize::from(severity == Severity::Error);
        self.problems.push(Problem {
            severity,
            line: self.line_at(place),
            ..Problem::error(&self.source, place, message)
        });
    }

    /// The line of the deepest part of `place`, such as `storage.files[2].mode`, that is there.
    fn line_at(&self, place: &str) -> Option<usize> {
        let mut value = self.document;
        let mut key = value.first_scalar();
        for step in place.split(['.', '[']) {
            let next = match (step.strip_suffix(']'), value) {
                (Some(index), Value::List(items)) => {
                    let item = index.parse().ok().and_then(|index: usize| items.get(index));
                    item.map(|item| (item.first_scalar(), item))
                }
                _ => value.member(step).map(|member| (Some(&*member.key), &member.value)),
            };
            let Some((its_key, its_value)) = next else { break };
            key = its_key.or(key);
            value = its_value;
        }
        self.text.line_of(key?)
    }
}
