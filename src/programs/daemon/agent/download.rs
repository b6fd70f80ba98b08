//! Fetching an OS update while the node is still at work. It has a thread of its own, so that a
//! slow registry keeps neither a new target nor a hold waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};

use super::progress::Target;
use super::queue::Wake;
use super::sync_result::{SyncError, SyncResult};
use super::{Agent, PROGRAM};
use crate::base::error::{Error, Result};
use crate::lifecycle::download::download;
use crate::plan::os::Staging;
use crate::sys::sync;

/// Dropping it cancels it.
pub struct Download {
    target: Target,
    is_cancelled: Arc<AtomicBool>,
    /// Until it has succeeded.
    outcome: Option<Receiver<Result<()>>>,
}

impl Drop for Download {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }
}

impl Agent {
    pub(super) fn begin_download(&mut self, staging: &Staging) -> SyncResult<()> {
        self.report_working("")?;
        let (host, staging, waker) =
            (self.host.clone(), staging.clone(), self.queue.sender.clone());
        let (is_cancelled, (sender, outcome)) = (Arc::<AtomicBool>::default(), mpsc::channel());
        let target = self.progress.target.clone();
        self.download =
            Some(Download { target, is_cancelled: is_cancelled.clone(), outcome: Some(outcome) });
        Ok(sync::spawn("download", move || {
            let cancel = || is_cancelled.load(Ordering::Relaxed);
            // If nobody listens any more, the outcome is of no interest.
            _ = sender.send(download(&host, PROGRAM, &staging, &cancel));
            _ = waker.send(Wake::Download);
        })?)
    }

    /// Returns whether the target's download is under way.
    pub(super) fn follow_download(&mut self) -> SyncResult<bool> {
        self.download.take_if(|download| download.target != self.progress.target);
        let Some(download) = &mut self.download else { return Ok(false) };
        let error = match download.outcome.as_ref().map(Receiver::try_recv) {
            Some(Err(_)) => {
                self.set_status(format!("downloading the OS update for {}", self.progress.target));
                return Ok(true);
            }
            Some(Ok(Err(error))) => error,
            Some(Ok(Ok(()))) | None => {
                download.outcome = None;
                return Ok(false);
            }
        };
        self.download = None;
        if let Error::Busy(_) = error {
            return Err(error.into());
        }
        self.metrics.values().pivot_errors += 1;
        self.failed_to_apply = Some(self.progress.target.clone());
        Err(SyncError::degraded(format!(
            "updating to {}: {error}; nothing was changed; it will be tried again, so remove the cause or withdraw the config",
            self.progress.target
        )))
    }
}
