//! Compares the builder's finished tree with the disk.

use std::cell::{LazyCell, OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::Path;

use super::builder::Builder;
use super::change::{Action, Change, Difference, Operation};
use super::desired::{Provenance, Subject};
use super::disk::entry::{FsEntry, Kind, Mislabelled};
use super::disk::path_map::PathMap;
use super::disk::tree::Tree;
use super::units::{DropinNames, is_empty_dropin};
use crate::base::error::{Error, Problem, Result, Source};

pub struct Differ<'a, 'd> {
    builder: &'a Builder<'d>,
    /// How each target of hard links differs.
    targets: RefCell<PathMap<Vec<Difference>>>,
    /// None if they cannot be read.
    dropins: OnceCell<Option<DropinNames>>,
}

impl<'a, 'd> Differ<'a, 'd> {
    pub fn new(builder: &'a Builder<'d>) -> Self {
        Self { builder, targets: RefCell::default(), dropins: OnceCell::new() }
    }

    /// The changes to report to the administrator, and the operation behind each.
    pub fn changes(&self, problems: &mut Vec<Problem>) -> (Vec<Change>, Vec<Operation>) {
        let (mut found, mut unchanged) = (Vec::new(), Vec::new());
        for (path, after) in self.builder.tree.edits() {
            let Some(tag) = self.builder.tag(path) else { continue };
            match self.compare(path, after) {
                Ok(None) => unchanged.extend(after.map(|node| (path, node))),
                Ok(Some(difference)) => found.push(difference),
                Err(error) => {
                    problems.push(Problem::error(&tag.source, tag.declared.display(), error))
                }
            }
        }
        match self.with_wrong_xattrs(&unchanged) {
            Ok(replacements) => found.extend(replacements),
            Err(error) => {
                problems.push(Problem::error(&Source::default(), "extended attributes", error))
            }
        }
        self.separate_shared_inodes(found.iter_mut().map(|(operation, _)| operation));
        found.sort_unstable_by(|(a, _), (b, _)| a.path.as_os_str().cmp(b.path.as_os_str()));
        let describe = |(operation, differences): (Operation, _)| {
            let tag = self.builder.tag(&operation.path)?;
            Some((self.describe(tag, operation.clone(), differences), operation))
        };
        found.into_iter().filter_map(describe).unzip()
    }

    /// A file that keeps its contents gets a new mode or owner in place. If it shares its inode with
    /// another managed file, which would change too, it becomes a copy of that one instead.
    fn separate_shared_inodes<'o>(&self, operations: impl Iterator<Item = &'o mut Operation>) {
        let tree = &self.builder.tree;
        let by_inode = LazyCell::new(|| {
            let mut by_inode = HashMap::<_, Vec<_>>::new();
            for (path, _) in tree.edits().filter(|(_, after)| after.is_some_and(FsEntry::is_file)) {
                if let Ok(Some(FsEntry { found: Some(found), .. })) = tree.on_disk(path) {
                    by_inode.entry(found.identity).or_default().push(found);
                }
            }
            by_inode
        });
        for Operation { path, after, .. } in operations {
            if let Some(FsEntry { kind: Kind::File(None), found: Some(found), .. }) = after
                && found.path == *path
                && let Some(names) = by_inode.get(&found.identity)
                && let Some(other) = names.iter().find(|it| it.path != *path)
            {
                *found = other.clone();
            }
        }
    }

    /// Rewrites entries with a wrong SELinux label, or added ACLs or capabilities, to reset those.
    fn with_wrong_xattrs(
        &self,
        nodes: &[(&Path, &FsEntry)],
    ) -> Result<Vec<(Operation, Vec<Difference>)>> {
        // A hard link has the attributes of its target, and must follow that to its new inode.
        fn inode<'p>((path, node): &(&'p Path, &'p FsEntry)) -> &'p Path {
            if let Kind::HardLink(target) = &node.kind { target } else { path }
        }
        let tree = &self.builder.tree;
        let own = nodes.iter().filter(|it| inode(it) == it.0).map(|(path, _)| *path);
        let mut wrong = HashMap::<_, Vec<_>>::new();
        for Mislabelled { path, found, wanted } in tree.disk.mislabelled(&Vec::from_iter(own))? {
            wrong.entry(path).or_default().push(Difference::Label { from: found, to: wanted });
        }
        for (path, node) in nodes {
            let is_from_config = node.is_file() && node.found.is_none();
            if is_from_config && tree.disk.has_added_rights(path)? {
                wrong.entry(path.into()).or_default().push(Difference::Xattrs);
            }
        }
        let mut found = Vec::new();
        for entry @ (path, node) in nodes {
            let Some(differences) = wrong.get(inode(entry)) else { continue };
            let (before, after) = (tree.on_disk(path)?, Some((*node).clone()));
            found.push((Operation { path: tree.share(path), before, after }, differences.clone()));
        }
        Ok(found)
    }

    /// Adds the edits to our own records, and sorts parents before their children.
    pub fn with_state(&self, mut operations: Vec<Operation>) -> Result<Vec<Operation>> {
        let untagged =
            self.builder.tree.edits().filter(|(path, _)| self.builder.tag(path).is_none());
        for (path, after) in untagged {
            operations.extend(self.compare(path, after)?.map(|(operation, _)| operation));
        }
        operations.sort_unstable_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        Ok(operations)
    }

    fn describe(
        &self,
        tag: &Provenance,
        operation: Operation,
        differences: Vec<Difference>,
    ) -> Change {
        let is_unmanaged = self.builder.unmanaged.contains_key(&operation.path)
            && !self.builder.claims.contains_key(&operation.path);
        let tree = &self.builder.tree;
        let is_reachable_by_all = tree.is_reachable_by_all(&operation.path);
        let dropins = || self.dropins.get_or_init(|| DropinNames::scan(tree).ok()).as_ref();
        let is_idle_dropin = matches!(tag.subject, Subject::Unit(_))
            && is_empty_dropin(&operation)
            && dropins().is_some_and(|names| !names.has(&operation.path));
        let mut change = Change {
            is_reachable_by_all,
            is_idle_dropin,
            credential_use: self.builder.credential_uses.get(&*operation.path).copied(),
            ..Change::new(tag, operation, differences)
        };
        if is_unmanaged && change.after.is_some() {
            change.action = Action::Restore;
        }
        change
    }

    fn compare(
        &self,
        path: &Path,
        after: Option<&FsEntry>,
    ) -> Result<Option<(Operation, Vec<Difference>)>> {
        let before = match self.builder.vacated.get(path) {
            // A new directory takes the place of the one that is renamed.
            Some(old) if old.is_directory() && after.is_some_and(FsEntry::is_directory) => None,
            Some(old) => Some(old.clone()),
            None => self.builder.tree.on_disk(path)?,
        };
        let mut differences = match (&before, after) {
            (Some(before), Some(after)) => self.differences(before, after)?,
            _ => Vec::new(),
        };
        // Even if its bytes are right, it must stop sharing them with its target.
        if differences.is_empty()
            && before.is_some()
            && after.is_some_and(|it| it.is_file() && it.found_at() != Some(path))
            && self.builder.former_hard_links.contains(path)
        {
            differences.push(Difference::Type { from: "hard link", to: "file" });
        }
        let is_right = before.is_some() == after.is_some() && differences.is_empty();
        if is_right {
            return Ok(None);
        }
        let path = self.builder.tree.share(path);
        Ok(Some((Operation { path, before, after: after.cloned() }, differences)))
    }

    fn differences(&self, before: &FsEntry, after: &FsEntry) -> Result<Vec<Difference>> {
        let tree = &self.builder.tree;
        if let Kind::HardLink(target) = &after.kind
            && tree.on_disk(target)?.is_some_and(|node| node.is_same_inode(before))
        {
            // The hard link is correct unless its target is being replaced.
            return self.differences_of_target(target);
        }
        let mut differences = Difference::between(before, after, tree.disk)?;
        if matches!(differences[..], [Difference::Type { .. }]) {
            return Ok(differences);
        }
        let [from, to] = [before, after].map(|node| node.attributes.owner);
        if self.builder.can_set_owners && from != to {
            differences.push(Difference::Owner { from: from.to_string(), to: to.to_string() });
        }
        if let (Some(here), Some(there)) = (before.found_at(), after.found_at())
            && differences.is_empty()
            && here != there
            && !tree.disk.same_xattrs(here, there)?
        {
            differences.push(Difference::Xattrs);
        }
        Ok(differences)
    }

    fn differences_of_target(&self, target: &Path) -> Result<Vec<Difference>> {
        if let Some(known) = self.targets.borrow().get(target) {
            return Ok(known.clone());
        }
        let replacement = self.compare(target, self.builder.tree.get(target)?.as_ref())?;
        let differences = replacement.map(|(_, differences)| differences).unwrap_or_default();
        self.targets.borrow_mut().insert(target, differences.clone());
        Ok(differences)
    }

    /// Finds the operations that the filesystem would not allow.
    pub fn obstacles(&self, operations: &[Operation]) -> Vec<Problem> {
        let mut verdicts = HashMap::new();
        let mut reported = HashSet::new();
        let mut problems = Vec::new();
        // In reverse, so that an error is reported for an entry before the parents created for it.
        for operation in operations.iter().rev() {
            let Err(error) = check_allowed(&self.builder.tree, operation, &mut verdicts) else {
                continue;
            };
            let tag = self.builder.tag(&operation.path);
            let is_new = reported.insert(error.to_string());
            if is_new || tag.is_some_and(|tag| tag.subject != Subject::Parent) {
                let source = tag.map(|tag| tag.source.clone()).unwrap_or_default();
                problems.push(Problem::error(
                    &source,
                    tag.map_or(&operation.path, |tag| &tag.declared).display(),
                    error,
                ));
            }
        }
        problems.reverse();
        problems
    }
}

fn check_allowed<'o>(
    tree: &Tree<'_>,
    operation: &'o Operation,
    verdicts: &mut HashMap<&'o OsStr, Option<String>>,
) -> Result<()> {
    let Operation { path, before, after } = operation;
    if path.to_str().is_none() {
        return Err(Error::new(format!("{path:?} is not UTF-8; rename or remove it")));
    }
    let keeps_directory =
        [before, after].iter().all(|node| node.as_ref().is_some_and(FsEntry::is_directory));
    let found = before.as_ref().and_then(|node| node.found.as_deref());
    let is_mount_point = found.is_some_and(|found| found.is_mount_point);
    if found.is_some_and(|found| found.is_immutable) {
        return Err(Error::new("is immutable or append-only; see lsattr(1)"));
    }
    if is_mount_point && !keeps_directory {
        return Err(Error::new("is a mount point"));
    }
    let directory = if is_mount_point { Some(&**path) } else { path.parent() };
    why_unwritable(tree, directory, verdicts)?.map_or(Ok(()), |message| Err(Error::new(message)))
}

/// Why nothing can be made in a directory or, if it does not exist yet, in the nearest that does.
fn why_unwritable<'o>(
    tree: &Tree<'_>,
    directory: Option<&'o Path>,
    verdicts: &mut HashMap<&'o OsStr, Option<String>>,
) -> Result<Option<String>> {
    let Some(directory) = directory else { return Ok(None) };
    if let Some(known) = verdicts.get(directory.as_os_str()) {
        return Ok(known.clone());
    }
    let verdict = match tree.on_disk(directory)?.is_some_and(|node| node.is_directory()) {
        true => tree.disk.check_writable(directory).err().map(|error| error.to_string()),
        false => why_unwritable(tree, directory.parent(), verdicts)?,
    };
    verdicts.insert(directory.as_os_str(), verdict.clone());
    Ok(verdict)
}
