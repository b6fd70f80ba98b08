//! Waits that end at the run's deadline or on a stop signal. All waiting goes through here.

use std::fmt::Display;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::base::error::{Context, Error, Result};
use crate::sys::signals::{StopRequests, Woken};
use crate::sys::sync::spawn;

pub struct Deadline {
    stops: StopRequests,
    pub deadline: Instant,
}

impl Deadline {
    pub fn lasting(time: Duration) -> Result<Self> {
        Ok(Self { stops: StopRequests::take_over()?, deadline: Instant::now() + time })
    }

    /// Sets a new deadline for reporting the result. Only a further signal interrupts that.
    pub fn renew(&mut self, time: impl FnOnce(bool) -> Duration) {
        self.deadline = Instant::now() + time(self.stops.take());
    }

    pub fn sleep(&self, time: Duration, doing: impl Display) -> Result<()> {
        self.wait(None, Instant::now() + time, doing)
    }

    /// Has a thread do the work, so that it can be abandoned.
    pub fn await_work<T: Send + 'static>(
        &self,
        doing: impl Display,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let (ended, running) = std::io::pipe().context(|| &doing)?;
        let (sender, outcome) = mpsc::channel();
        spawn("request", move || {
            _ = sender.send(work());
            drop(running);
        })?;
        self.wait(Some(ended.as_fd()), self.deadline, &doing)?;
        outcome.recv().context(|| &doing)
    }

    fn wait(&self, on: Option<BorrowedFd<'_>>, until: Instant, doing: impl Display) -> Result<()> {
        match self.stops.wait(on, until.min(self.deadline))? {
            Woken::Stop => Err(Error::new(format!("stopped by a signal while {doing}"))),
            Woken::Timeout if until >= self.deadline => {
                Err(Error::new(format!("ran out of time while {doing}")))
            }
            Woken::Timeout | Woken::Ready => Ok(()),
        }
    }
}
