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
use super::{Options, defaults, keys};
use crate::base::error::{Problem, Result};
use crate::config::{limits, sha256};

/// If it is forced, a directory that has taken the place of a managed file is emptied too.
pub fn release(
    draft: &mut Draft<'_>,
    baseline: &Baseline,
    [old, new]: [&Desired; 2],
    options: &Options,
) -> Result<()> {
    let held = if baseline.in_step {
        held_in_step(draft, baseline, old)?
    } else {
        held_after_handover(draft, baseline, old)?
    };
    for directory in &baseline.ledger.directories {
        let moved = moved_to(draft, directory, directory)?;
        draft.made.insert(moved.unwrap_or_else(|| directory.clone()));
    }

    let partial = old.entries.iter().filter(|entry| entry.want.keeps_unset_attributes());
    let partial: HashMap<_, _> = partial.map(|entry| (&entry.tag.declared, entry)).collect();
    let mut originals = BTreeMap::new();
    for (path, held) in held.into_iter().filter(|(_, held)| !baseline.supplied.has(&held.tag)) {
        let entry = partial.get(&held.tag.declared).copied();
        if !reach(draft, &path, &held, [old, new], options)? {
            draft.unreachable.insert(path, held);
            continue;
        }
        if held.keeps_contents {
            release_attributes(draft, path, held, entry)?;
            continue;
        }
        // A rollback takes back the contents that the update gave, and a key is always revoked.
        if (entry.is_some() || !options.is_retreat) && !keys::is_key_file(&path, &held.tag) {
            draft.written.insert(path.clone());
        }
        let original = if !held.is_directory {
            let kept = draft.originals.take(&mut draft.tree, &path, &held.tag.declared)?;
            if held.follows_default && !defaults::is_default(&draft.tree, &path, kept.as_ref())? {
                defaults::of(&draft.tree, &path)?.filter(is_keepable)
            } else {
                kept
            }
        } else if let Some(original) = held.original {
            let found = draft.tree.on_disk(&path)?.filter(Node::is_directory);
            let attributes = entry
                .zip(found)
                .map_or(original, |(entry, found)| taken_back(entry, original, found.attributes));
            Some(Node { kind: Kind::Directory, attributes, found: None })
        } else {
            draft.originals.take_records(&mut draft.tree, &held.tag.declared)?.0
        };
        let found = draft.tree.get(&path)?;
        let is_directory = found.as_ref().is_some_and(Node::is_directory);
        let is_obstacle = !held.is_directory && found.is_some_and(|node| !is_keepable(&node));
        if is_obstacle && draft.tree.is_user_controlled(&path)? {
            draft.vacate(&path, &held.tag)?;
        } else if !is_directory {
            draft.tree.set(&path, None);
        } else if is_obstacle && (options.is_forced || draft.tree.children(&path)?.is_empty()) {
            remove_all(draft, &path, &held.tag)?;
        }
        match original {
            Some(node) if !held.is_directory && keys::is_key_file(&path, &held.tag) => {
                draft.stranded.insert(path.clone(), node);
            }
            Some(node) if path != draft.pull_secret => _ = originals.insert(path.clone(), node),
            _ => {}
        }
        draft.released.insert(path, held.tag);
    }
    remove_empty_directories(draft)?;
    for (path, original) in originals {
        put_back(draft, path, original)?;
    }
    Ok(())
}

/// Returns false if a user has replaced a directory on the way to `path`, and that is to stay.
fn reach(
    draft: &mut Draft<'_>,
    path: &Path,
    held: &Held,
    [old, new]: [&Desired; 2],
    options: &Options,
) -> Result<bool> {
    let directory = if held.is_directory { path } else { path.parent().unwrap_or(path) };
    if draft.tree.is_directory(directory)? {
        return Ok(true);
    }
    let Some(obstacle) = draft.tree.user_obstacle(directory)? else { return Ok(true) };
    let is_unchanged = || {
        old.entries.iter().any(|entry| entry.tag.declared == held.tag.declared && new.has(entry))
    };
    let must_clear = match held.tag.subject {
        // These are seen to with the keys.
        Subject::SshKeys(_) => false,
        _ if held.is_directory => options.is_repair() && obstacle == path && is_unchanged(),
        _ => keys::is_key_file(path, &held.tag) && !is_unchanged(),
    };
    if must_clear {
        draft.vacate(&obstacle, &held.tag)?;
    }
    Ok(must_clear)
}

/// The contents stay. A file that we made goes only if it is still empty.
fn release_attributes(
    draft: &mut Draft<'_>,
    path: PathBuf,
    held: Held,
    entry: Option<&Entry>,
) -> Result<()> {
    match (draft.tree.on_disk(&path)?.filter(Node::is_file), held.original) {
        (Some(file), Some(original)) => {
            let attributes =
                entry.map_or(original, |entry| taken_back(entry, original, file.attributes));
            draft.tree.set(&path, Some(Node { attributes, ..file }));
        }
        (Some(file), None) if file.is_empty_file() => draft.tree.set(&path, None),
        _ => {}
    }
    draft.released.insert(path, held.tag);
    Ok(())
}

/// The attributes that were found, with those that `entry` set as they were before it.
fn taken_back(entry: &Entry, original: Attributes, found: Attributes) -> Attributes {
    let pick = |is_set: bool| if is_set { original } else { found };
    let has_mode =
        !matches!(entry.want, Want::Directory { mode: None, .. } | Want::Attributes { mode: None });
    let [user, group] = [&entry.user, &entry.group].map(|part| pick(part.is_some()).owner);
    Attributes { mode: pick(has_mode).mode, owner: Owner { uid: user.uid, gid: group.gid } }
}

/// The ledger's entries, each where it is now: a parent or a home may have been moved since.
fn held_in_step(
    draft: &Draft<'_>,
    baseline: &Baseline,
    old: &Desired,
) -> Result<BTreeMap<PathBuf, Held>> {
    let entries = &baseline.ledger.entries;
    let locate = |(path, held): (&PathBuf, &Held)| {
        let in_home = keys::in_present_home(draft, &held.tag);
        let moved = moved_to(draft, path, in_home.as_ref().unwrap_or(&held.tag.declared))?;
        let moved = moved.filter(|moved| !entries.contains_key(moved));
        Ok((moved.unwrap_or_else(|| path.clone()), held.clone()))
    };
    let mut held = entries.iter().map(locate).collect::<Result<BTreeMap<_, _>>>()?;
    // A user may have copied her key file to where sshd reads it now.
    for tag in keys::files_in_use(draft, old)? {
        if let Ok(path) = draft.tree.resolve(&tag.declared)
            && draft.tree.on_disk(&path)?.is_some()
        {
            held.entry(path).or_insert(Held::inherited(tag));
        }
    }
    Ok(held)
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
        let has_record = || draft.originals.has_record(&draft.tree, &entry.tag.declared);
        let was_written = match entry.want {
            Want::Directory { .. } => false,
            Want::Attributes { .. } | Want::Blank | Want::Unmasked => has_record()?,
            Want::EmptyDropin => {
                has_record()?
                    || draft.tree.read(&entry.tag.declared).is_ok_and(|it| it == Some(vec![]))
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
            held.insert(path, Held::inherited(tag));
        }
    }
    for (path, entry) in &baseline.ledger.entries {
        let node = draft.tree.on_disk(path)?;
        let is_ours = match (&node, &entry.sha256) {
            _ if held.contains_key(path) => continue,
            _ if draft.originals.has_record(&draft.tree, &entry.tag.declared)? => true,
            (Some(node), _) if entry.is_directory => node.is_directory(),
            (Some(node), _) if entry.keeps_contents => node.is_file(),
            (Some(node), Some(digest)) if node.size_on_disk() <= limits::EXPANDED_BYTES as u64 => {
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
    for path in draft.tree.subtree(top)? {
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
    let owner = original.attributes.owner;
    if !is_blocked && tag.is_some_and(|tag| draft.make_parents(&path, &tag, owner).is_ok()) {
        draft.tree.set(&path, Some(original));
    } else if !original.is_directory() {
        draft.stranded.insert(path, original);
    }
    Ok(())
}
