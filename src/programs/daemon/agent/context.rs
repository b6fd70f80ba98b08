//! What every step of the agent works with: the host, the Node, the saved progress and the status line.

use std::sync::Arc;
use std::time::Instant;

use super::cluster::{self, Cluster};
use super::node_status::NodeStatus;
use super::progress::{Progress, Target};
use super::sync_result::{RETRIES, SyncResult};
use crate::api::machine_config_node::Step as UpdateStep;
use crate::api::node::{State, annotation};
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::host::Host;
use crate::host::journal::Journal;
use crate::lifecycle::cluster::{DesiredCache, NodeCache};
use crate::lifecycle::record::Record;
use crate::plan::{CurrentState, Edits};
use crate::programs::daemon::PROGRAM;
use crate::programs::daemon::args::Args;
use crate::programs::daemon::credentials::Credentials;
use crate::programs::daemon::metrics::Metrics;
use crate::programs::daemon::shutdown_guard::ShutdownGuard;
use crate::sys::{notify, sync};

pub enum Mode {
    /// Whatever the Node's annotations ask for, for ever.
    Desired,
    /// This MachineConfig, once.
    Once { name: String, json: String },
}

/// The desired config, while it is not to be tried again.
pub struct Rejected {
    pub target: Target,
    pub reason: String,
}

pub struct Context {
    pub host: Arc<Host>,
    pub args: Args,
    pub cluster: Cluster,
    pub metrics: Arc<Metrics>,
    pub shutdown_guard: Arc<ShutdownGuard>,
    pub progress: Progress,
    /// While this is tried again the Node stays `Degraded`, rather than flapping.
    pub failed_to_apply: Option<Target>,
    pub rejected: Option<Rejected>,
    pub node_status: NodeStatus,
    /// When this process first saw its Node.
    pub first_contact: Option<Instant>,
    mode: Mode,
    saved: Progress,
    activity: String,
    node_cache: Option<NodeCache>,
}

impl Context {
    pub fn new(
        host: Arc<Host>,
        args: Args,
        mode: Mode,
        credentials: Credentials,
        metrics: Arc<Metrics>,
        shutdown_guard: Arc<ShutdownGuard>,
    ) -> Result<Self> {
        let is_busy = |error: &Error| matches!(error, Error::Busy(_));
        let saved = RETRIES.retry(u32::MAX, &|| false, is_busy, || Progress::load(&host))?;
        Ok(Self {
            cluster: Cluster::new(credentials, metrics.clone())?,
            progress: saved.clone(),
            failed_to_apply: None,
            rejected: None,
            node_status: NodeStatus::default(),
            first_contact: None,
            activity: String::new(),
            // A damaged one is simply replaced.
            node_cache: NodeCache::read(&host).ok().flatten(),
            host,
            args,
            metrics,
            shutdown_guard,
            mode,
            saved,
        })
    }

    /// The status line.
    pub fn activity(&self) -> &str {
        &self.activity
    }

    pub fn is_once(&self) -> bool {
        matches!(self.mode, Mode::Once { .. })
    }

    pub fn desired(&self) -> Option<Target> {
        match &self.mode {
            Mode::Desired => cluster::desired_by(&self.cluster.node),
            Mode::Once { name, .. } => Some(Target { config: name.clone(), image: None }),
        }
    }

    pub fn fetch(&self, target: &Target) -> SyncResult<DesiredCache> {
        let Target { config: name, image } = target.clone();
        let (cluster, mode) = (&self.cluster, &self.mode);
        let (configuration, config) = sync::both(
            || cluster.configuration(),
            || match mode {
                Mode::Desired => cluster.required_config(&name),
                Mode::Once { json, .. } => Ok(json.clone()),
            },
        );
        let (config, configuration) = (config?, configuration?);
        let (policy, overrides) = configuration.map(|it| (it.policy(), it.overrides())).unzip();
        Ok(DesiredCache { name, image, config, policy, overrides: overrides.unwrap_or_default() })
    }

    pub fn keep_for_preview(&self, wanted: &DesiredCache) {
        if !DesiredCache::read(&self.host).is_ok_and(|kept| kept.as_ref() == Some(wanted))
            && let Err(error) = wanted.write(&self.host)
        {
            log::warn!("{error}");
        }
    }

    pub fn save(&mut self) -> Result<()> {
        if self.progress != self.saved {
            self.progress.write(&self.host)?;
            log::debug!("saved the phase {:?}", self.progress.phase);
            self.saved = self.progress.clone();
        }
        Ok(())
    }

    pub fn edit(&self, what: &str, make: impl Fn(&mut Edits<'_>) -> Result<()>) -> Result<()> {
        let _inhibitor = self.shutdown_guard.inhibit();
        crate::lifecycle::edit(&self.host, PROGRAM, what, make)
    }

    pub fn fail(&mut self, state: State, reason: &str) {
        let line = format!("{}: {reason}", state.name());
        if self.activity != line {
            log::error!("{line}");
            notify::status(&line);
            self.metrics.values().failed();
            self.activity = line;
        }
        if self.cluster.has_node()
            && let Err(error) = self.cluster.report(state, reason)
        {
            log::warn!("reporting that: {error}");
        }
    }

    pub fn set_status(&mut self, activity: String) {
        if self.activity != activity {
            log::info!("{activity}");
            notify::status(&activity);
            self.activity = activity;
        }
    }

    /// The daemon's status, which `mcdctl status` and the MachineConfigNode both show.
    fn status(&self) -> Option<NodeCache> {
        let node = &self.cluster.node;
        let copy = |key| node.annotation(key).map(String::from);
        let activity = self.activity.clone();
        Some(match &self.node_cache {
            _ if self.cluster.has_node() => NodeCache {
                node: self.cluster.name.clone(),
                current_config: copy(annotation::CURRENT_CONFIG),
                desired_config: copy(annotation::DESIRED_CONFIG),
                desired_image: copy(annotation::DESIRED_IMAGE),
                state: node.state(),
                reason: copy(annotation::REASON),
                is_control_plane: node.is_control_plane(),
                has_live_updates: node.has_live_updates(),
                activity,
            },
            last => NodeCache { activity, ..last.clone()? },
        })
    }

    pub fn publish_node_status(&mut self, step: UpdateStep) {
        if let Some(status) = self.status().filter(|_| self.cluster.has_node() && !self.is_once()) {
            self.node_status.publish(&self.host, &self.cluster, &status, step);
        }
    }

    pub fn publish_node_cache(&mut self) {
        let Some(node_cache) = self.status() else { return };
        if self.node_cache.as_ref() != Some(&node_cache) {
            match node_cache.write(&self.host) {
                Ok(()) => self.node_cache = Some(node_cache),
                Err(error) => log::warn!("{error}"),
            }
        }
    }

    /// Says that work is under way, unless it is work that has failed before.
    pub fn report_working(&mut self, reason: &str) -> SyncResult<()> {
        if self.failed_to_apply.as_ref() != Some(&self.progress.target) {
            self.cluster.report(State::Working, reason)?;
        }
        Ok(())
    }

    /// Whether the host is new, and has the files of its first config but not the OS.
    pub fn lacks_deployment(&self, current_state: &CurrentState) -> Result<bool> {
        Ok(self.progress.is_new_host && !self.host.planner(current_state).os_drift()?.is_empty())
    }

    /// A new host was cordoned as it joined, so it has no pods to speak of.
    pub fn is_bootstrap_pivot(&self) -> bool {
        let node = &self.cluster.node;
        self.progress.is_new_host
            && !self.progress.is_forced()
            && node.spec.unschedulable
            && node.annotation(annotation::CURRENT_CONFIG) == Some(&self.progress.target.config)
    }

    pub fn remove_force_file(&self) -> Result<()> {
        self.edit("the end of the force file", |edits| edits.remove(paths::FORCE_FILE).map(drop))
    }

    /// Writes the journal record that a Go daemon needs if it takes over. We do not depend on it.
    pub fn record_pending(&self, config: &str, is_pending: bool) -> Result<()> {
        if let Some(journal) = Journal::if_running(&self.host)?
            && let Err(error) = journal.record_pending(config, is_pending)
        {
            log::warn!("writing the pending record: {error}");
        }
        Ok(())
    }
}

pub fn target_on_disk(current_state: &CurrentState) -> Option<Target> {
    Some(Target {
        config: current_state.config.as_ref()?.name.clone(),
        image: current_state.image.clone(),
    })
}
