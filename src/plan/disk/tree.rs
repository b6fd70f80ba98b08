//! The host's files as they would be after some edits, none of which touches the disk.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use super::entry::{Disk, FsEntry, Kind, Owner};
use super::path_map::{PathKey, PathMap};
use crate::base::error::{Error, Result};
use crate::config::Mode;

/// The kernel's bound on links in one path.
const MAX_LINKS: usize = 40;

pub struct Tree<'d> {
    pub disk: &'d dyn Disk,
    seen: RefCell<PathMap<Option<FsEntry>>>,
    listed: RefCell<PathMap<BTreeSet<OsString>>>,
    /// A cache of resolved directories, valid until a link is edited.
    followed: RefCell<PathMap<PathBuf>>,
    /// A cache for `is_reachable_by_all`, by directory, valid until any edit.
    searchable: RefCell<PathMap<bool>>,
    edits: BTreeMap<PathKey, Option<FsEntry>>,
    /// Below these, any link may have been placed by a user.
    homes: HashSet<OsString>,
}

impl<'d> Tree<'d> {
    pub fn new(disk: &'d dyn Disk) -> Self {
        let (seen, listed, followed, searchable) = Default::default();
        Self {
            disk,
            seen,
            listed,
            followed,
            searchable,
            edits: BTreeMap::new(),
            homes: HashSet::new(),
        }
    }

    /// The disk as it is.
    pub fn unedited(&self) -> Self {
        Self { homes: self.homes.clone(), ..Self::new(self.disk) }
    }

    pub fn set_homes(&mut self, homes: Vec<PathBuf>) {
        self.homes = homes.into_iter().map(PathBuf::into_os_string).collect();
        self.followed.get_mut().clear();
    }

    /// What is on the disk at a resolved path, ignoring the edits. The result is cached.
    pub fn on_disk(&self, path: &Path) -> Result<Option<FsEntry>> {
        if let Some(node) = self.seen.borrow().get(path) {
            return Ok(node.clone());
        }
        if let Some(parent) = path.parent() {
            let above = self.on_disk(parent)?;
            if !above.as_ref().is_some_and(FsEntry::is_directory) {
                // A missing directory is noted once, and the many files that it would hold are not.
                if !self.seen.borrow().contains_key(parent) {
                    self.seen.borrow_mut().insert(parent, above);
                }
                return Ok(None);
            }
        }
        let node = self.disk.node(path)?;
        let found = node.as_ref().and_then(|node| node.found.as_ref());
        let key = found.map_or_else(|| self.share(path), |it| it.path.clone());
        self.seen.borrow_mut().insert(key, node.clone());
        Ok(node)
    }

    /// `path` without a copy, if the tree knows it already.
    pub fn share(&self, path: &Path) -> Arc<Path> {
        let edited = || self.edits.get_key_value(path.as_os_str()).map(|(key, _)| key.0.clone());
        self.seen.borrow().key(path).cloned().or_else(edited).unwrap_or_else(|| path.into())
    }

    pub fn get(&self, path: &Path) -> Result<Option<FsEntry>> {
        match self.edits.get(path.as_os_str()) {
            Some(node) => Ok(node.clone()),
            None => self.on_disk(path),
        }
    }

    /// As `get`, without adding to the cache, for a path that is looked at only once.
    pub fn peek(&self, path: &Path) -> Result<Option<FsEntry>> {
        let is_known =
            self.edits.contains_key(path.as_os_str()) || self.seen.borrow().contains_key(path);
        match path.parent().filter(|_| !is_known) {
            Some(parent) if self.on_disk(parent)?.is_some_and(|it| it.is_directory()) => {
                self.disk.node(path)
            }
            _ => self.get(path),
        }
    }

    pub fn is_directory(&self, path: &Path) -> Result<bool> {
        Ok(self.get(path)?.is_some_and(|node| node.is_directory()))
    }

    pub fn set(&mut self, path: &Path, node: Option<FsEntry>) {
        let key = self.seen.get_mut().key(path).map_or_else(|| path.into(), Arc::clone);
        let is_link =
            |node: &Option<FsEntry>| node.as_ref().is_some_and(|it| it.link_target().is_some());
        let becomes_link = is_link(&node);
        let edited = self.edits.insert(PathKey(key), node);
        if becomes_link || edited.as_ref().or(self.seen.get_mut().get(path)).is_some_and(is_link) {
            self.followed.get_mut().clear();
        }
        self.searchable.get_mut().clear();
    }

    /// For a tree with no disk behind it, in which no parent is a link.
    pub fn set_with_parents(&mut self, path: &Path, node: FsEntry) {
        for parent in path.ancestors().skip(1) {
            if self.is_directory(parent).unwrap_or_default() {
                break;
            }
            self.set(parent, Some(FsEntry::new(Kind::Directory, Mode::DIRECTORY, Owner::ROOT)));
        }
        self.set(path, Some(node));
    }

    /// From now on the disk seems to have nothing at `directory`, or below it.
    pub fn forget(&mut self, directory: &Path) {
        let seen = self.seen.get_mut();
        seen.remove_subtree(directory);
        seen.insert(directory, None);
        self.listed.get_mut().remove_subtree(directory);
        self.followed.get_mut().clear();
        self.searchable.get_mut().clear();
    }

    /// Every edit, parents before their children.
    pub fn edits(&self) -> impl Iterator<Item = (&Path, Option<&FsEntry>)> {
        self.edits.iter().map(|(path, node)| (&*path.0, node.as_ref()))
    }

    /// A directory's entries on the disk. The result is cached.
    fn names_on_disk(&self, directory: &Path) -> Result<BTreeSet<OsString>> {
        if let Some(names) = self.listed.borrow().get(directory) {
            return Ok(names.clone());
        }
        if !self.on_disk(directory)?.is_some_and(|node| node.is_directory()) {
            return Ok(BTreeSet::new());
        }
        let names = BTreeSet::from_iter(self.disk.list(directory)?);
        self.listed.borrow_mut().insert(directory, names.clone());
        Ok(names)
    }

    pub fn children(&self, directory: &Path) -> Result<Vec<PathBuf>> {
        let mut names = self.names_on_disk(directory)?;
        let prefix = directory.join("").into_os_string();
        let from = |start: &OsStr| {
            self.edits.range::<OsStr, _>((Bound::Included(start), Bound::Unbounded))
        };
        let mut edits = from(&prefix);
        while let Some((path, node)) = edits.next() {
            let Some(name) = path.0.as_os_str().as_bytes().strip_prefix(prefix.as_bytes()) else {
                break;
            };
            match name.iter().position(|byte| *byte == b'/') {
                // This passes over all that is below a child, as `0` comes next after `/`.
                Some(end) => {
                    edits =
                        from(OsStr::from_bytes(&[prefix.as_bytes(), &name[..end], b"0"].concat()))
                }
                None if name.is_empty() => {}
                None if node.is_some() => _ = names.insert(OsStr::from_bytes(name).into()),
                None => _ = names.remove(OsStr::from_bytes(name)),
            }
        }
        Ok(names.into_iter().map(|name| directory.join(name)).collect())
    }

    /// `top` and all that is below it, if it is there.
    pub fn subtree(&self, top: &Path) -> Result<Vec<PathBuf>> {
        let mut pending = Vec::from_iter(self.get(top)?.map(|_| top.to_owned()));
        let mut found = Vec::new();
        while let Some(path) = pending.pop() {
            if self.is_directory(&path)? {
                pending.extend(self.children(&path)?);
            }
            found.push(path);
        }
        Ok(found)
    }

    /// Follows the links among the parents of `path`, inside the root. Nothing need exist.
    pub fn resolve(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let path = path.as_ref();
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => Ok(self.follow_directory(parent)?.join(name)),
            _ => self.follow(path),
        }
    }

    /// As `resolve`, and follows the last component too.
    pub fn follow(&self, path: impl AsRef<Path>) -> Result<PathBuf> {
        let path = path.as_ref();
        let (mut resolved, rest) = match path.parent().zip(path.file_name()) {
            Some((parent, name)) => (self.follow_directory(parent)?, Path::new(name)),
            None => ("/".into(), path),
        };
        self.walk(&mut resolved, rest, &mut 0)?;
        Ok(resolved)
    }

    fn follow_directory(&self, path: &Path) -> Result<PathBuf> {
        if let Some(resolved) = self.followed.borrow().get(path) {
            return Ok(resolved.clone());
        }
        let mut resolved = PathBuf::from("/");
        self.walk(&mut resolved, path, &mut 0)?;
        self.followed.borrow_mut().insert(path, resolved.clone());
        Ok(resolved)
    }

    fn walk(&self, resolved: &mut PathBuf, path: &Path, links: &mut usize) -> Result<()> {
        for component in path.components() {
            match component {
                Component::RootDir => resolved.push("/"),
                Component::ParentDir => _ = resolved.pop(),
                Component::CurDir | Component::Prefix(_) => {}
                Component::Normal(name) => {
                    resolved.push(name);
                    let Some(node) = self.get(resolved)? else { continue };
                    let Some(target) = node.link_target() else { continue };
                    *links += 1;
                    if *links > MAX_LINKS {
                        return Err(Error::new(format!(
                            "too many levels of links at {}",
                            resolved.display()
                        )));
                    }
                    self.check_trust(resolved, &node)?;
                    resolved.pop();
                    self.walk(resolved, target, links)?;
                }
            }
        }
        Ok(())
    }

    /// Whether an unprivileged user may have put there whatever is at a resolved path.
    pub fn is_user_controlled(&self, path: &Path) -> Result<bool> {
        let parent = path.parent().unwrap_or(path);
        let is_users = |node: FsEntry| !self.disk.trusts(node.attributes.owner.uid);
        Ok(self.on_disk(parent)?.is_some_and(is_users)
            || parent.ancestors().any(|it| self.homes.contains(it.as_os_str())))
    }

    /// A non-directory that a user has put at `directory`, or at one of its parents.
    pub fn user_obstacle(&self, directory: &Path) -> Result<Option<PathBuf>> {
        for ancestor in Vec::from_iter(directory.ancestors()).into_iter().rev() {
            let Ok(path) = self.resolve(ancestor) else { break };
            let is_other = |node: FsEntry| node.found.is_some() && !node.is_directory();
            if self.get(&path)?.is_some_and(is_other) && self.is_user_controlled(&path)? {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    /// Whether everyone can pass through the directories above a resolved path, before the edits
    /// and after them.
    pub fn is_reachable_by_all(&self, path: &Path) -> bool {
        let Some(directory) = path.parent() else { return true };
        if let Some(known) = self.searchable.borrow().get(directory) {
            return *known;
        }
        let is_open =
            |it: Option<FsEntry>| it.is_none_or(|it| it.attributes.mode.is_world_searchable());
        let is_reachable = self.is_reachable_by_all(directory)
            && self.on_disk(directory).is_ok_and(is_open)
            && self.get(directory).is_ok_and(is_open);
        self.searchable.borrow_mut().insert(directory, is_reachable);
        is_reachable
    }

    fn check_trust(&self, path: &Path, link: &FsEntry) -> Result<()> {
        let is_planted = link.found.is_some()
            && (!self.disk.trusts(link.attributes.owner.uid) || self.is_user_controlled(path)?);
        if is_planted {
            return Err(Error::new(format!(
                "{} is a link that a user controls, so it is not followed; remove the link, or name the real path in the config",
                path.display()
            )));
        }
        Ok(())
    }

    /// The bytes of the file that `path` leads to, if it leads to one.
    pub fn read(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        let node = match self.get(&self.follow(path)?)? {
            Some(FsEntry { kind: Kind::HardLink(target), .. }) => self.get(&target)?,
            other => other,
        };
        node.filter(FsEntry::is_file)
            .map(|file| Ok(file.bytes(self.disk)?.into_owned()))
            .transpose()
    }

    /// As `read`, for formats where a stray byte in a comment must not matter.
    pub fn read_text(&self, path: impl AsRef<Path>) -> Result<Option<String>> {
        Ok(self.read(path)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }
}
