//! What the main thread must know of the one that does the work.

use std::sync::MutexGuard;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::sys::sync::Shared;

/// Every request and command has a shorter deadline, and a drain is many short steps.
const MAX_STEP: Duration = Duration::from_secs(30 * 60);

#[derive(Default)]
pub struct ShutdownGuard {
    transaction: Shared<()>,
    is_stopping: AtomicBool,
    busy_since: Shared<Option<Instant>>,
}

impl ShutdownGuard {
    /// Holds off a request to stop. Everywhere else the daemon can be ended at any instant.
    pub fn inhibit(&self) -> MutexGuard<'_, ()> {
        while self.is_stopping() {
            std::thread::park();
        }
        self.transaction.lock()
    }

    /// Waits for the end of any transaction, and lets no other begin.
    pub fn stop(&self) {
        self.is_stopping.store(true, Ordering::SeqCst);
        std::mem::forget(self.transaction.lock());
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::SeqCst)
    }

    pub fn set_busy(&self, is_busy: bool) {
        *self.busy_since.lock() = is_busy.then(Instant::now);
    }

    pub fn is_stuck(&self) -> bool {
        self.busy_since.lock().is_some_and(|since| since.elapsed() > MAX_STEP)
    }
}
