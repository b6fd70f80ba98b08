//! Extended attributes: ACLs, capabilities, SELinux labels and the user's own.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{self, XattrFlags};
use rustix::io::Errno;

pub const SELINUX_LABEL: &[u8] = b"security.selinux";
/// The kernel's bound on one value, and on the list of names.
const MAX_SIZE: usize = 64 << 10;

pub type Xattrs = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Copy)]
pub enum Target<'a> {
    Open(&'a File),
    /// A path, not followed if it is a symlink. Needed because symlinks cannot be opened.
    Path(&'a Path),
}

pub fn read(target: Target<'_>) -> io::Result<Xattrs> {
    let mut buffer = vec![0; MAX_SIZE];
    let listed = match target {
        Target::Open(file) => fs::flistxattr(file, &mut buffer[..]),
        Target::Path(path) => fs::llistxattr(path, &mut buffer[..]),
    };
    let length = if listed == Err(Errno::NOTSUP) { 0 } else { listed? };
    let names: Vec<_> = buffer[..length]
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty())
        .map(Vec::from)
        .collect();
    let mut xattrs = Xattrs::new();
    for name in names {
        let length = match target {
            Target::Open(file) => fs::fgetxattr(file, &name[..], &mut buffer[..])?,
            Target::Path(path) => fs::lgetxattr(path, &name[..], &mut buffer[..])?,
        };
        xattrs.insert(name, buffer[..length].to_vec());
    }
    Ok(xattrs)
}

pub fn write(target: Target<'_>, xattrs: &Xattrs) -> io::Result<()> {
    for (name, value) in xattrs {
        let written = match target {
            Target::Open(file) => fs::fsetxattr(file, &name[..], value, XattrFlags::empty()),
            Target::Path(path) => fs::lsetxattr(path, &name[..], value, XattrFlags::empty()),
        };
        match written {
            // Policy decides labels, and some filesystems cannot store one.
            Err(Errno::NOTSUP | Errno::ACCESS | Errno::PERM | Errno::INVAL)
                if name == SELINUX_LABEL =>
            {
                log::debug!("an SELinux label was not copied");
            }
            other => other?,
        }
    }
    Ok(())
}
