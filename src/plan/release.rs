//! Takes the old config off the tree, leaving the host as if it had never been managed.
//!
//! The new config is then laid on that, which is why the result depends on it alone.

use std::collections::{BTreeMap, HashMap};
use std::path::{Component, Path, PathBuf};

use super::desired::{Desired, Entry, Subject, Tag, Want};
use super::draft::Draft;
use super::ledger::{Baseline, Held};
use super::node::{Attributes, Kind, Node, Owner};
use super::originals::is_keepable;
use super::{defaults, keys};
use crate::config::sha256;
use crate::error::{Problem, Result};

/// With `clear_obstacles`, a directory that has taken the place of a managed file is emptied too.
pub fn release(
    draft: &mut Draft<'_>,
    baseline: &Baseline,
    old: &Desired,
    clear_obstacles: bool,
) -> Result<()> {
    let held = if baseline.in_step {
        held_in_step(draft, baseline)?
    } else {
        held_after_handover(draft, baseline, old)?
    };
    for directory in &baseline.ledger.directories {
        let moved = moved_to(draft, directory, directory)?;
        draft.made.insert(moved.unwrap_or_else(|| directory.clone()));
    }

    let directories =
        old.entries.iter().filter(|entry| matches!(entry.want, Want::Directory { .. }));
    let directories: HashMap<_, _> =
        directories.map(|entry| (&entry.tag.declared, entry)).collect();
    let mut originals = BTreeMap::new();
    for (path, held) in held.into_iter().filter(|(_, held)| !baseline.supplied.has(&held.tag)) {
        let original = if !held.is_directory {
            let kept = draft.originals.take(&mut draft.tree, &path, &held.tag.declared)?;
            if held.follows_default && !defaults::is_default(&draft.tree, &path, kept.as_ref())? {
                defaults::of(&draft.tree, &path)?.filter(is_keepable)
            } else {
                kept
            }
        } else if let Some(original) = held.original {
            let entry = directories.get(&held.tag.declared);
            let found = draft.tree.on_disk(&path)?.filter(Node::is_directory);
            let attributes = entry
                .zip(found)
                .map_or(original, |(entry, found)| taken_back(entry, original, found.attributes));
            Some(Node { kind: Kind::Directory, attributes, found: None })
        } else {
            draft.originals.take_records(&mut draft.tree, &held.tag.declared)?.0
        };
        let is_obstacle = !held.is_directory && draft.tree.is_directory(&path)?;
        if is_obstacle && (clear_obstacles || draft.tree.children(&path)?.is_empty()) {
            remove_all(draft, &path, &held.tag)?;
        } else if !draft.tree.is_directory(&path)? {
            draft.tree.set(&path, None);
        }
        originals.extend(
            original.filter(|_| path != draft.pull_secret).map(|node| (path.clone(), node)),
        );
        draft.released.insert(path, held.tag);
    }
    remove_empty_directories(draft)?;
    for (path, original) in originals {
        put_back(draft, path, original)?;
    }
    Ok(())
}

/// A directory's attributes, with those that `entry` set as they were before it.
fn taken_back(entry: &Entry, original: Attributes, found: Attributes) -> Attributes {
    let pick = |is_set: bool| if is_set { original } else { found };
    let has_mode = !matches!(entry.want, Want::Directory { mode: None, .. });
    let [user, group] = [&entry.user, &entry.group].map(|part| pick(part.is_some()).owner);
    Attributes { mode: pick(has_mode).mode, owner: Owner { uid: user.uid, gid: group.gid } }
}

/// The ledger's entries, each where it is now: a parent or a home may have been moved since.
fn held_in_step(draft: &Draft<'_>, baseline: &Baseline) -> Result<BTreeMap<PathBuf, Held>> {
    let entries = &baseline.ledger.entries;
    let locate = |(path, held): (&PathBuf, &Held)| {
        let in_home = keys::in_present_home(draft, &held.tag);
        let moved = moved_to(draft, path, in_home.as_ref().unwrap_or(&held.tag.declared))?;
        let moved = moved.filter(|moved| !entries.contains_key(moved));
        Ok((moved.unwrap_or_else(|| path.clone()), held.clone()))
    };
    entries.iter().map(locate).collect()
}

/// Where `name` leads now, if there is something there and nothing left at `path`.
fn moved_to(draft: &Draft<'_>, path: &Path, name: &Path) -> Result<Option<PathBuf>> {
    if draft.tree.on_disk(path)?.is_some() {
        return Ok(None);
    }
    match draft.tree.resolve(name) {
        Ok(new) if draft.tree.on_disk(&new)?.is_some() && !draft.is_reserved(&new, true) => {
            Ok(Some(new))
        }
        _ => Ok(None),
    }
}

/// What is ours when the ledger does not belong to the current config, so the disk must be trusted.
fn held_after_handover(
    draft: &mut Draft<'_>,
    baseline: &Baseline,
    old: &Desired,
) -> Result<BTreeMap<PathBuf, Held>> {
    let mut tags = keys::inherited_files(draft, old)?;
    for entry in &old.entries {
        let is_plain = entry.tag.declared.is_absolute()
            && !entry.tag.declared.components().any(|part| part == Component::ParentDir);
        let was_written = match entry.want {
            Want::Directory { .. } => false,
            Want::Blank | Want::Unmasked => {
                draft.originals.has_record(&draft.tree, &entry.tag.declared)?
            }
            _ => true,
        };
        if is_plain && was_written {
            tags.push(entry.tag.clone());
        }
    }
    let mut held = BTreeMap::new();
    for tag in tags {
        // A path that no longer resolves has nothing of ours at its end.
        if let Some(path) =
            draft.tree.resolve(&tag.declared).ok().filter(|path| !draft.is_reserved(path, false))
        {
            let (is_directory, follows_default) = (false, false);
            held.insert(
                path,
                Held { tag, is_directory, follows_default, original: None, sha256: None },
            );
        }
    }
    for (path, entry) in &baseline.ledger.entries {
        let node = draft.tree.on_disk(path)?;
        let is_ours = match (&node, &entry.sha256) {
            _ if held.contains_key(path) => continue,
            _ if draft.originals.has_record(&draft.tree, &entry.tag.declared)? => true,
            (Some(node), _) if entry.is_directory => node.is_directory(),
            (Some(node), Some(digest)) => {
                node.is_file() && sha256(&node.bytes(draft.tree.disk)?) == *digest
            }
            _ => false,
        };
        if is_ours {
            held.insert(path.clone(), entry.clone());
        } else if node.is_some() && !path.starts_with("/etc") {
            let message = "was managed under another deployment or daemon, and is left as it is";
            draft.problems.push(Problem::warning(&entry.tag.source, path.display(), message));
        }
    }
    Ok(held)
}

fn remove_all(draft: &mut Draft<'_>, top: &Path, tag: &Tag) -> Result<()> {
    let mut pending = vec![top.to_owned()];
    while let Some(path) = pending.pop() {
        pending.extend(draft.tree.children(&path)?);
        draft.tree.set(&path, None);
        draft.incidental.insert(path.clone(), Tag { declared: path, ..tag.clone() });
    }
    Ok(())
}

fn remove_empty_directories(draft: &mut Draft<'_>) -> Result<()> {
    for path in std::mem::take(&mut draft.made).into_iter().rev() {
        let Some(directory) = draft.tree.get(&path)?.filter(Node::is_directory) else { continue };
        let is_pinned =
            directory.found.is_some_and(|found| found.is_mount_point || found.is_immutable);
        if is_pinned || !draft.tree.children(&path)?.is_empty() {
            draft.made.insert(path);
        } else {
            draft.tree.set(&path, None);
            draft.incidental.insert(
                path.clone(),
                Tag { declared: path, subject: Subject::Parent, source: Default::default() },
            );
        }
    }
    Ok(())
}

fn put_back(draft: &mut Draft<'_>, path: PathBuf, original: Node) -> Result<()> {
    let is_blocked = !original.is_directory() && draft.tree.is_directory(&path)?;
    let tag = draft.released.get(&path).cloned();
    if !is_blocked && tag.is_some_and(|tag| draft.make_parents(&path, &tag).is_ok()) {
        draft.tree.set(&path, Some(original));
    } else if !original.is_directory() {
        draft.stranded.insert(path, original);
    }
    Ok(())
}
