//! Where a pod's revisions are on the disk, and which of them is live.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use crate::base::error::{Context, Result};
use crate::config::document;
use crate::sys::optional;

pub type Revision = i32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Secret,
    ConfigMap,
}

impl Kind {
    /// The kind's name in flags and in directory names.
    pub fn plural(self) -> &'static str {
        match self {
            Self::Secret => "secrets",
            Self::ConfigMap => "configmaps",
        }
    }
}

pub struct Layout {
    pub resource_dir: PathBuf,
    pub manifest_dir: PathBuf,
    pub pod: String,
}

impl Layout {
    /// The name of a revision's directory, and of the ConfigMap that holds its manifests.
    pub fn name_of(&self, revision: Revision) -> String {
        format!("{}-{revision}", self.pod)
    }

    pub fn revision_dir(&self, revision: Revision) -> PathBuf {
        self.resource_dir.join(self.name_of(revision))
    }

    pub fn manifest_name(&self) -> String {
        format!("{}.yaml", self.pod)
    }

    /// The revision whose directory would have this name.
    pub fn revision_named(&self, name: &str) -> Option<Revision> {
        let revision = name.strip_prefix(&self.pod)?.strip_prefix('-')?.parse().ok()?;
        (revision >= 0 && self.name_of(revision) == name).then_some(revision)
    }

    pub fn live_manifest(&self) -> Result<Option<Vec<u8>>> {
        read(&self.manifest_dir.join(self.manifest_name()))
    }

    /// The revisions that the manifest names in its label or its paths. If it names none, the
    /// newest revision that holds an identical copy.
    pub fn revisions_of(&self, manifest: &[u8]) -> Result<BTreeSet<Revision>> {
        let mut named = self.revisions_mentioned_in(manifest);
        named.extend(labelled_revision(manifest));
        if !named.is_empty() {
            return Ok(named);
        }
        let names = names_in(&self.resource_dir)?;
        let stored = names.iter().filter_map(|name| self.revision_named(name.to_str()?));
        for revision in BTreeSet::from_iter(stored).into_iter().rev() {
            let copy = read(&self.revision_dir(revision).join(self.manifest_name()))?;
            if copy.as_deref() == Some(manifest) {
                return Ok([revision].into());
            }
        }
        Ok(named)
    }

    /// The revisions whose directory appears in a path in the manifest.
    pub fn revisions_mentioned_in(&self, manifest: &[u8]) -> BTreeSet<Revision> {
        let is_outside_name = |c: char| !c.is_ascii_alphanumeric() && !matches!(c, '-' | '.');
        let text = String::from_utf8_lossy(manifest);
        let components =
            text.split('/').skip(1).filter_map(|rest| rest.split(is_outside_name).next());
        components.filter_map(|name| self.revision_named(name)).collect()
    }
}

pub fn labelled_revision(manifest: &[u8]) -> Option<Revision> {
    document::to_json(manifest.into()).ok()?["metadata"]["labels"]["revision"]
        .as_str()?
        .parse()
        .ok()
}

pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    optional(fs::read(path)).context(|| format!("reading {}", path.display()))
}

/// A directory's entries, sorted. Empty if the directory is absent.
pub fn names_in(directory: &Path) -> Result<BTreeSet<OsString>> {
    let list = || {
        let entries = optional(fs::read_dir(directory))?.into_iter().flatten();
        entries.map(|entry| Ok(entry?.file_name())).collect::<std::io::Result<_>>()
    };
    list().context(|| format!("listing {}", directory.display()))
}
