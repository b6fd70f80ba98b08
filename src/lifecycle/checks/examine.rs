//! Makes each check, by asking systemd, the network, the kubelet or the API server.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Check, CheckFailure, CheckResults, Checks};
use crate::api::readiness::{self, HostPod, PodHealth};
use crate::base::error::{Context, Error, Result};
use crate::host::systemd::Systemd;
use crate::host::{CheckStatus, Host, kubelet};
use crate::kube::Client;
use crate::sys::{fetch, network};

const API_TIMEOUT: Duration = Duration::from_secs(10);

impl Checks {
    /// One query answers for all units, and one for all pods.
    pub(super) fn examine_all(
        &self,
        host: &Host,
        checks: BTreeSet<Check>,
        must_start: &dyn Fn(&str) -> bool,
    ) -> CheckResults {
        let (mut units, mut pods) = (Vec::new(), Vec::new());
        let mut failures: Vec<CheckFailure> = Vec::new();
        for check in checks {
            match check {
                Check::Node | Check::Pod(_) if failures.iter().any(|it| it.check == Check::Api) => {
                }
                Check::Unit(unit) => units.push(unit),
                Check::Pod(pod) => pods.push(pod),
                check => failures.extend(self.examine(host, check)),
            }
        }
        match self.examine_units(host, &units, must_start) {
            Ok(found) => failures.extend(found),
            Err(error) => failures.push(CheckFailure::failing(Check::Boot, error)),
        }
        let mut results = CheckResults { failures, has_unconfirmed_pods: false };
        if let Err(error) = self.examine_pods(host, &pods, &mut results) {
            results.failures.push(CheckFailure::failing(Check::Node, error));
        }
        results
    }

    fn examine_units(
        &self,
        host: &Host,
        units: &[String],
        must_start: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<CheckFailure>> {
        let Some(systemd) = Systemd::if_running(host)? else { return Ok(Vec::new()) };
        let found = systemd.unit_statuses(units, must_start)?.into_iter();
        Ok(found.map(|(unit, status)| CheckFailure { check: Check::Unit(unit), status }).collect())
    }

    /// A pod that is gone has been removed by its owner, which is no failure.
    fn examine_pods(
        &self,
        host: &Host,
        names: &[String],
        results: &mut CheckResults,
    ) -> Result<()> {
        let Some(node) = self.node().filter(|_| !names.is_empty()) else { return Ok(()) };
        let pods = self.pods(host, node)?;
        let health = |name: &String| pods.get(name).map(|pod| pod.health);
        results.failures.extend(names.iter().filter_map(|name| {
            let status = match health(name)? {
                PodHealth::NotReady => CheckStatus::Failing("it is not Ready".into()),
                PodHealth::Restarting => {
                    CheckStatus::Starting("a container has just exited and started again".into())
                }
                PodHealth::Starting => CheckStatus::Starting("a container has just started".into()),
                PodHealth::Unconfirmed | PodHealth::Ready | PodHealth::Stable => return None,
            };
            Some(CheckFailure { check: Check::Pod(name.clone()), status })
        }));
        // A pod that the shutdown has ended may be about to get its replacement.
        results.has_unconfirmed_pods =
            names.iter().any(|name| health(name) < Some(PodHealth::Ready));
        Ok(())
    }

    pub(super) fn pods(&self, host: &Host, node: &str) -> Result<BTreeMap<String, HostPod>> {
        let boot = Systemd::if_running(host)?.map(|it| it.boot_times()).transpose()?;
        let since_boot = boot.map(|it| it.since_start).unwrap_or_default();
        readiness::host_pods(&self.client(host)?, node, since_boot).context(|| "listing its pods")
    }

    /// A check that cannot be made is failing.
    pub fn examine(&self, host: &Host, check: Check) -> Option<CheckFailure> {
        let passes = |result: Result<()>| result.map(|()| None);
        let endpoint = self.cluster.as_ref().and_then(|cluster| cluster.kubelet.as_ref());
        let outcome = match &check {
            Check::Boot => Systemd::if_running(host).ok()??.boot_status(),
            Check::UserUnit(unit) => Systemd::if_running(host).ok()??.user_unit_status(unit),
            Check::Sudo => passes(host.check_sudo()),
            Check::Route => passes(network::check_default_route()),
            Check::Gateway(answered) => passes(network::check_gateway(*answered)),
            Check::Kubelet => fetch::probe(endpoint?).map(|()| None),
            Check::Api => passes(self.ask_api_server(host)),
            Check::Node => passes(self.ask_for_node(host, self.node()?)),
            Check::Program(name) => host.run_health_program(name),
            Check::Unit(_) | Check::Pod(_) | Check::Deployment | Check::Daemon => Ok(None),
        };
        let status =
            outcome.unwrap_or_else(|error| Some(CheckStatus::Failing(error.to_string())))?;
        Some(CheckFailure { check, status })
    }

    /// It makes a new connection, as one that is open may outlive what has cut the host off.
    fn client(&self, host: &Host) -> Result<Client> {
        let kubeconfig = self.cluster.as_ref().and_then(|cluster| cluster.kubeconfig.clone());
        Ok(Client::new(kubelet::credentials(host.reopen()?.into(), kubeconfig))
            .with_timeout(API_TIMEOUT))
    }

    fn ask_api_server(&self, host: &Host) -> Result<()> {
        match self.client(host)?.get_raw("/version") {
            Err(error) if !error.is_forbidden() => Err(error).context(|| "it does not answer"),
            _ => Ok(()),
        }
    }

    fn ask_for_node(&self, host: &Host, node: &str) -> Result<()> {
        let why = readiness::why_not_ready(&self.client(host)?, node, host.boot_id()?.as_deref());
        why.context(|| "reading it")?.map_or(Ok(()), |why| Err(Error::new(why)))
    }
}
