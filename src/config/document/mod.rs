//! From the bytes of a YAML or JSON input to typed values, keeping track of where each thing was.

mod json;
mod keys;
mod typed;
mod untyped;
mod value;
mod yaml;

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt::Display;

pub use keys::{Key, Schema, Unknown, keys_of, near_miss};
pub use typed::{read, read_known, read_strictly};
pub use untyped::{all_to_json, to_json};
pub use value::{Member, Value};

use self::value::Budget;
use crate::base::error::{Problem, Severity, Slip, Source};

/// The most errors, or warnings, that are reported for one document.
const MAX_PROBLEMS: usize = 1000;

/// Reads UTF-8, or the encoding that a byte order mark names.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let (position, fault) = match is_malformed {
        true => (text.find(char::REPLACEMENT_CHARACTER), format!("is not {}", encoding.name())),
        false => (text.find('\0'), "holds a NUL byte".into()),
    };
    let Some(position) = position else { return Ok(text) };
    let line = 1 + text[..position].matches('\n').count();
    Err(format!("line {line} {fault}; save the file as plain UTF-8 text"))
}

/// As `decode`. Plain UTF-8 is not copied.
pub fn decode_owned(bytes: Vec<u8>) -> Result<String, String> {
    match decode(&bytes)? {
        Cow::Borrowed(text) if text.len() == bytes.len() => {
            String::from_utf8(bytes).map_err(|error| error.to_string())
        }
        text => Ok(text.into()),
    }
}

/// The text of one input.
pub struct Text<'a> {
    text: Cow<'a, str>,
    line_ends: OnceCell<Vec<u32>>,
}

impl<'a> Text<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text: yaml::without_octal_tags(text), line_ends: OnceCell::new() }
    }

    /// Parses every document that is not empty.
    pub fn documents(&self) -> Result<Vec<Value<'_>>, String> {
        self.parse(&Budget::default())
    }

    /// As `documents`, for what a host has stored. Only YAML, which can expand, has size limits.
    pub fn stored_documents(&self) -> Result<Vec<Value<'_>>, String> {
        self.parse(&Budget::unlimited())
    }

    fn parse(&self, json_budget: &Budget) -> Result<Vec<Value<'_>>, String> {
        if !self.text.trim_start().starts_with(['{', '[']) {
            return yaml::documents(&self.text);
        }
        match json::documents(&self.text, json_budget) {
            Ok(documents) => Ok(documents),
            // The text may be flow-style YAML, which also starts with `{` or `[`.
            Err(error) if error.is_syntax() => {
                yaml::documents(&self.text).map_err(|_| error.to_string())
            }
            Err(error) => Err(error.to_string()),
        }
    }

    /// A scalar's offset in the text. Both parsers borrow scalars that need no unescaping.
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

type Rename = Box<dyn Fn(&str) -> String>;

/// Collects the problems of one document, finding the line of each.
pub struct Report<'a> {
    text: &'a Text<'a>,
    document: &'a Value<'a>,
    pub source: Source,
    /// Put before every place, such as `spec.config.`.
    pub prefix: &'static str,
    /// Maps a place in a translation of the document to the place in the document itself.
    pub rename: Option<Rename>,
    problems: Vec<Problem>,
    errors: usize,
    slips: usize,
    has_more: bool,
}

impl<'a> Report<'a> {
    pub fn new(text: &'a Text<'a>, document: &'a Value<'a>, source: Source) -> Self {
        let (prefix, problems) = ("", Vec::new());
        Self {
            text,
            document,
            source,
            prefix,
            rename: None,
            problems,
            errors: 0,
            slips: 0,
            has_more: false,
        }
    }

    pub fn error(&mut self, place: impl Display, message: impl Display) {
        self.add(Problem::error(&self.source, place, message));
    }

    pub fn warn(&mut self, place: impl Display, message: impl Display) {
        self.add(Problem::warning(&self.source, place, message));
    }

    /// Reports a `Slip`: an error, unless the caller finds that the host already has it.
    pub fn slip(&mut self, place: impl Display, slip: Slip, message: impl Display) {
        self.add(Problem { slip: Some(slip), ..Problem::error(&self.source, place, message) });
    }

    /// Reports an error that may not recur, as it comes from the network.
    pub fn fetch_failure(&mut self, place: impl Display, message: impl Display) {
        self.add(Problem { is_transient: true, ..Problem::error(&self.source, place, message) });
    }

    /// With a `schema`, a key that was meant to have an effect is a slip. Any other is a warning.
    pub fn unknown_key(&mut self, place: impl Display, key: &Unknown<'_>, schema: Option<&Schema>) {
        let correction = schema.and_then(|schema| schema.correction(key, self.prefix));
        match (correction, keys::near_miss(key.key, key.fields)) {
            (Some(correction), _) => self.slip(place, Slip::Key, correction),
            (None, Some(field)) => {
                self.warn(place, format_args!("unknown key, ignored; did you mean {field:?}?"))
            }
            (None, None) => self.warn(place, "unknown key, ignored"),
        }
    }

    /// The unquoted number or boolean that follows a key of the document, as it is written.
    pub fn scalar_after(&self, key: &str) -> Option<String> {
        let rest = self.text.text.get(self.text.offset_of(key)? + key.len()..)?;
        let rest = rest.trim_start_matches(['"', '\'', ' ']).strip_prefix(':')?.trim_start();
        let end = rest.find(|c: char| !c.is_ascii_alphanumeric() && !"+-._".contains(c));
        Some(rest[..end.unwrap_or(rest.len())].to_owned()).filter(|text| !text.is_empty())
    }

    /// Adds the problems of a document that is embedded at `place`.
    pub fn include(&mut self, place: &str, inner: Vec<Problem>) {
        for problem in inner {
            let place = format!("{place}.source.{}", problem.place);
            self.add(Problem { source: self.source.clone(), place, ..problem });
        }
    }

    pub fn finish(mut self) -> Vec<Problem> {
        let message =
            format_args!("it has more problems; only {MAX_PROBLEMS} of each kind are listed");
        self.problems.extend(self.has_more.then(|| Problem::warning(&self.source, "", message)));
        self.problems
    }

    fn add(&mut self, mut problem: Problem) {
        // Slips may be tolerated, so count them apart from errors. Past the limit they are errors.
        problem.slip.take_if(|_| self.slips >= MAX_PROBLEMS);
        let so_far = match problem.severity {
            Severity::Error if problem.slip.is_some() => self.slips,
            Severity::Error => self.errors,
            Severity::Warning => self.problems.len() - self.errors - self.slips,
        };
        if so_far >= MAX_PROBLEMS {
            self.has_more = true;
            return;
        }
        let place = format!("{}{}", self.prefix, problem.place).trim_end_matches('.').to_owned();
        let place = self.rename.as_ref().map_or(place.clone(), |rename| rename(&place));
        // A value of the wrong type reads as absent, so do not also report it as missing.
        let is_echo = |earlier: &Problem| {
            earlier.is_error() && earlier.slip.is_none() && earlier.place == place
        };
        if !place.is_empty() && self.problems.iter().any(is_echo) {
            return;
        }
        match problem.slip {
            Some(_) => self.slips += 1,
            None => self.errors += usize::from(problem.is_error()),
        }
        self.problems.push(Problem { line: self.line_at(&place), place, ..problem });
    }

    /// The line of the deepest part of `place`, such as `storage.files[2].mode`, that is there.
    fn line_at(&self, place: &str) -> Option<usize> {
        let mut value = self.document;
        // Text with escapes has no position, so the line of its parent serves.
        let line_of = |scalar: Option<&str>| self.text.line_of(scalar?);
        let mut line = line_of(value.first_scalar());
        for step in place.split(['.', '[']) {
            let next = match (step.strip_suffix(']'), value) {
                (Some(index), Value::List(items)) => {
                    let item = index.parse().ok().and_then(|index: usize| items.get(index));
                    item.map(|item| (item.first_scalar(), item))
                }
                _ => value.member(step).map(|member| (Some(&*member.key), &member.value)),
            };
            let Some((its_key, its_value)) = next else { break };
            line = line_of(its_key).or(line);
            value = its_value;
        }
        line
    }
}
