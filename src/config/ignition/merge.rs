//! Ignition's rules for merging a later config, the child, into an earlier one.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{Config, Owner, Resource};

pub trait Merge {
    fn merge(&mut self, child: Self);
}

/// An item of a list in which no two have the same key.
pub trait Keyed {
    fn key(&self) -> String;
}

/// A list whose items may repeat, so that merging joins two of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Joined<T>(pub Vec<T>);

impl<T> Merge for Joined<T> {
    fn merge(&mut self, child: Self) {
        self.0.extend(child.0);
    }
}

impl<T> Merge for Option<T> {
    fn merge(&mut self, child: Self) {
        if child.is_some() {
            *self = child;
        }
    }
}

impl Merge for String {
    fn merge(&mut self, child: Self) {
        if !child.is_empty() {
            *self = child;
        }
    }
}

impl Keyed for String {
    fn key(&self) -> String {
        self.clone()
    }
}

impl<T: Keyed + Merge> Merge for Vec<T> {
    fn merge(&mut self, child: Self) {
        if self.is_empty() {
            *self = child;
        } else if !child.is_empty() {
            let positions: HashMap<_, _> = self.iter().map(Keyed::key).zip(0..).collect();
            for item in child {
                match positions.get(&item.key()) {
                    Some(&position) => self[position].merge(item),
                    None => self.push(item),
                }
            }
        }
    }
}

impl Merge for Owner {
    /// An id and a name exclude each other, so either one replaces both.
    fn merge(&mut self, child: Self) {
        if child != Self::default() {
            *self = child;
        }
    }
}

impl Merge for Resource {
    /// Compression describes one source, so a new source does not inherit it.
    fn merge(&mut self, child: Self) {
        if child.credential().is_some() {
            *self = Self::default();
        }
        if child.source.is_some() {
            self.source = child.source;
            self.compression = None;
        }
        self.compression.merge(child.compression);
        self.http_headers.merge(child.http_headers);
        self.verification.merge(child.verification);
    }
}

impl Config {
    pub fn merge_child(&mut self, child: Self) {
        // Files, directories and links share one namespace: a child of another kind replaces.
        let files: HashSet<_> = child.storage.files.iter().map(|file| &file.path).collect();
        let directories: HashSet<_> =
            child.storage.directories.iter().map(|directory| &directory.path).collect();
        let links: HashSet<_> = child.storage.links.iter().map(|link| &link.path).collect();
        let ours = &mut self.storage;
        ours.files.retain(|file| !directories.contains(&file.path) && !links.contains(&file.path));
        ours.directories.retain(|directory| {
            !files.contains(&directory.path) && !links.contains(&directory.path)
        });
        ours.links.retain(|link| !files.contains(&link.path) && !directories.contains(&link.path));
        // So do the two lists of kernel arguments.
        let (ours, theirs) = (&mut self.kernel_arguments, &child.kernel_arguments);
        for (own, opposite) in [
            (&mut ours.should_exist, &theirs.should_not_exist),
            (&mut ours.should_not_exist, &theirs.should_exist),
        ] {
            let opposite = HashSet::<_>::from_iter(opposite);
            own.retain(|argument| !opposite.contains(argument));
        }
        self.merge(child);
    }
}
