//! Builds, in memory, the file tree that a config should produce.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::appends::{self, Appended};
use super::credentials::CredentialUse;
use super::desired::{Entry, EntryKind, Provenance, Subject, is_key_file};
use super::disk::directories::{ensure_directory, ensure_private, missing_directories};
use super::disk::entry::{Attributes, FsEntry, Kind, Owner};
use super::disk::path_map::PathMap;
use super::disk::tree::Tree;
use super::disk::users::Accounts;
use super::manifest::ManagedPaths;
use super::originals::{Originals, is_keepable, is_too_large_to_copy};
use crate::base::error::{Error, Problem, Result};
use crate::base::paths;
use crate::config::Mode;

const NEW_DIRECTORY: Attributes = Attributes { mode: Mode::DIRECTORY, owner: Owner::ROOT };

pub struct Builder<'d> {
    pub tree: Tree<'d>,
    pub accounts: Accounts,
    pub originals: Originals,
    pub problems: Vec<Problem>,
    /// The paths that the new config manages.
    pub claims: PathMap<ManagedEntry>,
    /// The paths that the old config managed.
    pub unmanaged: PathMap<Arc<Provenance>>,
    /// Old paths that keep their written contents if the new config lists them without contents.
    pub written: HashSet<Arc<Path>>,
    /// The paths that the old config made hard links.
    pub former_hard_links: HashSet<PathBuf>,
    /// Old paths to which the new config appends the same text, which has been left in place.
    pub still_appended: HashMap<Arc<Path>, Appended>,
    /// Old paths that were made only for their appended text or their mode, as they are without it.
    pub emptied: HashMap<Arc<Path>, FsEntry>,
    /// Old paths that a user has made unreachable. They stay in the manifest, to unmanage later.
    pub unreachable: ManagedPaths,
    /// Users' entries that block a managed path. Each is renamed aside with its contents.
    pub vacated: BTreeMap<PathBuf, FsEntry>,
    /// Other edits to report to the administrator. An edit with no tag is to our own state.
    pub incidental: PathMap<Arc<Provenance>>,
    /// The directories that exist because we made them.
    pub made: BTreeSet<PathBuf>,
    /// Originals that cannot be restored, because something is in the way.
    pub stranded: BTreeMap<PathBuf, FsEntry>,
    /// Host files that are not saved as originals, because an older backup exists.
    pub outranked: BTreeMap<PathBuf, FsEntry>,
    /// The paths that the old config or the new one reads credentials from, or writes them to.
    pub credential_uses: HashMap<PathBuf, CredentialUse>,
    /// The units that the config enables, and that have disabled themselves.
    pub self_disabled: Vec<String>,
    /// False if we cannot chown, so that owners say nothing.
    pub can_set_owners: bool,
    pub state_dir: PathBuf,
    pub pull_secret: PathBuf,
    reserved: Vec<PathBuf>,
}

pub struct ManagedEntry {
    pub tag: Arc<Provenance>,
    /// What is restored when the path is unmanaged.
    pub original: Option<Box<FsEntry>>,
    /// Only the mode and owner are managed, and only those are restored.
    pub keeps_contents: bool,
    pub appended: Option<Box<Appended>>,
}

impl<'d> Builder<'d> {
    pub fn new(mut tree: Tree<'d>, can_set_owners: bool) -> Result<Self> {
        let accounts = read_accounts(&mut tree)?;
        let mut builder = Self {
            accounts,
            originals: Originals::locate(&tree)?,
            problems: Vec::new(),
            claims: PathMap::default(),
            unmanaged: PathMap::default(),
            written: HashSet::new(),
            former_hard_links: HashSet::new(),
            emptied: HashMap::new(),
            still_appended: HashMap::new(),
            can_set_owners,
            unreachable: BTreeMap::new(),
            vacated: BTreeMap::new(),
            incidental: PathMap::default(),
            made: BTreeSet::new(),
            stranded: BTreeMap::new(),
            outranked: BTreeMap::new(),
            credential_uses: HashMap::new(),
            self_disabled: Vec::new(),
            state_dir: tree.follow(paths::STATE_DIR)?,
            pull_secret: tree.resolve(paths::PULL_SECRET)?,
            reserved: paths::RESERVED
                .iter()
                .map(|path| tree.follow(path))
                .collect::<Result<_>>()?,
            tree,
        };
        ensure_directory(&mut builder.tree, &builder.originals.shared_dir, Mode::DIRECTORY)?;
        ensure_private(&mut builder.tree, &builder.state_dir)?;
        Ok(builder)
    }

    /// Reads the accounts again, after an edit of their files.
    pub fn read_accounts(&mut self) -> Result<()> {
        self.accounts = read_accounts(&mut self.tree)?;
        Ok(())
    }

    pub fn tag(&self, path: &Path) -> Option<&Arc<Provenance>> {
        let claimed = self.claims.get(path).map(|claim| &claim.tag);
        claimed.or_else(|| self.unmanaged.get(path)).or_else(|| self.incidental.get(path))
    }

    /// Whether the file on the disk has a credential in it.
    pub fn holds_credential(&self, path: &Path) -> bool {
        self.credential_uses.get(path) == Some(&CredentialUse::Target)
    }

    /// Whether the file has one in it before the plan, or after.
    pub fn is_credential_target(&self, path: &Path) -> bool {
        self.credential_uses.get(path).is_some_and(|it| *it != CredentialUse::Store)
    }

    pub fn refuse(&mut self, tag: &Provenance, message: impl Display) {
        self.problems.push(Problem::error(&tag.source, tag.declared.display(), message));
    }

    pub fn warn(&mut self, tag: &Provenance, message: impl Display) {
        self.problems.push(Problem::warning(&tag.source, tag.declared.display(), message));
    }

    pub fn is_reserved(&self, path: &Path, is_directory: bool) -> bool {
        self.reserved.iter().any(|reserved| paths::endangers(path, is_directory, reserved))
    }

    /// Adds an entry to the tree, or records why it cannot go there.
    pub fn place(&mut self, entry: &Entry) {
        if let Err(error) = self.try_place(entry) {
            self.refuse(&entry.tag, error);
        }
    }

    /// As `place`, but if a user's file blocks the entry and `may_leave` is true, only warns.
    pub fn place_or_leave(
        &mut self,
        entry: &Entry,
        may_leave: impl FnOnce() -> bool,
    ) -> Result<()> {
        let Err(error) = self.try_place(entry) else { return Ok(()) };
        match self.user_obstacle_to(entry)? {
            Some(obstacle) if may_leave() => self.warn_of_obstacle(&entry.tag, &obstacle),
            _ => self.refuse(&entry.tag, error),
        }
        Ok(())
    }

    /// What a user has put at an entry's path, or above it, that the entry cannot replace.
    fn user_obstacle_to(&self, Entry { tag, want, .. }: &Entry) -> Result<Option<PathBuf>> {
        let Ok(path) = self.tree.resolve(&tag.declared) else {
            return self.tree.user_obstacle(&tag.declared);
        };
        let Some(found) = self.tree.get(&path)?.filter(|node| node.found.is_some()) else {
            return self.tree.user_obstacle(&path);
        };
        let fits = match want {
            EntryKind::Directory { .. } => found.is_directory(),
            EntryKind::Attributes { appended: None, .. } => found.is_file(),
            EntryKind::Attributes { .. } => {
                found.is_file() && !appends::is_too_large(&found, &self.tree)?
            }
            _ => is_keepable(&found),
        };
        Ok((!fits && self.tree.is_user_controlled(&path)?).then_some(path))
    }

    pub fn warn_of_obstacle(&mut self, tag: &Provenance, obstacle: &Path) {
        let obstacle = obstacle.display();
        self.warn(
            tag,
            format_args!("is left alone, as a user has put something else at {obstacle}"),
        );
    }

    /// Clears a resolved path. Whatever was there is kept as a displaced file.
    pub fn vacate(&mut self, path: &Path, tag: &Provenance) -> Result<()> {
        let uncopyable = self.tree.on_disk(path)?.filter(|node| !is_keepable(node));
        if uncopyable.as_ref().is_some_and(FsEntry::is_directory) {
            self.tree.forget(path);
        }
        self.vacated.extend(uncopyable.map(|node| (path.into(), node)));
        self.tree.set(path, None);
        self.incidental.insert(path, tag.at(path));
        Ok(())
    }

    fn try_place(&mut self, entry: &Entry) -> Result<()> {
        let Entry { tag, want, user, group } = entry;
        let path = self.tree.resolve(&tag.declared)?;
        if let Some(rival) = self.claims.get(&path) {
            return match want {
                EntryKind::EmptyDropin | EntryKind::Blank | EntryKind::Unmasked => Ok(()),
                _ => Err(Error::new(format!(
                    "is the same path on this host as {} from {}; keep one of them",
                    rival.tag.declared.display(),
                    rival.tag.source
                ))),
            };
        }
        let current = self.tree.get(&path)?;
        let owner = |default| self.accounts.owner(user.as_ref(), group.as_ref(), default);
        let node = match want {
            EntryKind::File(contents, mode) => {
                Some(FsEntry::new(Kind::File(Some(contents.clone())), *mode, owner(Owner::ROOT)?))
            }
            // `secret_files` has its credentials, and places it as a `File`.
            EntryKind::Secret(..) => return Err(Error::new("its credential has not been read")),
            EntryKind::Attributes { mode, .. } => {
                return self.place_attributes(&path, entry, *mode);
            }
            // Ignition wrote it, and we have never had the bytes to check it against.
            EntryKind::NotKept { is_whole: false } if !self.unmanaged.contains_key(&path) => {
                return Ok(());
            }
            EntryKind::NotKept { .. } => {
                return Err(Error::new(
                    "is not as it was fetched, and the host has no copy; apply the config again",
                ));
            }
            EntryKind::EmptyDropin => Some(FsEntry::empty_file()),
            EntryKind::Link(target) => {
                Some(FsEntry::new(Kind::Link(target.clone()), Mode::LINK, owner(Owner::ROOT)?))
            }
            EntryKind::HardLink(target) => Some(self.hard_link(&path, target)?),
            EntryKind::Directory { mode, overwrite } => {
                // Stop treating an implicit parent as ours once someone changes its mode or owner.
                if current.as_ref().is_some_and(|node| node.attributes != NEW_DIRECTORY)
                    && self.is_shared_parent(&path)
                {
                    self.made.remove(&path);
                }
                let base = match current {
                    Some(node) if node.is_directory() && !self.made.contains(&path) => {
                        node.attributes
                    }
                    Some(node) if !node.is_directory() && !overwrite => {
                        return Err(Error::new(format!(
                            "the host has a {} here; remove it, or set overwrite: true on a directory entry",
                            node.type_name()
                        )));
                    }
                    _ => NEW_DIRECTORY,
                };
                Some(FsEntry::new(Kind::Directory, mode.unwrap_or(base.mode), owner(base.owner)?))
            }
            EntryKind::Blank => [current, self.tree.on_disk(&path)?]
                .into_iter()
                .flatten()
                .find(FsEntry::is_empty_file),
            EntryKind::Unmasked if current.as_ref().is_some_and(FsEntry::is_mask) => None,
            EntryKind::Unmasked => return Ok(()),
        };
        self.claim(&path, tag.clone(), node)
    }

    fn place_attributes(&mut self, path: &Path, entry: &Entry, mode: Option<Mode>) -> Result<()> {
        let current = self.tree.get(path)?;
        // Keep the contents that an earlier config wrote, and the original that they replaced.
        let was_written = self.written.contains(path)
            && entry.want.appended().is_none()
            && !self.holds_credential(path);
        let written = self.tree.on_disk(path)?.filter(|node| was_written && node.is_file());
        let emptied = self.emptied.remove(path).filter(|_| entry.want.appended().is_some());
        let mut file = written.or(current.clone()).or(emptied).unwrap_or_else(FsEntry::empty_file);
        if !file.is_file() {
            return Err(Error::new(format!(
                "the host has a {} here; name the file itself, or give contents.source to replace it",
                file.type_name()
            )));
        }
        let Attributes { mode: own_mode, owner } = file.attributes;
        let owner = self.accounts.owner(entry.user.as_ref(), entry.group.as_ref(), owner)?;
        file.attributes = Attributes { mode: mode.unwrap_or(own_mode), owner };
        if was_written {
            return self.claim(path, entry.tag.clone(), Some(file));
        }
        self.make_room(path, &entry.tag, Some(&file))?;
        let earlier = self.still_appended.get(path);
        let append = |text| appends::add(&mut file, text, earlier, &self.tree);
        let appended = entry.want.appended().map(append).transpose()?.map(Box::new);
        let claim = ManagedEntry {
            tag: entry.tag.clone(),
            original: current.map(Box::new),
            keeps_contents: true,
            appended,
        };
        self.tree.set(path, Some(file));
        self.claims.insert(self.tree.share(path), claim);
        Ok(())
    }

    /// Whether we made a directory only as a parent, and it also holds what is not ours.
    fn is_shared_parent(&self, path: &Path) -> bool {
        self.made.contains(path) && self.tag(path).is_none()
    }

    fn hard_link(&self, path: &Path, target: &Path) -> Result<FsEntry> {
        let directory = path.parent().unwrap_or(path);
        let mut target = self.tree.resolve(directory.join(target))?;
        let unfit = |why: &str| Err(Error::new(format!("the target of the hard link {why}")));
        match self.tree.get(&target)?.map(|node| node.kind) {
            _ if target == path => return unfit("is the link itself"),
            _ if self.is_credential_target(&target) && self.claims.contains_key(&target) => {
                return unfit("holds a credential; use a symbolic link");
            }
            Some(Kind::File(_) | Kind::Link(_)) => {}
            Some(Kind::HardLink(further)) => target = further,
            Some(_) => return unfit("is neither a file nor a link"),
            None => return unfit("does not exist"),
        }
        if !self.tree.disk.same_mount(directory, target.parent().unwrap_or(&target))? {
            return unfit("is on another mount");
        }
        Ok(FsEntry::new(Kind::HardLink(target), Mode::FILE, Owner::ROOT))
    }

    /// Starts managing a resolved path: sets it to `node`, and saves what is there as its original.
    pub fn claim(
        &mut self,
        path: &Path,
        tag: Arc<Provenance>,
        node: Option<FsEntry>,
    ) -> Result<()> {
        let wants_directory = node.as_ref().is_some_and(FsEntry::is_directory);
        let current = self.tree.get(path)?;
        self.make_room(path, &tag, node.as_ref())?;
        if wants_directory && !current.as_ref().is_some_and(FsEntry::is_directory) {
            self.made.insert(path.into());
        }
        let original = match self.claims.remove(path) {
            Some(earlier) => earlier.original,
            None => self.original_of(path, &tag, current, wants_directory)?.map(Box::new),
        };
        self.tree.set(path, node);
        // One copy does for both, which counts when there are thousands of paths.
        let tag = self.unmanaged.get(path).filter(|old| **old == tag).cloned().unwrap_or(tag);
        let claim = ManagedEntry { tag, original, keeps_contents: false, appended: None };
        self.claims.insert(self.tree.share(path), claim);
        Ok(())
    }

    /// Checks that `node` may go to a resolved path, and makes its parents.
    fn make_room(&mut self, path: &Path, tag: &Provenance, node: Option<&FsEntry>) -> Result<()> {
        let wants_directory = node.is_some_and(FsEntry::is_directory);
        if path.to_str().is_none() {
            return Err(Error::new(format!("leads to {path:?}, which is not UTF-8; rename that")));
        }
        if self.is_reserved(path, wants_directory) {
            return Err(Error::new("a config may not write the daemon's own files"));
        }
        let current = self.tree.get(path)?;
        match current.as_ref().map(|node| &node.kind) {
            Some(Kind::Special) => {
                return Err(Error::new("the host has a device, socket or pipe here"));
            }
            Some(Kind::Directory) if !wants_directory && self.unmanaged.contains_key(path) => {
                return Err(Error::new(
                    "a directory that holds other things is in the way; move it, or run `mcdctl repair`",
                ));
            }
            Some(Kind::Directory) if !wants_directory => {
                return Err(Error::new("a directory is in the way; move it away"));
            }
            _ => {}
        }
        node.map_or(Ok(()), |node| self.make_parents(path, tag, node.attributes.owner))
    }

    fn original_of(
        &mut self,
        path: &Path,
        tag: &Provenance,
        current: Option<FsEntry>,
        is_directory: bool,
    ) -> Result<Option<FsEntry>> {
        // Key files get no original, which could restore a revoked key. They are displaced instead.
        if !is_directory && is_key_file(path, tag) {
            let backup = self.originals.take_unheld(&mut self.tree, path, &tag.declared)?;
            self.stranded.extend(backup.map(|node| (path.into(), node)));
            return Ok(None);
        }
        let current = match current {
            Some(node)
                if node.found_at() == Some(path)
                    && (self.holds_credential(path)
                        || is_too_large_to_copy(&self.tree, path, &node)?) =>
            {
                None
            }
            other => other,
        };
        let kept = match self.stranded.remove(path) {
            None if !is_directory && !self.unmanaged.contains_key(path) => {
                let backup = self.originals.take_unheld(&mut self.tree, path, &tag.declared)?;
                if backup.is_some() && path != self.pull_secret {
                    self.outranked.extend(
                        current.clone().filter(is_keepable).map(|node| (path.into(), node)),
                    );
                }
                backup
            }
            stranded => stranded,
        };
        let current = current.filter(|node| !(node.is_directory() && self.made.contains(path)));
        Ok(kept.or(current).filter(|_| path != self.pull_secret))
    }

    /// Creates missing parents. Those inside the home of the entry's `owner` belong to that user.
    pub fn make_parents(&mut self, path: &Path, tag: &Provenance, owner: Owner) -> Result<()> {
        for parent in missing_directories(&self.tree, path.parent().unwrap_or(path))? {
            if self.is_reserved(parent, true) {
                return Err(Error::new("a config may not write the daemon's own files"));
            }
            // A parent that exists on disk keeps its attributes, unless the old config declared it.
            let existing = self
                .tree
                .on_disk(parent)?
                .filter(|node| node.is_directory() && !self.unmanaged.contains_key(parent));
            let node = match existing {
                Some(node) => node,
                None => {
                    FsEntry::new(Kind::Directory, Mode::DIRECTORY, self.parent_owner(parent, owner))
                }
            };
            self.tree.set(parent, Some(node));
            self.made.insert(parent.into());
            self.incidental.insert(parent, Provenance::new(parent, Subject::Parent, &tag.source));
        }
        // Correct the owner of new parents, which an entry with another owner may have created.
        for parent in path.ancestors().skip(1).filter(|_| owner.uid != 0) {
            let is_new = |node: &FsEntry| node.found.is_none() && node.attributes == NEW_DIRECTORY;
            if self.tree.get(parent)?.as_ref().is_some_and(is_new)
                && !self.claims.contains_key(parent)
            {
                let node = FsEntry::new(
                    Kind::Directory,
                    Mode::DIRECTORY,
                    self.parent_owner(parent, owner),
                );
                self.tree.set(parent, Some(node));
            }
        }
        Ok(())
    }

    fn parent_owner(&self, parent: &Path, Owner { uid, .. }: Owner) -> Owner {
        let accounts = self.accounts.users.iter().filter(|user| uid != 0 && user.owner.uid == uid);
        let mut residents = accounts.filter(|user| {
            let Ok(home) = self.tree.follow(&user.home) else { return false };
            // The home of a system account may be any directory, such as `/`.
            let is_own = |it: Option<FsEntry>| it.is_none_or(|it| it.attributes.owner.uid == uid);
            parent.starts_with(&home) && self.tree.get(&home).is_ok_and(is_own)
        });
        residents.next().map_or(Owner::ROOT, |user| user.owner)
    }
}

/// Also tells the tree where people's homes are.
fn read_accounts(tree: &mut Tree<'_>) -> Result<Accounts> {
    let accounts = Accounts::read(tree)?;
    let homes = accounts.people().filter_map(|user| tree.follow(&user.home).ok()).collect();
    tree.set_homes(homes);
    Ok(accounts)
}
