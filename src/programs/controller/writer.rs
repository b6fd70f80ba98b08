//! The controller's writes. Each patch is conditional on the cached resourceVersion, so a stale
//! cache can cause a conflict, but never a wrong change.

use std::collections::HashMap;
use std::fmt::Display;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::api::pool::Pool;
use crate::base::error::Result;
use crate::kube::events::{Recorder, Severity, Subject};
use crate::kube::leader::Alarm;
use crate::kube::{ApiError, ApiResult, Client, MCO_API, Meta, Resource};
use crate::sys::backoff::Backoff;

const RETRIES: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(30));
/// The longest that a repeat of a patch is suppressed while the cache has yet to show it.
const MEMORY: Duration = Duration::from_secs(60);
/// How long a cause of failure that was logged is not logged again.
const LOG_INTERVAL: Duration = Duration::from_mins(5);

pub struct Writer {
    pub client: Client,
    pub events: Recorder,
    pub alarm: Alarm,
    /// The last patch sent to each path, including the resourceVersion that it was for.
    sent: HashMap<String, (String, Instant)>,
    /// When each cause of failure was last logged.
    logged: HashMap<String, Instant>,
    swept: Instant,
    /// The last error, if it is permanent.
    pub refusal: Option<String>,
    retries: Backoff,
    /// None if nothing failed in this pass. True if a failure was not just a conflict or a 404.
    failure: Option<bool>,
}

impl Writer {
    pub fn new(client: Client) -> Result<Self> {
        let events = Recorder::start(client.clone(), "machineconfigcontroller")?;
        let (alarm, sent, logged) = Default::default();
        Ok(Self {
            client,
            events,
            alarm,
            sent,
            logged,
            swept: Instant::now(),
            refusal: None,
            retries: RETRIES,
            failure: None,
        })
    }

    /// Returns whether it was sent and took effect.
    pub fn patch(&mut self, resource: Resource<'_>, seen: &Meta, patch: &impl Serialize) -> bool {
        self.send(resource.named(&seen.name), seen, json!(patch))
    }

    pub fn set_status<T: Serialize + PartialEq>(
        &mut self,
        resource: Resource<'_>,
        seen: &Meta,
        old: &T,
        new: &T,
    ) {
        if old != new {
            self.send(
                format!("{}/status", resource.named(&seen.name)),
                seen,
                json!({"status": new}),
            );
        }
    }

    fn send(&mut self, path: String, seen: &Meta, mut patch: Value) -> bool {
        patch["metadata"]["resourceVersion"] = json!(seen.resource_version);
        let digest = crate::config::sha256(patch.to_string().as_bytes());
        if self.sent.get(&path).is_some_and(|(earlier, _)| *earlier == digest) {
            return false;
        }
        let outcome = self.client.patch::<IgnoredAny>(&path, &patch);
        let is_done = self.check(format_args!("patching {path}"), outcome).is_some();
        self.sent.extend(is_done.then(|| (path, (digest, Instant::now()))));
        is_done
    }

    pub fn delete_config(&mut self, config: &Meta, why: &str) {
        let deleted =
            self.client.delete(&Resource::MACHINE_CONFIGS.named(&config.name), &config.uid);
        if self.check(format_args!("deleting {}", config.name), deleted).is_some() {
            log::info!("deleted {}, {why}", config.name);
        }
    }

    /// Logs a failure, and schedules another pass for it.
    pub fn check<T>(&mut self, doing: impl Display, outcome: ApiResult<T>) -> Option<T> {
        outcome.map_err(|error| self.fail(doing, &error)).ok()
    }

    pub fn fail(&mut self, doing: impl Display, error: &ApiError) {
        let is_serious = !error.is_conflict() && !error.is_not_found();
        let is_news = is_serious && self.is_new_cause(error);
        log::log!(if is_news { log::Level::Warn } else { log::Level::Debug }, "{doing}: {error}");
        if is_serious && !error.is_transient() {
            self.refusal = Some(error.to_string());
        }
        self.failure = self.failure.max(Some(is_serious));
    }

    /// One cause, such as an API server that is away, fails the write to every node alike.
    fn is_new_cause(&mut self, error: &ApiError) -> bool {
        // The server quotes the names of objects.
        let cause = String::from_iter(error.to_string().split('"').step_by(2));
        self.logged.retain(|_, time| time.elapsed() < LOG_INTERVAL);
        !self.logged.contains_key(&cause) && self.logged.insert(cause, Instant::now()).is_none()
    }

    pub fn emit_event(&self, pool: &Pool, severity: Severity, reason: &'static str, message: &str) {
        log::info!("pool {}: {message}", pool.metadata.name);
        let subject = Subject::new(MCO_API, Pool::KIND, &pool.metadata);
        self.events.record_about(subject, severity, reason, message);
    }

    /// Returns when the next pass is due.
    pub fn end_pass(&mut self) -> Option<Instant> {
        if self.swept.elapsed() > MEMORY / 2 {
            self.sent.retain(|_, (_, time)| time.elapsed() < MEMORY / 2);
            self.swept = Instant::now();
        }
        match self.failure.take() {
            Some(true) => self.alarm.set(self.retries.delay(None)),
            Some(false) => self.alarm.set(self.retries.delay(None).min(Duration::from_secs(1))),
            None => self.retries.reset(),
        }
        self.alarm.0.take()
    }
}
