//! Writes that survive a power cut.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{self, Advice, AtFlags, Mode, OFlags};

use super::sync::Shared;
use super::{Root, optional};

/// Up to this many files are synced one by one, which does not wait for other programs' dirty
/// pages. For more, one flush of the filesystem is far cheaper than a disk flush for each.
const MAX_SINGLE_SYNCS: usize = 256;
/// Smaller files are written out faster all at once.
const LARGE_FILE: u64 = 128 << 10;

pub const PRIVATE: Mode = Mode::RUSR.union(Mode::WUSR);

/// Creates a file that must not exist yet.
pub fn create(directory: impl AsFd, name: impl rustix::path::Arg, mode: Mode) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(fs::openat(directory, name, flags, mode)?.into())
}

/// Atomically replaces a file that has no other writer.
pub fn replace(directory: &File, name: &str, bytes: &[u8]) -> io::Result<()> {
    prepare(directory, name, bytes)?;
    reveal(directory, name)
}

/// The first half of `replace`: writes and syncs a hidden temporary file.
pub fn prepare(directory: &File, name: &str, bytes: &[u8]) -> io::Result<()> {
    prepare_with(directory, name, PRIVATE, |mut file| file.write_all(bytes))
}

/// As `prepare`, with what `write` puts into the file.
pub fn prepare_with(
    directory: &File,
    name: &str,
    mode: Mode,
    write: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    let temporary = temporary_for(name);
    remove(directory, &temporary)?;
    let file = create(directory, &temporary, mode)?;
    write(&file)?;
    file.sync_all()
}

/// The second half of `replace`: renames the temporary file into place.
pub fn reveal(directory: &File, name: &str) -> io::Result<()> {
    fs::renameat(directory, temporary_for(name), directory, name)?;
    directory.sync_all()
}

/// The name under which `replace` prepares a file, and which a kill may leave behind.
pub fn temporary_for(name: &str) -> String {
    format!(".{name}.incomplete")
}

/// Removes a file if it is there. The caller syncs the directory where that matters.
pub fn remove(directory: &File, name: &str) -> io::Result<()> {
    if optional(fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW))?.is_some() {
        fs::unlinkat(directory, name, AtFlags::empty())?;
    }
    Ok(())
}

/// Opens a directory for its owner alone, first making it and its parents if need be.
pub fn private_directory(root: &Root, path: &Path) -> io::Result<File> {
    let missing: Vec<_> =
        path.ancestors().take_while(|ancestor| root.directory(ancestor).is_err()).collect();
    for directory in missing.into_iter().rev() {
        let mode = Mode::from(if directory == path { 0o700 } else { 0o755 });
        let (parent, name) = root.parent(directory)?;
        // Clear the umask: a separate chmod could be lost to a kill, leaving the wrong mode.
        let mask = rustix::process::umask(Mode::empty());
        let made = fs::mkdirat(parent, name, mode);
        rustix::process::umask(mask);
        if made != Err(rustix::io::Errno::EXIST) {
            made?;
        }
        root.open_directory(directory)?.sync_all()?;
        root.open_directory(directory.parent().unwrap_or(directory))?.sync_all()?;
    }
    root.open_directory(path)
}

/// Files and directories that must all be on the disk before the next step.
pub enum Batch {
    Each(Shared<Vec<File>>),
    WholeFilesystems,
}

impl Batch {
    pub fn of_about(count: usize) -> Self {
        if count <= MAX_SINGLE_SYNCS {
            Self::Each(Shared::default())
        } else {
            Self::WholeFilesystems
        }
    }

    pub fn extend(&self, file: Option<File>) {
        let Some(file) = file else { return };
        match self {
            Self::Each(files) => {
                // The first sync then commits the whole batch.
                start_writeback(&file);
                files.lock().push(file);
            }
            Self::WholeFilesystems => {
                if file.metadata().is_ok_and(|it| it.len() >= LARGE_FILE) {
                    start_writeback(&file);
                }
            }
        }
    }

    /// `directories` are synced too, and must include one on each filesystem of the batch.
    pub fn sync<'a>(self, mut directories: impl Iterator<Item = &'a File>) -> io::Result<()> {
        match self {
            Self::Each(files) => {
                files.into_inner().iter().try_for_each(File::sync_all)?;
                directories.try_for_each(File::sync_all)
            }
            Self::WholeFilesystems => {
                directories.try_for_each(|directory| Ok(fs::syncfs(directory)?))
            }
        }
    }
}

fn start_writeback(file: &File) {
    if let Err(error) = fs::fadvise(file, 0, None, Advice::DontNeed) {
        log::debug!("starting writeback: {error}");
    }
}
