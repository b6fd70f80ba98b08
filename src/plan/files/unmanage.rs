//! Removes the old config from the tree, leaving the host as if it had never been managed.
//!
//! The new config is then applied to that, so the result depends on the new config alone.

use std::collections::{BTreeMap, HashMap};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::base::error::{Problem, Result};
use crate::config::{Contents, limits, sha256};
use crate::plan::accounts::keys;
use crate::plan::appends::{self, Appended};
use crate::plan::builder::Builder;
use crate::plan::current_state::CurrentState;
use crate::plan::desired::{Desired, Entry, EntryKind, Provenance, Subject, is_key_file};
use crate::plan::disk::entry::{Attributes, FsEntry, Kind, Owner};
use crate::plan::manifest::{ManagedPath, ManagedPaths};
use crate::plan::originals::is_keepable;
use crate::plan::{Options, defaults};

/// With `is_forced`, also empties a directory that has replaced a managed file.
pub fn unmanage(
    builder: &mut Builder<'_>,
    current_state: &CurrentState,
    [old, new]: [&Desired; 2],
    options: &Options,
) -> Result<()> {
    let mut held = if current_state.manifest_matches {
        managed_by_manifest(builder, current_state, old)?
    } else {
        managed_after_handover(builder, current_state, old)?
    };
    for Entry { tag, want, .. } in &old.entries {
        if let EntryKind::HardLink(_) = want {
            builder.former_hard_links.extend(builder.tree.resolve(&tag.declared));
        }
        if let Some(text) = want.appended()
            && let Ok(path) = builder.tree.resolve(&tag.declared)
            && !current_state.manifest.entries.contains_key(&*path)
        {
            held.insert((*path).into(), appended_by_ignition(builder, &path, tag, text)?);
        }
    }
    for directory in &current_state.manifest.directories {
        let moved = moved_to(builder, directory, directory)?;
        builder.made.insert(moved.unwrap_or_else(|| directory.clone()));
    }

    let partial = old.entries.iter().filter(|entry| entry.want.keeps_unset_attributes());
    let partial: HashMap<_, _> = partial.map(|entry| (&entry.tag.declared, entry)).collect();
    let wanted: HashMap<_, _> = new.entries.iter().map(|it| (&it.tag.declared, &it.want)).collect();
    let mut originals = BTreeMap::new();
    for (path, held) in
        held.into_iter().filter(|(_, held)| !current_state.cluster_files.has(&held.tag))
    {
        let entry = partial.get(&held.tag.declared).copied();
        if !reach(builder, &path, &held, [old, new], options)? {
            builder.unreachable.insert(path, held);
            continue;
        }
        let wanted = wanted.get(&held.tag.declared).copied();
        if held.keeps_contents {
            restore_attributes(builder, path, held, entry, wanted)?;
            continue;
        }
        // Contents are not kept if a rollback is undoing them, or if they are SSH keys.
        if (entry.is_some() || !options.is_rollback) && !is_key_file(&path, &held.tag) {
            builder.written.insert(path.clone());
        }
        let original = if !held.is_directory {
            let kept = builder.originals.take(&mut builder.tree, &path, &held.tag.declared)?;
            if held.follows_default && !defaults::is_default(&builder.tree, &path, kept.as_ref())? {
                defaults::of(&builder.tree, &path)?.filter(is_keepable)
            } else {
                kept
            }
        } else if let Some(original) = held.original {
            let found = builder.tree.on_disk(&path)?.filter(FsEntry::is_directory);
            let attributes = entry
                .zip(found)
                .map_or(original, |(entry, found)| taken_back(entry, original, found.attributes));
            Some(FsEntry { kind: Kind::Directory, attributes, found: None })
        } else {
            builder.originals.take_copy(&mut builder.tree, &held.tag.declared)?
        };
        let found = builder.tree.get(&path)?;
        let is_directory = found.as_ref().is_some_and(FsEntry::is_directory);
        let is_obstacle = !held.is_directory && found.is_some_and(|node| !is_keepable(&node));
        if is_obstacle && builder.tree.is_user_controlled(&path)? {
            builder.vacate(&path, &held.tag)?;
        } else if !is_directory {
            builder.tree.set(&path, None);
        } else if is_obstacle && (options.is_forced || builder.tree.children(&path)?.is_empty()) {
            remove_all(builder, &path, &held.tag)?;
        }
        match original {
            Some(node) if !held.is_directory && is_key_file(&path, &held.tag) => {
                builder.stranded.insert(path.to_path_buf(), node);
            }
            Some(node) if *path != builder.pull_secret => _ = originals.insert(path.clone(), node),
            _ => {}
        }
        builder.unmanaged.insert(path, held.tag);
    }
    remove_empty_directories(builder)?;
    for (path, original) in originals {
        put_back(builder, path, original)?;
    }
    Ok(())
}

/// Returns false if a user has replaced a parent directory of `path`, and we leave it that way.
fn reach(
    builder: &mut Builder<'_>,
    path: &Path,
    held: &ManagedPath,
    [old, new]: [&Desired; 2],
    options: &Options,
) -> Result<bool> {
    let directory = if held.is_directory { path } else { path.parent().unwrap_or(path) };
    if builder.tree.is_directory(directory)? {
        return Ok(true);
    }
    let Some(obstacle) = builder.tree.user_obstacle(directory)? else { return Ok(true) };
    let is_unchanged = || old.entries_at(&held.tag.declared).any(|entry| new.has(entry));
    let must_clear = match held.tag.subject {
        // `keys::place` handles these.
        Subject::SshKeys(_) => false,
        _ if held.is_directory => options.is_repair() && obstacle == path && is_unchanged(),
        _ => is_key_file(path, &held.tag) && !is_unchanged(),
    };
    if must_clear {
        builder.vacate(&obstacle, &held.tag)?;
    }
    Ok(must_clear)
}

/// Unmanages a file's mode, owner and appended text. A file that we created is removed if empty.
fn restore_attributes(
    builder: &mut Builder<'_>,
    path: Arc<Path>,
    held: ManagedPath,
    entry: Option<&Entry>,
    wanted: Option<&EntryKind>,
) -> Result<()> {
    if let Some(mut file) = builder.tree.on_disk(&path)?.filter(FsEntry::is_file) {
        let (disk, size) = (builder.tree.disk, file.size_on_disk());
        let mut is_empty = size == 0;
        if let Some((text, how)) =
            entry.and_then(|it| it.want.appended()).zip(held.appended.as_deref())
        {
            let [text_bytes, wanted_bytes] = [Some(text), wanted.and_then(EntryKind::appended)]
                .map(|text| text.and_then(|text| text.bytes().ok()));
            let is_all = text_bytes.as_ref().is_some_and(|text| text.len() as u64 == size);
            // Text that stays keeps its place, before any lines that others have added since.
            if text_bytes == wanted_bytes && !(is_all && held.original.is_none()) {
                builder.still_appended.insert(path.clone(), how.clone());
            } else if let Err(error) = appends::remove(&mut file, text, how, &builder.tree) {
                builder.warn(&held.tag, error);
            } else {
                is_empty |= is_all && file.bytes(disk)?.is_empty();
            }
        }
        if let Some(original) = held.original {
            let attributes = file.attributes;
            file.attributes =
                entry.map_or(original, |entry| taken_back(entry, original, attributes));
        }
        if is_empty && held.original.is_none() {
            builder.emptied.insert(path.clone(), file);
            builder.tree.set(&path, None);
        } else {
            builder.tree.set(&path, Some(file));
        }
    }
    builder.unmanaged.insert(path, held.tag);
    Ok(())
}

/// `found`, with the attributes that `entry` set restored from `original`.
fn taken_back(entry: &Entry, original: Attributes, found: Attributes) -> Attributes {
    let pick = |is_set: bool| if is_set { original } else { found };
    let has_mode = !matches!(
        entry.want,
        EntryKind::Directory { mode: None, .. } | EntryKind::Attributes { mode: None, .. }
    );
    let [user, group] = [&entry.user, &entry.group].map(|part| pick(part.is_some()).owner);
    Attributes { mode: pick(has_mode).mode, owner: Owner { uid: user.uid, gid: group.gid } }
}

/// The manifest's entries at their current paths, as a parent or a home may have moved.
fn managed_by_manifest(
    builder: &Builder<'_>,
    current_state: &CurrentState,
    old: &Desired,
) -> Result<ManagedPaths> {
    let entries = &current_state.manifest.entries;
    let locate = |(path, held): (&Arc<Path>, &ManagedPath)| {
        let in_home = keys::in_present_home(builder, &held.tag);
        let moved = moved_to(builder, path, in_home.as_deref().unwrap_or(&held.tag.declared))?;
        let moved = moved.filter(|moved| !entries.contains_key(&**moved));
        Ok((moved.map_or_else(|| builder.tree.share(path), Arc::from), held.clone()))
    };
    let mut held = entries.iter().map(locate).collect::<Result<BTreeMap<_, _>>>()?;
    // A user may have copied the key file to the path that sshd currently reads.
    for tag in keys::files_in_use(builder, old)? {
        if let Ok(path) = builder.tree.resolve(&tag.declared)
            && builder.tree.on_disk(&path)?.is_some()
        {
            held.entry(path.into()).or_insert(ManagedPath::inherited(tag));
        }
    }
    Ok(held)
}

/// Where `name` leads now, if there is something there and nothing left at `path`.
fn moved_to(builder: &Builder<'_>, path: &Path, name: &Path) -> Result<Option<PathBuf>> {
    if builder.tree.on_disk(path)?.is_some() {
        return Ok(None);
    }
    match builder.tree.resolve(name) {
        Ok(new) if builder.tree.on_disk(&new)?.is_some() && !builder.is_reserved(&new, true) => {
            Ok(Some(new))
        }
        _ => Ok(None),
    }
}

/// Infers the managed paths from the disk, when the manifest does not match the current config.
fn managed_after_handover(
    builder: &mut Builder<'_>,
    current_state: &CurrentState,
    old: &Desired,
) -> Result<ManagedPaths> {
    let mut tags = keys::inherited_files(builder, old)?;
    for entry in &old.entries {
        let is_plain = entry.tag.declared.is_absolute()
            && !entry.tag.declared.components().any(|part| part == Component::ParentDir);
        let has_record = || builder.originals.has_record(&builder.tree, &entry.tag.declared);
        let was_written = match entry.want {
            EntryKind::Directory { .. } | EntryKind::NotKept { is_whole: false } => false,
            EntryKind::Attributes { appended: Some(_), .. } => false,
            EntryKind::Attributes { .. } | EntryKind::Blank | EntryKind::Unmasked => has_record()?,
            EntryKind::EmptyDropin => {
                has_record()?
                    || builder.tree.read(&entry.tag.declared).is_ok_and(|it| it == Some(vec![]))
            }
            _ => true,
        };
        if is_plain && was_written {
            tags.push(entry.tag.clone());
        }
    }
    let mut held = BTreeMap::new();
    for tag in tags {
        // Skip a path that does not resolve: nothing of ours can be there.
        if let Some(path) = builder
            .tree
            .resolve(&tag.declared)
            .ok()
            .filter(|path| !builder.is_reserved(path, false))
        {
            held.insert(path.into(), ManagedPath::inherited(tag));
        }
    }
    for (path, entry) in &current_state.manifest.entries {
        let node = builder.tree.on_disk(path)?;
        let is_ours = match (&node, &entry.sha256) {
            _ if held.contains_key(path) => continue,
            _ if builder.originals.has_record(&builder.tree, &entry.tag.declared)? => true,
            (Some(node), _) if entry.is_directory => node.is_directory(),
            (Some(node), _) if entry.keeps_contents => node.is_file(),
            (Some(node), Some(digest)) if node.size_on_disk() <= limits::EXPANDED_BYTES as u64 => {
                node.is_file() && sha256(&node.bytes(builder.tree.disk)?) == *digest
            }
            _ => false,
        };
        if is_ours {
            held.insert(path.clone(), entry.clone());
        } else if node.is_some() && !path.starts_with("/etc") {
            let message = "was managed under another deployment or daemon, and is left as it is";
            builder.problems.push(Problem::warning(&entry.tag.source, path.display(), message));
        }
    }
    Ok(held)
}

/// A file that the OS does not have is taken to have been made for the text.
fn appended_by_ignition(
    builder: &Builder<'_>,
    path: &Path,
    tag: &Arc<Provenance>,
    text: &Contents,
) -> Result<ManagedPath> {
    let default = defaults::of(&builder.tree, path)?;
    let before = default.as_ref().map(|it| it.bytes(builder.tree.disk)).transpose()?;
    let appended =
        Appended::by_ignition(&before.unwrap_or_default(), &text.bytes().unwrap_or_default());
    Ok(ManagedPath {
        keeps_contents: true,
        appended: Some(appended.into()),
        original: default.map(|default| default.attributes),
        ..ManagedPath::inherited(tag.clone())
    })
}

fn remove_all(builder: &mut Builder<'_>, top: &Path, tag: &Provenance) -> Result<()> {
    for path in builder.tree.subtree(top)? {
        builder.tree.set(&path, None);
        builder.incidental.insert(&*path, tag.at(&path));
    }
    Ok(())
}

fn remove_empty_directories(builder: &mut Builder<'_>) -> Result<()> {
    for path in std::mem::take(&mut builder.made).into_iter().rev() {
        let Some(directory) = builder.tree.get(&path)?.filter(FsEntry::is_directory) else {
            continue;
        };
        let is_pinned =
            directory.found.is_some_and(|found| found.is_mount_point || found.is_immutable);
        if is_pinned || !builder.tree.children(&path)?.is_empty() {
            builder.made.insert(path);
        } else {
            builder.tree.set(&path, None);
            builder
                .incidental
                .insert(&*path, Provenance::new(&path, Subject::Parent, &Default::default()));
        }
    }
    Ok(())
}

fn put_back(builder: &mut Builder<'_>, path: Arc<Path>, original: FsEntry) -> Result<()> {
    let is_blocked = !original.is_directory() && builder.tree.is_directory(&path)?;
    let tag = builder.unmanaged.get(&path).cloned();
    let owner = original.attributes.owner;
    if !is_blocked && tag.is_some_and(|tag| builder.make_parents(&path, &tag, owner).is_ok()) {
        builder.tree.set(&path, Some(original));
    } else if !original.is_directory() {
        builder.stranded.insert(path.to_path_buf(), original);
    }
    Ok(())
}
