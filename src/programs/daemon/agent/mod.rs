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
mod inbox;
mod monitor;
mod os;
mod progress;
mod reboot;
mod repair;
mod server_ca;
mod setback;
mod startup;
mod update;
mod validate;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::startup::recover_without_cluster;

use self::certificates::Certificates;
use self::cluster::Cluster;
use self::download::Download;
use self::drain::Draining;
use self::gate::{Gate, Rejected};
use self::inbox::Inbox;
use self::monitor::Monitor;
use self::progress::{Abandoned, Facts, Progress, Step, Target};
use self::repair::Repairs;
use self::setback::{Attempt, Next, Setback, Streak};
use super::PROGRAM;
use super::args::Args;
use super::credentials::Credentials;
use super::lifeline::Lifeline;
use super::metrics::Metrics;
use crate::api::node::{State, annotation};
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::host::{Host, processes};
use crate::lifecycle::cluster::{Hold, View, Wanted};
use crate::lifecycle::record::Record;
use crate::plan::{Baseline, Edits};
use crate::sys::backoff::Backoff;
use crate::sys::{heap, notify, now, sync};

const LONGEST_RETRY: Duration = Duration::from_secs(60);
const RETRIES: Backoff = Backoff::new(Duration::from_secs(1), LONGEST_RETRY);
/// For what gives no sign when it ends.
const POLL: Next = Next::After(Duration::from_secs(2));

pub enum Goal {
    /// Whatever the Node's annotations ask for, for ever.
    Desired,
    /// This MachineConfig, once.
    Once { name: String, json: String },
}

pub struct Agent {
    host: Arc<Host>,
    args: Args,
    goal: Goal,
    cluster: Cluster,
    inbox: Inbox,
    monitor: Monitor,
    certificates: Certificates,
    metrics: Arc<Metrics>,
    lifeline: Arc<Lifeline>,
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
    view: Option<View>,
}

impl Agent {
    pub fn start(
        host: Arc<Host>,
        args: Args,
        goal: Goal,
        credentials: Credentials,
        metrics: Arc<Metrics>,
        lifeline: Arc<Lifeline>,
    ) -> Result<Self> {
        let saved = Progress::read(&host)?.unwrap_or_default();
        let cluster = Cluster::new(credentials, metrics.clone())?;
        let inbox = Inbox::open(&cluster)?;
        Ok(Self {
            monitor: Monitor::start(&host, &inbox, &metrics)?,
            certificates: Certificates::default(),
            progress: saved.clone(),
            has_started: false,
            has_arrived: false,
            has_own_config_to_plan: matches!(goal, Goal::Once { .. }),
            download: None,
            draining: None,
            uncordon_requested: None,
            reboot_requested: None,
            failed_to_apply: None,
            rejected: None,
            repairs: Repairs::default(),
            activity: String::new(),
            // A damaged one is simply replaced.
            view: View::read(&host).ok().flatten(),
            host,
            args,
            goal,
            cluster,
            inbox,
            metrics,
            lifeline,
            saved,
        })
    }

    /// Returns only if the goal is to update once.
    pub fn run(mut self) -> Result<()> {
        let is_once = self.is_once();
        let (mut retries, mut streak) = (RETRIES, Streak::default());
        loop {
            self.lifeline.set_busy(true);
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
                Err(Setback::Passing { why, retry_after }) => {
                    self.say(why);
                    Next::After(retries.delay(retry_after))
                }
                Err(Setback::Failure { state, reason, retry_after }) => {
                    self.fail(state, &reason);
                    if is_once {
                        self.cluster.events.flush();
                        return Err(Error::new(reason));
                    }
                    Next::After(retries.delay(retry_after))
                }
            };
            if next != Next::NOW {
                self.publish_view();
                heap::release();
            }
            if is_once && next == Next::Finished {
                self.cluster.events.flush();
                return Ok(());
            }
            self.lifeline.set_busy(false);
            self.wait(next, is_retry);
        }
    }

    fn step(&mut self) -> Attempt {
        if let Some(next) = self.await_reboot() {
            return Ok(next);
        }
        if let Some(pid) = processes::go_daemon(&self.host) {
            (self.has_started, self.draining, self.download) = (false, None, None);
            self.say(format!("waiting, as the Go daemon (pid {pid}) is running on this host"));
            return Ok(POLL);
        }
        let hold = Hold::read(&self.host)?;
        // The interrupted update may be why the API server is out of reach.
        if hold.is_none() && startup::recover(&self.host, &self.lifeline, &mut self.progress)? {
            self.save()?;
        }
        if hold.is_none() {
            self.arrive()?;
        }
        let gate = if hold.is_none() { self.attend_to_gate()? } else { Gate::Clear };
        match gate {
            Gate::RollingBack(next) => Ok(next),
            Gate::Checking(ref wait) => Ok(self.follow_cluster(hold, &gate)?.within(wait.pause())),
            Gate::Stuck(_) => Ok(self.follow_cluster(hold, &gate)?.within(LONGEST_RETRY)),
            Gate::Clear => self.follow_cluster(hold, &gate),
        }
    }

    fn follow_cluster(&mut self, hold: Option<Hold>, gate: &Gate) -> Attempt {
        if let Some(why) = self.inbox.obstacle(&self.cluster) {
            if hold.is_none()
                && self.inbox.is_cut_off()
                && let Some(next) = self.follow_os_update_alone()?
            {
                return Ok(next);
            }
            self.say(why);
            return Ok(Next::Never);
        }
        if self.metrics.values().logins > 0 {
            self.cluster.annotate(annotation::SSH, Some("accessed"))?;
        }
        self.cluster.annotate(annotation::HOLD, hold.as_ref().map(|hold| hold.note.as_str()))?;
        if let Some(hold) = hold {
            return self.stand_by(&hold);
        }

        let is_first = !self.has_started;
        if is_first {
            self.take_over()?;
            self.attend_to_os()?;
        }
        self.join()?;
        self.write_certificates(is_first)?;
        if is_first {
            let _shield = self.lifeline.shield();
            crate::lifecycle::provisioned::restore_special_bits(&self.host, PROGRAM)?;
        }
        let baseline = self.host.baseline()?;
        if is_first {
            self.note_differences(&baseline)?;
        }
        let Some(mut desired) = self.desired() else {
            self.say("waiting for the controller to set the desired config".into());
            return Ok(Next::Never);
        };
        self.note_rejection(&desired)?;
        self.publish_rejection(&desired)?;
        if let Some(restored) = target_on_disk(&baseline).filter(|_| self.rejected.is_some()) {
            (desired, self.has_own_config_to_plan) = (restored, false);
            self.progress.digest.clone_from(&baseline.ledger.config_digest);
        }
        if self.follow_os_update(&baseline, Some(&desired))? {
            return Ok(Next::NOW);
        }
        let step = self.progress.advance(&Facts {
            desired,
            on_disk: target_on_disk(&baseline),
            is_name_in_doubt: self.has_own_config_to_plan
                || (baseline.in_step && baseline.ledger.config_digest != self.progress.digest)
                || self.lacks_deployment(&baseline)?,
            boot_id: baseline.boot_id.clone(),
            is_reboot_due: baseline.is_reboot_due(),
            has_force_file: self.host.has(paths::FORCE_FILE)?,
        });
        if is_first {
            self.announce_start(&step)?;
        }
        if step != Step::Update {
            self.download = None;
        }
        match (step, &self.progress.abandoned, gate) {
            (Step::Update, ..) => self.update(&baseline),
            (Step::Reboot, ..) => self.reboot(),
            (_, Some(Abandoned { reason, .. }), _) | (.., Gate::Stuck(reason)) => {
                Err(Setback::degraded(reason.clone()))
            }
            (.., Gate::Checking(wait)) => self.await_health(wait),
            (Step::Complete, ..) => self.complete(&baseline),
        }
    }

    fn is_once(&self) -> bool {
        matches!(self.goal, Goal::Once { .. })
    }

    fn desired(&self) -> Option<Target> {
        match &self.goal {
            Goal::Desired => cluster::desired_by(&self.cluster.node),
            Goal::Once { name, .. } => Some(Target { config: name.clone(), image: None }),
        }
    }

    fn fetch(&self, target: &Target) -> Attempt<Wanted> {
        let Target { config: name, image } = target.clone();
        let (cluster, goal) = (&self.cluster, &self.goal);
        let (policy, config) = sync::both(
            || cluster.policy(),
            || match goal {
                Goal::Desired => cluster.required_config(&name),
                Goal::Once { json, .. } => Ok(json.clone()),
            },
        );
        Ok(Wanted { name, image, config: config?, policy: policy? })
    }

    fn stand_by(&mut self, hold: &Hold) -> Attempt {
        // Pods may arrive meanwhile.
        (self.draining, self.download) = (None, None);
        self.say(format!("{}; run `mcdctl release` to go on", hold.note));
        let on_disk = self.host.baseline().ok().as_ref().and_then(target_on_disk);
        match self.desired().filter(|desired| Some(desired) != on_disk.as_ref()) {
            Some(pending) => match self.fetch(&pending) {
                Ok(wanted) => self.keep_for_preview(&wanted),
                Err(Setback::Failure { .. }) => return Ok(Next::After(Duration::from_secs(60))),
                Err(passing) => return Err(passing),
            },
            None => _ = Wanted::remove(&self.host)?,
        }
        Ok(Next::Never)
    }

    fn keep_for_preview(&self, wanted: &Wanted) {
        if !Wanted::read(&self.host).is_ok_and(|kept| kept.as_ref() == Some(wanted))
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
        let _shield = self.lifeline.shield();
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
    fn say(&mut self, activity: String) {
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
            _ if self.cluster.has_node() => View {
                node: self.cluster.name.clone(),
                current_config: copy(annotation::CURRENT_CONFIG),
                desired_config: copy(annotation::DESIRED_CONFIG),
                desired_image: copy(annotation::DESIRED_IMAGE),
                state: node.state(),
                reason: copy(annotation::REASON),
                is_control_plane: node.is_control_plane(),
                activity,
            },
            Some(last) => View { activity, ..last.clone() },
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

fn target_on_disk(baseline: &Baseline) -> Option<Target> {
    Some(Target { config: baseline.config.as_ref()?.name.clone(), image: baseline.image.clone() })
}
