//! A copy of all the objects that a selection matches, kept current by a watch.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::events::{Event, Events, IDLE_TIMEOUT, Pace, Query};
use crate::kube::{ApiError, ApiResult, Client};

pub trait Object: DeserializeOwned + PartialEq {
    fn name(&self) -> &str;
}

pub enum Change<T> {
    Listed(Vec<T>),
    Event(Event<T>),
    Failed(ApiError),
}

pub struct Mirror<T> {
    /// They stay as they were while the watch is down.
    pub objects: BTreeMap<String, Arc<T>>,
    pub knowledge: Knowledge,
    /// Why it is not current.
    pub failure: Option<ApiError>,
}

/// The API server's last definite answer, which an outage does not take back.
#[derive(Clone, Copy, PartialEq)]
pub enum Knowledge {
    None,
    NoSuchApi,
    Forbidden,
    Listed,
}

impl<T> Default for Mirror<T> {
    fn default() -> Self {
        Self { objects: BTreeMap::new(), knowledge: Knowledge::None, failure: None }
    }
}

impl<T: Object> Mirror<T> {
    /// Whether the API server has yet to give any answer.
    pub fn is_starting(&self) -> bool {
        self.knowledge == Knowledge::None && self.failure.is_none()
    }

    pub fn is_filled(&self) -> bool {
        self.knowledge == Knowledge::Listed
    }

    /// Why it is not current, if we can do without a list that we may not have.
    pub fn failure_if_optional(&self) -> Option<&ApiError> {
        self.failure.as_ref().filter(|error| !error.is_not_found() && !error.is_forbidden())
    }

    pub fn apply(&mut self, change: Change<T>) {
        match change {
            Change::Listed(objects) => {
                let names = std::collections::BTreeSet::from_iter(objects.iter().map(T::name));
                self.objects.retain(|name, _| names.contains(name.as_str()));
                objects.into_iter().for_each(|object| self.put(object));
                (self.knowledge, self.failure) = (Knowledge::Listed, None);
            }
            Change::Event(Event::Put(object)) => self.put(object),
            Change::Event(Event::Deleted(name)) => _ = self.objects.remove(&name),
            Change::Event(Event::Bookmark) => {}
            Change::Failed(error) => {
                self.knowledge = match self.knowledge {
                    Knowledge::Listed => Knowledge::Listed,
                    _ if error.is_not_found() => Knowledge::NoSuchApi,
                    _ if error.is_forbidden() => Knowledge::Forbidden,
                    earlier => earlier,
                };
                self.failure = Some(error);
            }
        }
    }

    /// One that is as it was stays the very same, which is quick to see.
    fn put(&mut self, object: T) {
        if self.objects.get(object.name()).is_none_or(|old| **old != object) {
            self.objects.insert(object.name().into(), Arc::new(object));
        }
    }
}

/// Gives `receive` each change until that breaks. It hears something every few minutes at least.
pub fn follow_all<T: DeserializeOwned>(
    client: &Client,
    selection: &str,
    mut receive: impl FnMut(Change<T>) -> ControlFlow<()>,
) {
    let (mut pace, mut version) = (Pace::new(), String::new());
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
