//! Plans for files that are no part of a config: certificates, leftovers and our own records.

use std::path::Path;

use super::builder::Builder;
use super::diff::Differ;
use super::disk::directories::{ensure_directory, ensure_private};
use super::disk::entry::{Attributes, Disk, FsEntry, Kind, Owner};
use super::disk::tree::Tree;
use super::fetched::{self, Fetched};
use super::needs::{LiveAction, LiveCommand, UnitRef};
use super::originals::take_node;
use super::{Change, Plan};
use crate::base::error::{Error, Result, refuse_on_error};
use crate::base::paths;
use crate::config::{Contents, Mode};

pub struct Edits<'d> {
    pub(super) builder: Builder<'d>,
    actions: Vec<LiveAction>,
}

impl<'d> Edits<'d> {
    /// Plans the edits that `make` requests, leaving out those that change nothing.
    pub fn plan(
        disk: &'d dyn Disk,
        is_privileged: bool,
        name: &str,
        make: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<Plan> {
        let mut edits =
            Self { builder: Builder::new(Tree::new(disk), is_privileged)?, actions: Vec::new() };
        make(&mut edits)?;
        let differ = Differ::new(&edits.builder);
        let mut plan =
            Plan { to: name.into(), operations: differ.with_state(Vec::new())?, ..Plan::default() };
        refuse_on_error(differ.obstacles(&plan.operations))?;
        plan.disruption.needs.actions = edits.actions;
        Ok(plan)
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        self.builder.tree.read(path)
    }

    /// Writes a file, following links. An existing file keeps its mode and owner.
    pub fn write(&mut self, path: impl AsRef<Path>, bytes: Vec<u8>, mode: Mode) -> Result<()> {
        let tree = &mut self.builder.tree;
        let path = tree.follow(path)?;
        let attributes = match tree.get(&path)? {
            Some(node) if node.is_file() => node.attributes,
            Some(node) => {
                return Err(Error::new(format!("{} is a {}", path.display(), node.type_name())));
            }
            None => Attributes { mode, owner: Owner::ROOT },
        };
        ensure_directory(tree, path.parent().unwrap_or(&path), Mode::DIRECTORY)?;
        let kind = Kind::File(Some(Contents::new(bytes)));
        tree.set(&path, Some(FsEntry { kind, attributes, found: None }));
        Ok(())
    }

    /// Writes a file of our own, or removes it. `name` is below the state directory.
    pub fn set_state(&mut self, name: &str, contents: Option<Contents>) -> Result<()> {
        let (tree, path) = (&mut self.builder.tree, self.builder.state_dir.join(name));
        if contents.is_some() {
            ensure_directory(tree, path.parent().unwrap_or(&path), Mode::PRIVATE_DIRECTORY)?;
        }
        tree.set(&path, contents.map(FsEntry::private_file));
        Ok(())
    }

    /// Replaces any file or link that is there.
    pub fn link(&mut self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
        self.remove(&path)?;
        let tree = &mut self.builder.tree;
        let path = tree.resolve(path)?;
        ensure_directory(tree, path.parent().unwrap_or(&path), Mode::DIRECTORY)?;
        tree.set(
            &path,
            Some(FsEntry::new(Kind::Link(target.as_ref().into()), Mode::LINK, Owner::ROOT)),
        );
        Ok(())
    }

    pub fn make_private_directory(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = self.builder.tree.follow(path)?;
        ensure_private(&mut self.builder.tree, &path)
    }

    /// Sets a file's mode to 0600, if it exists.
    pub fn make_private(&mut self, path: &str) -> Result<()> {
        let path = self.builder.tree.follow(path)?;
        if let Some(mut file) = self.builder.tree.get(&path)?.filter(FsEntry::is_file) {
            file.attributes.mode = Mode::PRIVATE_FILE;
            self.builder.tree.set(&path, Some(file));
        }
        Ok(())
    }

    /// Restores the mode bits that Ignition dropped, if they are the change's only difference.
    pub fn restore_dropped_mode(&mut self, change: &Change) {
        if let (Some(mode), Some(mut node)) = (change.dropped_mode(), change.before.clone()) {
            node.attributes.mode = mode;
            self.builder.tree.set(change.path_on_disk(), Some(node));
        }
    }

    /// Removes a file or link, if it is there, and returns it.
    pub fn remove(&mut self, path: impl AsRef<Path>) -> Result<Option<FsEntry>> {
        let path = self.builder.tree.resolve(path)?;
        take_node(&mut self.builder.tree, Some(&path))
    }

    pub(super) fn remove_tree(&mut self, top: impl AsRef<Path>) -> Result<()> {
        let tree = &mut self.builder.tree;
        for path in tree.subtree(&tree.resolve(top)?)? {
            tree.set(&path, None);
        }
        Ok(())
    }

    pub fn bytes(&self, file: &FsEntry) -> Result<Vec<u8>> {
        Ok(file.bytes(self.builder.tree.disk)?.into_owned())
    }

    pub fn rename(&mut self, from: &str, to: &str) -> Result<()> {
        if let Some(node) = self.remove(from)? {
            self.builder.tree.set(&self.builder.tree.resolve(to)?, Some(node));
        }
        Ok(())
    }

    pub fn keep_fetched(&mut self, fetched: &Fetched) -> Result<()> {
        fetched.keep(&mut self.builder.tree)
    }

    /// Removes the copies of fetched files that neither the current config needs, nor one of the
    /// `configs` below the state directory.
    pub fn remove_unused_fetched(&mut self, configs: impl Iterator<Item = String>) -> Result<()> {
        let Builder { tree, state_dir, .. } = &mut self.builder;
        let configs = configs.map(|name| state_dir.join(name));
        fetched::remove_unused(tree, configs.chain([paths::CURRENT_CONFIG.into()]))
    }

    /// Once the files are in place, restarts a unit if it is active.
    pub fn then_restart(&mut self, unit: &str) {
        let command = LiveCommand::Restart(UnitRef::system(unit));
        self.actions.push(LiveAction::if_active(command));
    }
}
