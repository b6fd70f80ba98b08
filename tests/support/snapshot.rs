//! Everything about a tree that a test can compare.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

#[derive(Clone, Debug, PartialEq)]
pub struct Item {
    /// The bytes of a file or the target of a link.
    pub body: String,
    /// The file type's bits too.
    pub mode: u32,
    pub owner: (u32, u32),
    pub xattrs: BTreeMap<String, Vec<u8>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot(pub BTreeMap<String, Item>);

/// Calls `visit` with the path in the root and the metadata of everything in it.
pub fn walk(root: &Path, mut visit: impl FnMut(String, &Path, &fs::Metadata)) {
    let mut pending = vec![root.to_owned()];
    while let Some(directory) = pending.pop() {
        for entry in fs::read_dir(directory).unwrap() {
            let path = entry.unwrap().path();
            let metadata = path.symlink_metadata().unwrap();
            visit(format!("/{}", path.strip_prefix(root).unwrap().display()), &path, &metadata);
            pending.extend(metadata.is_dir().then_some(path));
        }
    }
}

impl Snapshot {
    pub fn of(root: &Path) -> Self {
        let mut items = BTreeMap::new();
        walk(root, |name, path, metadata| {
            let body = match fs::read_link(path) {
                Ok(target) => target.display().to_string(),
                Err(_) if metadata.is_file() => fs::read(path).unwrap().escape_ascii().to_string(),
                Err(_) => String::new(),
            };
            items.insert(
                name,
                Item {
                    body,
                    mode: metadata.mode(),
                    owner: (metadata.uid(), metadata.gid()),
                    xattrs: xattrs(path),
                },
            );
        });
        Self(items)
    }

    pub fn without(mut self, prefixes: &[&str]) -> Self {
        self.0.retain(|path, _| !prefixes.iter().any(|prefix| Path::new(path).starts_with(prefix)));
        self
    }

    pub fn differing_paths(&self, other: &Self) -> BTreeSet<String> {
        self.0
            .keys()
            .chain(other.0.keys())
            .filter(|path| self.0.get(*path) != other.0.get(*path))
            .cloned()
            .collect()
    }

    pub fn describe_differences(&self, other: &Self) -> String {
        let lines = self.differing_paths(other).into_iter().map(|path| {
            format!("{path}:\n  {:?}\n  {:?}\n", self.0.get(&path), other.0.get(&path))
        });
        lines.collect()
    }

    #[track_caller]
    pub fn assert_same(&self, expected: &Self, context: impl std::fmt::Display) {
        assert!(
            self == expected,
            "{context}: found, then expected:\n{}",
            self.describe_differences(expected)
        );
    }
}

fn xattrs(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut buffer = [0; 1024];
    let length = rustix::fs::llistxattr(path, &mut buffer).unwrap();
    let names = String::from_utf8(buffer[..length].to_vec()).unwrap();
    let values =
        names.split_terminator('\0').filter(|name| *name != "security.selinux").map(|name| {
            let length = rustix::fs::lgetxattr(path, name, &mut buffer).unwrap();
            (name.to_owned(), buffer[..length].to_vec())
        });
    values.collect()
}
