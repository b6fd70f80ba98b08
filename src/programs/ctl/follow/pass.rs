//! One pass: look at the source, and bring the host as close to it as is allowed now.

use std::io::{self, IsTerminal};

use super::settings::Settings;
use super::signers::Signers;
use super::source::{Head, Source};
use super::state::{Outage, Seen, State, Stored, Wait};
use super::{lockout, reboots};
use crate::base::error::{Context, Error, Result, refuse_on_error};
use crate::config::ignition::Resource;
use crate::config::{MachineConfig, sha256};
use crate::host::Host;
use crate::lifecycle::fetch::fetch_files;
use crate::lifecycle::history::History;
use crate::lifecycle::pending::PendingUpdate;
use crate::lifecycle::{Rejection, UpdateKind, VerifyOptions, precheck, provisioned};
use crate::plan::{Identity, Level, Options, OsTarget, Plan, Planner, Rebooter};
use crate::programs::ctl::approval::Consent;
use crate::programs::ctl::args::Args;
use crate::programs::ctl::execution::{self, Executed};
use crate::programs::ctl::{PROGRAM, cluster, configs};
use crate::sys::now;

/// More in a row means that another program keeps changing the file, and each repair keeps a copy.
const MAX_REPAIRS: u32 = 5;

pub struct Pass<'a> {
    pub host: &'a Host,
    pub args: &'a Args,
    pub source: Source<'a>,
    pub signers: Option<Signers>,
    pub state: Stored<'a>,
    /// Whether this pass has been given the window and a slot.
    pub may_reboot: bool,
    pub done: Option<Done>,
}

/// What a pass has changed.
pub enum Done {
    Update(Executed),
    Repair(Executed),
}

impl<'a> Pass<'a> {
    /// Returns whether the host is to be rebooted.
    pub fn run(&mut self) -> Result<bool> {
        self.note_current()?;
        let synced = self.sync();
        if self.state.unreachable.is_some() {
            let released = self.release_slot();
            return self.state.save().and(synced).and(released).map(|()| false);
        }
        let repaired = if self.done.is_some() { Ok(()) } else { self.repair() };
        let outcome = synced.and(repaired).and_then(|()| self.decide_on_reboot());
        let released = self.release_slot();
        let outcome = outcome.and_then(|reboots| released.map(|()| reboots));
        self.state.failure =
            outcome.as_ref().err().map(|error| format!("{:.2000}", error.to_string()));
        let saved = self.state.save();
        outcome.and_then(|reboots| saved.map(|()| reboots))
    }

    /// What `run` would apply. It records nothing, and asks for no slot.
    pub fn preview(&mut self) -> Result<Plan> {
        self.note_current()?;
        let head = self.reach(|source| source.head(None))?;
        let (config, options) = self.load(head)?;
        let current = self.host.current_state()?;
        let plan = provisioned::plan(self.host, &self.host.planner(&current), &config, &options)?;
        Rejection::check(self.host, &plan)?;
        precheck::run(self.host, &plan)?;
        self.check_lockout(&plan).map(|()| plan)
    }

    fn settings(&self) -> &'a Settings {
        self.source.settings
    }

    fn note_current(&mut self) -> Result<bool> {
        Ok(self.state.note_current(self.host.current_identity()?.as_ref()))
    }

    fn sync(&mut self) -> Result<()> {
        let selection = self.selection()?;
        let known = self.state.latest.clone().filter(|it| it.selection == selection);
        let head = self.reach(|source| source.head(known.as_ref()))?;
        let unchanged = known.filter(|it| it.revision.id() == head.id);
        if let Some(Seen { identity: Some(identity), revision, .. }) = &unchanged {
            if let Some((latest, (_, etag))) =
                self.state.latest.as_mut().zip(head.downloaded.as_ref())
            {
                latest.etag.clone_from(etag);
            }
            if self.note_current()? {
                (self.state.unreachable, self.state.awaiting) = (None, None);
                return Ok(());
            }
            let go_on = match Rejection::check_identity(self.host, identity) {
                Ok(()) if self.state.awaiting.is_some() => self.ask_to_reboot(),
                other => other.map(|()| true),
            };
            if !matches!(go_on, Ok(true)) {
                self.state.unreachable = None;
                return go_on.map(drop).context(|| revision.short());
            }
        }
        let (config, options) = self.load(head)?;
        let applied = self.apply(&config, &options);
        // The pass that carries a waiting update out does not have the option.
        let State { latest, awaiting, floor, .. } = &mut *self.state;
        if let (Some(latest), Some(_), true) = (latest, awaiting, self.args.follow.allow_downgrade)
        {
            floor.move_to(&latest.revision);
        }
        self.about_latest(applied)
    }

    fn selection(&self) -> Result<String> {
        let Settings { files_dir, roles, signers, .. } = self.settings();
        let (source, name) = (self.settings().describe(), self.host.name()?);
        Ok(sha256(
            format!("{source}\n{files_dir:?}\n{roles:?}\n{name}\n{}", signers.is_some()).as_bytes(),
        ))
    }

    /// Notes the outage if a request to the source fails.
    fn reach<T>(&mut self, request: impl FnOnce(&Source<'a>) -> Result<T>) -> Result<T> {
        request(&self.source).map_err(|error| {
            let since = self.state.unreachable.as_ref().map_or_else(now, |outage| outage.since);
            self.state.unreachable = Some(Outage { since, error: error.to_string() });
            error.reword(|error| format!("cannot fetch {}: {error}", self.settings().location))
        })
    }

    /// Fetches the source's config for this host, once it has passed the checks.
    fn load(&mut self, head: Head) -> Result<(MachineConfig, Options)> {
        let mut candidate = self.reach(|source| source.fetch(head))?;
        (self.state.unreachable, self.state.awaiting) = (None, None);
        let signed = self.signers.iter().try_for_each(|it| candidate.check_signature(it));
        self.state.latest = Some(Seen {
            revision: candidate.revision.clone(),
            selection: self.selection()?,
            etag: candidate.etag.clone(),
            identity: None,
        });
        let loaded = signed.and_then(|()| {
            if !self.args.follow.allow_downgrade {
                candidate.check_order(&self.state.floor)?;
            }
            let mut config =
                configs::merge_for(self.host, self.source.read(candidate, self.host)?)?;
            if self.signers.is_some() {
                refuse_on_error(
                    config.ignition.unhashed_sources(Resource::NEEDS_HASH_IF_SIGNED).collect(),
                )?;
            }
            let mut options = configs::options_for(self.host, self.args)?;
            options.fetched = fetch_files(self.host, &mut config.ignition, &|| false)?;
            Ok((config, options))
        });
        self.about_latest(loaded)
    }

    fn about_latest<T>(&self, result: Result<T>) -> Result<T> {
        match &self.state.latest {
            Some(latest) => result.context(|| latest.revision.short()),
            None => result,
        }
    }

    fn apply(&mut self, config: &MachineConfig, options: &Options) -> Result<()> {
        let (host, settings) = (self.host, self.settings());
        let kind = UpdateKind::Apply(VerifyOptions {
            health_timeout: settings.health_timeout,
            overrides_hold: self.args.force,
            pushed_from: vec![settings.describe()],
            revision: self.state.latest.as_ref().map(|latest| latest.revision.clone()),
            ..VerifyOptions::default()
        });
        let identity = Identity::of(config)?;
        self.state.latest.iter_mut().for_each(|latest| latest.identity = Some(identity.clone()));
        if self.note_current()? {
            return Ok(());
        }
        let puts_off_reboots = reboots::closed_window(settings).is_some();
        let consent = Consent { allows_lockout: settings.allow_lockout, puts_off_reboots };
        let mut prepared = execution::prepare(host, self.args, consent, |planner| {
            let plan = provisioned::plan(host, planner, config, options)?;
            self.check_lockout(&plan).map(|()| (plan, kind.clone()))
        })?;
        if prepared.update.plan.disruption.needs.level == Level::Reboot {
            // No other host waits meanwhile, and a wrong image is known long before the window.
            prepared.download()?;
            self.may_reboot &= reboots::closed_window(settings).is_none();
            if !self.ask_to_reboot()? {
                return Ok(());
            }
            prepared.update = prepared.update.rebooted_by(Rebooter::Daemon);
            self.state.slot.iter_mut().for_each(|slot| slot.used_for = Some(identity.clone()));
        }
        self.state.save()?;
        self.done = Some(Done::Update(prepared.carry_out(host, self.args, &author())?));
        self.state.repairs = 0;
        Ok(())
    }

    fn check_lockout(&self, plan: &Plan) -> Result<()> {
        if self.settings().allow_lockout {
            return Ok(());
        }
        let mut floor = self.state.floor.clone();
        self.state.latest.iter().for_each(|latest| floor.move_to(&latest.revision));
        lockout::check(self.host, plan, self.source.cache, &floor)
    }

    fn ask_to_reboot(&mut self) -> Result<bool> {
        if !self.may_reboot {
            self.may_reboot = reboots::ask(self.host, self.settings(), &mut self.state)?;
        }
        Ok(self.may_reboot)
    }

    /// Puts drifted files right, if the config came from the source. This never causes a reboot, as
    /// what drifts at each boot would then keep the host rebooting.
    fn repair(&mut self) -> Result<()> {
        let (host, current) = (self.host, self.host.current_state()?);
        let applied = self.state.applied.as_ref().and_then(|it| it.identity.clone());
        let is_followed = (applied.is_some() && applied == current.identity())
            || History::of(host)?.at(current.identity()).is_some_and(|it| it.revision.is_some());
        if !is_followed {
            return Ok(());
        }
        let drift = host.planner(&current).drift_of_files()?;
        refuse_on_error(drift.problems)?;
        match drift.changes.iter().find(|change| !change.holds_credential()) {
            Some(change) if self.state.repairs >= MAX_REPAIRS => {
                return Err(Error::new(format!(
                    "something keeps changing {}, so repairs have stopped after {MAX_REPAIRS} in a row; \
                     stop that, and run `mcdctl repair`",
                    change.path.display()
                )));
            }
            Some(_) => self.state.repairs += 1,
            None => self.state.repairs = 0,
        }
        if drift.changes.is_empty() {
            return Ok(());
        }
        let options =
            Options { os_target: OsTarget::Untouched, ..configs::options_for(host, self.args)? };
        let consent =
            Consent { allows_lockout: self.settings().allow_lockout, puts_off_reboots: false };
        let plan = |planner: &Planner<'_>| Ok((planner.repair(&options)?, UpdateKind::Repair));
        let prepared =
            execution::prepare(host, self.args, consent, plan).context(|| "repairing")?;
        self.done = Some(Done::Repair(
            prepared.carry_out(host, self.args, &author()).context(|| "repairing")?,
        ));
        Ok(())
    }

    /// An earlier pass may have been stopped between its update and the reboot.
    fn decide_on_reboot(&mut self) -> Result<bool> {
        Ok(self.is_reboot_ours()? && self.host.is_running() && self.ask_to_reboot()?)
    }

    /// One that is due for a repair, or for an administrator's update, is the administrator's.
    fn is_reboot_ours(&self) -> Result<bool> {
        let (pending, boot_id) = (PendingUpdate::load(self.host)?, self.host.boot_id()?);
        Ok(pending
            .reboot_due(&boot_id)
            .is_some_and(|it| it.by == Rebooter::Daemon || self.args.reboot))
    }

    fn release_slot(&mut self) -> Result<()> {
        match self.needs_slot()? {
            true => Ok(()),
            false => reboots::release(self.settings(), &mut self.state),
        }
    }

    /// After a rollback the host keeps its slot until it is healthy at what the source has, so that
    /// no other host tries the same update.
    fn needs_slot(&mut self) -> Result<bool> {
        if self.is_reboot_ours()? || PendingUpdate::load(self.host)?.verification.is_some() {
            return Ok(true);
        }
        let (is_at_source, current) = (self.note_current()?, self.host.current_identity()?);
        let used_for = self.state.slot.as_ref().and_then(|slot| slot.used_for.as_ref());
        // An update that an error or a crash has undone is neither in the history nor rejected.
        let was_rolled_back = match used_for.filter(|it| Some(*it) != current.as_ref()) {
            Some(config) => {
                History::of(self.host)?.at(Some(config.clone())).is_some()
                    || Rejection::check_identity(self.host, config).is_err()
            }
            None => false,
        };
        Ok(matches!(self.state.awaiting, Some(Wait::Slot(_))) || (was_rolled_back && !is_at_source))
    }
}

fn author() -> String {
    match io::stdin().is_terminal() || std::env::var_os("SUDO_USER").is_some() {
        true => format!("{} ({PROGRAM} follow)", cluster::administrator()),
        false => format!("{PROGRAM} follow"),
    }
}
