//! The tree that a config leads to, while it is being worked out.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Display;
use std::path::{Path, PathBuf};

use super::accounts::Accounts;
use super::desired::{Entry, Subject, Tag, Want};
use super::node::{Attributes, Kind, Node, Owner};
use super::originals::{Originals, is_keepable};
use super::tree::Tree;
use crate::config::Mode;
use crate::error::{Error, Problem, Result};
use crate::paths;

const NEW_DIRECTORY: Attributes = Attributes { mode: Mode::DIRECTORY, owner: Owner::ROOT };

pub struct Draft<'d> {
    pub tree: Tree<'d>,
    pub accounts: Accounts,
    pub originals: Originals,
    pub problems: Vec<Problem>,
    /// The paths that the new config manages.
    pub claims: HashMap<PathBuf, Claim>,
    /// The paths that the old config managed.
    pub released: HashMap<PathBuf, Tag>,
    /// Other edits that the administrator should hear of. Any edit with no tag is bookkeeping.
    pub incidental: HashMap<PathBuf, Tag>,
    /// The directories that exist because we made them.
    pub made: BTreeSet<PathBuf>,
    /// Originals that something stands in the way of.
    pub stranded: BTreeMap<PathBuf, Node>,
    /// The host's files that would have become originals, had there been no older backup.
    pub outranked: BTreeMap<PathBuf, Node>,
    pub state_dir: PathBuf,
    pub pull_secret: PathBuf,
    reserved: Vec<PathBuf>,
}

pub struct Claim {
    pub tag: Tag,
    /// What comes back when the config lets go.
    pub original: Option<Node>,
}

impl<'d> Draft<'d> {
    pub fn new(mut tree: Tree<'d>) -> Result<Self> {
        let accounts = Accounts::read(&tree)?;
        let homes = accounts.people().filter_map(|user| tree.follow(&user.home).ok()).collect();
        tree.set_homes(homes);
        let mut draft = Self {
            accounts,
            originals: Originals::locate(&tree)?,
            problems: Vec::new(),
            claims: HashMap::new(),
            released: HashMap::new(),
            incidental: HashMap::new(),
            made: BTreeSet::new(),
            stranded: BTreeMap::new(),
            outranked: BTreeMap::new(),
            state_dir: tree.follow(paths::STATE_DIR)?,
            pull_secret: tree.resolve(paths::PULL_SECRET)?,
            reserved: paths::RESERVED
                .iter()
                .map(|path| tree.follow(path))
                .collect::<Result<_>>()?,
            tree,
        };
        ensure_directory(&mut draft.tree, &draft.originals.shared_dir, Mode::DIRECTORY)?;
        ensure_private(&mut draft.tree, &draft.state_dir)?;
        Ok(draft)
    }

    pub fn tag(&self, path: &Path) -> Option<&Tag> {
        let claimed = self.claims.get(path).map(|claim| &claim.tag);
        claimed.or_else(|| self.released.get(path)).or_else(|| self.incidental.get(path))
    }

    pub fn refuse(&mut self, tag: &Tag, message: impl Display) {
        self.problems.push(Problem::error(&tag.source, tag.declared.display(), message));
    }

    pub fn warn(&mut self, tag: &Tag, message: impl Display) {
        self.problems.push(Problem::warning(&tag.source, tag.declared.display(), message));
    }

    pub fn is_reserved(&self, path: &Path, is_directory: bool) -> bool {
        self.reserved.iter().any(|reserved| paths::endangers(path, is_directory, reserved))
    }

    /// Lays an entry on the tree, or records why it cannot go there.
    pub fn place(&mut self, entry: &Entry) {
        if let Err(error) = self.try_place(entry) {
            self.refuse(&entry.tag, error);
        }
    }

    fn try_place(&mut self, Entry { tag, want, user, group }: &Entry) -> Result<()> {
        let path = self.tree.resolve(&tag.declared)?;
        if let Some(rival) = self.claims.get(&path) {
            return match want {
                Want::Blank | Want::Unmasked => Ok(()),
                _ => Err(Error::new(format!(
                    "is the same path on this host as {} from {}",
                    rival.tag.declared.display(),
                    rival.tag.source
                ))),
            };
        }
        let current = self.tree.get(&path)?;
        let owner = |default| self.accounts.owner(user.as_ref(), group.as_ref(), default);
        let node = match want {
            Want::File(contents, mode) => {
                Some(Node::new(Kind::File(Some(contents.clone())), *mode, owner(Owner::ROOT)?))
            }
            Want::Link(target) => {
                Some(Node::new(Kind::Link(target.clone()), Mode::LINK, owner(Owner::ROOT)?))
            }
            Want::HardLink(target) => Some(self.hard_link(&path, target)?),
            Want::Directory { mode, overwrite } => {
                // A mere parent whose mode or owner somebody has changed is theirs from now on.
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
                Some(Node::new(Kind::Directory, mode.unwrap_or(base.mode), owner(base.owner)?))
            }
            Want::Blank => {
                [current, self.tree.on_disk(&path)?].into_iter().flatten().find(Node::is_empty_file)
            }
            Want::Unmasked if current.as_ref().is_some_and(Node::is_mask) => None,
            Want::Unmasked => return Ok(()),
        };
        self.claim(&path, tag.clone(), node)
    }

    /// Whether we made a directory only as a parent, and it also holds what is not ours.
    fn is_shared_parent(&self, path: &Path) -> bool {
        self.made.contains(path) && self.tag(path).is_none()
    }

    fn hard_link(&self, path: &Path, target: &Path) -> Result<Node> {
        let directory = path.parent().unwrap_or(path);
        let mut target = self.tree.resolve(directory.join(target))?;
        let unfit = |why: &str| Err(Error::new(format!("the target of the hard link {why}")));
        match self.tree.get(&target)?.map(|node| node.kind) {
            _ if target == path => return unfit("is the link itself"),
            Some(Kind::File(_)) => {}
            Some(Kind::HardLink(further)) => target = further,
            Some(_) => return unfit("is not a file"),
            None => return unfit("does not exist"),
        }
        if !self.tree.disk.same_mount(directory, target.parent().unwrap_or(&target))? {
            return unfit("is on another mount");
        }
        Ok(Node::new(Kind::HardLink(target), Mode::FILE, Owner::ROOT))
    }

    /// Takes charge of a resolved path: it is to hold `node`, and what it holds is its original.
    pub fn claim(&mut self, path: &Path, tag: Tag, node: Option<Node>) -> Result<()> {
        let wants_directory = node.as_ref().is_some_and(Node::is_directory);
        if self.is_reserved(path, wants_directory) {
            return Err(Error::new("a config may not write the daemon's own files"));
        }
        let current = self.tree.get(path)?;
        match current.as_ref().map(|node| &node.kind) {
            Some(Kind::Special) => {
                return Err(Error::new("the host has a device, socket or pipe here"));
            }
            Some(Kind::Directory) if !wants_directory && self.released.contains_key(path) => {
                return Err(Error::new(
                    "a directory that holds other things is in the way; move it, or run `mcdctl repair`",
                ));
            }
            Some(Kind::Directory) if !wants_directory => {
                return Err(Error::new("a directory is in the way"));
            }
            _ => {}
        }
        if node.is_some() {
            self.make_parents(path, &tag)?;
        }
        if wants_directory && !current.as_ref().is_some_and(Node::is_directory) {
            self.made.insert(path.into());
        }
        let original = match self.claims.remove(path) {
            Some(earlier) => earlier.original,
            None => self.original_of(path, &tag, current, wants_directory)?,
        };
        self.claims.insert(path.into(), Claim { tag, original });
        self.tree.set(path, node);
        Ok(())
    }

    fn original_of(
        &mut self,
        path: &Path,
        tag: &Tag,
        current: Option<Node>,
        is_directory: bool,
    ) -> Result<Option<Node>> {
        let kept = match self.stranded.remove(path) {
            None if !is_directory && !self.released.contains_key(path) => {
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

    pub fn make_parents(&mut self, path: &Path, tag: &Tag) -> Result<()> {
        for parent in missing_directories(&self.tree, path.parent().unwrap_or(path))? {
            if self.is_reserved(parent, true) {
                return Err(Error::new("a config may not write the daemon's own files"));
            }
            // One that the old config needed too stays as it is, unless that config declared it.
            let existing = self
                .tree
                .on_disk(parent)?
                .filter(|node| node.is_directory() && !self.released.contains_key(parent));
            let node = existing.unwrap_or(Node {
                kind: Kind::Directory,
                attributes: NEW_DIRECTORY,
                found: None,
            });
            self.tree.set(parent, Some(node));
            self.made.insert(parent.into());
            self.incidental.insert(
                parent.into(),
                Tag {
                    declared: parent.into(),
                    subject: Subject::Parent,
                    source: tag.source.clone(),
                },
            );
        }
        Ok(())
    }
}

/// `directory` and those above it that do not exist, outermost first.
pub fn missing_directories<'p>(tree: &Tree<'_>, directory: &'p Path) -> Result<Vec<&'p Path>> {
    let mut missing = Vec::new();
    for ancestor in directory.ancestors() {
        match tree.get(ancestor)? {
            None => missing.insert(0, ancestor),
            Some(node) if node.is_directory() => break,
            Some(node) => {
                return Err(Error::new(format!(
                    "{} is a {}, not a directory",
                    ancestor.display(),
                    node.type_name()
                )));
            }
        }
    }
    Ok(missing)
}

/// Makes a directory for our own records.
pub fn ensure_directory(tree: &mut Tree<'_>, directory: &Path, mode: Mode) -> Result<()> {
    for path in missing_directories(tree, directory)? {
        let existing = tree.on_disk(path)?.filter(Node::is_directory);
        tree.set(path, existing.or_else(|| Some(Node::new(Kind::Directory, mode, Owner::ROOT))));
    }
    Ok(())
}

/// As `ensure_directory`, and closes it to everyone but its owner.
pub fn ensure_private(tree: &mut Tree<'_>, directory: &Path) -> Result<()> {
    ensure_directory(tree, directory, Mode::DIRECTORY)?;
    tree.set(directory, Some(Node::new(Kind::Directory, Mode::PRIVATE_DIRECTORY, Owner::ROOT)));
    Ok(())
}
