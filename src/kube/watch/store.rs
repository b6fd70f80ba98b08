//! A cache of the objects that a selection matches, kept current by a watch.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::events::{Event, Events, IDLE_TIMEOUT, Query, WatchBackoff};
use crate::kube::{ApiError, ApiResult, Client};

pub trait Object: DeserializeOwned + PartialEq {
    fn name(&self) -> &str;

    /// Whether a change from this to `new` should trigger a reconcile.
    fn differs_from(&self, _new: &Self) -> bool {
        true
    }
}

pub enum Change<T> {
    Listed(Vec<T>),
    Event(Event<T>),
    Failed(ApiError),
}

pub struct Store<T> {
    /// By name. While the watch is down, these keep their last known state.
    pub objects: BTreeMap<String, Arc<T>>,
    pub last_known: LastKnown,
    /// Why the cache is stale, if it is.
    pub failure: Option<ApiError>,
    /// The names for `take_changed`. Not tracked until its first call.
    changed: Option<BTreeSet<String>>,
}

/// The API server's last definite answer to a list request. An outage does not reset it.
#[derive(Clone, Copy, PartialEq)]
pub enum LastKnown {
    None,
    NoSuchApi,
    Forbidden,
    Listed,
}

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), last_known: LastKnown::None, failure: None, changed: None }
    }
}

impl<T: Object> Store<T> {
    /// With objects that were listed once, and are not watched.
    pub fn of(objects: Vec<T>) -> Self {
        let mut store = Self::default();
        store.apply(Change::Listed(objects), "");
        store
    }

    /// Whether the API server has yet to give any answer.
    pub fn is_starting(&self) -> bool {
        self.last_known == LastKnown::None && self.failure.is_none()
    }

    pub fn all(&self) -> Vec<&T> {
        self.objects.values().map(|object| &**object).collect()
    }

    pub fn is_filled(&self) -> bool {
        self.last_known == LastKnown::Listed
    }

    /// As `failure`, but only while there is no list to go by.
    pub fn list_failure(&self) -> Option<ApiError> {
        self.failure.clone().filter(|_| !self.is_filled())
    }

    /// As `failure`, but ignores 403 and 404, for a resource that we can do without.
    pub fn failure_if_optional(&self) -> Option<&ApiError> {
        self.failure.as_ref().filter(|error| !error.is_not_found() && !error.is_forbidden())
    }

    /// The names of the objects added, deleted or relevantly changed since the last call.
    pub fn take_changed(&mut self) -> BTreeSet<String> {
        let changed = self.changed.replace(BTreeSet::new());
        changed.unwrap_or_else(|| self.objects.keys().cloned().collect())
    }

    /// Updates the cache, and returns whether the change was relevant. `selection` is for the log.
    pub fn apply(&mut self, change: Change<T>, selection: &str) -> bool {
        match change {
            Change::Listed(objects) => {
                let names = BTreeSet::from_iter(objects.iter().map(T::name));
                let gone = self.objects.extract_if(.., |name, _| !names.contains(name.as_str()));
                gone.for_each(|(name, _)| _ = self.changed.as_mut().map(|it| it.insert(name)));
                objects.into_iter().for_each(|object| _ = self.put(object));
                (self.last_known, self.failure) = (LastKnown::Listed, None);
                true
            }
            Change::Event(Event::Put(object)) => self.put(object),
            Change::Event(Event::Deleted(name)) => {
                self.note(&name);
                self.objects.remove(&name).is_some()
            }
            Change::Event(Event::Bookmark) => false,
            Change::Failed(error) => {
                let known = self.last_known;
                self.last_known = match known {
                    LastKnown::Listed => LastKnown::Listed,
                    _ if error.is_not_found() => LastKnown::NoSuchApi,
                    _ if error.is_forbidden() => LastKnown::Forbidden,
                    earlier => earlier,
                };
                let is_other = |old: &ApiError| old.is_transient() != error.is_transient();
                let has_changed = self.failure.as_ref().is_none_or(is_other);
                if has_changed {
                    let level =
                        if error.is_not_found() { log::Level::Debug } else { log::Level::Warn };
                    log::log!(level, "watching {}: {error}", selection.trim_end_matches('?'));
                }
                self.failure = Some(error);
                has_changed || known != self.last_known
            }
        }
    }

    /// An unchanged object keeps its `Arc`, so that comparing it stays cheap.
    fn put(&mut self, object: T) -> bool {
        let old = self.objects.get(object.name());
        if old.is_some_and(|old| **old == object) {
            return false;
        }
        let differs = old.is_none_or(|old| old.differs_from(&object));
        if differs {
            self.note(object.name());
        }
        self.objects.insert(object.name().into(), Arc::new(object));
        differs
    }

    fn note(&mut self, name: &str) {
        if let Some(changed) = &mut self.changed {
            changed.insert(name.into());
        }
    }
}

/// Lists and watches, calling `receive` at least every few minutes until it returns `Break`.
pub fn follow_all<T: DeserializeOwned>(
    client: &Client,
    selection: &str,
    mut receive: impl FnMut(Change<T>) -> ControlFlow<()>,
) {
    let (mut pace, mut version) = (WatchBackoff::new(), String::new());
    loop {
        match stream(client, selection, &mut version, &mut receive) {
            Ok(Break(())) => return,
            Ok(Continue(())) => pace.pause(None),
            Err(error) => {
                version.clear();
                if !error.is_expired() && receive(Change::Failed(error.clone())).is_break() {
                    return;
                }
                pace.pause(Some(&error));
            }
        }
    }
}

fn stream<T: DeserializeOwned>(
    client: &Client,
    selection: &str,
    version: &mut String,
    receive: &mut impl FnMut(Change<T>) -> ControlFlow<()>,
) -> ApiResult<ControlFlow<()>> {
    let mut change = Change::Event(Event::Bookmark);
    if version.is_empty() {
        let objects;
        (objects, *version) = client.list_with_version(selection)?;
        change = Change::Listed(objects);
    }
    if receive(change).is_break() {
        return Ok(Break(()));
    }
    let query = Query { selection, version, has_bookmarks: true, idle_timeout: IDLE_TIMEOUT };
    let mut events = Events::open(client, &query)?;
    while let Some(event) = events.next(version)? {
        if receive(Change::Event(event)).is_break() {
            return Ok(Break(()));
        }
    }
    Ok(Continue(()))
}
