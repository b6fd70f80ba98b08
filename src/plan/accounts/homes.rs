//! Home directories. They are made and change hands, but are not managed, and are never deleted.

use std::path::Path;

use super::defaults::Defaults;
use crate::base::error::{Error, Result, Source};
use crate::config::ignition::User;
use crate::config::{Mode, limits};
use crate::plan::builder::Builder;
use crate::plan::desired::{Provenance, Subject};
use crate::plan::disk::entry::{Attributes, FsEntry, Kind, Owner};
use crate::plan::disk::tree::Tree;

fn put(builder: &mut Builder<'_>, user: &str, source: &Source, path: &Path, node: FsEntry) {
    let subject = Subject::Account(format!("home of {user}"));
    builder.tree.set(path, Some(node));
    builder.incidental.insert(path, Provenance::new(path, subject, source));
}

fn find(tree: &Tree<'_>, home: &Path) -> Option<(std::path::PathBuf, FsEntry)> {
    let path = tree.follow(home).ok().filter(|_| home.is_absolute())?;
    let directory = tree.get(&path).ok()?.filter(FsEntry::is_directory)?;
    Some((path, directory))
}

pub fn owner_of(tree: &Tree<'_>, home: &Path) -> Option<Owner> {
    Some(find(tree, home)?.1.attributes.owner)
}

/// Makes a home, with a copy of the skeleton.
pub fn create(
    builder: &mut Builder<'_>,
    User { name, origin, .. }: &User,
    home: &Path,
    owner: Owner,
    defaults: &Defaults,
) -> Result<()> {
    let path = builder.tree.follow(home)?;
    if builder.tree.get(&path)?.is_some() {
        return Err(Error::new(format!(
            "{} is not a directory, and cannot be a home",
            home.display()
        )));
    }
    let tag = Provenance::new(home, Subject::Parent, &origin.0);
    builder.make_parents(&path, &tag, Owner::ROOT)?;
    put(
        builder,
        name,
        &origin.0,
        &path,
        FsEntry::new(Kind::Directory, defaults.home_mode(), owner),
    );
    let skeleton = builder.tree.follow(defaults.text("SKEL", "/etc/skel"))?;
    for original in builder.tree.subtree(&skeleton)?.into_iter().skip(1) {
        let (Some(mut node), Ok(relative)) =
            (builder.tree.get(&original)?, original.strip_prefix(&skeleton))
        else {
            continue;
        };
        node.attributes.owner = owner;
        match node.kind {
            Kind::File(_) => {}
            Kind::Directory | Kind::Link(_) => node.found = None,
            _ => continue,
        }
        put(builder, name, &origin.0, &path.join(relative), node);
    }
    Ok(())
}

/// Gives a removed user's home to root, so that whoever gets the UID by hand cannot enter it.
/// Returns its mode and owner.
pub fn take_away(
    builder: &mut Builder<'_>,
    user: &str,
    home: &Path,
    owner: Owner,
) -> Result<Option<Attributes>> {
    let own = find(&builder.tree, home).filter(|(_, it)| it.attributes.owner.uid == owner.uid);
    let Some((path, directory)) = own else { return Ok(None) };
    let attributes = Attributes { mode: Mode::PRIVATE_DIRECTORY, owner: Owner::ROOT };
    put(builder, user, &Source::default(), &path, FsEntry { attributes, ..directory.clone() });
    Ok(Some(directory.attributes))
}

pub fn give_back(
    builder: &mut Builder<'_>,
    user: &str,
    home: &Path,
    attributes: Attributes,
) -> Result<()> {
    let taken = Attributes { mode: Mode::PRIVATE_DIRECTORY, owner: Owner::ROOT };
    if let Some((path, directory)) = find(&builder.tree, home).filter(|it| it.1.attributes == taken)
    {
        put(builder, user, &Source::default(), &path, FsEntry { attributes, ..directory });
    }
    Ok(())
}

/// As `usermod` does, gives a user's own files in the home their new UID and GID.
pub fn change_owner(
    builder: &mut Builder<'_>,
    user: &str,
    home: &Path,
    [from, to]: [Owner; 2],
) -> Result<()> {
    let own = find(&builder.tree, home).filter(|(_, it)| it.attributes.owner.uid == from.uid);
    let mut pending = Vec::from_iter(own.filter(|_| from != to && from.uid != 0).map(|it| it.0));
    let mut count = 0;
    while let Some(path) = pending.pop() {
        count += 1;
        if count + pending.len() > limits::ENTRIES {
            return Err(Error::new(format!(
                "{} has over {} files; change the ID with usermod(8) first",
                home.display(),
                limits::ENTRIES
            )));
        }
        let Some(mut node) = builder.tree.get(&path)? else { continue };
        if node.is_directory() {
            pending.extend(builder.tree.children(&path)?);
        }
        let Owner { uid, gid } = node.attributes.owner;
        if uid == from.uid && !matches!(node.kind, Kind::Special) {
            let gid = if gid == from.gid { to.gid } else { gid };
            node.attributes.owner = Owner { uid: to.uid, gid };
            put(builder, user, &Source::default(), &path, node);
        }
    }
    Ok(())
}
