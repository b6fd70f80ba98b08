//! One watch's event stream, and the backoff before the next watch is opened.

use std::io::{BufRead, BufReader, Read};
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::BodyReader;

use crate::kube::client::{Client, MAX_REPLY, USUAL_REPLY, decode};
use crate::kube::error::{ApiError, ApiResult};
use crate::kube::meta::escape;
use crate::sys::backoff::{Backoff, jitter};

/// How long the server is asked to keep a watch open, at most.
const LIFETIME: Duration = Duration::from_secs(10 * 60);
/// After this much silence the watch is reopened. Either the connection is dead, or the server has
/// no bookmark to send because etcd has reported no progress.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(150);
const RETRIES: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));
/// An API that is absent or forbidden usually stays so.
const SLOW_RETRIES: Backoff = Backoff::new(Duration::from_secs(1), LIFETIME);

pub enum Event<T> {
    Put(T),
    /// Holds the deleted object's name.
    Deleted(String),
    Bookmark,
}

pub struct Events {
    stream: BufReader<BodyReader<'static>>,
    /// Reused, as large allocations get slower the more objects the caches hold.
    line: Vec<u8>,
}

pub struct Query<'a> {
    /// The path to watch, which must end in a query string.
    pub selection: &'a str,
    pub version: &'a str,
    pub has_bookmarks: bool,
    pub idle_timeout: Duration,
}

#[derive(Deserialize)]
struct Line<T> {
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
pub struct Versioned {
    #[serde(default)]
    pub metadata: Version,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Version {
    name: String,
    pub resource_version: String,
}

impl Events {
    pub fn open(client: &Client, query: &Query<'_>) -> ApiResult<Self> {
        let path = format!(
            "{}&watch=true&allowWatchBookmarks={}&timeoutSeconds={}&resourceVersion={}",
            query.selection,
            query.has_bookmarks,
            jitter(LIFETIME).as_secs(),
            escape(query.version)
        );
        let stream = BufReader::new(client.stream(&path, query.idle_timeout)?);
        Ok(Self { stream, line: Vec::new() })
    }

    /// Reads the next event and advances `version`. Returns None once the watch ends or times out.
    pub fn next<T: DeserializeOwned>(
        &mut self,
        version: &mut String,
    ) -> ApiResult<Option<Event<T>>> {
        let Self { stream, line } = self;
        line.clear();
        line.shrink_to(USUAL_REPLY);
        let read = stream.take(MAX_REPLY).read_until(b'\n', line);
        match read.map_err(ureq::Error::from) {
            Ok(0) | Err(ureq::Error::Timeout(_)) => return Ok(None),
            Ok(_) => {}
            Err(why) => return Err(ApiError::Unreachable(format!("the watch broke off: {why}"))),
        }
        let Line { r#type, object: Versioned { metadata } } = decode(line)?;
        let event = match r#type {
            Kind::Added | Kind::Modified => Event::Put(decode::<Line<T>>(line)?.object),
            Kind::Deleted => Event::Deleted(metadata.name),
            Kind::Bookmark => Event::Bookmark,
            Kind::Error => return Err(ApiError::Refused(decode::<Line<_>>(line)?.object)),
        };
        *version = metadata.resource_version;
        Ok(Some(event))
    }
}

pub struct WatchBackoff {
    retries: Backoff,
    slow_retries: Backoff,
    /// When the last watch was started.
    began: Instant,
}

impl WatchBackoff {
    pub fn new() -> Self {
        Self { retries: RETRIES, slow_retries: SLOW_RETRIES, began: Instant::now() }
    }

    /// Waits after a watch that has ended, with this error if there was one.
    pub fn pause(&mut self, error: Option<&ApiError>) {
        if self.began.elapsed() > Duration::from_secs(5) {
            *self = Self::new();
        }
        let is_transient = error.is_none_or(ApiError::is_transient);
        let backoff = if is_transient { &mut self.retries } else { &mut self.slow_retries };
        std::thread::sleep(backoff.delay(error.and_then(ApiError::retry_after)));
        self.began = Instant::now();
    }
}
