//! Fetching an OS update while the node is still at work. It has a thread of its own, so that a
//! slow registry keeps neither a new target nor a hold waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};

use super::context::Context;
use super::progress::Target;
use super::queue::Wake;
use super::sync_result::{SyncError, SyncResult};
use crate::base::error::{Error, Result};
use crate::lifecycle::download::download;
use crate::plan::os::Staging;
use crate::programs::daemon::PROGRAM;
use crate::sys::sync;

/// Dropping it cancels it.
struct Download {
    target: Target,
    is_cancelled: Arc<AtomicBool>,
    /// None once the download has succeeded.
    outcome: Option<Receiver<Result<()>>>,
}

impl Drop for Download {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }
}

pub struct Downloader {
    current: Option<Download>,
    waker: SyncSender<Wake>,
}

impl Downloader {
    pub fn new(waker: SyncSender<Wake>) -> Self {
        Self { current: None, waker }
    }

    pub fn has_begun(&self) -> bool {
        self.current.is_some()
    }

    pub fn cancel(&mut self) {
        self.current = None;
    }

    pub fn begin(&mut self, cx: &mut Context, staging: &Staging) -> SyncResult<()> {
        cx.report_working("")?;
        let (host, staging, waker) = (cx.host.clone(), staging.clone(), self.waker.clone());
        let (is_cancelled, (sender, outcome)) = (Arc::<AtomicBool>::default(), mpsc::channel());
        let target = cx.progress.target.clone();
        self.current =
            Some(Download { target, is_cancelled: is_cancelled.clone(), outcome: Some(outcome) });
        Ok(sync::spawn("download", move || {
            let cancel = || is_cancelled.load(Ordering::Relaxed);
            // If nobody listens any more, the outcome is of no interest.
            _ = sender.send(download(&host, PROGRAM, &staging, &cancel));
            _ = waker.send(Wake::Download);
        })?)
    }

    /// Returns whether the target's download is under way.
    pub fn follow(&mut self, cx: &mut Context) -> SyncResult<bool> {
        self.current.take_if(|download| download.target != cx.progress.target);
        let Some(download) = &mut self.current else { return Ok(false) };
        let error = match download.outcome.as_ref().map(Receiver::try_recv) {
            Some(Err(_)) => {
                cx.set_status(format!("downloading the OS update for {}", cx.progress.target));
                return Ok(true);
            }
            Some(Ok(Err(error))) => error,
            Some(Ok(Ok(()))) | None => {
                download.outcome = None;
                return Ok(false);
            }
        };
        self.current = None;
        if let Error::Busy(_) = error {
            return Err(error.into());
        }
        cx.metrics.values().pivot_errors += 1;
        cx.failed_to_apply = Some(cx.progress.target.clone());
        Err(SyncError::degraded(format!(
            "updating to {}: {error}; nothing was changed; it will be tried again, so remove the cause or withdraw the config",
            cx.progress.target
        )))
    }
}
