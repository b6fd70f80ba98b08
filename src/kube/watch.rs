//! Following one object for as long as the program runs.

use std::io::{BufRead, BufReader, Read};
use std::ops::ControlFlow::{self, Break, Continue};
use std::thread;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::client::{Client, LARGEST_REPLY, decode};
use super::error::{ApiError, ApiResult};
use super::meta::{Resource, escape};
use crate::sys::backoff::{Backoff, jitter};

/// How long the server is asked to keep a watch open, at most.
const LIFETIME: Duration = Duration::from_secs(10 * 60);
/// The server sends a bookmark each minute, so this much silence means a dead connection.
const IDLE_TIMEOUT: Duration = Duration::from_secs(150);
const RETRIES: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
/// An API that is absent or forbidden usually stays so.
const SLOW_RETRIES: Backoff = Backoff::new(Duration::from_secs(1), LIFETIME);

/// Gives `receive` each state of the object (none once it is deleted) and each failure to learn
/// it, until that breaks. Nothing is ever listed.
pub fn follow<T: DeserializeOwned>(
    client: &Client,
    resource: Resource<'_>,
    name: &str,
    receive: impl FnMut(ApiResult<Option<T>>) -> ControlFlow<()>,
) {
    Watch::new(client, resource, name).run(receive)
}

struct Watch<'a> {
    client: &'a Client,
    resource: Resource<'a>,
    name: &'a str,
    idle_timeout: Duration,
    /// Where to resume. With none, the server begins with the present state.
    version: String,
    /// Such a server can begin only with what it has cached, and then sends no bookmarks.
    has_old_etcd: bool,
}

#[derive(Deserialize)]
struct Event<T> {
    r#type: Kind,
    object: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Kind {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

#[derive(Deserialize)]
struct Versioned {
    #[serde(default)]
    metadata: Version,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Version {
    resource_version: String,
}

impl<'a> Watch<'a> {
    fn new(client: &'a Client, resource: Resource<'a>, name: &'a str) -> Self {
        let (idle_timeout, version) = (IDLE_TIMEOUT, String::new());
        Self { client, resource, name, idle_timeout, version, has_old_etcd: false }
    }

    fn run<T: DeserializeOwned>(
        mut self,
        mut receive: impl FnMut(ApiResult<Option<T>>) -> ControlFlow<()>,
    ) {
        let (mut retries, mut slow_retries) = (RETRIES, SLOW_RETRIES);
        let mut has_gap = false;
        loop {
            let started = Instant::now();
            let outcome = self.stream(&mut has_gap, &mut receive);
            if started.elapsed() > Duration::from_secs(5) {
                (retries, slow_retries) = (RETRIES, SLOW_RETRIES);
            }
            let delay = match outcome {
                Ok(Break(())) => return,
                Ok(Continue(())) => retries.delay(None),
                Err(error) if !self.has_old_etcd && blames_old_etcd(&error) => {
                    (self.has_old_etcd, has_gap) = (true, true);
                    continue;
                }
                Err(error) => {
                    // After any failure the version may be one that the server has forgotten, or,
                    // restored from a backup, has yet to reach.
                    has_gap |= !std::mem::take(&mut self.version).is_empty();
                    let pace = if error.is_transient() { &mut retries } else { &mut slow_retries };
                    let delay = pace.delay(error.retry_after());
                    if !is_expired(&error) && receive(Err(error)).is_break() {
                        return;
                    }
                    delay
                }
            };
            thread::sleep(delay);
        }
    }

    fn stream<T: DeserializeOwned>(
        &mut self,
        has_gap: &mut bool,
        receive: &mut impl FnMut(ApiResult<Option<T>>) -> ControlFlow<()>,
    ) -> ApiResult<ControlFlow<()>> {
        // A new watch says nothing of an object that was deleted during the gap.
        if *has_gap && receive(Ok(self.client.get(&self.resource.named(self.name))?)).is_break() {
            return Ok(Break(()));
        }
        *has_gap = false;
        let (version, has_bookmarks, lifetime) = match self.version.as_str() {
            // The server must end this one before we take its silence for death.
            "" if self.has_old_etcd => ("0", false, IDLE_TIMEOUT * 4 / 5),
            version => (version, true, LIFETIME),
        };
        let path = format!(
            "{}&watch=true&allowWatchBookmarks={has_bookmarks}&timeoutSeconds={}&resourceVersion={}",
            self.resource.where_field("metadata.name", self.name),
            jitter(lifetime).as_secs(),
            escape(version)
        );
        let mut lines = BufReader::new(self.client.stream(&path, self.idle_timeout)?);
        loop {
            let mut line = Vec::new();
            let read = lines.by_ref().take(LARGEST_REPLY).read_until(b'\n', &mut line);
            if read.map_err(|why| ApiError::Unreachable(format!("the watch broke off: {why}")))?
                == 0
            {
                return Ok(Continue(()));
            }
            let Event::<Versioned> { r#type, object } = decode(&line)?;
            let flow = match r#type {
                Kind::Added | Kind::Modified => {
                    receive(Ok(Some(decode::<Event<T>>(&line)?.object)))
                }
                Kind::Deleted => receive(Ok(None)),
                Kind::Bookmark => Continue(()),
                Kind::Error => return Err(ApiError::Refused(decode::<Event<_>>(&line)?.object)),
            };
            self.version = object.metadata.resource_version;
            if flow.is_break() {
                return Ok(flow);
            }
        }
    }
}

fn is_expired(error: &ApiError) -> bool {
    matches!(error, ApiError::Refused(status) if status.code == 410)
}

/// Kubernetes 1.34 says this on etcd before 3.4.31 or 3.5.13, and gives no reason code.
fn blames_old_etcd(error: &ApiError) -> bool {
    matches!(error, ApiError::Refused(status) if status.message.contains("RequestWatchProgress"))
}

#[cfg(test)]
mod tests;
