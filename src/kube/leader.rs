//! The leader election and reconcile loop that the controller and the operator share.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use lexopt::prelude::*;

use super::{Candidate, Client, Origin};
use crate::base::error::{Error, Result};
use crate::config::duration;
use crate::sys::signals::{StopRequests, Woken};
use crate::sys::sync::spawn;
use crate::sys::{heap, notify};

const DEFAULT_LEASE: Duration = Duration::from_secs(60);
const MIN_LEASE: Duration = Duration::from_secs(2);

pub trait Reconciler: Send + 'static {
    /// Reconciles once. Returns when to run again, even if nothing changes.
    fn pass(&mut self) -> Option<Instant>;

    /// Blocks until a watched object changes, or until `until`.
    fn wait(&mut self, until: Option<Instant>);
}

pub struct LeaderElector {
    pub kubeconfig: Option<PathBuf>,
    pub namespace: String,
    pub lease: &'static str,
    pub duration: Duration,
}

impl LeaderElector {
    pub fn new(namespace: &str, lease: &'static str) -> Self {
        Self { kubeconfig: None, namespace: namespace.into(), lease, duration: DEFAULT_LEASE }
    }

    pub fn read_duration(&mut self, parser: &mut lexopt::Parser) -> Result<()> {
        self.duration = parser.value()?.parse_with(duration::parse)?;
        if self.duration < MIN_LEASE {
            return Err(Error::Usage(format!("a lease lasts at least {MIN_LEASE:?}")));
        }
        Ok(())
    }

    /// Runs until a stop signal. Calls `begin` when we first become the leader, with a client that
    /// writes only while we hold the Lease.
    pub fn hold<D: Reconciler>(&self, begin: impl FnOnce(Client) -> Result<D>) -> Result<()> {
        let stops = StopRequests::take_over()?;
        heap::share();
        let client = Client::new(Origin::own(self.kubeconfig.clone())?);
        client.check_credentials()?;
        let mut candidate =
            Candidate::new(client.clone(), &self.namespace, self.lease, self.duration);
        notify::ready();

        let mut begin = Some(begin);
        loop {
            let next = candidate.campaign();
            if let Some(begin) = begin.take_if(|_| candidate.lease_guard.is_held()) {
                let lease_guard = candidate.lease_guard.clone();
                let mut reconciler = begin(client.clone().writing_during(lease_guard.clone()))?;
                spawn("reconciler", move || {
                    let mut released = Instant::now();
                    loop {
                        lease_guard.wait();
                        let next = reconciler.pass();
                        // Rate-limited, as it walks the whole heap and rollouts make many passes.
                        if next.is_none() || released.elapsed() > Duration::from_secs(1) {
                            heap::release();
                            released = Instant::now();
                        }
                        reconciler.wait(next);
                    }
                })?;
            }
            if let Woken::Stop = stops.wait(None, next)? {
                break;
            }
        }
        notify::stopping();
        candidate.resign().unwrap_or_else(|error| log::warn!("giving up the Lease: {error}"));
        Ok(())
    }
}

/// The earliest requeue time requested during a pass.
#[derive(Default)]
pub struct Alarm(pub Option<Instant>);

impl Alarm {
    pub fn set(&mut self, after: Duration) {
        let time = Instant::now() + after;
        self.0 = Some(self.0.map_or(time, |earlier| earlier.min(time)));
    }
}
