//! How long we may go on writing as the leader.

use std::sync::{Condvar, PoisonError, RwLock};
use std::time::{Duration, Instant};

use super::error::{ApiError, ApiResult};
use crate::sys::sync::Shared;

#[derive(Default)]
pub struct LeaseGuard {
    end: Shared<Option<Instant>>,
    has_begun: Condvar,
    /// Each write in flight holds a read lock, so that `end` can wait for them.
    writing: RwLock<()>,
}

fn time_until(end: Option<Instant>) -> Option<Duration> {
    end?.checked_duration_since(Instant::now())
}

impl LeaseGuard {
    pub fn is_held(&self) -> bool {
        time_until(*self.end.lock()).is_some()
    }

    pub fn wait(&self) {
        let held = self.has_begun.wait_while(self.end.lock(), |end| time_until(*end).is_none());
        drop(held.unwrap_or_else(PoisonError::into_inner));
    }

    pub(super) fn extend(&self, end: Instant) {
        *self.end.lock() = Some(end);
        self.has_begun.notify_all();
    }

    /// Forbids further writes, and waits for those in flight.
    pub(super) fn end(&self) {
        *self.end.lock() = None;
        drop(self.writing.write());
    }

    /// Runs `write` if we are the leader, and passes it the time that is left.
    pub(super) fn allow<T>(&self, write: impl FnOnce(Duration) -> ApiResult<T>) -> ApiResult<T> {
        let _writing = self.writing.read();
        let left = time_until(*self.end.lock());
        write(left.ok_or_else(|| ApiError::Unreachable("this process is not the leader".into()))?)
    }
}
