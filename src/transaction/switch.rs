//! Applies a journal's steps, and reverts them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, RenameFlags};
use rustix::io::Errno;

use super::journal::{Journal, Move, Step, new_name, old_name};
use super::stage::Stages;
use crate::base::error::{Context, Result};
use crate::host::{Host, files};
use crate::sys::durable::Batch;
use crate::sys::optional;

pub struct Switch<'a> {
    pub host: &'a Host,
    pub journal: &'a Journal,
    pub stages: &'a Stages<'a>,
}

impl Switch<'_> {
    pub fn forward(&self) -> Result<()> {
        for (number, step) in
            self.journal.steps.iter().enumerate().filter(|it| it.1.parent_step.is_none())
        {
            let Some(stage) = self.stages.of(step) else { continue };
            let verb = if step.action == Move::Remove { "removing" } else { "writing" };
            self.take(number, step, stage.file)
                .context(|| format!("{verb} {}", step.path.display()))?;
        }
        Ok(())
    }

    /// Reverts the steps. Safe after an interruption at any point of `forward` or `backward`.
    pub fn backward(&self) -> Result<()> {
        for (number, step) in self.journal.steps.iter().enumerate().rev() {
            let Some(stage) = self.stages.of(step) else { continue };
            // If someone has removed the directory since, there is nothing to restore.
            optional(self.take_back(number, step, stage.file))
                .context(|| format!("restoring {}", step.path.display()))?;
        }
        Ok(())
    }

    /// Makes the `chosen` steps durable, whichever way they went and whichever process took them.
    pub fn sync(&self, chosen: fn(&&Step) -> bool) -> Result<()> {
        let touched =
            self.journal.steps.iter().filter(chosen).filter_map(|step| match step.action {
                Move::Attributes { .. } => Some(&*step.path),
                _ => step.path.parent(),
            });
        let directories: BTreeSet<_> = touched.map(Path::as_os_str).collect();
        let batch = Batch::of_about(directories.len());
        for directory in directories.into_iter().map(Path::new) {
            batch.extend(
                optional(self.host.root.open_file_or_directory(directory))
                    .context(|| format!("opening {}", directory.display()))?,
            );
        }
        self.stages.sync_with(batch)
    }

    fn take(
        &self,
        number: usize,
        Step { path, action, from, .. }: &Step,
        stage: &File,
    ) -> io::Result<()> {
        match action {
            Move::Add => self.move_in(stage, &new_name(number), path, RenameFlags::NOREPLACE),
            Move::Replace => self.move_in(stage, &new_name(number), path, RenameFlags::empty()),
            Move::Remove => optional(self.move_out(path, stage, &old_name(number))).map(drop),
            Move::Rename => self.rename(from.as_deref().unwrap_or(path), path),
            Move::Attributes { to, .. } => files::set_attributes(self.host, path, *to),
        }
    }

    fn take_back(
        &self,
        number: usize,
        Step { path, action, parent_step, from, .. }: &Step,
        stage: &File,
    ) -> io::Result<()> {
        let (new, old) = (new_name(number), old_name(number));
        let holds = |name: &str| {
            optional(fs::statat(stage, name, AtFlags::SYMLINK_NOFOLLOW))
                .map(|found| found.is_some())
        };
        // If its parent is still staged, the step never happened, and the path is not ours.
        if parent_step.map_or(Ok(false), |parent_step| holds(&new_name(parent_step)))? {
            return Ok(());
        }
        match action {
            Move::Add if !holds(&new)? => self.move_out(path, stage, &new),
            Move::Replace | Move::Remove if holds(&old)? && !holds(&new)? => {
                self.move_in(stage, &old, path, RenameFlags::empty())
            }
            // If the old name exists, the rename never happened, or is not safe to undo.
            Move::Rename => match from {
                Some(from) if optional(self.host.root.stat(from))?.is_none() => {
                    self.rename(path, from)
                }
                _ => Ok(()),
            },
            Move::Attributes { from, .. } => files::set_attributes(self.host, path, *from),
            _ => Ok(()),
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (old_parent, old_name) = self.host.root.parent(from)?;
        let (new_parent, new_name) = self.host.root.parent(to)?;
        Ok(fs::renameat(old_parent, old_name, new_parent, new_name)?)
    }

    fn move_in(
        &self,
        stage: &File,
        staged: &str,
        path: &Path,
        flags: RenameFlags,
    ) -> io::Result<()> {
        let (parent, name) = self.host.root.parent(path)?;
        match fs::renameat_with(stage, staged, parent.as_fd(), name, flags) {
            // Not every filesystem takes flags.
            Err(Errno::INVAL) => Ok(fs::renameat(stage, staged, parent, name)?),
            other => Ok(other?),
        }
    }

    /// Moves a path into the stage. A non-empty directory stays, as its contents are not ours.
    fn move_out(&self, path: &Path, stage: &File, staged: &str) -> io::Result<()> {
        if optional(self.host.root.list(path))?.is_some_and(|names| !names.is_empty()) {
            log::warn!("{} holds files that are not managed, and is left as it is", path.display());
            return Ok(());
        }
        let (parent, name) = self.host.root.parent(path)?;
        Ok(fs::renameat(parent, name, stage, staged)?)
    }
}
