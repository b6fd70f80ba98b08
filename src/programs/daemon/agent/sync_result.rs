//! How a step ends.

use std::time::Duration;

use crate::api::node::State;
use crate::base::error::Error;
use crate::kube::ApiError;
use crate::sys::backoff::Backoff;

pub const MAX_RETRY: Duration = Duration::from_secs(60);
pub const RETRIES: Backoff = Backoff::new(Duration::from_secs(1), MAX_RETRY);
/// For waits that end with no event.
pub const POLL: Requeue = Requeue::After(Duration::from_secs(2));

pub type SyncResult<T = Requeue> = Result<T, SyncError>;

/// When to look again, if nothing happens sooner.
#[derive(Clone, Copy, PartialEq)]
pub enum Requeue {
    After(Duration),
    Never,
    /// As `Never`, having done all that was asked for now.
    Finished,
}

impl Requeue {
    pub const NOW: Self = Self::After(Duration::ZERO);

    pub fn within(self, longest: Duration) -> Self {
        match self {
            Self::After(delay) => Self::After(delay.min(longest)),
            Self::Never => Self::After(longest),
            Self::Finished => self,
        }
    }
}

/// Counts the steps in a row that each asked for another at once.
#[derive(Default)]
pub struct LoopGuard(u32);

impl LoopGuard {
    /// An update takes only a few.
    const MAX: u32 = 50;

    /// Makes a failure of a step that keeps succeeding and leads nowhere, so that it is reported
    /// and is repeated only after a pause.
    pub fn check(&mut self, next: Requeue, activity: &str) -> SyncResult {
        self.0 = if next == Requeue::NOW { self.0.saturating_add(1) } else { 0 };
        if self.0 <= Self::MAX {
            return Ok(next);
        }
        Err(SyncError::degraded(format!("no progress in {} steps: {activity}", Self::MAX)))
    }
}

pub enum SyncError {
    /// Nobody need do anything about it, and the Node's state stays as it is.
    Transient {
        why: String,
        retry_after: Option<Duration>,
    },
    Failure {
        state: State,
        reason: String,
        retry_after: Option<Duration>,
    },
}

impl SyncError {
    pub fn degraded(reason: String) -> Self {
        Self::Failure { state: State::Degraded, reason, retry_after: None }
    }
}

impl From<Error> for SyncError {
    fn from(error: Error) -> Self {
        match error {
            Error::Busy(why) => Self::Transient { why, retry_after: None },
            other => Self::degraded(other.to_string()),
        }
    }
}

impl From<ApiError> for SyncError {
    fn from(error: ApiError) -> Self {
        if error.is_transient() {
            let why = format!("waiting for the API server: {error}");
            Self::Transient { why, retry_after: error.retry_after() }
        } else if error.is_forbidden() {
            Self::degraded(format!("{error}; apply the daemon's ClusterRole and binding"))
        } else {
            Self::degraded(error.to_string())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_that_never_lead_to_a_wait_are_a_failure_until_one_does() {
        let mut loop_guard = LoopGuard::default();
        let mut passed =
            |next| (0..100).filter(|_| loop_guard.check(next, "staging").is_ok()).count();
        assert_eq!(
            [Requeue::NOW, Requeue::NOW, Requeue::Never, Requeue::NOW].map(&mut passed),
            [50, 0, 100, 50]
        );
    }
}
