//! POSIX ACLs and file capabilities: the rights that a mode does not show.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs;
use rustix::io::Errno;

use super::optional;
use super::xattrs::{self, Target, Xattrs};

pub const ACCESS: &[u8] = b"system.posix_acl_access";
const DEFAULT: &[u8] = b"system.posix_acl_default";
const CAPABILITY: &[u8] = b"security.capability";
/// The tags of the entries that name a user or a group.
const NAMED: [u16; 2] = [0x02, 0x08];

/// The default ACL of a directory, or of the nearest one above it that exists.
pub fn default_of(directory: &Path) -> io::Result<Option<Vec<u8>>> {
    let existing =
        directory.ancestors().find_map(|it| optional(xattrs::read(Target::Path(it))).transpose());
    Ok(existing.transpose()?.and_then(|mut xattrs| xattrs.remove(DEFAULT)))
}

/// What a directory with this default ACL gives to a new node, before its mode is applied.
pub fn inherited(default: &[u8], is_directory: bool) -> Xattrs {
    let names = [ACCESS].into_iter().chain(is_directory.then_some(DEFAULT));
    names.map(|name| (name.into(), default.into())).collect()
}

pub fn remove_default(directory: &File) -> io::Result<()> {
    match fs::fremovexattr(directory, DEFAULT) {
        Err(Errno::NODATA | Errno::NOTSUP) => Ok(()),
        other => Ok(other?),
    }
}

/// Whether a file has a capability, or an ACL entry that its directory would not give it.
pub fn has_added_rights(file: &Path) -> io::Result<bool> {
    let has = |name: &[u8]| fs::lgetxattr(file, name, &mut [0_u8; 0]).is_ok();
    if has(CAPABILITY) {
        return Ok(true);
    }
    if !has(ACCESS) {
        return Ok(false);
    }
    let own = xattrs::read(Target::Path(file))?.remove(ACCESS).unwrap_or_default();
    let default = default_of(file.parent().unwrap_or(file))?.unwrap_or_default();
    Ok(named_entries(&own).any(|entry| named_entries(&default).all(|given| given != entry)))
}

/// After a version of 4 bytes, each entry has a tag and rights of 2 bytes, and an ID of 4.
fn named_entries(acl: &[u8]) -> impl Iterator<Item = &[u8; 8]> {
    let (entries, _) = acl.get(4..).unwrap_or_default().as_chunks::<8>();
    entries.iter().filter(|entry| NAMED.contains(&u16::from_le_bytes([entry[0], entry[1]])))
}
