//! A `flock` whose file records who holds it.

use std::fs::{File, TryLockError};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};

use rustix::fs::{self, Mode, OFlags};

use crate::base::error::{Context, Error, Result};

/// Held until it is dropped, or the process dies. The file is never removed or replaced, since
/// two processes could then lock different files.
pub struct Lock {
    _file: File,
}

impl Lock {
    /// Fails at once, naming the holder, if there is one.
    pub fn take(directory: &File, name: &str, program: &str) -> Result<Self> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = File::from(
            fs::openat(directory, name, flags, Mode::RUSR | Mode::WUSR)
                .context(|| "opening the lock file")?,
        );
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                let holder = holder(&file).map_or("another process".into(), |it| it.to_string());
                return Err(Error::Busy(format!(
                    "the host is locked by {holder}; try again when it has finished"
                )));
            }
            Err(TryLockError::Error(error)) => return Err(error).context(|| "locking the host"),
        }
        // One write of a fixed length leaves no stale tail. A full disk must not prevent recovery.
        let signature = format!("{:<63}\n", format!("{} {program}", std::process::id()));
        if let Err(error) = file.write_all_at(signature.as_bytes(), 0) {
            log::debug!("signing the lock file: {error}");
        }
        Ok(Self { _file: file })
    }
}

pub struct Holder {
    pub program: String,
    pub pid: u32,
}

impl std::fmt::Display for Holder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} (pid {})", self.program, self.pid)
    }
}

/// Who holds the lock on `file`, found without taking it. This is slow: to list its locks the kernel
/// waits for an RCU grace period, about 10 ms, and meanwhile no process can take or release any.
pub fn holder(file: &File) -> Option<Holder> {
    let inode = format!(":{}", file.metadata().ok()?.ino());
    let mut signature = String::new();
    file.take(64).read_to_string(&mut signature).ok()?;
    let (signer, program) = signature.trim_end().split_once(' ').unwrap_or_default();

    let locks = std::fs::read_to_string("/proc/locks").ok()?;
    let pid =
        locks.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "FLOCK", _, _, pid, id, ..]
                if id.ends_with(&inode) && has_open(pid, file).unwrap_or(true) =>
            {
                Some(pid)
            }
            _ => None,
        })?;
    // The PID in the file is stale if another program took the lock, and is from another PID
    // namespace if the holder is in a container. In both cases, use the name from `/proc`.
    let name = std::fs::read_to_string(format!("/proc/{pid}/comm")).ok().filter(|_| pid != signer);
    Some(Holder {
        program: name.as_deref().map_or(program, str::trim_end).into(),
        pid: pid.parse().ok()?,
    })
}

/// Whether `pid` has `file` open. `/proc/locks` numbers devices in its own way, so an inode listed
/// there may be another filesystem's.
fn has_open(pid: &str, file: &File) -> io::Result<bool> {
    let ours = file.metadata()?;
    let mut open = std::fs::read_dir(format!("/proc/{pid}/fd"))?
        .flatten()
        .filter_map(|entry| entry.path().metadata().ok());
    Ok(open.any(|theirs| (theirs.dev(), theirs.ino()) == (ours.dev(), ours.ino())))
}
