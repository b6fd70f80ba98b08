//! The agent, which keeps a node at its desired config.
//!
//! Whenever it is woken it looks at the disk and the Node, takes one step, and says when to look
//! again. No step waits for anything, so a new target, a hold or a signal is never kept waiting.

mod certificates;
mod cluster;
mod complete;
mod cordon;
mod download;
mod drain;
mod gate;
mod monitor;
mod os;
mod progress;
mod queue;
mod reboot;
mod repair;
mod server_ca;
mod startup;
mod sync_result;
mod update;
mod validate;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::startup::recover;

use self::certificates::Certificates;
use self::cluster::Cluster;
use self::download::Download;
use self::drain::Draining;
use self::gate::{Gate, Rejected};
use self::monitor::Monitor;
use self::progress::{Observed, Progress, Step, Target, owes_reboot};
use self::queue::EventQueue;
use self::repair::Repairs;
use self::sync_result::{Requeue, Streak, SyncError, SyncResult};
use super::PROGRAM;
use super::args::Args;
use super::credentials::Credentials;
use super::metrics::Metrics;
use super::shutdown_guard::ShutdownGuard;
use crate::api::node::{State, annotation};
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::host::Host;
use crate::lifecycle::cluster::{DesiredCache, Hold, NodeCache};
use crate::lifecycle::record::{self, Record};
use crate::plan::{CurrentState, Edits};
use crate::sys::backoff::Backoff;
use crate::sys::{heap, notify, now, sync};

const MAX_RETRY: Duration = Duration::from_secs(60);
const RETRIES: Backoff = Backoff::new(Duration::from_secs(1), MAX_RETRY);
/// For what gives no sign when it ends.
const POLL: Requeue = Requeue::After(Duration::from_secs(2));

pub enum Mode {
    /// Whatever the Node's annotations ask for, for ever.
    Desired,
    /// This MachineConfig, once.
    Once { name: String, json: String },
}

pub struct Agent {
    host: Arc<Host>,
    args: Args,
    mode: Mode,
    cluster: Cluster,
    queue: EventQueue,
    monitor: Monitor,
    certificates: Certificates,
    metrics: Arc<Metrics>,
    shutdown_guard: Arc<ShutdownGuard>,
    progress: Progress,
    saved: Progress,
    has_started: bool,
    has_arrived: bool,
    /// A config that is applied once may have any name, the current one's included.
    has_own_config_to_plan: bool,
    download: Option<Download>,
    draining: Option<Draining>,
    uncordon_requested: Option<Instant>,
    reboot_requested: Option<Instant>,
    /// While this is tried again the Node stays `Degraded`, rather than flapping.
    failed_to_apply: Option<Target>,
    rejected: Option<Rejected>,
    repairs: Repairs,
    activity: String,
    view: Option<NodeCache>,
}

impl Agent {
    pub fn start(
        host: Arc<Host>,
        args: Args,
        mode: Mode,
        credentials: Credentials,
        metrics: Arc<Metrics>,
        shutdown_guard: Arc<ShutdownGuard>,
    ) -> Result<Self> {
        let saved = RETRIES.retry(
            u32::MAX,
            &|| false,
            |error| matches!(error, Error::Busy(_)),
            || Progress::load(&host),
        )?;
        let cluster = Cluster::new(credentials, metrics.clone())?;
        let queue = EventQueue::open(&cluster)?;
        Ok(Self {
            monitor: Monitor::start(&host, &queue, &metrics)?,
            certificates: Certificates::default(),
            progress: saved.clone(),
            has_started: false,
            has_arrived: false,
            has_own_config_to_plan: matches!(mode, Mode::Once { .. }),
            download: None,
            draining: None,
            uncordon_requested: None,
            reboot_requested: None,
            failed_to_apply: None,
            rejected: None,
            repairs: Repairs::default(),
            activity: String::new(),
            // A damaged one is simply replaced.
            view: NodeCache::read(&host).ok().flatten(),
            host,
            args,
            mode,
            cluster,
            queue,
            metrics,
            shutdown_guard,
            saved,
        })
    }

    /// Returns only if the goal is to update once.
    pub fn run(mut self) -> Result<()> {
        let is_once = self.is_once();
        let (mut retries, mut streak) = (RETRIES, Streak::default());
        loop {
            self.shutdown_guard.set_busy(true);
            let outcome = self.step().and_then(|next| streak.check(next, &self.activity));
            let is_retry = outcome.is_err();
            let next = match outcome {
                Ok(next) => {
                    // The drain before another attempt is no sign that it will go better.
                    if self.failed_to_apply.is_none() {
                        retries.reset();
                    }
                    next
                }
                Err(SyncError::Transient { why, retry_after }) => {
                    self.set_status(why);
                    Requeue::After(retries.delay(retry_after))
                }
                Err(SyncError::Failure { state, reason, retry_after }) => {
                    self.fail(state, &reason);
                    if is_once {
                        self.cluster.events.flush();
                        return Err(Error::new(reason));
                    }
                    Requeue::After(retries.delay(retry_after))
                }
            };
            if next != Requeue::NOW {
                self.publish_view();
                heap::release();
            }
            if is_once && next == Requeue::Finished {
                self.cluster.events.flush();
                return Ok(());
            }
            self.shutdown_guard.set_busy(false);
            self.wait(next, is_retry);
        }
    }

    fn step(&mut self) -> SyncResult {
        if let Some(next) = self.await_reboot() {
            return Ok(next);
        }
        if let Some(pid) = record::go_daemon(&self.host) {
            (self.has_started, self.draining, self.download) = (false, None, None);
            self.set_status(format!(
                "waiting, as the Go daemon (pid {pid}) is running on this host"
            ));
            return Ok(POLL);
        }
        let hold = Hold::find(&self.host);
        self.progress.note_boot(&self.host.boot_id()?);
        // The interrupted update may be why the API server is out of reach.
        recover(&self.host, &self.shutdown_guard)?;
        if hold.is_none() {
            self.arrive()?;
        }
        let gate = if hold.is_none() { self.attend_to_gate()? } else { Gate::Clear };
        match gate {
            Gate::RollingBack(next) => Ok(next),
            Gate::Checking(ref wait) => Ok(self.follow_cluster(hold, &gate)?.within(wait.pause())),
            Gate::Stuck(_) => Ok(self.follow_cluster(hold, &gate)?.within(MAX_RETRY)),
            Gate::Clear => self.follow_cluster(hold, &gate),
        }
    }

    fn follow_cluster(&mut self, hold: Option<Hold>, gate: &Gate) -> SyncResult {
        if let Some(why) = self.queue.obstacle(&self.cluster) {
            if hold.is_none()
                && self.queue.is_cut_off()
                && let Some(next) = self.follow_os_update_alone()?
            {
                return Ok(next);
            }
            self.set_status(why);
            return Ok(Requeue::Never);
        }
        if self.metrics.values().logins > 0 {
            self.cluster.annotate(annotation::SSH, Some("accessed"))?;
        }
        self.cluster.annotate(annotation::HOLD, hold.as_ref().map(|hold| hold.note.as_str()))?;
        if let Some(hold) = hold {
            return self.wait_for_release(&hold);
        }

        let is_first = !self.has_started;
        if is_first {
            self.take_over()?;
            self.attend_to_os()?;
        }
        self.join()?;
        self.write_certificates(is_first)?;
        if is_first {
            let _inhibitor = self.shutdown_guard.inhibit();
            crate::lifecycle::provisioned::restore_special_bits(&self.host, PROGRAM)?;
        }
        let current_state = self.host.current_state()?;
        if is_first {
            self.note_differences(&current_state)?;
        }
        let Some(mut desired) = self.desired() else {
            self.set_status("waiting for the controller to set the desired config".into());
            return Ok(Requeue::Never);
        };
        self.note_rejection(&desired, &current_state)?;
        self.publish_rejection(&desired)?;
        if let Some(restored) = target_on_disk(&current_state).filter(|_| self.rejected.is_some()) {
            (desired, self.has_own_config_to_plan) = (restored, false);
        }
        if self.follow_os_update(&current_state, Some(&desired))? {
            return Ok(Requeue::NOW);
        }
        let is_name_in_doubt = self.has_own_config_to_plan
            || (current_state.manifest_matches
                && current_state.manifest.config_digest != self.progress.digest)
            || self.lacks_deployment(&current_state)?;
        let step = self.progress.advance(&Observed {
            desired,
            on_disk: target_on_disk(&current_state),
            is_name_in_doubt: is_name_in_doubt && self.rejected.is_none(),
            boot_id: current_state.boot_id.clone(),
            owes_reboot: owes_reboot(&current_state),
            has_force_file: self.host.has(paths::FORCE_FILE)?,
        });
        if is_first {
            self.announce_start(&step, &current_state)?;
        }
        if step != Step::Update {
            self.download = None;
        }
        match (step, gate) {
            (Step::Update, _) => self.update(&current_state),
            (Step::Reboot, _) => self.reboot(),
            (_, Gate::Stuck(reason)) => Err(SyncError::degraded(reason.clone())),
            (_, Gate::Checking(wait)) => self.await_health(wait),
            (Step::Complete, ..) => self.complete(&current_state),
        }
    }

    fn is_once(&self) -> bool {
        matches!(self.mode, Mode::Once { .. })
    }

    fn desired(&self) -> Option<Target> {
        match &self.mode {
            Mode::Desired => cluster::desired_by(&self.cluster.node),
            Mode::Once { name, .. } => Some(Target { config: name.clone(), image: None }),
        }
    }

    fn fetch(&self, target: &Target) -> SyncResult<DesiredCache> {
        let Target { config: name, image } = target.clone();
        let (cluster, mode) = (&self.cluster, &self.mode);
        let (policy, config) = sync::both(
            || cluster.policy(),
            || match mode {
                Mode::Desired => cluster.required_config(&name),
                Mode::Once { json, .. } => Ok(json.clone()),
            },
        );
        Ok(DesiredCache { name, image, config: config?, policy: policy? })
    }

    fn wait_for_release(&mut self, hold: &Hold) -> SyncResult {
        // Pods may arrive meanwhile.
        (self.draining, self.download) = (None, None);
        self.set_status(format!("{}; run `mcdctl release` to go on", hold.note));
        let on_disk = self.host.current_state().ok().as_ref().and_then(target_on_disk);
        match self.desired().filter(|desired| Some(desired) != on_disk.as_ref()) {
            Some(pending) => match self.fetch(&pending) {
                Ok(wanted) => self.keep_for_preview(&wanted),
                Err(SyncError::Failure { .. }) => {
                    return Ok(Requeue::After(Duration::from_secs(60)));
                }
                Err(passing) => return Err(passing),
            },
            None => _ = DesiredCache::remove(&self.host)?,
        }
        Ok(Requeue::Never)
    }

    fn keep_for_preview(&self, wanted: &DesiredCache) {
        if !DesiredCache::read(&self.host).is_ok_and(|kept| kept.as_ref() == Some(wanted))
            && let Err(error) = wanted.write(&self.host)
        {
            log::warn!("{error}");
        }
    }

    fn save(&mut self) -> Result<()> {
        if self.progress != self.saved {
            self.progress.write(&self.host)?;
            log::debug!("saved the phase {:?}", self.progress.phase);
            self.saved = self.progress.clone();
        }
        Ok(())
    }

    fn edit(&self, what: &str, make: impl Fn(&mut Edits<'_>) -> Result<()>) -> Result<()> {
        let _inhibitor = self.shutdown_guard.inhibit();
        crate::lifecycle::edit(&self.host, PROGRAM, what, make)
    }

    fn fail(&mut self, state: State, reason: &str) {
        let line = format!("{}: {reason}", state.name());
        if self.activity != line {
            log::error!("{line}");
            notify::status(&line);
            self.metrics.values().update = Some((Err(reason.into()), now()));
            self.activity = line;
        }
        if self.cluster.has_node()
            && let Err(error) = self.cluster.report(state, reason)
        {
            log::warn!("reporting that: {error}");
        }
    }

    /// Sets the status line.
    fn set_status(&mut self, activity: String) {
        if self.activity != activity {
            log::info!("{activity}");
            notify::status(&activity);
            self.activity = activity;
        }
    }

    fn publish_view(&mut self) {
        let node = &self.cluster.node;
        let copy = |key| node.annotation(key).map(String::from);
        let activity = self.activity.clone();
        let view = match &self.view {
            _ if self.cluster.has_node() => NodeCache {
                node: self.cluster.name.clone(),
                current_config: copy(annotation::CURRENT_CONFIG),
                desired_config: copy(annotation::DESIRED_CONFIG),
                desired_image: copy(annotation::DESIRED_IMAGE),
                state: node.state(),
                reason: copy(annotation::REASON),
                is_control_plane: node.is_control_plane(),
                activity,
            },
            Some(last) => NodeCache { activity, ..last.clone() },
            None => return,
        };
        if self.view.as_ref() != Some(&view) {
            match view.write(&self.host) {
                Ok(()) => self.view = Some(view),
                Err(error) => log::warn!("{error}"),
            }
        }
    }
}

fn target_on_disk(current_state: &CurrentState) -> Option<Target> {
    Some(Target {
        config: current_state.config.as_ref()?.name.clone(),
        image: current_state.image.clone(),
    })
}
