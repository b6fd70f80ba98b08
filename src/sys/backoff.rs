//! How long to wait before trying again.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use super::command::{CANCEL_POLL, Cancel};
use crate::base::error::{Error, Result};

/// The longest Retry-After that is honoured.
const MAX_REQUESTED: Duration = Duration::from_secs(10 * 60);

#[derive(Clone)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first }
    }

    /// Doubles from one call to the next, and is never less than a server has `requested`.
    pub fn delay(&mut self, requested: Option<Duration>) -> Duration {
        let delay = self.next;
        self.next = self.longest.min(delay * 2);
        requested.unwrap_or_default().min(MAX_REQUESTED) + jitter(delay)
    }

    /// Tries up to `attempts` times, stopping early if cancelled or if `may_pass` returns false.
    pub fn retry<T>(
        mut self,
        attempts: u32,
        cancel: Cancel<'_>,
        may_pass: impl Fn(&Error) -> bool,
        attempt: impl Fn() -> Result<T>,
    ) -> Result<T> {
        for _ in 1..attempts {
            let error = match attempt() {
                Err(error) if may_pass(&error) && !cancel() => error,
                ended => return ended,
            };
            log::warn!("{error}; trying again");
            if !self.wait(cancel) {
                return Err(error);
            }
        }
        attempt()
    }

    /// Returns false if it was cancelled.
    fn wait(&mut self, cancel: Cancel<'_>) -> bool {
        let end = Instant::now() + self.delay(None);
        while Instant::now() < end && !cancel() {
            std::thread::sleep(CANCEL_POLL);
        }
        !cancel()
    }

    pub fn reset(&mut self) {
        self.next = self.first;
    }
}

/// Between half of `duration` and all of it, so that a fleet does not come back at one instant.
pub fn jitter(duration: Duration) -> Duration {
    let thousandths = 500 + RandomState::new().hash_one(()) % 501;
    duration * thousandths as u32 / 1000
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_a_cap_with_jitter_and_honours_the_server() {
        let seconds = Duration::from_secs;
        let mut backoff = Backoff::new(seconds(2), seconds(8));
        for most in [2, 4, 8, 8] {
            assert!((seconds(most / 2)..=seconds(most)).contains(&backoff.delay(None)));
        }
        let first = backoff.delay(None);
        assert!((0..20).any(|_| backoff.delay(None) != first));
        backoff.reset();
        assert!((seconds(31)..=seconds(32)).contains(&backoff.delay(Some(seconds(30)))));
        assert!(backoff.delay(Some(Duration::MAX)) < seconds(3600));
    }
}
