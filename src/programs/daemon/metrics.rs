//! Prometheus metrics, under the Go daemon's names so that its alerts go on working. No label
//! holds free text, as each value would be a time series of its own.

use std::sync::MutexGuard;

use crate::api::node::State;
use crate::base::error::Result;
use crate::host::Host;
use crate::http::metrics::Exposition;
use crate::kube::monitoring::Monitored;
use crate::plan::os::Deployment;
use crate::sys::now;
use crate::sys::sync::Shared;

pub struct Metrics {
    os: String,
    os_version: String,
    values: Shared<Values>,
}

/// Times are in seconds since 1970.
#[derive(Default)]
pub struct Values {
    /// With when it was entered.
    state: Option<(State, u64)>,
    /// The config that was reached, or None after a failure, and when.
    update: Option<(Option<String>, u64)>,
    pub kubelet_failures: u64,
    pub has_drain_timed_out: bool,
    pub logins: u64,
    pub failed_reboots: u64,
    pub drift_time: Option<u64>,
    pub pivot_errors: u64,
    booted_version: Option<String>,
    /// With the node's name.
    unsupported_packages: Option<(String, u64)>,
}

impl Values {
    pub fn note(&mut self, node: &str, booted: &Deployment) {
        self.booted_version.clone_from(&booted.version);
        self.unsupported_packages = Some((node.into(), booted.unsupported_packages() as u64));
    }

    pub fn entered(&mut self, state: State) {
        if self.state.is_none_or(|(old, _)| old != state) {
            self.state = Some((state, now()));
        }
    }

    pub fn reached(&mut self, config: &str) {
        if self.update.as_ref().is_none_or(|(reached, _)| reached.as_deref() != Some(config)) {
            self.update = Some((Some(config.into()), now()));
        }
    }

    pub fn failed(&mut self) {
        self.update = Some((None, now()));
    }
}

impl Metrics {
    pub fn of(host: &Host) -> Result<Self> {
        let release = host.os_release()?;
        let version = release.get("OSTREE_VERSION").or(release.get("VERSION_ID"));
        Ok(Self {
            os: release.get("ID").map_or("unsupported".into(), str::to_uppercase),
            os_version: version.unwrap_or_default().into(),
            values: Shared::default(),
        })
    }

    pub fn values(&self) -> MutexGuard<'_, Values> {
        self.values.lock()
    }
}

impl Monitored for Metrics {
    fn metrics(&self) -> Exposition {
        let (values, mut page) = (self.values(), Exposition::default());
        let mut add = |name, kind: &str, help: &str, labels: &[(&str, &str)], value: u64| {
            page.metric(name, kind, help).sample(labels, value)
        };
        let version = values.booted_version.as_ref().unwrap_or(&self.os_version);
        let os = [("os", self.os.as_str()), ("version", version)];
        add("mcd_host_os_and_version", "gauge", "The host's operating system.", &os, 1);
        if let Some((state, time)) = &values.state {
            let labels = [("state", state.name())];
            add("mcd_state", "gauge", "When the node entered its state.", &labels, *time);
        }
        if let Some((outcome, time)) = &values.update {
            let config = outcome.as_ref().map(|name| format!("MachineConfig: {name}"));
            let error = if outcome.is_none() { "failed" } else { "" };
            let labels = [("config", config.as_deref().unwrap_or_default()), ("err", error)];
            add("mcd_update_state", "gauge", "When the last update ended.", &labels, *time);
        }
        if let Some((node, count)) = &values.unsupported_packages {
            let help = "Packages and overrides that belong to no extension.";
            add("mcd_local_unsupported_packages", "gauge", help, &[("node", node)], *count);
        }
        for (name, kind, help, value) in [
            ("mcd_pivot_errors_total", "gauge", "Failed OS updates in a row.", values.pivot_errors),
            (
                "mcd_kubelet_state",
                "gauge",
                "Failed probes of the kubelet in a row.",
                values.kubelet_failures,
            ),
            (
                "mcd_drain_err",
                "gauge",
                "Whether the drain is overdue.",
                values.has_drain_timed_out.into(),
            ),
            (
                "mcd_config_drift",
                "gauge",
                "When drift was found, or 0.",
                values.drift_time.unwrap_or(0),
            ),
            (
                "mcd_reboots_failed_total",
                "counter",
                "Failed reboot commands.",
                values.failed_reboots,
            ),
            ("ssh_accessed", "counter", "Logins in this boot.", values.logins),
        ] {
            add(name, kind, help, &[], value);
        }
        page
    }
}
