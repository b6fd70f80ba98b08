//! How a host differs from its current config, and which of that matters when.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::path::PathBuf;

use serde::Serialize;

use super::Plan;
use super::change::{Action, Change, Difference, OsChange};
use super::desired::Subject;
use super::disk::entry::{Disk, FsEntry};
use crate::base::error::Problem;
use crate::base::text::truncate_list;
use crate::config::Mode;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Drift {
    /// What `repair` would do.
    pub changes: Vec<Change>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub os: Vec<OsChange>,
    /// Errors that prevent an entry from being checked or repaired.
    pub problems: Vec<Problem>,
    /// Units that have run once and disabled themselves. These do not count as drift.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub self_disabled: Vec<String>,
    /// The resolved paths that were checked.
    #[serde(skip)]
    pub paths: BTreeSet<PathBuf>,
}

impl Drift {
    pub fn count(&self) -> usize {
        self.changes.len() + self.os.len() + self.problems.len()
    }

    /// Keeps only the drift at paths where `plan` wants the same as the current config.
    pub fn drop_superseded(&mut self, plan: &Plan, disk: &dyn Disk) {
        let planned: HashMap<_, _> =
            plan.changes.iter().map(|change| (&change.path, &change.after)).collect();
        self.changes.retain(|drifted| match (&drifted.after, planned.get(&drifted.path)) {
            (None, Some(None)) => true,
            (Some(old), Some(Some(new))) => {
                let is_same = |differences: Vec<_>| differences.is_empty();
                // Clear `found`, as the disk does not hold the contents of `old`.
                let old = FsEntry { found: None, ..old.clone() };
                old.attributes == new.attributes
                    && Difference::between(&old, new, disk).is_ok_and(is_same)
            }
            _ => false,
        });
        self.os.retain(|drifted| {
            plan.os.iter().any(|change| change.field == drifted.field && change.to == drifted.to)
        });
        // The plan has already run into any of these problems that affect it.
        self.problems.clear();
    }

    /// Whether the only drift is that a new OS version reads SSH keys from another file.
    pub fn is_a_move_of_keys(&self) -> bool {
        let is_keys = |change: &Change| matches!(change.subject, Subject::SshKeys(_));
        let is_unmanaged =
            |change: &Change| matches!(change.action, Action::Remove | Action::Restore);
        self.problems.is_empty()
            && self.os.is_empty()
            && self.changes.iter().all(is_keys)
            && self.changes.iter().any(is_unmanaged)
    }
}

/// Uses the Go daemon's wording where there is one, as alerts match on it.
impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let changes = self.changes.iter().map(|change| {
            let path = change.path.display();
            match (change.action, change.differences.first().map(Difference::parts)) {
                (Action::Add, _) => format!("\"{path}\" is missing"),
                (_, Some(("contents", _))) => format!("content mismatch for file \"{path}\""),
                (_, Some((what, Some((found, wanted))))) => {
                    format!(
                        "{what} mismatch for file: \"{path}\"; expected {wanted}, found {found}"
                    )
                }
                (_, Some((what, None))) => format!("{what} mismatch for file \"{path}\""),
                _ => format!("\"{path}\" should not be there"),
            }
        });
        let all = self.os.iter().map(OsChange::mismatch).chain(changes).chain(
            self.problems.iter().map(|problem| format!("{}: {}", problem.place, problem.message)),
        );
        f.write_str(&truncate_list(all, 3).join("; "))
    }
}

impl Change {
    /// The wanted mode, if only the setuid, setgid or sticky bits that Ignition drops are missing.
    pub fn dropped_mode(&self) -> Option<Mode> {
        let [found, wanted] =
            [self.before.as_ref()?, self.after.as_ref()?].map(|node| node.attributes.mode);
        let is_dropped = matches!(self.differences[..], [Difference::Mode { .. }])
            && found.0 == wanted.0 & 0o777;
        is_dropped.then_some(wanted)
    }

    /// Whether the Go daemon would have found this drift. It looks only at the bytes and modes of
    /// files and units.
    pub fn is_checked_by_go(&self) -> bool {
        matches!(self.subject, Subject::Storage | Subject::Unit(_))
            && self.after.as_ref().is_none_or(FsEntry::is_file)
            && (self.differences.is_empty()
                || !self.differences.iter().all(|difference| {
                    matches!(
                        difference,
                        Difference::Owner { .. } | Difference::Label { .. } | Difference::Xattrs
                    )
                }))
    }
}
