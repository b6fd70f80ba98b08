//! Leader election by a Lease, as client-go holds one, so that a Go program and ours exclude
//! each other. An election compares no clock with another machine's.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{ApiResult, Client, LeaseGuard, Meta, Object, Resource};

const MAX_POLL: Duration = Duration::from_secs(2);

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Lease {
    metadata: Meta,
    spec: Spec,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    holder_identity: String,
    lease_duration_seconds: u32,
    acquire_time: Option<String>,
    renew_time: Option<String>,
    lease_transitions: i32,
}

impl Object for Lease {
    fn name(&self) -> &str {
        &self.metadata.name
    }
}

impl Lease {
    /// Why nobody holds it, if so. This trusts the holder's clock, so it serves only for reports.
    pub fn vacancy(&self, now: Timestamp) -> Option<String> {
        let renewed = self.spec.renew_time.as_ref().and_then(|it| it.parse::<Timestamp>().ok());
        let Some(renewed) = renewed.filter(|_| !self.spec.holder_identity.is_empty()) else {
            return Some("has no holder".into());
        };
        (now.duration_since(renewed).as_secs() > self.spec.lease_duration_seconds.into())
            .then(|| format!("was last renewed at {renewed:.0}"))
    }
}

pub struct Candidate {
    client: Client,
    namespace: String,
    name: &'static str,
    duration: Duration,
    identity: String,
    pub lease_guard: Arc<LeaseGuard>,
    /// As of the last campaign.
    pub has_other_leader: bool,
    /// A version of the Lease, and when we first saw it.
    seen: (String, Instant),
    last_status: String,
}

impl Candidate {
    pub fn new(client: Client, namespace: &str, name: &'static str, duration: Duration) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self {
            client: client.with_timeout(duration / 4),
            namespace: namespace.into(),
            name,
            duration,
            identity: format!("{host}_{:016x}", RandomState::new().hash_one(())),
            lease_guard: Arc::default(),
            has_other_leader: false,
            seen: (String::new(), Instant::now()),
            last_status: String::new(),
        }
    }

    /// Takes or renews the Lease if it can. Returns when to do so again.
    pub fn campaign(&mut self) -> Instant {
        let (began, interval) = (Instant::now(), self.duration / 6);
        let claim = self.claim();
        self.has_other_leader = matches!(claim, Ok(Some(_)));
        let (last_status, pause) = match claim {
            Ok(None) => {
                // Keep the last third as a margin for writes in flight and for clock drift.
                self.lease_guard.extend(began + self.duration * 2 / 3);
                (format!("leading, as {}", self.identity), interval)
            }
            Ok(Some(holder)) => {
                self.lease_guard.end();
                (format!("standing by, as {holder} leads"), interval.min(MAX_POLL))
            }
            Err(error) => {
                let role = if self.lease_guard.is_held() { "still leading" } else { "standing by" };
                let last_status = format!("{role}, with no Lease {}: {error}", self.name);
                (last_status, interval.min(MAX_POLL))
            }
        };
        if last_status != self.last_status {
            log::info!("{last_status}");
            self.last_status = last_status;
        }
        began + pause
    }

    /// Releases the Lease, so that another candidate need not wait for it to expire.
    pub fn resign(&self) -> ApiResult<()> {
        let was_held = self.lease_guard.is_held();
        self.lease_guard.end();
        match if was_held { self.client.get::<Lease>(&self.path())? } else { None } {
            Some(Lease { metadata, spec }) if spec.holder_identity == self.identity => {
                let free =
                    Spec { holder_identity: String::new(), lease_duration_seconds: 1, ..spec };
                self.update(&metadata, &free)
            }
            _ => Ok(()),
        }
    }

    /// Tries to take or renew the Lease. Returns the holder if that is someone else.
    fn claim(&mut self) -> ApiResult<Option<String>> {
        let found: Option<Lease> = self.client.get(&self.path())?;
        let (exists, Lease { metadata, spec: old }) = (found.is_some(), found.unwrap_or_default());
        if self.seen.0 != metadata.resource_version {
            self.seen = (metadata.resource_version.clone(), Instant::now());
        }
        let is_ours = old.holder_identity == self.identity;
        let has_run_out = self.seen.1.elapsed().as_secs() >= old.lease_duration_seconds.into();
        if !is_ours && !old.holder_identity.is_empty() && !has_run_out {
            return Ok(Some(old.holder_identity));
        }
        let now = Some(format!("{:.6}", Timestamp::now()));
        let spec = Spec {
            holder_identity: self.identity.clone(),
            lease_duration_seconds: self.duration.as_secs_f64().ceil() as u32,
            acquire_time: if is_ours { old.acquire_time } else { now.clone() },
            renew_time: now,
            lease_transitions: old.lease_transitions.saturating_add((exists && !is_ours).into()),
        };
        if exists {
            self.update(&metadata, &spec)?;
        } else {
            let lease = json!({"metadata": {"name": self.name}, "spec": spec});
            self.client.create(&Resource::LEASES.within(&self.namespace).all(), &lease)?;
        }
        Ok(None)
    }

    fn update(&self, seen: &Meta, spec: &Spec) -> ApiResult<()> {
        let patch = json!({"metadata": {"resourceVersion": seen.resource_version}, "spec": spec});
        self.client.patch::<Lease>(&self.path(), &patch).map(drop)
    }

    fn path(&self) -> String {
        Resource::LEASES.within(&self.namespace).named(self.name)
    }
}
