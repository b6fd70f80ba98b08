//! API requests, retried on transient errors until the deadline.

use std::thread;
use std::time::{Duration, Instant};

use crate::kube::{ApiError, ApiResult, Client};
use crate::sys::backoff::Backoff;

pub const REQUEST_TIME: Duration = Duration::from_secs(14);
const RETRIES: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(2));
/// How long an API server that has just started may deny requests while it loads RBAC.
const WAKING_TIME: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    pub deadline: Instant,
}

impl Api {
    /// An `Api` for optional requests, which leaves the run at least half of its remaining time.
    pub fn sparing(&self) -> Self {
        let quarter = self.deadline.saturating_duration_since(Instant::now()) / 4;
        let client = self.client.clone().with_timeout(quarter.min(REQUEST_TIME));
        Self { client, deadline: Instant::now() + quarter }
    }

    /// Blocks, so call it inside `Deadline::await_work`.
    pub fn retry<T>(&self, request: impl Fn(&Client) -> ApiResult<T>) -> ApiResult<T> {
        let (mut retries, mut forbidden_retry, mut complaint) =
            (RETRIES, ForbiddenRetry::default(), String::new());
        loop {
            let error = match request(&self.client) {
                Err(error) if forbidden_retry.may_pass(&error, &self.client) => error,
                ended => return ended,
            };
            let delay = retries.delay(error.retry_after());
            if Instant::now() + delay >= self.deadline {
                return Err(error);
            }
            if complaint != error.to_string() {
                complaint = error.to_string();
                log::warn!("{complaint}; trying again");
            }
            thread::sleep(delay);
        }
    }
}

/// Tells a real denial from that of an API server which is still starting.
#[derive(Default)]
struct ForbiddenRetry {
    denied_since: Option<Instant>,
    was_ready: bool,
}

impl ForbiddenRetry {
    fn may_pass(&mut self, error: &ApiError, client: &Client) -> bool {
        if !error.is_denial() {
            *self = Self::default();
            return error.is_transient();
        }
        let since = *self.denied_since.get_or_insert_with(Instant::now);
        let was_ready = std::mem::replace(&mut self.was_ready, client.get_raw("/readyz").is_ok());
        !was_ready && since.elapsed() < WAKING_TIME
    }
}
