//! The directory that stands for a host's `/`. All access to the host's files goes through it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, Mode, OFlags, ResolveFlags, Statx, StatxAttributes, StatxFlags};
use rustix::io::Errno;
use rustix::ioctl::{Getter, Opcode, ioctl, opcode};

/// Takes only resolved paths and follows no link, so a link that appears between planning and
/// writing causes an error instead of redirecting the write.
pub struct Root {
    fd: OwnedFd,
    path: PathBuf,
}

/// Identifies a mount for rename and link, which cannot cross one. A btrfs subvolume differs only
/// in its device, and a directory with a project quota only in its project.
#[derive(Clone, Copy, PartialEq)]
pub struct Mount {
    id: u64,
    device: (u32, u32),
    project: u32,
}

impl Root {
    pub fn new(path: &Path) -> io::Result<Self> {
        let path = path.canonicalize()?;
        let fd =
            fs::open(&path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { fd, path })
    }

    /// Translates a path inside the root to one that this process can use directly.
    pub fn outside(&self, path: &Path) -> PathBuf {
        self.path.join(path.strip_prefix("/").unwrap_or(path))
    }

    pub fn is_process_root(&self) -> io::Result<bool> {
        let (ours, process) = (fs::fstat(&self.fd)?, fs::stat("/")?);
        Ok((ours.st_dev, ours.st_ino) == (process.st_dev, process.st_ino))
    }

    /// A handle that serves only as the base of `*at` calls.
    pub fn directory(&self, path: &Path) -> io::Result<OwnedFd> {
        self.open(path, OFlags::PATH | OFlags::DIRECTORY)
    }

    /// The directory that holds `path`, and its name there.
    pub fn parent<'p>(&self, path: &'p Path) -> io::Result<(OwnedFd, &'p OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.directory(parent)?, name))
    }

    /// Opens a directory so that it can be listed, synced or changed.
    pub fn open_directory(&self, path: &Path) -> io::Result<File> {
        self.open(path, OFlags::RDONLY | OFlags::DIRECTORY).map(File::from)
    }

    /// Opens a regular file to read it, without hanging if a pipe has taken its place.
    pub fn open_file(&self, path: &Path) -> io::Result<File> {
        let file = File::from(self.open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?);
        if file.metadata()?.is_file() {
            Ok(file)
        } else {
            Err(io::Error::other("not a regular file"))
        }
    }

    pub fn open_file_or_directory(&self, path: &Path) -> io::Result<File> {
        self.open_directory(path).or_else(|_| self.open_file(path))
    }

    pub fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        io::Read::read_to_end(&mut self.open_file(path)?, &mut bytes)?;
        Ok(bytes)
    }

    pub fn stat(&self, path: &Path) -> io::Result<Statx> {
        statx(self.open(path, OFlags::PATH)?)
    }

    pub fn read_link(&self, path: &Path) -> io::Result<PathBuf> {
        let target = fs::readlinkat(self.open(path, OFlags::PATH)?, "", Vec::new())?;
        Ok(OsStr::from_bytes(target.as_bytes()).into())
    }

    pub fn list(&self, directory: &Path) -> io::Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in fs::Dir::new(self.open_directory(directory)?)? {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(OsStr::from_bytes(name).into()),
            }
        }
        Ok(names)
    }

    /// The mount of a directory, or of the nearest one above it that exists.
    pub fn mount(&self, directory: &Path) -> io::Result<Mount> {
        let existing = directory
            .ancestors()
            .find_map(|ancestor| optional(self.directory(ancestor)).transpose());
        let fd = existing.ok_or(Errno::NOENT)??;
        let stat = statx(&fd)?;
        let id = if stat.stx_mask & StatxFlags::MNT_ID.bits() != 0 {
            stat.stx_mnt_id
        } else {
            mount_id_from_proc(&fd)?
        };
        Ok(Mount {
            id,
            device: (stat.stx_dev_major, stat.stx_dev_minor),
            project: inherited_project(&fd),
        })
    }

    fn open(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let relative = path.strip_prefix("/").map_err(|_| Errno::INVAL)?;
        let relative = if relative.as_os_str().is_empty() { Path::new(".") } else { relative };
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW;
        match fs::openat2(
            &self.fd,
            relative,
            flags,
            Mode::empty(),
            ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS,
        ) {
            // RHEL 8 has no openat2, and old container runtimes forbid it.
            Err(Errno::NOSYS | Errno::PERM) => self.open_stepwise(relative, flags),
            other => Ok(other?),
        }
    }

    fn open_stepwise(&self, relative: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let mut current = self.fd.try_clone()?;
        let mut components = relative.components().peekable();
        while let Some(component) = components.next() {
            if !matches!(component, Component::Normal(_) | Component::CurDir) {
                return Err(Errno::XDEV.into());
            }
            let passing = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let flags = if components.peek().is_some() { passing } else { flags };
            current = fs::openat(&current, component.as_os_str(), flags, Mode::empty())?;
        }
        Ok(current)
    }
}

/// Whether the file is immutable or append-only.
pub fn is_frozen(stat: &Statx) -> bool {
    stat.stx_attributes.intersects(StatxAttributes::IMMUTABLE | StatxAttributes::APPEND)
}

fn statx(fd: impl AsFd) -> io::Result<Statx> {
    Ok(fs::statx(fd, "", AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS | StatxFlags::MNT_ID)?)
}

/// The project that a directory gives to its entries, or 0 if it gives none or does not tell.
#[expect(unsafe_code, reason = "rustix has no safe call for this ioctl")]
fn inherited_project(directory: &OwnedFd) -> u32 {
    /// `struct fsxattr`: flags, extent size, extents, project, copy-on-write extent size, padding.
    type Attributes = [u32; 7];
    const FS_IOC_FSGETXATTR: Opcode = opcode::read::<Attributes>(b'X', 31);
    const FS_XFLAG_PROJINHERIT: u32 = 0x200;
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let attributes = fs::openat(directory, ".", flags, Mode::empty()).and_then(|readable| {
        // SAFETY: This ioctl fills in all 28 bytes of the struct, and any bytes are valid in it.
        unsafe { ioctl(readable, Getter::<FS_IOC_FSGETXATTR, Attributes>::new()) }
    });
    match attributes {
        Ok([flags, _, _, project, ..]) if flags & FS_XFLAG_PROJINHERIT != 0 => project,
        _ => 0,
    }
}

/// A fallback for kernels before 5.8, whose `statx` does not return the mount ID.
fn mount_id_from_proc(fd: &OwnedFd) -> io::Result<u64> {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", fd.as_raw_fd()))?;
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
    id.ok_or_else(|| io::Error::other("the kernel does not report mount IDs"))
}

/// Turns "there is no such thing at that path" into `None`.
pub fn optional<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Ok(value) => Ok(Some(value)),
        Err(error)
            if matches!(
                Errno::from_io_error(&error),
                Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
            ) =>
        {
            Ok(None)
        }
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_way_of_opening_follows_a_link_or_leaves_the_root() {
        let scratch = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(scratch.path().join("root/real")).unwrap();
        std::fs::write(scratch.path().join("root/real/file"), "").unwrap();
        std::fs::write(scratch.path().join("outside"), "").unwrap();
        std::os::unix::fs::symlink("real", scratch.path().join("root/link")).unwrap();
        let root = Root::new(&scratch.path().join("root")).unwrap();
        for (path, opens) in
            [("real/file", true), ("link/file", false), ("link", false), ("../outside", false)]
        {
            let flags = OFlags::RDONLY | OFlags::NOFOLLOW;
            assert_eq!(root.open(&Path::new("/").join(path), flags).is_ok(), opens, "{path}");
            assert_eq!(root.open_stepwise(Path::new(path), flags).is_ok(), opens, "{path}");
        }
    }

    #[test]
    fn a_relative_path_is_not_taken_for_the_root() {
        let scratch = tempfile::tempdir().unwrap();
        let root = Root::new(scratch.path()).unwrap();
        assert!(root.stat(Path::new("/")).is_ok());
        assert!(optional(root.stat(Path::new("etc"))).is_err());
        assert!(root.parent(Path::new("etc/file")).is_err());
    }

    #[test]
    fn both_sources_agree_on_a_mount_id() {
        let scratch = tempfile::tempdir().unwrap();
        let root = Root::new(scratch.path()).unwrap();
        assert_eq!(
            root.mount(Path::new("/not/there")).unwrap().id,
            mount_id_from_proc(&root.fd).unwrap()
        );
    }
}
