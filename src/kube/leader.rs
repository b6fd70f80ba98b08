//! The leader election and reconcile loop that the controller and the operator share.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lexopt::prelude::*;

use super::monitoring::{self, Listeners, Monitored};
use super::{Candidate, Client, LeaseGuard, Origin};
use crate::base::error::{Error, Result};
use crate::config::duration;
use crate::http::metrics::Exposition;
use crate::sys::signals::{StopRequests, Woken};
use crate::sys::sync::{Shared, spawn};
use crate::sys::{heap, notify};

const DEFAULT_LEASE: Duration = Duration::from_secs(60);
const MIN_LEASE: Duration = Duration::from_secs(2);
/// A pass that takes longer than this fails the liveness probe.
const MAX_PASS: Duration = Duration::from_mins(10);
/// Free memory is given back after this long without a pass. That walks the whole heap, which is too
/// slow to do between the many passes of a rollout.
const IDLE_AFTER: Duration = Duration::from_secs(1);

pub trait Reconciler: Send + 'static {
    /// Whether the readiness probe passes while another process holds the Lease.
    const IS_READY_ON_STANDBY: bool = true;

    /// Reconciles once. Returns when to run again, even if nothing changes.
    fn pass(&mut self) -> Option<Instant>;

    /// The state after the last pass.
    fn snapshot(&self) -> Snapshot;

    /// Blocks until a watched object changes, or until `until`. Returns whether one did.
    fn wait(&mut self, until: Option<Instant>) -> bool;
}

#[derive(Default)]
pub struct Snapshot {
    pub is_ready: bool,
    pub metrics: Exposition,
}

pub struct LeaderElector {
    pub listeners: Listeners,
    pub kubeconfig: Option<PathBuf>,
    pub namespace: String,
    pub lease: &'static str,
    pub duration: Duration,
}

impl LeaderElector {
    pub fn new(namespace: &str, lease: &'static str) -> Self {
        let (listeners, namespace) = (Listeners::default(), namespace.into());
        Self { listeners, kubeconfig: None, namespace, lease, duration: DEFAULT_LEASE }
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
        let lease_guard = candidate.lease_guard.clone();
        let health = Arc::new(Health { lease: self.lease, lease_guard, state: Shared::default() });
        monitoring::serve(&self.listeners, &client, health.clone())?;
        notify::ready();

        let mut begin = Some(begin);
        loop {
            let next = candidate.campaign();
            health.state.lock().is_ready_standby =
                D::IS_READY_ON_STANDBY && candidate.has_other_leader;
            if let Some(begin) = begin.take_if(|_| candidate.lease_guard.is_held()) {
                let (lease_guard, health) = (candidate.lease_guard.clone(), health.clone());
                let mut reconciler = begin(client.clone().writing_during(lease_guard.clone()))?;
                spawn("reconciler", move || {
                    loop {
                        lease_guard.wait();
                        let next = health.observe_pass(&mut reconciler);
                        let idle = Instant::now() + IDLE_AFTER;
                        if next.is_none_or(|next| next > idle) {
                            if reconciler.wait(Some(idle)) {
                                continue;
                            }
                            heap::release();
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

/// What the probes and the metrics say of a candidate.
struct Health {
    lease: &'static str,
    lease_guard: Arc<LeaseGuard>,
    state: Shared<HealthState>,
}

#[derive(Default)]
struct HealthState {
    is_ready_standby: bool,
    pass_began: Option<Instant>,
    snapshot: Snapshot,
}

impl Health {
    fn observe_pass(&self, reconciler: &mut impl Reconciler) -> Option<Instant> {
        self.state.lock().pass_began = Some(Instant::now());
        let next = reconciler.pass();
        let (snapshot, mut state) = (reconciler.snapshot(), self.state.lock());
        (state.pass_began, state.snapshot) = (None, snapshot);
        next
    }
}

impl Monitored for Health {
    fn is_live(&self) -> bool {
        self.state.lock().pass_began.is_none_or(|began| began.elapsed() < MAX_PASS)
    }

    fn is_ready(&self) -> bool {
        let state = self.state.lock();
        state.is_ready_standby || (self.lease_guard.is_held() && state.snapshot.is_ready)
    }

    fn metrics(&self) -> Exposition {
        // What a former leader last saw is out of date.
        let is_leader = self.lease_guard.is_held();
        let mut metrics = if is_leader {
            self.state.lock().snapshot.metrics.clone()
        } else {
            Exposition::default()
        };
        metrics
            .metric(
                "leader_election_master_status",
                "gauge",
                "Whether this process holds the Lease.",
            )
            .sample(&[("name", self.lease)], is_leader.into());
        metrics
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
