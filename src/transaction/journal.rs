//! The record of an update in progress. Its file's name is the phase that the update has reached,
//! so moving on is one rename, which needs no free space.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::state_file::Format;
use crate::host::jobs::Job;
use crate::plan::{Attributes, FsEntry, Kind, Operation};
use crate::sys::{Mount, Root, is_frozen, optional};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// Nothing has been switched yet. Staging directories and a locked deployment may exist.
    Staging,
    /// Units may have been stopped, and any number of steps may have been taken.
    Switching,
    /// The files are wholly new, and services may not have seen them yet.
    Activating,
    /// A service rejected the new files. Any number of steps may have been taken back.
    Reverting,
    /// The host is wholly new. Staging directories may exist.
    Committed,
}

impl Phase {
    pub const ALL: [Self; 5] =
        [Self::Staging, Self::Switching, Self::Activating, Self::Reverting, Self::Committed];

    /// Whether the host's files may be a mixture of two configs.
    pub fn is_midway(self) -> bool {
        matches!(self, Self::Switching | Self::Reverting)
    }

    pub fn file_name(self) -> &'static str {
        match self {
            Self::Staging => "update.staging",
            Self::Switching => "update.switching",
            Self::Activating => "update.activating",
            Self::Reverting => "update.reverting",
            Self::Committed => "update.committed",
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    /// The name of the config that is being applied.
    pub config: String,
    pub boot_id: Option<String>,
    /// The staging directories: a hidden one at the top of each mount, where no service looks.
    pub stages: Vec<PathBuf>,
    pub steps: Vec<Step>,
    pub jobs: Vec<Job>,
    /// Whether booting on a mix of old and new files has effects that last until the next boot.
    #[serde(default)]
    pub is_read_at_boot: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deployment: Option<NewDeployment>,
}

/// The new deployment: staged and locked in `Staging`, and unlocked at the end of `Activating`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewDeployment {
    /// The FIPS mode to restore on undo, if the update changes it.
    pub earlier_fips: Option<bool>,
    /// It is the rollback deployment, and is made the default instead of being unlocked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_switch: bool,
}

impl Format for Journal {
    const VERSION: u32 = 1;
}

/// One rename, or one change of mode and owner. Step N keeps `N.new` and `N.old` in its stage, and
/// which of them exist shows whether it has been taken.
#[derive(Serialize, Deserialize)]
pub struct Step {
    pub path: Arc<Path>,
    /// An index into `stages`.
    pub stage: usize,
    pub action: Move,
    /// The step that adds a new parent directory. This entry is staged in it, and moves with it.
    #[serde(rename = "carrier", default, skip_serializing_if = "Option::is_none")]
    pub parent_step: Option<usize>,
    /// For `Move::Rename`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<PathBuf>,
}

impl Journal {
    /// How many jobs run before the steps. They stop units while those still have their files.
    pub fn stops(&self) -> usize {
        self.jobs.iter().take_while(|job| job.command.is_stop()).count()
    }

    /// Where in its stage a step's new node is made.
    pub fn staged_name(&self, number: usize, step: &Step) -> PathBuf {
        let carried = step.parent_step.and_then(|parent_step| {
            let below = step.path.strip_prefix(&self.steps.get(parent_step)?.path).ok()?;
            Some(Path::new(&new_name(parent_step)).join(below))
        });
        carried.unwrap_or_else(|| new_name(number).into())
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Move {
    /// From `N.new` to the path.
    Add,
    /// From `N.new` over the path. `N.old` is a hard link to the old entry.
    Replace,
    /// From the path to `N.old`.
    Remove,
    /// A directory, with all that it holds, from the step's `from` to the path.
    Rename,
    Attributes {
        from: Attributes,
        to: Attributes,
    },
}

pub fn new_name(step: usize) -> String {
    format!("{step}.new")
}

pub fn old_name(step: usize) -> String {
    format!("{step}.old")
}

/// Breaks operations, given parents first, into moves in a safe order: whatever must make way,
/// then everything new, then the other removals, and last the moves that `is_last` picks.
pub fn order<'o>(
    operations: impl IntoIterator<Item = &'o Operation>,
    is_last: impl Fn(&Path) -> bool,
) -> Vec<(Move, &'o Operation)> {
    let (mut clearing, mut placing, mut removing) = (Vec::new(), Vec::new(), Vec::new());
    let mut renaming = Vec::new();
    let mut retyped = BTreeSet::<&Path>::new();
    for operation in operations {
        match (&operation.before, &operation.after) {
            (_, Some(FsEntry { kind: Kind::Renamed(old), .. })) if old.is_directory() => {
                renaming.push((Move::Rename, operation))
            }
            (Some(before), Some(after)) if before.is_directory() != after.is_directory() => {
                retyped.insert(&operation.path);
                clearing.push((Move::Remove, operation));
                placing.push((Move::Add, operation));
            }
            (Some(before), Some(after @ FsEntry { attributes, .. }))
                if before.is_directory() || is_same_file(before, after) =>
            {
                placing.push((
                    Move::Attributes { from: before.attributes, to: *attributes },
                    operation,
                ));
            }
            (Some(_), Some(_)) => placing.push((Move::Replace, operation)),
            (None, _) => placing.push((Move::Add, operation)),
            (Some(_), None) if operation.path.ancestors().any(|top| retyped.contains(top)) => {
                clearing.push((Move::Remove, operation))
            }
            (Some(_), None) => removing.push((Move::Remove, operation)),
        }
    }
    let mut moves = renaming;
    moves.extend(clearing.into_iter().rev().chain(placing).chain(removing.into_iter().rev()));
    moves.sort_by_key(|(action, operation)| *action != Move::Remove && is_last(&operation.path));
    moves
}

/// Whether the file keeps the contents that it has on the disk.
fn is_same_file(before: &FsEntry, after: &FsEntry) -> bool {
    matches!(after.kind, Kind::File(None)) && after.found == before.found
}

/// Gives each move a stage on its own mount, since a rename cannot leave one.
pub fn assign_stages(
    root: &Root,
    moves: &[(Move, &Operation)],
) -> io::Result<(Vec<PathBuf>, Vec<Step>)> {
    // The top of a mount may be writable by others, so the name is one that they cannot guess.
    let name = format!(".machine-config-{:016x}", RandomState::new().hash_one(std::process::id()));
    let mut places = HashMap::new();
    let mut stages = Vec::new();
    let mut steps = Vec::new();
    let mut new_directory: Option<(usize, &Path)> = None;
    for (action, Operation { path, after, .. }) in moves {
        // Only consecutive additions move with their new directory, so that the order is kept.
        new_directory.take_if(|(_, top)| *action != Move::Add || !path.starts_with(top));
        let parent_step = new_directory.map(|(number, _)| number);
        if *action == Move::Add && after.as_ref().is_some_and(FsEntry::is_directory) {
            new_directory.get_or_insert((steps.len(), path));
        }
        let parent = path.parent().unwrap_or(path);
        let Place { top, host, .. } = Place::of(root, parent, &mut places)?;
        let host = host.unwrap_or(top);
        let stage =
            stages.iter().position(|it: &PathBuf| it.parent() == Some(host)).unwrap_or_else(|| {
                stages.push(host.join(&name));
                stages.len() - 1
            });
        let from = match after {
            Some(FsEntry { kind: Kind::Renamed(old), .. }) if *action == Move::Rename => {
                old.found_at()
            }
            _ => None,
        };
        let from = from.map(PathBuf::from);
        steps.push(Step { path: path.clone(), stage, action: *action, parent_step, from });
    }
    Ok((stages, steps))
}

/// Where a directory is, or will be once it is made.
#[derive(Clone, Copy)]
struct Place<'p> {
    mount: Mount,
    /// The top of that mount.
    top: &'p Path,
    /// The first directory on the way down from there that can hold a stage. Nothing can be made in
    /// an immutable one, nor removed from an append-only one.
    host: Option<&'p Path>,
}

impl<'p> Place<'p> {
    fn of(
        root: &Root,
        directory: &'p Path,
        known: &mut HashMap<&'p OsStr, Self>,
    ) -> io::Result<Self> {
        if let Some(place) = known.get(directory.as_os_str()) {
            return Ok(*place);
        }
        let above = directory.parent().map(|it| Self::of(root, it, known)).transpose()?;
        let place = match (optional(root.directory(directory))?, above) {
            (None, Some(above)) => above,
            _ => {
                let mount = root.mount(directory)?;
                let is_fit = root.stat(directory).is_ok_and(|stat| !is_frozen(&stat));
                let own = is_fit.then_some(directory);
                match above.filter(|above| above.mount == mount) {
                    Some(above) => Self { host: above.host.or(own), ..above },
                    None => Self { mount, top: directory, host: own },
                }
            }
        };
        known.insert(directory.as_os_str(), place);
        Ok(place)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn format_1_opens_whole() {
        for kind in ["deployment", "switch", "carrier", "live-actions"] {
            let name = format!("1/journal-with-{kind}.json");
            crate::base::state_file::assert_opens_whole::<super::Journal>(&name);
        }
    }
}
