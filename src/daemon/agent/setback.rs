//! How a step ends.

use std::time::Duration;

use crate::error::Error;
use crate::kube::ApiError;
use crate::kube::node::State;

pub type Attempt<T = Next> = Result<T, Setback>;

/// When to look again, if nothing happens sooner.
#[derive(Clone, Copy, PartialEq)]
pub enum Next {
    After(Duration),
    Never,
    /// As `Never`, having done all that was asked for now.
    Finished,
}

impl Next {
    pub const NOW: Self = Self::After(Duration::ZERO);

    pub fn within(self, longest: Duration) -> Self {
        match self {
            Self::After(delay) => Self::After(delay.min(longest)),
            Self::Never => Self::After(longest),
            Self::Finished => self,
        }
    }
}

pub enum Setback {
    /// Nobody need do anything about it, and the Node's state stays as it is.
    Passing {
        why: String,
        retry_after: Option<Duration>,
    },
    Failure {
        state: State,
        reason: String,
        retry_after: Option<Duration>,
    },
}

impl Setback {
    pub fn degraded(reason: String) -> Self {
        Self::Failure { state: State::Degraded, reason, retry_after: None }
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        match error {
            Error::Busy(why) => Self::Passing { why, retry_after: None },
            other => Self::degraded(other.to_string()),
        }
    }
}

impl From<ApiError> for Setback {
    fn from(error: ApiError) -> Self {
        if error.is_transient() {
            let why = format!("waiting for the API server: {error}");
            Self::Passing { why, retry_after: error.retry_after() }
        } else if error.is_forbidden() {
            Self::degraded(format!("{error}; apply the daemon's ClusterRole and binding"))
        } else {
            Self::degraded(error.to_string())
        }
    }
}
