//! The crate's one error type, and the problems that a refusal lists.

use std::fmt::{self, Display};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug)]
pub enum Error {
    /// A chain of causes on one line, outermost first, and the error that the chain ends in.
    Failed(String, Option<Cause>),
    /// Another process is changing the host.
    Busy(String),
    /// The command line is wrong.
    Usage(String),
    /// The config cannot be applied, and nothing was changed.
    Refused(Vec<Problem>),
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self::Failed(message.into(), None)
    }

    pub fn from_source(source: impl Into<Cause>) -> Self {
        let source = source.into();
        Self::Failed(source.to_string(), Some(source))
    }

    /// Replaces the message and keeps the source. A `Busy` error stays `Busy`.
    pub fn reword(self, message: impl FnOnce(&Self) -> String) -> Self {
        match (message(&self), self) {
            (message, Self::Busy(_)) => Self::Busy(message),
            (message, Self::Failed(_, source)) => Self::Failed(message, source),
            (message, other) => Self::Failed(message, Some(other.into())),
        }
    }

    pub fn caused_by<T: std::error::Error + 'static>(&self) -> Option<&T> {
        std::error::Error::source(self)?.downcast_ref()
    }

    pub fn unknown_command(word: Option<&str>) -> Self {
        Self::Usage(
            word.map_or("no command was given".into(), |it| format!("there is no command {it:?}")),
        )
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(message, _) | Self::Busy(message) | Self::Usage(message) => {
                f.write_str(message)
            }
            Self::Refused(problems) => {
                let errors = problems.iter().filter(|problem| problem.is_error());
                let lines: Vec<_> = errors.map(Problem::to_string).collect();
                f.write_str(&lines.join("; "))
            }
        }
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Failed(_, Some(source)) => Some(source.as_ref()),
            _ => None,
        }
    }
}

impl From<lexopt::Error> for Error {
    fn from(error: lexopt::Error) -> Self {
        Self::Usage(error.to_string())
    }
}

/// Puts what we were doing in front of why it failed.
pub trait Context<T> {
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Into<Cause>> Context<T> for Result<T, E> {
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|cause| {
            let cause =
                cause.into().downcast::<Error>().map_or_else(Error::from_source, |ours| *ours);
            cause.reword(|cause| format!("{}: {cause}", doing()))
        })
    }
}

/// The input that something came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Source {
    /// A path, a URL or `<stdin>`.
    pub input: Arc<str>,
    /// The object's name, if the input's name is not enough to identify it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<Arc<str>>,
}

impl Source {
    pub fn new(input: &str) -> Self {
        Self { input: input.into(), object: None }
    }

    pub fn is_unknown(&self) -> bool {
        self.input.is_empty()
    }
}

impl Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.object {
            Some(object) => write!(f, "{} ({object})", self.input),
            None => f.write_str(&self.input),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Warning,
    Error,
}

/// A config mistake that Ignition or the Go programs accept, so hosts may already have it. It is
/// tolerated on such hosts, as refusing it would block all their updates.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Slip {
    /// A misspelt or misplaced key. It leaves no trace in a rendered config.
    Key,
    /// Octal digits that were read as decimal.
    Mode { path: String, mode: u32 },
    /// A child config that cannot be fetched.
    Child { source: Arc<str> },
    /// A file's source that only Ignition can fetch. A tolerated one leaves the file unmanaged.
    Source { path: String, source: Arc<str> },
    /// A malformed kernel argument, image or extension.
    Os { value: String },
}

/// One thing that is wrong with a config, or with what it asks of a host.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Problem {
    pub severity: Severity,
    #[serde(skip_serializing_if = "Source::is_unknown")]
    pub source: Source,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    /// A field of the config, or a path on the host.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub place: String,
    pub message: String,
    #[serde(skip)]
    pub slip: Option<Slip>,
    /// Whether the same input may pass at another try.
    #[serde(skip)]
    pub is_transient: bool,
}

impl Problem {
    pub fn error(source: &Source, place: impl Display, message: impl Display) -> Self {
        Self {
            severity: Severity::Error,
            source: source.clone(),
            line: None,
            place: place.to_string(),
            message: message.to_string(),
            slip: None,
            is_transient: false,
        }
    }

    pub fn warning(source: &Source, place: impl Display, message: impl Display) -> Self {
        Self { severity: Severity::Warning, ..Self::error(source, place, message) }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.source.is_unknown() {
            f.write_str(&self.source.input)?;
            if let Some(line) = self.line {
                write!(f, ":{line}")?;
            }
            if let Some(object) = &self.source.object {
                write!(f, " ({object})")?;
            }
            f.write_str(": ")?;
        }
        if !self.place.is_empty() {
            write!(f, "{}: ", self.place)?;
        }
        f.write_str(&self.message)
    }
}

/// Fails with `Refused` if any problem is an error, and otherwise returns the warnings.
pub fn refuse_on_error(problems: Vec<Problem>) -> Result<Vec<Problem>> {
    if problems.iter().any(Problem::is_error) {
        Err(Error::Refused(problems))
    } else {
        Ok(problems)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_keeps_the_kind_and_the_source() {
        let wrap = |error: Error| Err::<(), _>(error).context(|| "outer").unwrap_err();
        assert!(
            matches!(wrap(Error::Busy("locked".into())), Error::Busy(why) if why == "outer: locked")
        );
        assert!(wrap(wrap(Error::from_source(fmt::Error))).caused_by::<fmt::Error>().is_some());
    }
}
