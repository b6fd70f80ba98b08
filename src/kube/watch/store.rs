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
    /// Discards the pages of any list that was not finished.
    ListStarted,
    Page(Vec<T>),
    ListFinished,
    Event(Event<T>),
    Failed(ApiError),
}

/// It takes the changes of one watch only, as the lists of two would be mixed.
pub struct Store<T> {
    /// By name. While the watch is down, these keep their last known state.
    pub objects: BTreeMap<String, Arc<T>>,
    pub last_known: LastKnown,
    /// Why the cache is stale, if it is.
    pub failure: Option<ApiError>,
    /// The names for `take_changed`. Not tracked until its first call.
    changed: Option<BTreeSet<String>>,
    /// The list that is arriving. No reconcile may see a part of one.
    listed: Vec<Arc<T>>,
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
        Self {
            objects: BTreeMap::new(),
            last_known: LastKnown::None,
            failure: None,
            changed: None,
            listed: Vec::new(),
        }
    }
}

impl<T: Object> Store<T> {
    /// With objects that were listed once, and are not watched.
    pub fn of(objects: Vec<T>) -> Self {
        let mut store = Self::default();
        store.replace(objects);
        store
    }

    /// Takes a whole list.
    pub fn replace(&mut self, objects: Vec<T>) {
        for change in [Change::ListStarted, Change::Page(objects), Change::ListFinished] {
            self.apply(change, "");
        }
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
            Change::ListStarted => {
                self.listed.clear();
                false
            }
            Change::Page(objects) => {
                objects.into_iter().for_each(|object| self.add_to_list(object));
                false
            }
            Change::ListFinished => {
                let objects = std::mem::take(&mut self.listed);
                let names = BTreeSet::from_iter(objects.iter().map(|it| it.name()));
                let gone = self.objects.extract_if(.., |name, _| !names.contains(name.as_str()));
                gone.for_each(|(name, _)| _ = self.changed.as_mut().map(|it| it.insert(name)));
                objects.into_iter().for_each(|object| _ = self.put(object));
                (self.last_known, self.failure) = (LastKnown::Listed, None);
                true
            }
            Change::Event(Event::Put(object)) => self.put(object.into()),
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

    /// An object with no relevant change is cached at once, so that it is not held twice.
    fn add_to_list(&mut self, object: T) {
        let mut object = Arc::new(object);
        match self.objects.get_mut(object.name()) {
            Some(old) if *old == object => object = old.clone(),
            Some(old) if !old.differs_from(&object) => *old = object.clone(),
            _ => {}
        }
        self.listed.push(object);
    }

    /// An unchanged object keeps its `Arc`, so that comparing it stays cheap.
    fn put(&mut self, object: Arc<T>) -> bool {
        let old = self.objects.get(object.name());
        if old.is_some_and(|old| Arc::ptr_eq(old, &object) || *old == object) {
            return false;
        }
        let differs = old.is_none_or(|old| old.differs_from(&object));
        if differs {
            self.note(object.name());
        }
        self.objects.insert(object.name().into(), object);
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
        // A receiver that has had enough says so again when the list ends.
        _ = receive(Change::ListStarted);
        *version = client.list_pages(selection, |page| _ = receive(Change::Page(page)))?;
        change = Change::ListFinished;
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

#[cfg(test)]
mod tests {
    use super::*;

    /// A name, a relevant value and an irrelevant one.
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Item(String, u8, u8);

    impl Object for Item {
        fn name(&self) -> &str {
            &self.0
        }

        fn differs_from(&self, new: &Self) -> bool {
            self.1 != new.1
        }
    }

    fn items(all: &[(&str, u8, u8)]) -> Vec<Item> {
        all.iter().map(|&(name, value, note)| Item(name.into(), value, note)).collect()
    }

    #[test]
    fn a_list_takes_effect_whole_and_holds_only_changed_objects_twice() {
        let old = [("changed", 0, 0), ("gone", 0, 0), ("noted", 0, 0), ("same", 0, 0)];
        let new = [("added", 0, 0), ("changed", 1, 0), ("noted", 0, 1), ("same", 0, 0)];
        let mut store = Store::of(items(&old));
        store.take_changed();
        let unfinished = [Change::ListStarted, Change::Page(items(&[("brief", 0, 0)]))];
        let pages = new.chunks(2).map(|page| Change::Page(items(page)));
        for change in unfinished.into_iter().chain([Change::ListStarted]).chain(pages) {
            assert!(!store.apply(change, ""));
        }
        let values = Vec::from_iter(store.all().into_iter().map(|it| (it.name(), it.1)));
        assert_eq!(values, old.map(|(name, value, _)| (name, value)));
        assert!(store.take_changed().is_empty());
        let shared = store.listed.iter().filter(|it| Arc::strong_count(it) == 2);
        assert_eq!(Vec::from_iter(shared.map(|it| it.name())), ["noted", "same"]);

        assert!(store.apply(Change::ListFinished, ""));
        assert_eq!(store.all(), Vec::from_iter(&items(&new)));
        assert_eq!(Vec::from_iter(store.take_changed()), ["added", "changed", "gone"]);
    }
}
