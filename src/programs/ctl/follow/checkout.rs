//! The files of a commit, exactly as they are stored: no filter, hook or attribute of git's applies.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use super::git::Git;
use crate::base::error::{Context, Error, Result};
use crate::config::limits::{self, Exceeded};
use crate::sys::optional;

const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

/// A directory that is removed when this is dropped.
pub struct Checkout {
    top: PathBuf,
}

struct Entry<'a> {
    kind: Kind,
    id: &'a str,
    size: usize,
    path: &'a Path,
}

#[derive(PartialEq)]
enum Kind {
    File { is_executable: bool },
    Link,
    Submodule,
}

impl Checkout {
    /// What only another server has is refused in the `used` directories, and left out elsewhere.
    pub fn new(git: &Git<'_>, commit: &str, cache: &Path, used: &[&Path]) -> Result<Self> {
        let listed = git.bytes(&["ls-tree", "-r", "-l", "-z", "--full-tree", commit], b"")?;
        let lines = listed.split(|byte| *byte == 0).filter(|line| !line.is_empty());
        let mut entries = lines.map(Entry::parse).collect::<Result<Vec<_>>>()?;
        if entries.len() > limits::ENTRIES {
            return Err(Error::new(format!("the commit has {}", Exceeded::Entries)));
        }
        if entries.iter().map(|entry| entry.size).sum::<usize>() > limits::EXPANDED_BYTES {
            return Err(Error::new(format!("the commit {}", Exceeded::Expanded)));
        }
        let leave_out = |path: &Path, what: &str| match used.iter().any(|it| path.starts_with(it)) {
            true => Err(Error::new(format!("{} is {what}, which is not fetched", path.display()))),
            false => Ok(()),
        };
        for submodule in entries.extract_if(.., |entry| entry.kind == Kind::Submodule) {
            leave_out(submodule.path, "a submodule")?;
        }

        let checkout = Self { top: cache.join("checkout") };
        let writing = || format!("writing {}", checkout.top.display());
        optional(fs::remove_dir_all(&checkout.top)).context(writing)?;
        // With all directories made first, no write can pass through one of the commit's links.
        for parent in entries.iter().filter_map(|entry| entry.path.parent()).chain([Path::new("")])
        {
            fs::create_dir_all(checkout.top.join(parent)).context(writing)?;
        }
        let ids = String::from_iter(entries.iter().flat_map(|entry| [entry.id, "\n"]));
        let blobs = git.bytes(&["cat-file", "--batch"], ids.as_bytes())?;
        let mut rest = &blobs[..];
        for entry in &entries {
            let header = format!("{} blob {}\n", entry.id, entry.size);
            let blob =
                rest.strip_prefix(header.as_bytes()).and_then(|it| it.split_at_checked(entry.size));
            let Some((bytes, [b'\n', after @ ..])) = blob else {
                return Err(Error::new(format!("git cannot read {}", entry.path.display())));
            };
            rest = after;
            match bytes.starts_with(LFS_POINTER) {
                true => leave_out(entry.path, "stored in Git LFS")?,
                false => checkout.write(entry, bytes).context(|| entry.path.display())?,
            }
        }
        Ok(checkout)
    }

    fn write(&self, entry: &Entry<'_>, bytes: &[u8]) -> io::Result<()> {
        let path = self.top.join(entry.path);
        let Kind::File { is_executable } = entry.kind else {
            return symlink(OsStr::from_bytes(bytes), path);
        };
        let mode = if is_executable { 0o700 } else { 0o600 };
        File::options().write(true).create_new(true).mode(mode).open(path)?.write_all(bytes)
    }

    /// The real path of something in the commit. A link must not bring in a file of the host's,
    /// which nobody has signed.
    pub fn locate(&self, path: &Path) -> Result<PathBuf> {
        let real = optional(self.top.join(path).canonicalize()).map_err(Error::from_source)?;
        match real {
            Some(real) if real.starts_with(&self.top) => Ok(real),
            Some(_) => Err(Error::new("it leads out of the repository")),
            None => Err(Error::new("it is not in the commit, or is a link to nothing")),
        }
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        if let Err(error) = optional(fs::remove_dir_all(&self.top)) {
            log::warn!("removing {}: {error}", self.top.display());
        }
    }
}

impl<'a> Entry<'a> {
    /// `MODE TYPE ID SIZE`, a tab and the path.
    fn parse(line: &'a [u8]) -> Result<Self> {
        let parse = || {
            let (head, path) = line.split_at(line.iter().position(|byte| *byte == b'\t')?);
            let path = Path::new(OsStr::from_bytes(&path[1..]));
            let words = Vec::from_iter(str::from_utf8(head).ok()?.split_whitespace());
            let [mode, _, id, size] = words[..] else { return None };
            let kind = match mode {
                "120000" => Kind::Link,
                "160000" => Kind::Submodule,
                _ => Kind::File { is_executable: mode == "100755" },
            };
            let is_plain = path.components().all(|it| matches!(it, Component::Normal(_)));
            is_plain.then(|| Self { kind, id, size: size.parse().unwrap_or_default(), path })
        };
        parse().ok_or_else(|| {
            Error::new(format!(
                "the commit has a bad entry: {:.200}",
                String::from_utf8_lossy(line)
            ))
        })
    }
}
