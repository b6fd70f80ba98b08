//! A map of resolved paths.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

/// A resolved path has one spelling, so its bytes can be hashed whole, which is several times faster
/// than hashing its components.
pub struct PathMap<V>(HashMap<Box<OsStr>, V>);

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

    pub fn contains_key(&self, path: &Path) -> bool {
        self.0.contains_key(path.as_os_str())
    }

    pub fn insert(&mut self, path: PathBuf, value: V) {
        self.0.insert(path.into_os_string().into(), value);
    }

    pub fn remove(&mut self, path: &Path) -> Option<V> {
        self.0.remove(path.as_os_str())
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Removes `top` and all that is below it.
    pub fn remove_subtree(&mut self, top: &Path) {
        self.0.retain(|path, _| !Path::new(path).starts_with(top));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Path, &V)> {
        self.0.iter().map(|(path, value)| (Path::new(path), value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &Path> {
        self.0.keys().map(Path::new)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.0.values()
    }
}
