//! Deferring and waiting for stop signals.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use crate::base::error::{Context, Result};

fn stops() -> SigSet {
    SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP, Signal::SIGQUIT])
}

/// Waits for a stop signal. Every thread must have them blocked; new threads inherit the mask.
pub fn wait_for_stop() -> Result<()> {
    stops().wait().map(drop).context(|| "waiting for a signal")
}

/// Blocks stop signals while it lives. A pending one is delivered when this is dropped.
pub struct DeferredStop {
    previous: SigSet,
}

impl DeferredStop {
    pub fn begin() -> Result<Self> {
        let previous =
            stops().thread_swap_mask(SigmaskHow::SIG_BLOCK).context(|| "blocking signals")?;
        Ok(Self { previous })
    }

    /// Keeps the signals blocked for ever, for a program that is about to exit anyway.
    pub fn for_good(self) {
        std::mem::forget(self);
    }

    /// Whether a stop signal is pending, so that long work can abort and clean up.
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

/// A signalfd for stop signals, for a program that polls it whenever it waits.
pub struct StopRequests(SignalFd);

pub enum Woken {
    Stop,
    Ready,
    Timeout,
}

impl StopRequests {
    /// Blocks stop signals permanently, in this thread and those that it starts later.
    pub fn take_over() -> Result<Self> {
        let mut stops = stops();
        // A signal that is blocked is queued even if it is ignored, which would defeat `nohup`.
        if is_ignored(Signal::SIGHUP) {
            stops.remove(Signal::SIGHUP);
        }
        stops.thread_block().context(|| "blocking signals")?;
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        SignalFd::with_flags(&stops, flags).map(Self).context(|| "listening for signals")
    }

    /// Waits until a stop signal arrives, `other` is readable or closed, or `until` passes.
    pub fn wait(&self, other: Option<BorrowedFd<'_>>, until: Instant) -> Result<Woken> {
        let watched = [self.0.as_fd()].into_iter().chain(other);
        let mut fds = Vec::from_iter(watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        loop {
            let left = Timespec::try_from(until.saturating_duration_since(Instant::now())).ok();
            return Ok(match poll(&mut fds, left.as_ref()) {
                Err(Errno::INTR) => continue,
                Err(error) => return Err(error).context(|| "waiting"),
                Ok(0) => Woken::Timeout,
                Ok(_) if fds[0].revents().is_empty() => Woken::Ready,
                Ok(_) => Woken::Stop,
            });
        }
    }

    /// Consumes a pending stop signal, and returns whether there was one. Until then, waits end.
    pub fn take(&self) -> bool {
        matches!(self.0.read_signal(), Ok(Some(_)))
    }
}

fn is_ignored(signal: Signal) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 << (signal as u32 - 1) != 0)
}
