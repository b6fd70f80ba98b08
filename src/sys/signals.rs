//! Holding off requests to stop.

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::error::{Context, Result};

fn stops() -> SigSet {
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT])
}

/// Takes a request to stop, which every thread must be deferring. Threads inherit that.
pub fn wait_for_stop() -> Result<()> {
    stops().wait().map(drop).context(|| "waiting for a signal")
}

/// While this lives, a request to stop waits. It is obeyed when this is dropped.
pub struct DeferredStop {
    previous: SigSet,
}

impl DeferredStop {
    pub fn begin() -> Result<Self> {
        let previous =
            stops().thread_swap_mask(SigmaskHow::SIG_BLOCK).context(|| "blocking signals")?;
        Ok(Self { previous })
    }

    /// Whether a request is waiting, so that long work can give up and clear up.
    pub fn is_requested(&self) -> bool {
        SignalFd::with_flags(&stops(), SfdFlags::SFD_CLOEXEC).is_ok_and(|signals| {
            poll(&mut [PollFd::new(&signals, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
        })
    }
}

impl Drop for DeferredStop {
    fn drop(&mut self) {
        if let Err(error) = self.previous.thread_set_mask() {
            log::warn!("unblocking signals: {error}");
        }
    }
}
