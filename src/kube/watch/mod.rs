//! Watches that last as long as the program. This file watches a single object by name.

mod events;
mod informers;
mod store;

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use serde::de::DeserializeOwned;

#[cfg(test)]
pub use self::events::Event;
pub use self::informers::InformerSet;
pub use self::store::{Change, LastKnown, Object, Store, follow_all};

use self::events::{Events, IDLE_TIMEOUT, Query, WatchBackoff};
use super::client::Client;
use super::error::{ApiError, ApiResult};
use super::meta::Resource;

/// Calls `receive` with each state of the object (None once it is deleted) and each error, until it
/// returns `Break`. Never sends a list request.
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
    /// The resourceVersion to resume from. If empty, the server starts with the current state.
    version: String,
    /// With an old etcd, the server can start a watch only from its cache, and sends no bookmarks.
    has_old_etcd: bool,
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
        let (mut pace, mut has_gap) = (WatchBackoff::new(), false);
        loop {
            match self.stream(&mut has_gap, &mut receive) {
                Ok(Break(())) => return,
                Ok(Continue(())) => pace.pause(None),
                Err(error) if !self.has_old_etcd && blames_old_etcd(&error) => {
                    (self.has_old_etcd, has_gap) = (true, true)
                }
                Err(error) => {
                    // After any failure, drop the resourceVersion: it may have expired, or be ahead
                    // of a server that was restored from a backup.
                    has_gap |= !std::mem::take(&mut self.version).is_empty();
                    if !error.is_expired() && receive(Err(error.clone())).is_break() {
                        return;
                    }
                    pace.pause(Some(&error));
                }
            }
        }
    }

    fn stream<T: DeserializeOwned>(
        &mut self,
        has_gap: &mut bool,
        receive: &mut impl FnMut(ApiResult<Option<T>>) -> ControlFlow<()>,
    ) -> ApiResult<ControlFlow<()>> {
        // Read the object first, as a new watch does not report a deletion during the gap.
        if *has_gap && receive(Ok(self.client.get(&self.resource.named(self.name))?)).is_break() {
            return Ok(Break(()));
        }
        *has_gap = false;
        let (version, has_bookmarks) = match self.version.as_str() {
            "" if self.has_old_etcd => ("0", false),
            version => (version, true),
        };
        let (selection, idle_timeout) = (&self.resource.only(self.name), self.idle_timeout);
        let query = Query { selection, version, has_bookmarks, idle_timeout };
        let mut events = Events::open(self.client, &query)?;
        while let Some(event) = events.next(&mut self.version)? {
            let flow = match event {
                events::Event::Put(object) => receive(Ok(Some(object))),
                events::Event::Deleted(_) => receive(Ok(None)),
                events::Event::Bookmark => Continue(()),
            };
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(Continue(()))
    }
}

/// Kubernetes 1.34 says this on etcd before 3.4.31 or 3.5.13, and gives no reason code.
fn blames_old_etcd(error: &ApiError) -> bool {
    matches!(error, ApiError::Refused(status) if status.message.contains("RequestWatchProgress"))
}

#[cfg(test)]
mod tests;
