//! Maps of resolved paths.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::hash::{Hash, Hasher};
use std::path::Path;
use std::sync::Arc;

/// A resolved path has one spelling, so its bytes can be hashed and compared whole, which is several
/// times faster than going through its components.
pub struct PathKey(pub Arc<Path>);

impl Borrow<OsStr> for PathKey {
    fn borrow(&self) -> &OsStr {
        self.0.as_os_str()
    }
}

impl Hash for PathKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_os_str().hash(state);
    }
}

impl Ord for PathKey {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.as_os_str().cmp(other.0.as_os_str())
    }
}

impl PartialOrd for PathKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for PathKey {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_os_str() == other.0.as_os_str()
    }
}

impl Eq for PathKey {}

pub struct PathMap<V>(HashMap<PathKey, V>);

impl<V> Default for PathMap<V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<V> PathMap<V> {
    pub fn get(&self, path: &Path) -> Option<&V> {
        self.0.get(path.as_os_str())
    }

    pub fn get_mut(&mut self, path: &Path) -> Option<&mut V> {
        self.0.get_mut(path.as_os_str())
    }

    /// The map's own copy of `path`.
    pub fn key(&self, path: &Path) -> Option<&Arc<Path>> {
        self.0.get_key_value(path.as_os_str()).map(|(key, _)| &key.0)
    }

    pub fn contains_key(&self, path: &Path) -> bool {
        self.0.contains_key(path.as_os_str())
    }

    pub fn insert(&mut self, path: impl Into<Arc<Path>>, value: V) {
        self.0.insert(PathKey(path.into()), value);
    }

    pub fn remove(&mut self, path: &Path) -> Option<V> {
        self.0.remove(path.as_os_str())
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Removes `top` and all that is below it.
    pub fn remove_subtree(&mut self, top: &Path) {
        self.0.retain(|path, _| !path.0.starts_with(top));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Arc<Path>, &V)> {
        self.0.iter().map(|(path, value)| (&path.0, value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &Arc<Path>> {
        self.0.keys().map(|path| &path.0)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.values()
    }
}
