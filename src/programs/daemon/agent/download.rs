//! Fetching files and an OS update while the node is still at work. Each has a thread of its own,
//! so that a slow server keeps neither a new target nor a hold waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};

use super::context::Context;
use super::progress::Target;
use super::queue::Wake;
use super::sync_result::{SyncError, SyncResult};
use crate::base::error::{Error, Result};
use crate::config::ignition::Config;
use crate::host::Host;
use crate::lifecycle::download::download;
use crate::lifecycle::fetch::fetch_files;
use crate::plan::Fetched;
use crate::plan::os::Staging;
use crate::programs::daemon::PROGRAM;
use crate::sys::command::Cancel;
use crate::sys::sync;

/// Dropping it cancels it.
struct Download<T> {
    target: Target,
    is_cancelled: Arc<AtomicBool>,
    outcome: Receiver<Result<T>>,
    /// Set once the download has succeeded.
    result: Option<T>,
}

impl<T> Drop for Download<T> {
    fn drop(&mut self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }
}

pub struct Downloader {
    files: Option<Download<Fetched>>,
    os: Option<Download<()>>,
    waker: SyncSender<Wake>,
}

impl Downloader {
    pub fn new(waker: SyncSender<Wake>) -> Self {
        Self { files: None, os: None, waker }
    }

    pub fn has_begun_os(&self) -> bool {
        self.os.is_some()
    }

    pub fn cancel(&mut self) {
        (self.files, self.os) = (None, None);
    }

    /// The target's remote files. None if they are not here yet, and then their download has begun.
    pub fn files(&mut self, cx: &mut Context, config: &Config) -> SyncResult<Option<Fetched>> {
        if self.files.is_none() {
            let mut config = config.clone();
            self.files =
                Some(self.begin(cx, move |host, cancel| fetch_files(host, &mut config, cancel))?);
        }
        Ok(self.files.as_ref().and_then(|download| download.result.clone()))
    }

    pub fn begin_os(&mut self, cx: &mut Context, staging: &Staging) -> SyncResult<()> {
        let staging = staging.clone();
        self.os =
            Some(self.begin(cx, move |host, cancel| download(host, PROGRAM, &staging, cancel))?);
        Ok(())
    }

    fn begin<T: Send + 'static>(
        &self,
        cx: &mut Context,
        get: impl FnOnce(&Host, Cancel<'_>) -> Result<T> + Send + 'static,
    ) -> SyncResult<Download<T>> {
        cx.report_working("")?;
        let (host, waker, target) =
            (cx.host.clone(), self.waker.clone(), cx.progress.target.clone());
        let (is_cancelled, (sender, outcome)) = (Arc::<AtomicBool>::default(), mpsc::channel());
        let download =
            Download { target, is_cancelled: is_cancelled.clone(), outcome, result: None };
        sync::spawn("download", move || {
            // If nobody listens any more, the outcome is of no interest.
            _ = sender.send(get(&host, &|| is_cancelled.load(Ordering::Relaxed)));
            _ = waker.send(Wake::Download);
        })?;
        Ok(download)
    }

    /// Returns whether a download for the target is under way.
    pub fn follow(&mut self, cx: &mut Context) -> SyncResult<bool> {
        if follow(&mut self.files, cx, "files")? {
            return Ok(true);
        }
        let outcome = follow(&mut self.os, cx, "OS update");
        cx.metrics.values().pivot_errors +=
            u64::from(matches!(outcome, Err(SyncError::Failure { .. })));
        outcome
    }
}

fn follow<T>(current: &mut Option<Download<T>>, cx: &mut Context, what: &str) -> SyncResult<bool> {
    current.take_if(|download| download.target != cx.progress.target);
    let Some(download) = current.as_mut().filter(|it| it.result.is_none()) else {
        return Ok(false);
    };
    let error = match download.outcome.try_recv() {
        Err(_) => {
            cx.set_status(format!("downloading the {what} for {}", cx.progress.target));
            return Ok(true);
        }
        Ok(Ok(result)) => {
            download.result = Some(result);
            return Ok(false);
        }
        Ok(Err(error)) => error,
    };
    *current = None;
    if let Error::Busy(_) = error {
        return Err(error.into());
    }
    cx.failed_to_apply = Some(cx.progress.target.clone());
    Err(SyncError::degraded(format!(
        "updating to {}: {error}; nothing was changed; it will be tried again, so remove the cause or withdraw the config",
        cx.progress.target
    )))
}
