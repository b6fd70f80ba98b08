//! Holding off requests to stop.

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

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
}

impl Drop for DeferredStop {
    fn drop(&mut self) {
        if let Err(error) = self.previous.thread_set_mask() {
            log::warn!("unblocking signals: {error}");
        }
    }
}
