//! The staging directories, where everything is written before anything is switched.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode};
use rustix::io::Errno;

use super::journal::{Journal, Move, Step, new_name, old_name};
use crate::base::error::{Context, Error, Result};
use crate::host::Host;
use crate::host::files::{self, Directory};
use crate::host::selinux::Selinux;
use crate::plan::{FsEntry, Kind, Operation};
use crate::sys::durable::Batch;
use crate::sys::sync;
use crate::sys::xattrs::Xattrs;
use crate::sys::{acl, optional};

const PART: usize = 256;
const THREADS: usize = 4;

/// A node that is to be made in a stage.
struct Placing<'p> {
    number: usize,
    step: &'p Step,
    before: Option<&'p FsEntry>,
    after: &'p FsEntry,
    xattrs: Xattrs,
}

/// A journal's open staging directories. One is missing if it was on a tmpfs before a reboot, or in
/// another deployment's `/etc`. The effects of its steps are then gone too.
pub struct Stages<'a> {
    host: &'a Host,
    journal: &'a Journal,
    directories: Vec<Option<File>>,
}

impl<'a> Stages<'a> {
    pub fn open(host: &'a Host, journal: &'a Journal) -> Result<Self> {
        let open = |path: &Path| match optional(host.root.open_directory(path))? {
            Some(stage) if host.is_privileged && stage.metadata()?.uid() != 0 => {
                Err(io::Error::other(
                    "it is not owned by root, so it is not the update's staging directory",
                ))
            }
            stage => Ok(stage),
        };
        let directories = journal
            .stages
            .iter()
            .map(|path| open(path).context(|| format!("opening {}", path.display())));
        Ok(Self { host, journal, directories: directories.collect::<Result<_>>()? })
    }

    pub fn create(host: &'a Host, journal: &'a Journal) -> Result<Self> {
        for path in &journal.stages {
            let made = host
                .root
                .parent(path)
                .and_then(|(parent, name)| Ok(fs::mkdirat(parent, name, Mode::RWXU)?));
            made.context(|| format!("making {}", path.display()))?;
        }
        let stages = Self::open(host, journal)?;
        // A file is to get the ACL of its own directory, and not that of the top of its mount.
        for stage in stages.directories.iter().flatten() {
            acl::remove_default(stage).context(|| "preparing a staging directory")?;
        }
        Ok(stages)
    }

    pub fn of(&self, step: &Step) -> Option<Directory<'_>> {
        let file = self.directories.get(step.stage)?.as_ref()?;
        Some(Directory { file, path: self.journal.stages.get(step.stage)? })
    }

    pub fn sync_with(&self, batch: Batch) -> Result<()> {
        batch.sync(self.directories.iter().flatten()).context(|| "syncing to the disk")
    }

    /// Durably writes what each step needs. `moves` are what the journal's steps were made from.
    pub fn fill(&self, moves: &[(Move, &Operation)], selinux: Option<&Selinux<'_>>) -> Result<()> {
        let (mut directories, mut files, mut hard_links) = (Vec::new(), Vec::new(), Vec::new());
        let mut default_acls = HashMap::new();
        for (number, (step, (_, operation))) in self.journal.steps.iter().zip(moves).enumerate() {
            let (Move::Add | Move::Replace, Some(after)) = (step.action, &operation.after) else {
                continue;
            };
            let mut xattrs = || self.xattrs_for(step, after, selinux, &mut default_acls);
            let (list, xattrs) = match after.kind {
                Kind::HardLink(_) => (&mut hard_links, Ok(Xattrs::new())),
                Kind::Renamed(_) => (&mut files, Ok(Xattrs::new())),
                Kind::Directory => (&mut directories, xattrs()),
                _ => (&mut files, xattrs()),
            };
            let xattrs = xattrs.context(|| format!("writing {}", step.path.display()))?;
            list.push(Placing { number, step, before: operation.before.as_ref(), after, xattrs });
        }

        let batch = Batch::of_about(directories.len() + files.len() + hard_links.len());
        self.place(&directories, &[], &batch)?;
        in_parts(&files, |part| self.place(part, &[], &batch))?;
        // A hard link may be to a file that is itself being staged.
        if !hard_links.is_empty() {
            self.place(&hard_links, &files, &batch)?;
        }
        self.sync_with(batch)?;
        self.sync_parents()
    }

    /// The label and the ACL that a node would get if it were made at its own path.
    fn xattrs_for(
        &self,
        step: &'a Step,
        node: &FsEntry,
        selinux: Option<&Selinux<'_>>,
        default_acls: &mut HashMap<&'a OsStr, Option<Vec<u8>>>,
    ) -> io::Result<Xattrs> {
        let label = selinux.map(|selinux| selinux.provisional_label(&step.path));
        let mut xattrs = label.transpose()?.unwrap_or_default();
        let top = step.parent_step.and_then(|it| self.journal.steps.get(it)).unwrap_or(step);
        let parent = top.path.parent().unwrap_or(&top.path);
        let default = match default_acls.entry(parent.as_os_str()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(acl::default_of(&self.host.root.outside(parent))?),
        };
        if let (Some(default), Kind::File(_) | Kind::Directory) = (default, &node.kind) {
            xattrs.extend(acl::inherited(default, node.is_directory()));
        }
        Ok(xattrs)
    }

    /// `staged` are those that a hard link among `nodes` may lead to.
    fn place(&self, nodes: &[Placing<'_>], staged: &[Placing<'_>], batch: &Batch) -> Result<()> {
        let name_of = |it: &Placing<'_>| self.journal.staged_name(it.number, it.step);
        let staged =
            HashMap::<_, _>::from_iter(staged.iter().map(|it| (it.step.path.as_os_str(), it)));
        let mut last_marker = None;
        for placing @ Placing { number, step, before, after, xattrs } in nodes {
            let stage =
                self.of(step).ok_or_else(|| Error::new("a staging directory has vanished"))?;
            let name = name_of(placing);
            let link_to = |other: &PathBuf| {
                fs::linkat(stage.file, other, stage.file, &name, AtFlags::empty())
            };
            let note = |file| batch.extend(file);
            let write = || -> io::Result<()> {
                if let (Move::Replace, Some(before)) = (step.action, before) {
                    note(self.link_or_copy(&stage, old_name(*number).as_ref(), before)?);
                }
                match (&after.kind, &last_marker) {
                    (Kind::HardLink(target), _) => match staged.get(target.as_os_str()) {
                        Some(other) => link_to(&name_of(other))?,
                        None => self.link(target, &stage, &name)?,
                    },
                    (Kind::Renamed(old), _) => note(self.link_or_copy(&stage, &name, old)?),
                    // Markers share an inode, which is far cheaper. If that fails, start another.
                    (Kind::Marker, Some(other)) if link_to(other).is_ok() => {}
                    _ => note(files::create(self.host, &stage, &name, after, xattrs)?),
                }
                Ok(())
            };
            write().context(|| format!("writing {}", step.path.display()))?;
            if let Kind::Marker = after.kind {
                last_marker = Some(name);
            }
        }
        Ok(())
    }

    /// Hard-links an existing entry into a staging directory, or copies it if that fails.
    fn link_or_copy(
        &self,
        stage: &Directory<'_>,
        name: &Path,
        node: &FsEntry,
    ) -> io::Result<Option<File>> {
        match self.link(node.found_at().ok_or(Errno::NOENT)?, stage, name) {
            // FAT has no hard links, and a file may be older than its directory's project quota.
            Err(error)
                if matches!(
                    Errno::from_io_error(&error),
                    Some(Errno::PERM | Errno::NOTSUP | Errno::MLINK | Errno::XDEV)
                ) =>
            {
                files::create(self.host, stage, name, node, &Xattrs::new())
            }
            other => other.map(|()| None),
        }
    }

    fn link(&self, path: &Path, stage: &Directory<'_>, name: &Path) -> io::Result<()> {
        let (parent, existing) = self.host.root.parent(path)?;
        Ok(fs::linkat(parent, existing, stage.file, name, AtFlags::empty())?)
    }

    /// Durably removes the stages.
    pub fn sweep(self) -> Result<()> {
        for (path, stage) in self.journal.stages.iter().zip(&self.directories) {
            let Some(stage) = stage else { continue };
            let remove = || -> io::Result<()> {
                let names = HashSet::<_>::from_iter(self.host.root.list(path)?);
                let is_here = |parent_step| names.contains(OsStr::new(&new_name(parent_step)));
                let steps = self.journal.steps.iter().enumerate().rev();
                for (number, step) in
                    steps.filter(|(_, step)| step.parent_step.is_some_and(is_here))
                {
                    let staged = path.join(self.journal.staged_name(number, step));
                    optional(
                        self.host.root.parent(&staged).and_then(|(it, name)| unlink(it, name)),
                    )?;
                }
                in_parts(&Vec::from_iter(&names), |part| {
                    part.iter().try_for_each(|it| unlink(stage, it))
                })?;
                let (parent, name) = self.host.root.parent(path)?;
                Ok(fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
            };
            match remove() {
                // Someone wrote into a directory just as it was moved into the stage.
                Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {
                    log::warn!(
                        "{} holds files that are not managed, and is left as it is",
                        path.display()
                    );
                }
                other => other.context(|| format!("removing {}", path.display()))?,
            }
        }
        self.sync_parents()
    }

    fn sync_parents(&self) -> Result<()> {
        for parent in self.journal.stages.iter().filter_map(|path| path.parent()) {
            optional(self.host.root.open_directory(parent).and_then(|parent| parent.sync_all()))
                .context(|| format!("syncing {}", parent.display()))?;
        }
        Ok(())
    }
}

/// Several threads share the work, if there is much: the kernel's part of it is most of an update.
/// The last part is begun first, as it has our records, which are the largest files.
fn in_parts<T: Sync, E: Send>(
    items: &[T],
    work: impl Fn(&[T]) -> std::result::Result<(), E> + Sync,
) -> std::result::Result<(), E> {
    sync::map(&Vec::from_iter(items.rchunks(PART)), THREADS, |part| work(part))
        .into_iter()
        .collect()
}

fn unlink(directory: impl AsFd, name: &OsStr) -> io::Result<()> {
    match fs::unlinkat(&directory, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => Ok(fs::unlinkat(directory, name, AtFlags::REMOVEDIR)?),
        other => Ok(other?),
    }
}
