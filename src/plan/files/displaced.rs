//! Keeps whatever an update would otherwise destroy, such as an edit made by hand.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::mem::take;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::base::error::Result;
use crate::base::paths;
use crate::config::{Contents, Mode};
use crate::plan::accounts::passwords;
use crate::plan::builder::Builder;
use crate::plan::change::{Difference, Operation};
use crate::plan::desired::{Desired, EntryKind, Subject};
use crate::plan::disk::directories::ensure_directory;
use crate::plan::disk::entry::{FsEntry, Kind, Owner};
use crate::plan::disk::tree::Tree;
use crate::plan::edits::Edits;
use crate::plan::originals::{is_keepable, is_too_large_to_copy};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Displaced {
    pub path: PathBuf,
    pub kept_at: PathBuf,
    /// The number of its directory under the state directory. None if it was renamed in place.
    #[serde(skip)]
    pub batch: Option<u32>,
}

impl fmt::Display for Displaced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, kept_at) = (self.path.display(), self.kept_at.display());
        write!(f, "the host's own version of {path} is kept at {kept_at}")
    }
}

/// Puts aside whatever the operations would destroy that is not ours.
pub fn keep(
    builder: &mut Builder<'_>,
    old: &Desired,
    operations: &[Operation],
    prefers_rename: bool,
) -> Result<Vec<Displaced>> {
    let written = old.entries.iter().map(|entry| (&*entry.tag.declared, &entry.want));
    // Reversed, because the first of two entries with the same path is the one that is written.
    let written = HashMap::from_iter(written.rev());
    let outranked = take(&mut builder.outranked);
    let mut to_copy = Vec::from_iter(take(&mut builder.stranded));
    let mut to_rename = Vec::from_iter(take(&mut builder.vacated));
    for operation @ Operation { path, before, .. } in operations {
        let Some(before) = before.as_ref().filter(|node| is_keepable(node)) else { continue };
        if let Some(Subject::Password(_)) = builder.tag(path).map(|tag| &tag.subject) {
            let lines = passwords::changed_by_hand(old, &before.bytes(builder.tree.disk)?);
            if !lines.is_empty() {
                to_copy.push((path.to_path_buf(), FsEntry::private_file(Contents::new(lines))));
            }
        } else if outranked.contains_key(&**path)
            || is_expendable(builder, old, &written, operation, before)?
        {
            continue;
        } else if prefers_rename || is_too_large_to_copy(&builder.tree, path, before)? {
            to_rename.push((path.to_path_buf(), before.clone()));
        } else {
            to_copy.push((path.to_path_buf(), before.clone()));
        }
    }
    to_copy.extend(outranked);
    let mut displaced = put_aside(builder, to_copy)?;
    for (path, node) in to_rename {
        displaced.push(rename_aside(builder, path, node)?);
    }
    Ok(displaced)
}

/// Gives a node a hidden name, in the nearest directory above it that stays.
fn rename_aside(builder: &mut Builder<'_>, path: PathBuf, node: FsEntry) -> Result<Displaced> {
    let mut directory = path.parent().unwrap_or(&path);
    while let (false, Some(parent)) = (builder.tree.is_directory(directory)?, directory.parent()) {
        directory = parent;
    }
    let name = path.file_name().unwrap_or_default().display().to_string();
    let mut number = 1_u64;
    let mut kept_at = loop {
        let candidate = directory.join(format!(".{name:.50}.displaced-{number}"));
        if builder.tree.get(&candidate)?.is_none() && builder.tree.on_disk(&candidate)?.is_none() {
            break candidate;
        }
        number += 1;
    };
    // Keep the file private, as the directories that protect it may be about to be removed.
    if !node.is_directory() && !builder.tree.is_reachable_by_all(&path) {
        let private = FsEntry::new(Kind::Directory, Mode::PRIVATE_DIRECTORY, node.attributes.owner);
        builder.tree.set(&kept_at, Some(private));
        kept_at.extend(path.file_name());
    }
    let renamed =
        FsEntry { attributes: node.attributes, kind: Kind::Renamed(node.into()), found: None };
    builder.tree.set(&kept_at, Some(renamed));
    Ok(Displaced { path, kept_at, batch: None })
}

/// Plans backup copies of these entries, in a new numbered directory.
pub fn put_aside(
    builder: &mut Builder<'_>,
    to_remove: Vec<(PathBuf, FsEntry)>,
) -> Result<Vec<Displaced>> {
    if to_remove.is_empty() {
        return Ok(Vec::new());
    }
    let batch = displaced_batches(&builder.tree)?.last().map_or(1, |last| last.saturating_add(1));
    let directory = batch_directory(&builder.tree, batch)?;
    let mut displaced = Vec::new();
    for (path, node) in to_remove {
        let kept_at = directory.join(path.strip_prefix("/").unwrap_or(&path));
        ensure_directory(
            &mut builder.tree,
            kept_at.parent().unwrap_or(&directory),
            Mode::PRIVATE_DIRECTORY,
        )?;
        builder.tree.set(&kept_at, Some(node));
        displaced.push(Displaced { path, kept_at, batch: Some(batch) });
    }
    Ok(displaced)
}

fn top(tree: &Tree<'_>) -> Result<PathBuf> {
    Ok(tree.follow(paths::STATE_DIR)?.join(paths::DISPLACED))
}

fn batch_directory(tree: &Tree<'_>, batch: u32) -> Result<PathBuf> {
    Ok(top(tree)?.join(batch.to_string()))
}

/// The numbers of the directories of copies: one for each update or repair that displaced any.
pub fn displaced_batches(tree: &Tree<'_>) -> Result<BTreeSet<u32>> {
    let number = |path: PathBuf| path.file_name()?.to_str()?.parse().ok();
    Ok(tree.children(&top(tree)?)?.into_iter().filter_map(number).collect())
}

pub fn count_displaced(tree: &Tree<'_>) -> Result<usize> {
    let mut count = 0;
    for path in tree.subtree(&top(tree)?)? {
        count += usize::from(!tree.is_directory(&path)?);
    }
    Ok(count)
}

impl Edits<'_> {
    pub fn displaced_batches(&self) -> Result<BTreeSet<u32>> {
        displaced_batches(&self.builder.tree)
    }

    pub fn remove_displaced(&mut self, batch: u32) -> Result<()> {
        self.remove_tree(batch_directory(&self.builder.tree, batch)?)
    }
}

/// Whether a replaced entry needs no backup: it is saved elsewhere, or the old config wrote it.
fn is_expendable(
    builder: &Builder<'_>,
    old: &Desired,
    written: &HashMap<&Path, &EntryKind>,
    operation: &Operation,
    before: &FsEntry,
) -> Result<bool> {
    let Operation { path, after, .. } = operation;
    let Some(tag) = builder.tag(path) else { return Ok(true) };
    let holds = |node: &FsEntry| {
        let differences = Difference::between(before, node, builder.tree.disk);
        differences.is_ok_and(|differences| {
            differences.iter().all(|difference| matches!(difference, Difference::Mode { .. }))
        })
    };
    let holds_kind = |kind| holds(&FsEntry::new(kind, Mode::FILE, Owner::ROOT));
    let original = builder.claims.get(path).and_then(|claim| claim.original.as_deref());
    let is_secret =
        **path == builder.pull_secret || (builder.holds_credential(path) && before.is_file());
    if is_secret || original.and_then(FsEntry::found_at) == Some(path) {
        return Ok(true);
    }
    let old_declared = builder.unmanaged.get(path).map(|tag| &*tag.declared);
    let is_as_written =
        match (old_declared.and_then(|declared| written.get(declared)), &tag.subject) {
            (Some(EntryKind::File(contents, _)), _) => {
                holds_kind(Kind::File(Some(contents.clone())))
            }
            // All but the appended text is still in the file, or is its original now.
            (Some(EntryKind::Attributes { appended: Some(_), .. }), _) => true,
            (_, Subject::Account(_) | Subject::AccountIds(_)) => true,
            (Some(EntryKind::Attributes { .. } | EntryKind::EmptyDropin), _) => {
                before.is_empty_file()
            }
            (Some(EntryKind::Link(target)), _) => holds_kind(Kind::Link(target.clone())),
            (Some(EntryKind::HardLink(target)), _) => {
                let target = builder.tree.resolve(path.with_file_name(target))?;
                builder.tree.on_disk(&target)?.is_some_and(|node| node.is_same_inode(before))
            }
            (_, Subject::SshKeys(user)) => old
                .logins
                .iter()
                .any(|login| login.user == *user && holds_kind(Kind::File(Some(login.key_file())))),
            (_, Subject::Enablement(_)) => before.link_target().is_some(),
            _ => false,
        };
    Ok(is_as_written || after.as_ref().is_some_and(holds) || original.is_some_and(holds))
}
