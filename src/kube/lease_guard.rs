//! How long we may go on writing as the leader.

use std::sync::{Condvar, PoisonError, RwLock};
use std::time::{Duration, Instant};

use super::error::{ApiError, ApiResult};
use crate::sys::sync::Shared;

#[derive(Default)]
pub struct LeaseGuard {
    end: Shared<Option<Instant>>,
    has_begun: Condvar,
    /// Shared by the writes that are under way.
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

    /// Returns once no write is under way.
    pub(super) fn end(&self) {
        *self.end.lock() = None;
        drop(self.writing.write());
    }

    /// Tells `write` how long it may take.
    pub(super) fn allow<T>(&self, write: impl FnOnce(Duration) -> ApiResult<T>) -> ApiResult<T> {
        let _writing = self.writing.read();
        let left = time_until(*self.end.lock());
        write(left.ok_or_else(|| ApiError::Unreachable("we are not the leader".into()))?)
    }
}
