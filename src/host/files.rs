//! Creating a planned file, directory or link on the disk.

use std::fs::File;
use std::io::{self};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FlockOperation, Gid, OFlags, Uid};

use super::Host;
use crate::plan::{Attributes, Found, FsEntry, Kind, Owner};
use crate::sys::xattrs::{self, Target, Xattrs};
use crate::sys::{acl, durable, optional};

/// An open directory, with the resolved path that it was opened at.
pub struct Directory<'a> {
    pub file: &'a File,
    pub path: &'a Path,
}

/// Creates a file, directory or symbolic link in a private directory. It is yet to be synced.
///
/// A node that was found on the disk brings its extended attributes; any other gets `xattrs`.
pub fn create(
    host: &Host,
    directory: &Directory<'_>,
    name: &Path,
    node: &FsEntry,
    xattrs: &Xattrs,
) -> io::Result<Option<File>> {
    // The directory is private, so the file can start with the mode that it will usually keep.
    let permissions = fs::Mode::from(node.attributes.mode.0 & 0o777) | fs::Mode::WUSR;
    let (file, source) = match &node.kind {
        Kind::Marker => (durable::create(directory.file, name, permissions)?, None),
        Kind::File(contents) => {
            let source = node.found.as_deref().map(|found| reopen(host, found)).transpose()?;
            let mut file = durable::create(directory.file, name, permissions)?;
            match (contents, &source) {
                (Some(contents), _) => contents.write_to(&mut file)?,
                (None, Some(source)) => {
                    io::copy(&mut &*source, &mut file)?;
                    file.set_modified(source.metadata()?.modified()?)?;
                }
                (None, None) => {}
            }
            (file, source)
        }
        Kind::Directory => {
            fs::mkdirat(directory.file, name, fs::Mode::RWXU)?;
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            (fs::openat(directory.file, name, flags, fs::Mode::empty())?.into(), None)
        }
        Kind::Link(target) => {
            fs::symlinkat(target, directory.file, name)?;
            if host.is_privileged {
                let (uid, gid) = ids(node.attributes.owner);
                fs::chownat(directory.file, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?;
            }
            let own = node
                .found_at()
                .map(|path| xattrs::read(Target::Path(&host.root.outside(path))))
                .transpose()?;
            xattrs::write(
                Target::Path(&host.root.outside(&directory.path.join(name))),
                own.as_ref().unwrap_or(xattrs),
            )?;
            return Ok(None);
        }
        Kind::HardLink(_) | Kind::Renamed(_) | Kind::Special => {
            return Err(io::Error::other(format!("a {} cannot be copied", node.type_name())));
        }
    };
    // A change of owner clears capabilities and the setuid bit, so it comes before both.
    let created = file.metadata()?;
    if (Owner { uid: created.uid(), gid: created.gid() }) != node.attributes.owner {
        set_owner(host, &file, node.attributes.owner)?;
    }
    let own = source.map(|source| xattrs::read(Target::Open(&source))).transpose()?;
    let xattrs = own.as_ref().unwrap_or(xattrs);
    xattrs::write(Target::Open(&file), xattrs)?;
    // Setting an ACL sets the mode too.
    if created.mode() & 0o7777 != node.attributes.mode.0
        || own.is_some()
        || xattrs.contains_key(acl::ACCESS)
    {
        fs::fchmod(&file, node.attributes.mode.0.into())?;
    }
    Ok(Some(file))
}

/// Opens the very file that the plan saw. Another could be given the wrong owner, or lose an edit.
fn reopen(host: &Host, found: &Found) -> io::Result<File> {
    let file = host.root.open_file(&found.path)?;
    let now = file.metadata()?;
    if (now.dev(), now.ino()) != found.identity {
        return Err(changed_meanwhile(&found.path));
    }
    Ok(file)
}

pub fn changed_meanwhile(path: &Path) -> io::Error {
    io::Error::other(format!(
        "{} was changed by something else during the update; try again",
        path.display()
    ))
}

/// Changes a directory or a file in place, so that whoever has it open can go on using it.
pub fn set_attributes(host: &Host, path: &Path, attributes: Attributes) -> io::Result<()> {
    let node = host.root.open_file_or_directory(path)?;
    let found = node.metadata()?;
    // Even a change to the same owner clears capabilities.
    if (Owner { uid: found.uid(), gid: found.gid() }) != attributes.owner {
        set_owner(host, &node, attributes.owner)?;
    }
    Ok(fs::fchmod(node, attributes.mode.0.into())?)
}

fn set_owner(host: &Host, file: &File, owner: Owner) -> io::Result<()> {
    let (uid, gid) = ids(owner);
    if host.is_privileged { Ok(fs::fchown(file, uid, gid)?) } else { Ok(()) }
}

/// The highest number is not an ID: to the kernel it means "leave as it is".
fn ids(Owner { uid, gid }: Owner) -> (Option<Uid>, Option<Gid>) {
    ((uid != u32::MAX).then(|| Uid::from_raw(uid)), (gid != u32::MAX).then(|| Gid::from_raw(gid)))
}

/// Takes the lock of `lckpwdf`, which keeps `passwd` and `useradd` out until the file is closed.
pub fn lock_account_files(host: &Host) -> io::Result<Option<File>> {
    let Some(etc) = optional(host.root.directory(Path::new("/etc")))?.filter(|_| host.is_running())
    else {
        return Ok(None);
    };
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let file = File::from(fs::openat(etc, ".pwd.lock", flags, fs::Mode::RUSR | fs::Mode::WUSR)?);
    match fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => Ok(Some(file)),
        Err(error) => Err(io::Error::other(format!(
            "another program is changing accounts; try again ({error})"
        ))),
    }
}
