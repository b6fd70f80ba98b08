//! Work on the OS outside a transaction, and the lock for it.

use std::cell::RefCell;
use std::time::Duration;

use super::record;
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::host::Host;
use crate::host::os::Os;
use crate::plan::os::Staging;
use crate::sys::command::Cancel;
use crate::sys::lock::Lock;
use crate::sys::progress::WaitLog;

/// Takes only the OS lock, so that a slow download does not block other changes to the host.
pub fn download(host: &Host, program: &str, staging: &Staging, cancel: Cancel<'_>) -> Result<()> {
    let Some(os) = Os::if_image_based(host).filter(|_| staging.needs_download()) else {
        return Ok(());
    };
    let _lock = lock_idle(host, program)?;
    let awaited = format!("the download of {}", staging.image.as_deref().unwrap_or("packages"));
    let progress = RefCell::new(WaitLog::new(Duration::ZERO));
    let poll = || {
        progress.borrow_mut().note(&awaited);
        cancel()
    };
    os.download(staging, &poll).context(|| "downloading")
}

/// Takes the OS lock and checks that the tools are idle, so that we never cancel another's work.
pub(super) fn lock_idle(host: &Host, program: &str) -> Result<Lock> {
    let lock = lock(host, program)?;
    Os::if_image_based(host).map_or(Ok(()), |os| os.check_idle()).map(|()| lock)
}

fn lock(host: &Host, program: &str) -> Result<Lock> {
    Lock::take(&record::open_directory(host)?, paths::OS_LOCK, program)
}

/// Removes what work on the OS left when it was cut short. Call it after recovery.
pub(super) fn clear_leftovers(host: &Host, program: &str) {
    let Some(os) = Os::if_image_based(host) else { return };
    let clear = || {
        if os.has_leftovers()? {
            lock(host, program).and_then(|_lock| os.abandon())
        } else {
            Ok(())
        }
    };
    match clear() {
        // Then they belong to a download that is under way.
        Ok(()) | Err(Error::Busy(_)) => {}
        Err(error) => log::warn!("{error}; `mcdctl recover` or the next update will clear up"),
    }
}
