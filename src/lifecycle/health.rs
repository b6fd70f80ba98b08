//! What the health gate checks.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::error::{Context, Result};
use crate::host::systemd::Systemd;
use crate::host::{CheckStatus, Host, kubelet};
use crate::kube::Client;
use crate::sys::fetch;

const API_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Checks {
    /// Those that the update has changed.
    units: BTreeSet<String>,
    cluster: Option<ClusterChecks>,
    /// These were failing before the update.
    excused: BTreeSet<Check>,
    /// These were undecided before it, so only a failure counts.
    unawaited: BTreeSet<Check>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterChecks {
    /// The URL of the kubelet's health, unless that is not to be checked.
    pub kubelet: Option<String>,
    /// A path on the host, in place of the kubelet's.
    pub kubeconfig: Option<PathBuf>,
    /// False if the daemon exits after the update.
    pub awaits_daemon: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", content = "name", rename_all = "lowercase")]
pub enum Check {
    Boot,
    Deployment,
    Unit(String),
    Kubelet,
    Api,
    Program(String),
    Daemon,
}

pub struct CheckFailure {
    pub check: Check,
    pub ailment: CheckStatus,
}

impl Checks {
    /// For an update of `units` that is about to be made. What `earlier` was checking for, an
    /// update that is still unproven, may be that update's doing and is not excused now.
    pub(super) fn before(
        host: &Host,
        mut units: BTreeSet<String>,
        cluster: Option<ClusterChecks>,
        earlier: Option<&Self>,
    ) -> Result<Self> {
        let mut checks = earlier.cloned().unwrap_or_default();
        let mut known = if earlier.is_some() { checks.all(host)? } else { Vec::new() };
        // We may be what it is waiting for.
        known.retain(|check| *check != Check::Boot);
        checks.units.append(&mut units);
        checks.cluster = cluster;
        for check in checks.all(host)?.into_iter().filter(|check| !known.contains(check)) {
            match checks.examine(host, &check) {
                None => {}
                Some(CheckStatus::Undecided(_)) => _ = checks.unawaited.insert(check),
                Some(CheckStatus::Failing(why)) => {
                    log::info!("{check} is failing already, and will not count: {why}");
                    checks.excused.insert(check);
                }
            }
        }
        Ok(checks)
    }

    /// Whether there is nothing to check but that the host boots.
    pub(super) fn are_idle(&self) -> bool {
        self.units.is_empty() && self.cluster.is_none()
    }

    pub(super) fn awaits_daemon(&self) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| cluster.awaits_daemon)
    }

    pub(super) fn finding(&self, host: &Host, check: Check) -> Option<CheckFailure> {
        if self.excused.contains(&check) {
            return None;
        }
        let counts = |it: &CheckStatus| it.is_failure() || !self.unawaited.contains(&check);
        self.examine(host, &check).filter(counts).map(|ailment| CheckFailure { check, ailment })
    }

    pub(super) fn run(&self, host: &Host) -> Result<Vec<CheckFailure>> {
        let mut findings = Vec::new();
        for finding in self.all(host)?.into_iter().filter_map(|check| self.finding(host, check)) {
            // The rest would fail for that reason alone, or wait for the boot that waits for us.
            let is_early = finding.check == Check::Boot && finding.ailment.is_failure();
            findings.push(finding);
            if is_early {
                break;
            }
        }
        Ok(findings)
    }

    fn all(&self, host: &Host) -> Result<Vec<Check>> {
        let mut all = vec![Check::Boot];
        all.extend(self.units.iter().cloned().map(Check::Unit));
        if let Some(cluster) = &self.cluster {
            all.extend(cluster.kubelet.iter().map(|_| Check::Kubelet).chain([Check::Api]));
        }
        all.extend(host.health_programs()?.into_iter().map(Check::Program));
        Ok(all)
    }

    /// One that cannot be made has failed.
    fn examine(&self, host: &Host, check: &Check) -> Option<CheckStatus> {
        let systemd = Systemd::if_running(host).ok().flatten();
        let endpoint = self.cluster.as_ref().and_then(|cluster| cluster.kubelet.as_ref());
        let outcome = match check {
            Check::Boot => systemd?.boot_ailment(),
            Check::Unit(unit) => systemd?.unit_ailment(unit),
            Check::Kubelet => {
                fetch::get(endpoint?, "*/*", fetch::PlainHttp::Anywhere).map(|_| None)
            }
            Check::Api => self.ask_api_server(host).map(|()| None),
            Check::Program(name) => host.run_health_program(name).map(|()| None),
            Check::Deployment | Check::Daemon => Ok(None),
        };
        outcome.unwrap_or_else(|error| Some(CheckStatus::Failing(error.to_string())))
    }

    /// Over a new connection, as one that is open may outlive what has cut the host off.
    pub(super) fn ask_api_server(&self, host: &Host) -> Result<()> {
        let kubeconfig = self.cluster.as_ref().and_then(|cluster| cluster.kubeconfig.clone());
        let client = Client::new(kubelet::credentials(host.reopen()?.into(), kubeconfig));
        match client.with_timeout(API_TIMEOUT).get_raw("/version") {
            Err(error) if !error.is_forbidden() => Err(error).context(|| "it does not answer"),
            _ => Ok(()),
        }
    }
}

impl CheckFailure {
    pub fn failing(check: Check, why: impl ToString) -> Self {
        Self { check, ailment: CheckStatus::Failing(why.to_string()) }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boot => f.write_str("the boot"),
            Self::Deployment => f.write_str("the new deployment"),
            Self::Unit(unit) => write!(f, "the unit {unit}"),
            Self::Kubelet => f.write_str("the kubelet"),
            Self::Api => f.write_str("the API server"),
            Self::Program(name) => write!(f, "health.d/{name}"),
            Self::Daemon => f.write_str("the daemon"),
        }
    }
}

impl fmt::Display for CheckFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (CheckStatus::Failing(why) | CheckStatus::Undecided(why)) = &self.ailment;
        write!(f, "{} ({why})", self.check)
    }
}
