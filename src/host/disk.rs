//! The planner's view of a real root.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{self, Access, AtFlags, FileType, StatxAttributes};

use super::Host;
use super::selinux::Selinux;
use crate::base::error::{Context, Error, Result};
use crate::config::{Contents, Mode};
use crate::plan::{Attributes, Disk, Found, FsEntry, Kind, Mislabelled, Owner};
use crate::sys::xattrs::{self, SELINUX_LABEL, Target};
use crate::sys::{acl, is_frozen, optional};

const CHUNK: usize = 64 << 10;
const TMPFS_MAGIC: u32 = 0x0102_1994;
const RAMFS_MAGIC: u32 = 0x8584_58f6;

impl Host {
    fn observe(&self, path: &Path) -> io::Result<FsEntry> {
        let stat = self.root.stat(path)?;
        let kind = match FileType::from_raw_mode(stat.stx_mode.into()) {
            FileType::RegularFile => Kind::File(None),
            FileType::Directory => Kind::Directory,
            FileType::Symlink => Kind::Link(self.root.read_link(path)?),
            _ => Kind::Special,
        };
        let attributes = Attributes {
            mode: Mode(u32::from(stat.stx_mode) & 0o7777),
            owner: Owner { uid: stat.stx_uid, gid: stat.stx_gid },
        };
        let found = Found {
            path: path.into(),
            identity: (fs::makedev(stat.stx_dev_major, stat.stx_dev_minor), stat.stx_ino),
            size: stat.stx_size,
            modified: (stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec),
            is_immutable: is_frozen(&stat),
            is_mount_point: stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
        };
        Ok(FsEntry { kind, attributes, found: Some(Arc::new(found)) })
    }
}

/// Fails at the first write that is not what comes next in the file.
struct Comparer {
    file: File,
    differs: bool,
}

impl Write for Comparer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut buffer = vec![0; bytes.len().min(CHUNK)];
        let length = if self.differs { 0 } else { self.file.read(&mut buffer)? };
        self.differs = length == 0 || buffer[..length] != bytes[..length];
        Ok(if self.differs { 0 } else { length })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Disk for Host {
    fn node(&self, path: &Path) -> Result<Option<FsEntry>> {
        optional(self.observe(path)).context(|| format!("examining {}", path.display()))
    }

    fn read(&self, path: &Path) -> Result<Vec<u8>> {
        self.root.read(path).context(|| format!("reading {}", path.display()))
    }

    fn holds(&self, path: &Path, contents: &Contents) -> Result<bool> {
        let compare = || {
            let mut comparer = Comparer { file: self.root.open_file(path)?, differs: false };
            match contents.write_to(&mut comparer) {
                Err(_) if comparer.differs => Ok(false),
                other => other.and_then(|()| Ok(comparer.file.read(&mut [0])? == 0)),
            }
        };
        compare().context(|| format!("reading {}", path.display()))
    }

    fn list(&self, directory: &Path) -> Result<Vec<OsString>> {
        self.root.list(directory).context(|| format!("listing {}", directory.display()))
    }

    fn same_xattrs(&self, a: &Path, b: &Path) -> Result<bool> {
        let read = |path: &Path| {
            let xattrs = xattrs::read(Target::Path(&self.root.outside(path)));
            let mut xattrs = xattrs
                .context(|| format!("reading the extended attributes of {}", path.display()))?;
            xattrs.remove(SELINUX_LABEL);
            Ok::<_, Error>(xattrs)
        };
        Ok(read(a)? == read(b)?)
    }

    fn has_added_rights(&self, file: &Path) -> Result<bool> {
        acl::has_added_rights(&self.root.outside(file))
            .context(|| format!("reading the extended attributes of {}", file.display()))
    }

    fn is_in_memory(&self, directory: &Path) -> Result<bool> {
        let filesystem = self.root.directory(directory).and_then(|it| Ok(fs::fstatfs(it)?));
        let kind = filesystem.context(|| format!("examining {}", directory.display()))?.f_type;
        Ok([TMPFS_MAGIC, RAMFS_MAGIC].contains(&(kind as u32)))
    }

    fn mislabelled(&self, paths: &[&Path]) -> Result<Vec<Mislabelled>> {
        let selinux = Selinux::if_enabled(self)?.filter(|_| self.is_privileged);
        selinux.map_or(Ok(Vec::new()), |selinux| selinux.mislabelled(paths))
    }

    fn same_mount(&self, a: &Path, b: &Path) -> Result<bool> {
        let mount =
            |path: &Path| self.root.mount(path).context(|| format!("examining {}", path.display()));
        Ok(mount(a)? == mount(b)?)
    }

    fn check_writable(&self, directory: &Path) -> Result<()> {
        let check = || {
            Ok::<_, io::Error>(fs::accessat(
                self.root.directory(directory)?,
                ".",
                Access::WRITE_OK,
                AtFlags::empty(),
            )?)
        };
        check().context(|| format!("cannot write in {}", directory.display()))
    }

    fn decrypt_credential(&self, name: &str, encrypted: &[u8]) -> Result<Vec<u8>> {
        let Some(runner) = &self.runner else {
            return Err(Error::new("it is encrypted, and only the running host can decrypt it"));
        };
        let arguments = ["decrypt", &format!("--name={name}"), "--newline=no", "-", "-"];
        runner.run_for_bytes("systemd-creds", &arguments, encrypted)
    }

    fn trusts(&self, uid: u32) -> bool {
        self.trusted_uids.contains(&uid)
    }
}
