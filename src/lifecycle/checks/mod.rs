//! What the health gate checks. Each check is first run before the update, and one that fails
//! then is not held against it.

mod examine;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::api::readiness::{HostPod, PodHealth};
use crate::base::error::Result;
use crate::base::paths;
use crate::host::systemd::Systemd;
use crate::host::{CheckStatus, Host};
use crate::plan::{Change, Plan, Scope, Subject, UnitRef, is_key_path};
use crate::sys::network;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Checks {
    /// The units that the update has changed.
    units: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    user_units: BTreeSet<UnitRef>,
    cluster: Option<ClusterChecks>,
    #[serde(rename = "excused")]
    already_failing: BTreeSet<Check>,
    /// For these only a failure counts.
    #[serde(rename = "unawaited")]
    already_starting: BTreeSet<Check>,
    /// All else that worked before the update.
    worked: BTreeSet<Check>,
    /// The boot and the units, if they come from an update whose reboot has happened.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    booted: BTreeSet<Check>,
    /// The longest that one of the pods may stay Ready after it has broken.
    #[serde(skip_serializing_if = "Duration::is_zero")]
    pub probe_time: Duration,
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
    #[serde(default)]
    pub node: Option<String>,
    /// Whether the cluster's only API server runs on this host.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub serves_api: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", content = "name", rename_all = "lowercase")]
pub enum Check {
    Boot,
    Deployment,
    Unit(String),
    UserUnit(UnitRef),
    Sudo,
    Route,
    /// With the gateway that answered a ping, if any did.
    Gateway(Option<Ipv4Addr>),
    Kubelet,
    Api,
    Node,
    Pod(String),
    Program(String),
    Daemon,
}

#[derive(Clone)]
pub struct CheckFailure {
    pub check: Check,
    pub status: CheckStatus,
}

/// The result of running checks.
#[derive(Clone, Default)]
pub struct CheckResults {
    pub failures: Vec<CheckFailure>,
    /// Whether the API server may still show a pod as it was before a reboot, or a crash.
    pub has_unconfirmed_pods: bool,
}

impl Checks {
    pub fn serves_api(&self) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| cluster.serves_api)
    }

    /// For a plan that is about to be carried out.
    pub fn before(
        host: &Host,
        plan: &Plan,
        cluster: Option<ClusterChecks>,
        reboots: bool,
    ) -> Result<Self> {
        let (system, user_units): (BTreeSet<_>, _) =
            changed_units(plan).partition(|it| it.user.is_none());
        let units = system.into_iter().map(|unit| unit.name).collect();
        let mut checks = Self { units, user_units, cluster, ..Self::default() };
        let checks_everything = Self::cover_everything(plan, reboots);
        // These come first, as the wait for a service that is starting helps the other checks too.
        if checks_everything && let Some(systemd) = Systemd::if_running(host)? {
            checks.worked.extend(systemd.working_units()?.into_iter().map(Check::Unit));
        }
        let standard = checks.standard(host)?;
        for CheckFailure { check, status } in checks.examine_all(host, standard, &|_| true).failures
        {
            if status.is_failure() {
                log::info!("{check} is failing already, and will not count: {status}");
                checks.already_failing.insert(check);
            } else {
                checks.already_starting.insert(check);
            }
        }
        if checks_everything {
            for check in checks.candidates(plan) {
                match checks.examine(host, check.clone()) {
                    Some(failure) => log::debug!("{failure} will not count"),
                    None => _ = checks.worked.insert(check),
                }
            }
            if let Some(node) = checks.reachable_node() {
                checks.add_pods(checks.pods(host, node).unwrap_or_default());
            }
        }
        Ok(checks)
    }

    /// Whether all that works before the update is checked after it. A change of keys stays quick.
    pub fn cover_everything(plan: &Plan, reboots: bool) -> bool {
        reboots || !plan.changes.iter().all(is_credential)
    }

    /// A pod that has yet to stay up for long may be one that crashes whatever the update does.
    fn add_pods(&mut self, pods: BTreeMap<String, HostPod>) {
        for (name, pod) in pods.into_iter().filter(|it| it.1.health > PodHealth::Restarting) {
            if pod.health < PodHealth::Stable {
                self.already_starting.insert(Check::Pod(name.clone()));
            }
            self.probe_time = self.probe_time.max(pod.probe_time);
            self.worked.insert(Check::Pod(name));
        }
    }

    /// Whether a plan can break anything that is checked, short of a reboot.
    pub fn apply_to(host: &Host, plan: &Plan) -> Result<bool> {
        let is_checked = |it: &Change| {
            it.path.starts_with(paths::HEALTH_CHECKS) || affects_sudo(it) || it.needs.is_inferred()
        };
        Ok(changed_units(plan).next().is_some()
            || plan.changes.iter().any(is_checked)
            || !host.health_programs()?.is_empty())
    }

    /// Takes on the checks of an update that is still unproven. What has failed since that one
    /// may be its doing, and so counts.
    pub fn include(&mut self, earlier: &Self) {
        // If the boot has not left a unit out, this update may enable it and not start it.
        let is_settled = |check: &&Check| {
            matches!(check, Check::Unit(unit) if self.units.contains(unit))
                && self.counts(check)
                && !self.already_starting.contains(check)
        };
        let booted = Vec::from_iter(earlier.booted.iter().filter(|it| !is_settled(it)).cloned());
        self.booted.extend(booted);
        let was_checked = |check: &Check| match check {
            // Otherwise the boot may be unfinished only because it is waiting for the updater.
            Check::Boot => earlier.has_booted(),
            Check::Unit(unit) => earlier.units.contains(unit) || earlier.worked.contains(check),
            Check::UserUnit(unit) => earlier.user_units.contains(unit),
            Check::Pod(_) => earlier.worked.contains(check),
            Check::Kubelet | Check::Api => earlier.cluster.is_some(),
            _ => true,
        };
        self.already_failing.retain(|check| !was_checked(check));
        self.already_starting.retain(|check| !was_checked(check));
        self.already_failing.extend(earlier.already_failing.iter().cloned());
        self.already_starting.extend(earlier.already_starting.iter().cloned());
        self.units.extend(earlier.units.iter().cloned());
        self.user_units.extend(earlier.user_units.iter().cloned());
        self.worked.extend(earlier.worked.iter().cloned());
        self.probe_time = self.probe_time.max(earlier.probe_time);
    }

    /// Notes that the host has rebooted since the update.
    pub fn note_reboot(&mut self) {
        let worked = self.worked.iter().filter(|check| matches!(check, Check::Unit(_))).cloned();
        let changed = self.units.iter().cloned().map(Check::Unit);
        self.booted.extend(worked.chain(changed).chain([Check::Boot]));
    }

    /// Whether some of them come from an update whose reboot has happened.
    pub fn has_booted(&self) -> bool {
        self.booted.contains(&Check::Boot)
    }

    pub fn awaits_daemon(&self) -> bool {
        self.cluster.as_ref().is_some_and(|cluster| cluster.awaits_daemon)
    }

    pub fn reads_kubelet_reports(&self) -> bool {
        self.worked.iter().any(|check| matches!(check, Check::Node | Check::Pod(_)))
    }

    pub fn counts(&self, check: &Check) -> bool {
        !self.already_failing.contains(check)
    }

    /// Whether the update was made before the boot had finished.
    pub fn was_booting(&self) -> bool {
        !self.counts(&Check::Boot) || self.already_starting.contains(&Check::Boot)
    }

    /// An unfinished boot is among the results even if it `was_booting`.
    pub fn run(&self, host: &Host) -> Result<CheckResults> {
        let mut all = self.standard(host)?;
        all.extend(self.worked.iter().cloned());
        all.retain(|check| self.counts(check) && *check != Check::Boot);
        let mut boot = self.examine(host, Check::Boot);
        if let Some(boot) = boot.as_mut().filter(|_| !self.counts(&Check::Boot)) {
            boot.status = CheckStatus::Starting(boot.status.to_string());
        }
        let must_start = |unit: &str| self.booted.contains(&Check::Unit(unit.into()));
        // If the boot has failed, other checks would fail for that alone, or block on systemd.
        let mut results = match &boot {
            Some(boot) if boot.status.is_failure() => CheckResults::default(),
            _ => self.examine_all(host, all, &must_start),
        };
        let failures = &mut results.failures;
        failures.retain(|it| it.status.is_failure() || !self.already_starting.contains(&it.check));
        failures.splice(..0, boot);
        // A new unit may be slow. One that had started before must do so again in time.
        for failure in failures.iter_mut().filter(|it| self.worked.contains(&it.check)) {
            failure.status =
                failure.status.clone().max(CheckStatus::Failing(failure.status.to_string()));
        }
        Ok(results)
    }

    fn standard(&self, host: &Host) -> Result<BTreeSet<Check>> {
        let mut all = BTreeSet::from([Check::Boot]);
        all.extend(self.units.iter().cloned().map(Check::Unit));
        all.extend(self.user_units.iter().cloned().map(Check::UserUnit));
        if let Some(cluster) = &self.cluster {
            all.extend(cluster.kubelet.iter().map(|_| Check::Kubelet).chain([Check::Api]));
        }
        all.extend(host.health_programs()?.into_iter().map(Check::Program));
        Ok(all)
    }

    /// What the plan may break without naming it, other than units and pods.
    fn candidates(&self, plan: &Plan) -> BTreeSet<Check> {
        let answering = network::gateway().filter(|gateway| network::answers_ping(*gateway));
        let mut all = BTreeSet::from([Check::Route, Check::Gateway(answering)]);
        if plan.changes.iter().any(affects_sudo) {
            all.insert(Check::Sudo);
        }
        if self.reachable_node().is_some() {
            all.insert(Check::Node);
        }
        all
    }

    fn node(&self) -> Option<&str> {
        self.cluster.as_ref()?.node.as_deref()
    }

    /// None if the API server did not answer before the update.
    fn reachable_node(&self) -> Option<&str> {
        self.node().filter(|_| self.counts(&Check::Api))
    }
}

/// Those whose files change, and those that the changes are for.
fn changed_units(plan: &Plan) -> impl Iterator<Item = UnitRef> {
    plan.changes.iter().filter(|change| !change.is_noop()).flat_map(|change| {
        let acted_on = change.needs.actions.iter().filter_map(|action| action.command.unit());
        let own = unit_of(change).map(UnitRef::system);
        acted_on.chain(&change.needs.units).cloned().chain(own)
    })
}

/// A plain file too may be a unit's text, its drop-in or its quadlet.
pub fn unit_of(change: &Change) -> Option<String> {
    if let Subject::Unit(unit) | Subject::Enablement(unit) = &change.subject {
        return Some(unit.clone());
    }
    change.location().filter(|it| it.scope == Scope::System)?.unit()
}

fn is_credential(change: &Change) -> bool {
    matches!(change.subject, Subject::SshKeys(_) | Subject::Password(_) | Subject::Parent)
        || is_key_path(&change.path)
        || change.path.ends_with(paths::PULL_SECRET)
}

fn affects_sudo(change: &Change) -> bool {
    let path = change.path.to_string_lossy();
    ["/etc/sudo", "/etc/pam.d/", "/etc/security/", "/etc/nsswitch.conf"]
        .iter()
        .any(|it| path.starts_with(it))
}

impl CheckFailure {
    pub fn failing(check: Check, why: impl ToString) -> Self {
        Self { check, status: CheckStatus::Failing(why.to_string()) }
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boot => f.write_str("the boot"),
            Self::Deployment => f.write_str("the new deployment"),
            Self::Unit(unit) => write!(f, "the unit {unit}"),
            Self::UserUnit(unit) => write!(f, "{unit}"),
            Self::Sudo => f.write_str("sudo"),
            Self::Route => f.write_str("the default route"),
            Self::Gateway(_) => f.write_str("the gateway"),
            Self::Kubelet => f.write_str("the kubelet"),
            Self::Api => f.write_str("the API server"),
            Self::Node => f.write_str("the Node"),
            Self::Pod(name) => write!(f, "the pod of {name}"),
            Self::Program(name) => write!(f, "health.d/{name}"),
            Self::Daemon => f.write_str("the daemon"),
        }
    }
}

impl fmt::Display for CheckFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.check, self.status)
    }
}

#[cfg(test)]
mod tests {
    use super::PodHealth::*;
    use super::*;

    fn checks_of(pods: &[(&str, PodHealth)]) -> Checks {
        let pod = |health| HostPod { health, probe_time: Duration::ZERO };
        let mut checks = Checks::default();
        checks.add_pods(pods.iter().map(|&(name, health)| (name.into(), pod(health))).collect());
        checks
    }

    #[test]
    fn only_what_a_pod_had_achieved_before_the_update_is_asked_of_it() {
        for (health, must_be_ready, may_restart) in [
            (NotReady, false, false),
            (Restarting, false, false),
            (Unconfirmed, true, true),
            (Starting, true, true),
            (Ready, true, true),
            (Stable, true, false),
        ] {
            let checks = checks_of(&[("a", health)]);
            let sets = [&checks.worked, &checks.already_starting];
            let found = sets.map(|set| set.contains(&Check::Pod("a".into())));
            assert_eq!(found, [must_be_ready, may_restart], "{health:?}");
        }
    }

    #[test]
    fn a_later_update_excuses_the_boot_unless_an_earlier_one_is_to_be_proven_by_it() {
        let unit = |name: &str| Check::Unit(name.into());
        let mut earlier = Checks {
            units: ["changed".into()].into(),
            worked: [unit("worked"), Check::Route].into(),
            ..Checks::default()
        };
        let after = |earlier: &Checks| {
            let (units, already_failing) = (["new".into()].into(), [Check::Boot].into());
            let mut later = Checks { units, already_failing, ..Checks::default() };
            later.include(earlier);
            later
        };
        assert!(after(&earlier).was_booting() && after(&earlier).booted.is_empty());

        earlier.note_reboot();
        for later in [after(&earlier), after(&after(&earlier))] {
            assert!(!later.was_booting());
            assert_eq!(later.booted, [Check::Boot, unit("changed"), unit("worked")].into());
        }
    }

    #[test]
    fn a_unit_that_both_updates_change_must_start_only_if_the_boot_has_yet_to_start_it() {
        let unit = |name: &str| Check::Unit(name.into());
        let units = BTreeSet::from(["disabled", "left-out", "queued"].map(String::from));
        let mut earlier = Checks { units, ..Checks::default() };
        let mut later = Checks {
            already_failing: [unit("left-out")].into(),
            already_starting: [unit("queued")].into(),
            ..earlier.clone()
        };
        earlier.note_reboot();
        later.include(&earlier);
        assert_eq!(later.booted, [Check::Boot, unit("left-out"), unit("queued")].into());
    }

    #[test]
    fn a_pod_that_an_unproven_update_has_unsettled_is_not_excused_by_the_next() {
        let mut checks = checks_of(&[("old", Ready), ("new", Ready)]);
        checks.include(&checks_of(&[("old", Stable)]));
        assert_eq!(checks.already_starting, [Check::Pod("new".into())].into());
    }
}
