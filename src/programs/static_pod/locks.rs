//! Keeping other writers out.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use rustix::fs::{Mode, OFlags};

use super::args::Install;
use super::deadline::Deadline;
use super::revision_files::make_directory;
use crate::base::error::{Context, Result};
use crate::sys::lock::holder;

const POLL: Duration = Duration::from_millis(50);

/// `flock`s, the kind that library-go's startup monitor takes. They are held until this is dropped.
pub struct Locks {
    files: Vec<File>,
    pub has_waited: bool,
}

impl Locks {
    /// Most operators name no lock file, so installers also lock the resource directory.
    pub fn take(request: &Install, deadline: &Deadline) -> Result<Self> {
        let mut locks = Self { files: Vec::new(), has_waited: false };
        if let Some(path) = &request.lock_file {
            locks.add(path, OFlags::CREATE, deadline)?;
        }
        make_directory(&request.layout.resource_dir)?;
        locks.add(&request.layout.resource_dir, OFlags::DIRECTORY, deadline)?;
        Ok(locks)
    }

    fn add(&mut self, path: &Path, flags: OFlags, deadline: &Deadline) -> Result<()> {
        let locking = || format!("locking {}", path.display());
        let opened =
            rustix::fs::open(path, flags | OFlags::RDONLY | OFlags::CLOEXEC, Mode::from(0o644));
        let (file, mut waiting) = (File::from(opened.context(locking)?), None);
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(error).context(locking),
                Err(TryLockError::WouldBlock) => {}
            }
            let waiting = waiting.get_or_insert_with(|| {
                let holder = holder(&file).map_or("another process".into(), |it| it.to_string());
                let waiting = format!("waiting for {holder} to unlock {}", path.display());
                log::info!("{waiting}");
                waiting
            });
            deadline.sleep(POLL, &waiting)?;
        }
        self.has_waited |= waiting.is_some();
        self.files.push(file);
        Ok(())
    }
}
