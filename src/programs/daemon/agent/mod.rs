//! The agent, which keeps a node at its desired config.
//!
//! Whenever it is woken it looks at the disk and the Node, takes one step, and says when to look
//! again. No step waits for anything, so a new target, a hold or a signal is never kept waiting.

mod boot;
mod certificates;
mod cluster;
mod complete;
mod context;
mod cordon;
mod download;
mod drain;
mod gate;
mod hold;
mod monitor;
mod node_status;
mod os;
mod progress;
mod queue;
mod reboot;
mod repair;
mod requests;
mod server_ca;
mod startup;
mod sync_result;
mod update;
mod validate;

use std::time::{Duration, Instant};

pub use self::context::{Context, Mode};
pub use self::startup::recover;

use self::certificates::Certificates;
use self::complete::Completion;
use self::context::target_on_disk;
use self::download::Downloader;
use self::drain::NodeDrain;
use self::gate::Gate;
use self::monitor::Monitor;
use self::progress::{Observed, Phase, Step, Target, owes_reboot};
use self::queue::{EventQueue, Wake};
use self::reboot::RebootRequest;
use self::requests::Requests;
use self::sync_result::{LoopGuard, MAX_RETRY, POLL, RETRIES, Requeue, SyncError, SyncResult};
use self::update::Updater;
use self::validate::DriftGuard;
use super::PROGRAM;
use crate::api::machine_config_node::Step as UpdateStep;
use crate::api::node::{State, annotation};
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::lifecycle::cluster::{DesiredCache, Hold};
use crate::lifecycle::record::{self, Record};
use crate::sys::heap;

/// A step that fails may itself touch the disk, and must not set off the next at once.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Agent {
    cx: Context,
    queue: EventQueue,
    certificates: Certificates,
    guard: DriftGuard,
    updater: Updater,
    reboot: RebootRequest,
    completion: Completion,
    requests: Requests,
    has_started: bool,
    /// Whether the Go daemon runs on this host, and so speaks for the node.
    has_go_rival: bool,
    /// Whether it has put back what the boot took from the config.
    has_restored: bool,
}

impl Agent {
    pub fn start(cx: Context) -> Result<Self> {
        let queue = EventQueue::open(&cx.cluster)?;
        let download = Downloader::new(queue.sender.clone());
        Ok(Self {
            guard: DriftGuard::new(Monitor::start(&cx.host, &queue, &cx.metrics)?),
            updater: Updater {
                download,
                drain: NodeDrain::default(),
                has_own_config_to_plan: cx.is_once(),
                awaits_start_up: None,
            },
            certificates: Certificates::default(),
            reboot: RebootRequest::default(),
            completion: Completion::default(),
            requests: Requests::default(),
            has_started: false,
            has_go_rival: false,
            has_restored: false,
            cx,
            queue,
        })
    }

    /// Returns only if it is to update once.
    pub fn run(mut self) -> Result<()> {
        let is_once = self.cx.is_once();
        let (mut retries, mut loop_guard) = (RETRIES, LoopGuard::default());
        while !self.requests.is_uninstalled(&self.cx) {
            self.cx.shutdown_guard.set_busy(true);
            let outcome = self.step().and_then(|next| loop_guard.check(next, self.cx.activity()));
            let is_retry = outcome.is_err();
            let next = match outcome {
                Ok(next) => {
                    // Keep backing off while a failed update is retried, although its drain succeeds.
                    if self.cx.failed_to_apply.is_none() {
                        retries.reset();
                    }
                    next
                }
                Err(SyncError::Transient { why, retry_after }) => {
                    self.cx.set_status(why);
                    Requeue::After(retries.delay(retry_after))
                }
                Err(SyncError::Failure { state, reason, retry_after }) => {
                    self.cx.fail(state, &reason);
                    if is_once {
                        self.cx.cluster.events.flush();
                        return Err(Error::new(reason));
                    }
                    Requeue::After(retries.delay(retry_after))
                }
            };
            if next != Requeue::NOW && !self.requests.is_uninstalled(&self.cx) {
                self.cx.publish_node_cache();
                self.publish_node_status();
                heap::release();
            }
            if is_once && next == Requeue::Finished {
                self.cx.cluster.events.flush();
                return Ok(());
            }
            self.cx.shutdown_guard.set_busy(false);
            let next =
                if self.cx.node_status.needs_retry() { next.within(MAX_RETRY) } else { next };
            self.wait(next, is_retry);
        }
        self.stay_idle();
        Ok(())
    }

    fn publish_node_status(&mut self) {
        if self.queue.is_cut_off() || self.has_go_rival {
            return;
        }
        let (node, desired) = (&self.cx.cluster.node, self.cx.desired());
        let is_there = node.state() != State::Working
            && desired.is_some_and(|Target { config, image }| {
                node.annotation(annotation::CURRENT_CONFIG) == Some(&config)
                    && node.annotation(annotation::CURRENT_IMAGE) == image.as_deref()
            });
        self.cx.publish_node_status(match self.cx.progress.phase {
            Phase::Idle if is_there => UpdateStep::Updated,
            Phase::Idle if self.updater.download.has_begun_os() => UpdateStep::Pulling,
            Phase::Idle => UpdateStep::Preparing,
            Phase::Draining { .. } => UpdateStep::Draining,
            Phase::Applying { .. } => UpdateStep::Applying { changes_os: false },
            Phase::Rebooting => UpdateStep::Rebooting,
            Phase::Completing => UpdateStep::Completing,
        });
    }

    /// To exit would only have the kubelet or systemd start another daemon.
    fn stay_idle(&mut self) {
        self.updater.cancel();
        self.guard.monitor.pause(&self.cx.host).unwrap_or_else(|error| log::warn!("{error}"));
        self.cx.set_status("uninstalled, and doing nothing more".into());
        for wake in &self.queue.receiver {
            if let Wake::Node(Ok(Some(node))) = wake
                && !node.means_the_same(&self.cx.cluster.node)
            {
                log::debug!("ignoring a change of the Node");
            }
        }
    }

    fn step(&mut self) -> SyncResult {
        if let Some(next) = self.reboot.await_reboot() {
            return Ok(next);
        }
        let go_daemon = record::go_daemon(&self.cx.host);
        self.has_go_rival = go_daemon.is_some();
        if let Some(pid) = go_daemon {
            self.has_started = false;
            self.updater.cancel();
            let why = format!("the Go daemon (pid {pid}) is running on this host");
            self.cx.set_status(format!("waiting, as {why}"));
            self.answer_while_busy(&why);
            return Ok(POLL);
        }
        let hold = Hold::find(&self.cx.host);
        self.cx.progress.note_boot(&self.cx.host.boot_id()?);
        // The interrupted update may be why the API server is out of reach.
        recover(&self.cx.host, &self.cx.shutdown_guard)?;
        if hold.is_none() && !self.has_restored {
            os::restore_after_boot(&mut self.cx)?;
            self.has_restored = true;
        }
        let is_connected = self.queue.obstacle(&self.cx.cluster).is_none();
        let gate =
            if hold.is_none() { gate::reconcile(&mut self.cx, is_connected)? } else { Gate::Clear };
        match gate {
            Gate::RollingBack(next) => {
                self.answer_while_busy("an update is being rolled back");
                Ok(next)
            }
            Gate::Checking(ref wait) => Ok(self.follow_cluster(hold, &gate)?.within(wait.pause())),
            Gate::Stuck(_) => Ok(self.follow_cluster(hold, &gate)?.within(MAX_RETRY)),
            Gate::Clear => self.follow_cluster(hold, &gate),
        }
    }

    /// A failure to answer must not delay the work that is under way.
    fn answer_while_busy(&mut self, why: &str) {
        if self.queue.obstacle(&self.cx.cluster).is_none()
            && self.requests.serve(&mut self.cx, Some(why)).is_err()
        {
            log::warn!("the Node's request could not be answered yet");
        }
    }

    fn follow_cluster(&mut self, hold: Option<Hold>, gate: &Gate) -> SyncResult {
        if let Some(why) = self.queue.obstacle(&self.cx.cluster) {
            if hold.is_none()
                && self.queue.is_cut_off()
                && let Some(next) = os::follow_os_update_alone(&mut self.cx, &mut self.reboot)?
            {
                return Ok(next);
            }
            self.cx.set_status(why);
            return Ok(Requeue::Never);
        }
        self.cx.first_contact.get_or_insert_with(Instant::now);
        if self.requests.serve(&mut self.cx, None)? || hold::sync(&mut self.cx, hold.as_ref())? {
            return Ok(Requeue::NOW);
        }
        if self.cx.metrics.values().logins > 0 {
            self.cx.cluster.annotate(annotation::SSH, Some("accessed"))?;
        }
        if let Some(hold) = hold {
            return self.wait_for_release(&hold);
        }

        let is_first = !self.has_started;
        if is_first {
            startup::take_over(&mut self.cx)?;
            os::start_up(&mut self.cx)?;
        }
        startup::join(&mut self.cx)?;
        self.certificates.write(&mut self.cx, is_first)?;
        if is_first {
            let _inhibitor = self.cx.shutdown_guard.inhibit();
            crate::lifecycle::provisioned::restore_special_bits(&self.cx.host, PROGRAM)?;
        }
        let current_state = self.cx.host.current_state()?;
        if is_first {
            startup::note_differences(&mut self.cx, &current_state)?;
        }
        let Some(mut desired) = self.cx.desired() else {
            self.cx.set_status("waiting for the controller to set the desired config".into());
            return Ok(Requeue::Never);
        };
        gate::note_rejection(&mut self.cx, &desired, &current_state)?;
        gate::publish_rejection(&mut self.cx, &desired)?;
        if let Some(restored) =
            target_on_disk(&current_state).filter(|_| self.cx.rejected.is_some())
        {
            (desired, self.updater.has_own_config_to_plan) = (restored, false);
        }
        if os::follow_os_update(&mut self.cx, &current_state, Some(&desired))? {
            return Ok(Requeue::NOW);
        }
        let is_name_in_doubt = self.updater.has_own_config_to_plan
            || (current_state.manifest_matches
                && current_state.manifest.config_digest != self.cx.progress.digest)
            || self.cx.lacks_deployment(&current_state)?;
        let step = self.cx.progress.advance(&Observed {
            desired,
            on_disk: target_on_disk(&current_state),
            is_name_in_doubt: is_name_in_doubt && self.cx.rejected.is_none(),
            boot_id: current_state.boot_id.clone(),
            owes_reboot: owes_reboot(&current_state),
            has_force_file: self.cx.host.has(paths::FORCE_FILE)?,
        });
        if is_first {
            startup::announce_start(&mut self.cx, &step, &current_state)?;
            self.has_started = true;
        }
        if step != Step::Update {
            self.updater.download.cancel();
        }
        match (step, gate) {
            (Step::Update, _) => self.updater.update(&mut self.cx, &mut self.guard, &current_state),
            (Step::Reboot, _) => {
                self.reboot.drain_and_reboot(&mut self.cx, &mut self.updater.drain)
            }
            (_, Gate::Stuck(reason)) => Err(SyncError::degraded(reason.clone())),
            (_, Gate::Checking(wait)) => gate::await_health(&mut self.cx, wait),
            (Step::Complete, ..) => {
                self.updater.drain.cancel();
                let failure = self.certificates.failure.as_ref();
                self.completion.complete(&mut self.cx, &mut self.guard, &current_state, failure)
            }
        }
    }

    fn wait_for_release(&mut self, hold: &Hold) -> SyncResult {
        // Drain again after the hold, as pods may be scheduled meanwhile.
        self.updater.cancel();
        self.cx.set_status(format!("{}; run `mcdctl release` to go on", hold.note));
        let on_disk = self.cx.host.current_state().ok().as_ref().and_then(target_on_disk);
        match self.cx.desired().filter(|desired| Some(desired) != on_disk.as_ref()) {
            Some(pending) => match self.cx.fetch(&pending) {
                Ok(wanted) => self.cx.keep_for_preview(&wanted),
                Err(SyncError::Failure { .. }) => {
                    return Ok(Requeue::After(Duration::from_secs(60)));
                }
                Err(transient) => return Err(transient),
            },
            None => _ = DesiredCache::remove(&self.cx.host)?,
        }
        Ok(Requeue::Never)
    }

    /// Handles events until the time has come, or one of them calls for a step.
    fn wait(&mut self, next: Requeue, is_retry: bool) {
        let started = Instant::now();
        let mut timeout = if let Requeue::After(delay) = next { delay } else { Duration::MAX };
        let receive = |queue: &EventQueue, timeout: Duration| {
            queue.receiver.recv_timeout(timeout.saturating_sub(started.elapsed()))
        };
        while let Ok(wake) = receive(&self.queue, timeout) {
            let pause = match wake {
                Wake::Disk(_) if is_retry => PAUSE_AFTER_FAILURE,
                _ => Duration::ZERO,
            };
            if self.handle(wake) {
                timeout = timeout.min(pause);
            }
        }
    }

    /// Returns whether the event calls for a step.
    fn handle(&mut self, wake: Wake) -> bool {
        match wake {
            Wake::Node(Ok(node)) => {
                let was_cut_off = self.queue.outage.take().is_some();
                // If the server could not be asked, the watch is about to start afresh.
                self.cx.cluster.observe(node.unwrap_or_default()).unwrap_or(true) || was_cut_off
            }
            Wake::Node(Err(error)) => {
                self.queue.outage = Some(error.to_string());
                true
            }
            Wake::ControllerConfig(Ok(config)) => self.certificates.observe(config),
            Wake::ControllerConfig(Err(error)) => {
                log::debug!("watching the ControllerConfig: {error}");
                false
            }
            Wake::MachineConfigNode(Ok(seen)) => {
                self.cx.node_status.observe(seen);
                self.publish_node_status();
                // A step sets the time of the next attempt.
                self.cx.node_status.needs_retry()
            }
            Wake::MachineConfigNode(Err(error)) => {
                log::debug!("watching the MachineConfigNode: {error}");
                false
            }
            Wake::Download => true,
            Wake::Disk(arrivals) => {
                self.cx.metrics.values().logins +=
                    self.guard.monitor.count_logins(&self.cx.host, &arrivals);
                true
            }
        }
    }
}
