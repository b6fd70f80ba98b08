//! The files of a revision, and how they are written.
//!
//! Everything is first written and synced under hidden names, so a full disk changes nothing. Each
//! directory is then renamed into place, and only once those are synced are the live manifests.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::layout::{Kind, names_in};
use super::manifest::Manifest;
use crate::base::error::{Context, Result};
use crate::config::Mode;
use crate::sys::durable::{self, Batch};
use crate::sys::optional;

/// The staging directory in each base. No object's name starts with a dot, so none can collide.
const STAGING: &str = ".staging";

pub struct RevisionFiles {
    /// The revision's directory, and the cert directory if there is one.
    pub bases: Vec<PathBuf>,
    pub directories: Vec<Directory>,
    pub manifests: Vec<Manifest>,
    /// Where each manifest goes: first the revision's directory, then the kubelet's.
    pub manifest_dirs: [PathBuf; 2],
}

/// The keys of one Secret or ConfigMap.
pub struct Directory {
    pub base: PathBuf,
    pub kind: Kind,
    pub name: String,
    pub files: BTreeMap<String, Vec<u8>>,
}

impl Directory {
    fn parent(&self) -> PathBuf {
        self.base.join(self.kind.plural())
    }

    fn path(&self) -> PathBuf {
        self.parent().join(&self.name)
    }

    fn staged_path(&self) -> PathBuf {
        self.base.join(STAGING).join(self.kind.plural()).join(&self.name)
    }

    fn mode_of(&self, key: &str) -> Mode {
        match (key.ends_with(".sh"), self.kind) {
            (false, _) => Mode::PRIVATE_FILE,
            (true, Kind::Secret) => Mode(0o700),
            (true, Kind::ConfigMap) => Mode(0o755),
        }
    }

    /// Whether the disk already matches. If so it is left alone, as a running pod may mount it.
    fn is_current(&self) -> bool {
        let path = self.path();
        let holds = |(key, bytes): (&String, &Vec<u8>)| {
            let file = path.join(key);
            let has_mode = |found: fs::Metadata| found.mode() & 0o7777 == self.mode_of(key).0;
            file.symlink_metadata().is_ok_and(|found| found.is_file() && has_mode(found))
                && fs::read(file).is_ok_and(|found| found == *bytes)
        };
        path.is_dir()
            && names_in(&path).is_ok_and(|names| names.len() == self.files.len())
            && self.files.iter().all(holds)
    }

    fn stage(&self) -> Result<()> {
        let staged = self.staged_path();
        make_directory(&self.parent())?;
        make_directory(&staged)?;
        let write = || -> io::Result<()> {
            let (directory, batch) = (File::open(&staged)?, Batch::of_about(self.files.len()));
            for (key, bytes) in &self.files {
                let mut file = durable::create(&directory, key, self.mode_of(key).0.into())?;
                file.write_all(bytes)?;
                batch.extend(Some(file));
            }
            batch.sync([&directory].into_iter())
        };
        write().context(|| format!("writing {}", self.path().display()))
    }

    /// Swaps the staged directory into place. The old one ends up in the staging directory.
    fn switch(&self) -> Result<()> {
        let path = self.path();
        let flags = if path.symlink_metadata().is_ok() {
            RenameFlags::EXCHANGE
        } else {
            RenameFlags::empty()
        };
        renameat_with(CWD, self.staged_path(), CWD, &path, flags)
            .context(|| format!("replacing {}", path.display()))
    }
}

impl RevisionFiles {
    /// A line for each file that `write` would write or remove, in its order.
    pub fn preview(&self) -> Result<String> {
        let mut lines = Vec::new();
        let write =
            |mode: Mode, path: PathBuf| format!("write   {:04o}  {}\n", mode.0, path.display());
        for directory in self.directories.iter().filter(|directory| !directory.is_current()) {
            let path = directory.path();
            lines.push(write(Mode::DIRECTORY, path.join("")));
            lines.extend(
                directory.files.keys().map(|key| write(directory.mode_of(key), path.join(key))),
            );
            for name in names_in(&path)? {
                if name.to_str().is_none_or(|name| !directory.files.contains_key(name)) {
                    lines.push(format!("remove        {}\n", path.join(name).display()));
                }
            }
        }
        for directory in &self.manifest_dirs {
            let paths = self.manifests.iter().map(|manifest| directory.join(&manifest.file_name));
            lines.extend(paths.map(|path| write(Mode::PRIVATE_FILE, path)));
        }
        Ok(lines.concat())
    }

    /// The caller holds the locks, and has cleared the umask.
    pub fn write(&self) -> Result<()> {
        self.clear_up()?;
        let changed = Vec::from_iter(self.directories.iter().filter(|it| !it.is_current()));
        self.stage(&changed).and_then(|()| self.switch(&changed)).inspect_err(|_| {
            self.clear_up().unwrap_or_else(|error| log::warn!("{error}"));
        })
    }

    fn stage(&self, changed: &[&Directory]) -> Result<()> {
        self.bases.iter().chain(&self.manifest_dirs).try_for_each(|path| make_directory(path))?;
        changed.iter().try_for_each(|directory| directory.stage())?;
        for directory in &self.manifest_dirs {
            self.with_each_manifest(directory, |directory, Manifest { file_name, bytes }| {
                durable::prepare(directory, file_name, bytes)
            })?;
        }
        Ok(())
    }

    fn switch(&self, changed: &[&Directory]) -> Result<()> {
        // The kubelet ignores names with a dot in front, and takes this rename as a creation.
        let reveal = |directory: &File, it: &Manifest| durable::reveal(directory, &it.file_name);
        let [copies, live] = &self.manifest_dirs;
        changed.iter().try_for_each(|directory| directory.switch())?;
        self.with_each_manifest(copies, reveal)?;
        // Sync unchanged directories too, as a killed run may have left them unsynced.
        let parents = self.directories.iter().map(Directory::parent);
        sync_with_ancestors(parents.chain(self.bases.clone()).chain([live.clone()]))?;
        self.remove_staging()?;
        self.with_each_manifest(live, reveal)
    }

    fn clear_up(&self) -> Result<()> {
        self.remove_staging()?;
        for directory in self.manifest_dirs.iter().filter(|directory| directory.is_dir()) {
            self.with_each_manifest(directory, |directory, manifest| {
                durable::remove(directory, &durable::temporary_for(&manifest.file_name))
            })?;
        }
        Ok(())
    }

    fn remove_staging(&self) -> Result<()> {
        for base in &self.bases {
            let path = base.join(STAGING);
            // Synced, so that a power cut does not bring an old key back.
            let removed = fs::remove_dir_all(&path).and_then(|()| File::open(base)?.sync_all());
            optional(removed).context(|| format!("removing {}", path.display()))?;
        }
        Ok(())
    }

    fn with_each_manifest(
        &self,
        directory: &Path,
        act: impl Fn(&File, &Manifest) -> io::Result<()>,
    ) -> Result<()> {
        self.manifests.iter().try_for_each(|manifest| {
            let acted = File::open(directory).and_then(|opened| act(&opened, manifest));
            acted.context(|| format!("writing {}", directory.join(&manifest.file_name).display()))
        })
    }
}

pub fn make_directory(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(Mode::DIRECTORY.0).create(path);
    made.context(|| format!("making {}", path.display()))
}

/// Syncs each directory and its ancestors on the same filesystem, as any of them may be new.
fn sync_with_ancestors(directories: impl Iterator<Item = PathBuf>) -> Result<()> {
    let mut synced = BTreeSet::new();
    for directory in directories {
        let device = |path: &Path| path.metadata().map(|found| found.dev()).ok();
        for path in directory.ancestors().take_while(|path| device(path) == device(&directory)) {
            if !synced.insert(path.to_owned()) {
                break;
            }
            match File::open(path) {
                // We did not create a directory that we cannot open.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => break,
                opened => opened.and_then(|opened| opened.sync_all()),
            }
            .context(|| format!("syncing {}", path.display()))?;
        }
    }
    Ok(())
}
