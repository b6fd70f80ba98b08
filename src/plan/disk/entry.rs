//! A filesystem entry, existing or planned.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::config::{Contents, Mode};
use crate::plan::desired::MASK_TARGET;

#[derive(Clone, Debug)]
pub struct FsEntry {
    pub kind: Kind,
    pub attributes: Attributes,
    /// Where on the disk it was seen. A copy takes its extended attributes from there.
    pub found: Option<Arc<Found>>,
}

#[derive(Clone, Debug)]
pub enum Kind {
    /// If the contents are None, they are those of the file at `found`.
    File(Option<Contents>),
    Directory,
    Link(PathBuf),
    /// A hard link to whatever will be at this resolved path.
    HardLink(PathBuf),
    /// An empty file of which only the existence matters, so that many can share one inode.
    Marker,
    /// An entry that is renamed here from another path, without being read or copied.
    Renamed(Box<FsEntry>),
    /// A device, socket or pipe.
    Special,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attributes {
    pub mode: Mode,
    pub owner: Owner,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

#[derive(Debug, PartialEq)]
pub struct Found {
    pub path: Arc<Path>,
    /// The device and inode numbers.
    pub identity: (u64, u64),
    pub size: u64,
    /// Seconds and nanoseconds.
    pub modified: (i64, u32),
    pub is_immutable: bool,
    pub is_mount_point: bool,
}

/// A path whose SELinux label is not the one that policy has for it.
pub struct Mislabelled {
    pub path: PathBuf,
    pub found: String,
    pub wanted: String,
}

/// Read-only access to a host's files: all that the planner knows of it.
///
/// Every path is absolute and has no link among its parents.
pub trait Disk {
    fn node(&self, path: &Path) -> Result<Option<FsEntry>>;
    fn read(&self, path: &Path) -> Result<Vec<u8>>;
    /// Whether a file has exactly these contents, found without holding either in full.
    fn holds(&self, path: &Path, contents: &Contents) -> Result<bool>;
    fn list(&self, directory: &Path) -> Result<Vec<OsString>>;
    /// Whether two nodes have the same extended attributes, SELinux labels aside.
    fn same_xattrs(&self, a: &Path, b: &Path) -> Result<bool>;
    /// Whether a file has a capability, or an ACL entry that its directory would not give it.
    fn has_added_rights(&self, file: &Path) -> Result<bool>;
    /// Whether a directory is on a filesystem that a reboot empties.
    fn is_in_memory(&self, directory: &Path) -> Result<bool>;
    /// The paths that have a wrong SELinux label. Each call may spawn a process.
    fn mislabelled(&self, paths: &[&Path]) -> Result<Vec<Mislabelled>>;
    fn same_mount(&self, a: &Path, b: &Path) -> Result<bool>;
    /// Fails if no entry can be added to `directory`.
    fn check_writable(&self, directory: &Path) -> Result<()>;
    fn decrypt_credential(&self, name: &str, encrypted: &[u8]) -> Result<Vec<u8>>;
    /// Whether this user could change anything under the root anyway, and so is trusted.
    fn trusts(&self, uid: u32) -> bool;
}

impl Owner {
    pub const ROOT: Self = Self { uid: 0, gid: 0 };
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.uid, self.gid)
    }
}

impl FsEntry {
    pub fn new(kind: Kind, mode: Mode, owner: Owner) -> Self {
        Self { kind, attributes: Attributes { mode, owner }, found: None }
    }

    pub fn empty_file() -> Self {
        Self::new(Kind::File(Some(Contents::new([]))), Mode::FILE, Owner::ROOT)
    }

    pub fn private_file(contents: Contents) -> Self {
        Self::new(Kind::File(Some(contents)), Mode::PRIVATE_FILE, Owner::ROOT)
    }

    pub fn is_directory(&self) -> bool {
        matches!(self.kind, Kind::Directory)
    }

    pub fn is_file(&self) -> bool {
        matches!(self.kind, Kind::File(_))
    }

    pub fn link_target(&self) -> Option<&Path> {
        match &self.kind {
            Kind::Link(target) => Some(target),
            _ => None,
        }
    }

    pub fn is_mask(&self) -> bool {
        self.link_target() == Some(Path::new(MASK_TARGET))
    }

    pub fn is_empty_file(&self) -> bool {
        matches!(self.kind, Kind::File(None))
            && self.found.as_ref().is_some_and(|found| found.size == 0)
    }

    pub fn size_on_disk(&self) -> u64 {
        self.found.as_ref().map_or(0, |found| found.size)
    }

    pub fn found_at(&self) -> Option<&Path> {
        self.found.as_ref().map(|found| &*found.path)
    }

    pub fn is_same_inode(&self, other: &Self) -> bool {
        matches!((&self.found, &other.found), (Some(a), Some(b)) if a.identity == b.identity)
    }

    pub fn type_name(&self) -> &'static str {
        match self.kind {
            Kind::File(_) | Kind::Marker => "file",
            Kind::Directory => "directory",
            Kind::Link(_) => "link",
            Kind::HardLink(_) => "hard link",
            Kind::Renamed(ref node) => node.type_name(),
            Kind::Special => "special file",
        }
    }

    /// Those of a planned file.
    pub fn contents(&self) -> Option<&Contents> {
        match &self.kind {
            Kind::File(contents) => contents.as_ref(),
            _ => None,
        }
    }

    /// The bytes of a file; nothing for any other kind.
    pub fn bytes(&self, disk: &dyn Disk) -> Result<std::borrow::Cow<'_, [u8]>> {
        match (&self.kind, self.found_at()) {
            (Kind::File(Some(contents)), _) => contents.bytes().map_err(Error::new),
            (Kind::File(None), Some(path)) => disk.read(path).map(Into::into),
            _ => Ok(Default::default()),
        }
    }

    /// Compares two files. If `self` is on the disk, it is read only if its size is right.
    pub fn has_bytes_of(&self, other: &Self, disk: &dyn Disk) -> Result<bool> {
        let Some(found) = &self.found else {
            return match self.contents().zip(other.contents()) {
                Some((a, b)) => {
                    Ok(a == b
                        || a.sha256().map_err(Error::new)? == b.sha256().map_err(Error::new)?)
                }
                None => Ok(self.bytes(disk)? == other.bytes(disk)?),
            };
        };
        let wanted = match other.contents() {
            Some(contents) => contents,
            None => &Contents::new(other.bytes(disk)?),
        };
        Ok(found.size == wanted.size().map_err(Error::new)?
            && (found.size == 0 || disk.holds(&found.path, wanted)?))
    }
}
