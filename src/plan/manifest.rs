//! The manifest of managed paths (`ledger.json`), and other state beyond `currentconfig`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize};

use super::account_records::AccountRecords;
use super::appends::Appended;
use super::desired::Provenance;
use super::disk::entry::Attributes;
use super::disk::tree::Tree;
use crate::base::error::{Context, Result, Source};
use crate::base::paths;
use crate::base::state_file::{self, Format};
use crate::config::ignition::is_absent;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    /// The SHA-256 of the `currentconfig` that was written with this manifest.
    pub config_digest: String,
    /// By resolved path.
    #[serde(deserialize_with = "read_entries")]
    pub entries: ManagedPaths,
    /// The directories that we made.
    pub directories: BTreeSet<PathBuf>,
    /// By user, the password hash from before we set one.
    pub passwords: BTreeMap<String, String>,
    /// None in the manifests of release 0.1.0, which changed no accounts.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub accounts: Option<AccountRecords>,
    /// The host's own kernel arguments that a config has ever forbidden.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub removed_arguments: BTreeSet<String>,
    /// The kernel's values from before a config first set them, for when it no longer does.
    #[serde(default, skip_serializing_if = "is_absent")]
    pub earlier_sysctls: BTreeMap<String, String>,
    /// The pending reboot, in manifests written by release 0.1.0.
    #[serde(rename = "reboot")]
    pub old_reboot: Option<Reboot>,
}

pub type ManagedPaths = BTreeMap<Arc<Path>, ManagedPath>;

/// Keeps one copy of a path that is declared as it resolves, and of a run of the same source.
fn read_entries<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ManagedPaths, D::Error> {
    let mut previous = Source::default();
    let share = |(path, mut held): (Arc<Path>, ManagedPath)| {
        let Provenance { declared, source, .. } = Arc::make_mut(&mut held.tag);
        if *source != previous {
            previous.clone_from(source);
        }
        source.clone_from(&previous);
        (if declared.as_os_str() == path.as_os_str() { declared.clone() } else { path }, held)
    };
    Ok(ManagedPaths::deserialize(deserializer)?.into_iter().map(share).collect())
}

impl Manifest {
    /// Takes the `/etc` entries and accounts from `other`, the manifest of another deployment.
    pub fn take_etc_from(&mut self, other: Self) {
        let is_in_etc = |path: &Path| path.starts_with("/etc");
        self.passwords = other.passwords;
        self.accounts.get_or_insert_default().replace_with(other.accounts.unwrap_or_default());
        self.entries.retain(|path, _| !is_in_etc(path));
        self.entries.extend(other.entries.into_iter().filter(|(path, _)| is_in_etc(path)));
        self.directories.retain(|path| !is_in_etc(path));
        self.directories.extend(other.directories.into_iter().filter(|path| is_in_etc(path)));
    }
}

impl Format for Manifest {
    const VERSION: u32 = 1;

    fn resolved_paths(&self) -> impl Iterator<Item = &Path> {
        self.entries.keys().map(|path| &**path).chain(self.directories.iter().map(PathBuf::as_path))
    }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ManagedPath {
    #[serde(flatten)]
    pub tag: Arc<Provenance>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_directory: bool,
    /// A file of which only the mode and owner are managed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_contents: bool,
    /// Set if the config also appends to such a file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub appended: Option<Box<Appended>>,
    /// An empty drop-in that we wrote. The Go daemon and earlier releases wrote none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_empty_dropin: bool,
    /// Its original, or the lack of one, was the OS's default, and so changes with the image.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub follows_default: bool,
    /// The earlier mode and owner of a directory, or of a file that keeps its contents.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original: Option<Attributes>,
    /// The digest of a file that we added outside `/etc`. It shows that the file is still ours
    /// after a boot into an older deployment, whose `/etc` has no record of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<String>,
}

impl ManagedPath {
    /// A file or link that another program wrote.
    pub fn inherited(tag: Arc<Provenance>) -> Self {
        Self {
            tag,
            is_directory: false,
            keeps_contents: false,
            appended: None,
            is_empty_dropin: false,
            follows_default: false,
            original: None,
            sha256: None,
        }
    }
}

pub fn read_state<T: Format + Default>(tree: &Tree<'_>, name: &str) -> Result<T> {
    let path = format!("{}/{name}", paths::STATE_DIR);
    let state = tree.read(&path)?.map(|bytes| state_file::decode(&bytes)).transpose();
    Ok(state.context(|| format!("reading {path}"))?.unwrap_or_default())
}

pub fn boot_id(tree: &Tree<'_>) -> Result<Option<String>> {
    Ok(tree.read_text("/proc/sys/kernel/random/boot_id")?.map(|id| id.trim().to_owned()))
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reboot {
    /// The reboot is due for as long as this is the boot ID. A root that is not running has none.
    pub boot_id: Option<String>,
    #[serde(rename = "because")]
    pub for_files: BTreeSet<String>,
    /// The OS fields that need the reboot. Cleared if the OS update is withdrawn.
    pub for_os: BTreeSet<String>,
    pub by: Rebooter,
}

/// Who is to reboot the host. A later variant takes precedence over an earlier one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rebooter {
    #[default]
    Administrator,
    /// The daemon reboots after a drain, and `mcdctl follow` once it has the window and a slot.
    Daemon,
    /// The rollback reboots at once.
    Rollback,
}

impl Reboot {
    pub fn in_boot(boot_id: &Option<String>) -> Self {
        Self { boot_id: boot_id.clone(), ..Self::default() }
    }
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterFiles {
    /// The SHA-256 of what we last wrote at each path.
    pub files: BTreeMap<PathBuf, String>,
    /// The resolved directories that we made for them.
    pub directories: BTreeSet<PathBuf>,
}

impl Format for ClusterFiles {
    const VERSION: u32 = 1;

    fn resolved_paths(&self) -> impl Iterator<Item = &Path> {
        self.directories.iter().map(PathBuf::as_path)
    }
}

impl ClusterFiles {
    pub fn has(&self, tag: &Provenance) -> bool {
        self.files.contains_key(&*tag.declared)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.keys().map(PathBuf::as_path)
    }
}

#[cfg(test)]
mod tests {
    use crate::base::state_file::{Damaged, decode, sample};

    #[test]
    fn a_path_that_cannot_have_been_resolved_is_damage() {
        let whole = String::from_utf8(sample("1/ledger.json")).unwrap();
        for (path, damaged) in [
            ("\"/var/opt/app/tool\"", "\"+var/opt/app/tool\""),
            ("\"/var/opt/app/tool\"", "\"/var/../tool\""),
            ("\"/var/opt/app/tool\"", "\"/var/opt//app/tool\""),
            ("\"/var/opt/app\"", "\"/var/opt/app/\""),
            ("\"/var/opt/app\"", "\"\""),
        ] {
            let error = decode::<super::Manifest>(whole.replace(path, damaged).as_bytes()).err();
            assert!(error.unwrap().caused_by::<Damaged>().is_some(), "{damaged}");
        }
    }

    #[test]
    fn format_1_with_accounts_opens_whole() {
        crate::base::state_file::assert_opens_whole::<super::Manifest>(
            "1/ledger-with-accounts.json",
        );
    }
}
