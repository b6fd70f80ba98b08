//! Why an API request failed.

use std::fmt;
use std::time::Duration;

use serde::Deserialize;

pub type ApiResult<T> = Result<T, ApiError>;

#[derive(Clone, Debug)]
pub enum ApiError {
    /// No complete reply arrived, or the request could not be sent yet.
    Unreachable(String),
    Refused(Box<Status>),
    /// The answer is not the object that was asked for.
    Malformed(String),
}

/// The Status object that the server returns with an error.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub code: u16,
    pub message: String,
    pub details: Details,
    #[serde(skip)]
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Details {
    pub causes: Vec<Cause>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub reason: String,
    pub message: String,
}

impl ApiError {
    fn status(&self) -> Option<&Status> {
        match self {
            Self::Refused(status) => Some(status),
            _ => None,
        }
    }

    fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    pub fn is_denial(&self) -> bool {
        matches!(self.code(), Some(401 | 403))
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// Whether the server rejected the object as invalid or too large.
    pub fn is_invalid(&self) -> bool {
        matches!(self.code(), Some(400 | 413 | 422))
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// Whether the resourceVersion that a watch asked for is too old.
    pub fn is_expired(&self) -> bool {
        self.code() == Some(410)
    }

    /// Whether asking again may well succeed. A 401 ends when the credential is rotated.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_))
            || matches!(self.code(), Some(401 | 408 | 409 | 410 | 429 | 500..))
    }

    pub fn retry_after(&self) -> Option<Duration> {
        self.status()?.retry_after
    }

    /// The message of the Status cause with this reason, if there is one.
    pub fn cause(&self, reason: &str) -> Option<&str> {
        let causes = &self.status()?.details.causes;
        causes.iter().find(|cause| cause.reason == reason).map(|cause| cause.message.as_str())
    }
}

impl std::error::Error for ApiError {}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(why) | Self::Malformed(why) => f.write_str(why),
            Self::Refused(status) => write!(f, "{} (status {})", status.message, status.code),
        }
    }
}
