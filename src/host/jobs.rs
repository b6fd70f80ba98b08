//! Carries out a plan's actions on the running host, and takes them back.

use std::fs;

use serde::{Deserialize, Serialize};

use super::Host;
use super::systemd::Systemd;
use crate::base::error::{Context, Error, Result};
use crate::plan::{LAYERS, LiveAction, LiveCommand, UPDATE_CA_TRUST, UnitRef, UnitState};
use crate::sys::optional;

const JOURNALD: &str = "systemd-journald.service";
const DAEMON_UNIT: &str = "machine-config-daemon.service";

/// A command that is going to be run, with what is needed to take it back.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    #[serde(flatten)]
    pub command: LiveCommand,
    /// Of a module: whether it was loaded.
    pub was_active: bool,
    /// For a sysctl or the hostname.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier_value: Option<String>,
    /// Whether some of its effect may outlast its undo, until a reboot.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_lasting: bool,
}

impl Job {
    /// Whether to take this job back also takes back a `later` one.
    pub fn covers(&self, later: &Self) -> bool {
        let sets_state = |job: &Self| {
            matches!(
                job.command,
                LiveCommand::Stop(_) | LiveCommand::Start(_) | LiveCommand::Load(_)
            )
        };
        let is_same_unit =
            self.command.unit().is_some() && self.command.unit() == later.command.unit();
        self.command == later.command || (is_same_unit && (sets_state(self) || sets_state(later)))
    }
}

pub struct Jobs<'a> {
    host: &'a Host,
    systemd: Systemd<'a>,
}

impl<'a> Jobs<'a> {
    pub fn if_running(host: &'a Host) -> Result<Option<Self>> {
        Ok(Systemd::if_running(host)?.map(|systemd| Self { host, systemd }))
    }

    /// Decides, before anything changes, whether an action is to be run after the `earlier` jobs.
    /// If not, says why.
    pub fn plan(&self, action: &LiveAction, earlier: &[Job]) -> Result<Result<Job, &'static str>> {
        let LiveAction { command, only_if_active, value, is_lasting, .. } = action.clone();
        let state =
            command.unit().map(|unit| self.manager(unit).state_of(&unit.name)).transpose()?;
        let mut was_active =
            state.is_none_or(|it| matches!(it, UnitState::Active | UnitState::Starting));
        let is_stopped =
            |unit| earlier.iter().any(|it| it.command.is_stop() && it.command.unit() == Some(unit));
        let mut earlier_value = None;
        match &command {
            _ if only_if_active && !was_active => return Ok(Err("the unit is absent or inactive")),
            LiveCommand::Stop(_) if state == Some(UnitState::Inactive) => {
                return Ok(Err("the unit is absent or inactive"));
            }
            LiveCommand::Start(unit) if was_active && !is_stopped(unit) => {
                return Ok(Err("the unit is active already"));
            }
            LiveCommand::CaTrust if self.ca_trust_command().is_none() => {
                return Ok(Err("the host has no trust store"));
            }
            LiveCommand::LoadModule { module } => {
                was_active = self.host.is_module_loaded(module)?
            }
            LiveCommand::Sysctl { key } => earlier_value = self.host.read_sysctl(key),
            LiveCommand::Hostname => earlier_value = self.host.read_sysctl("kernel/hostname"),
            _ => {}
        }
        Ok(Ok(Job { command, was_active, value, earlier_value, is_lasting }))
    }

    pub fn run(&self, job: &Job) -> Result<()> {
        self.run_with(&job.command, job.value.as_deref())
    }

    fn run_with(&self, command: &LiveCommand, value: Option<&str>) -> Result<()> {
        match (command, value) {
            (LiveCommand::Stop(unit), _) => self.stop(unit),
            (LiveCommand::DaemonReload { user }, _) => {
                self.systemd.of(user.as_ref()).reload_units()
            }
            (LiveCommand::Load(unit), _) => self.manager(unit).check_loaded(&unit.name),
            (LiveCommand::Sysusers { file }, _) => {
                self.run_on("systemd-sysusers", &[], "sysusers.d", file)
            }
            (LiveCommand::Tmpfiles { file }, _) => {
                self.run_on("systemd-tmpfiles", &["--create"], "tmpfiles.d", file)
            }
            (LiveCommand::LoadModule { module }, _) => {
                self.tool("modprobe", &["--use-blacklist", "--", module])
            }
            (LiveCommand::Sysctl { key }, Some(value)) => self.write_sysctl(key, value),
            (LiveCommand::Hostname, Some(name)) => {
                self.tool("hostnamectl", &["--transient", "set-hostname", "--", name])
            }
            // The setting came with a module, and had no value before.
            (LiveCommand::Sysctl { .. } | LiveCommand::Hostname, None) => Ok(()),
            (LiveCommand::Udev, _) => self
                .tool("udevadm", &["control", "--reload"])
                .and_then(|()| self.tool("udevadm", &["trigger", "--action=change", "--settle"])),
            (LiveCommand::Audit, _) => self.tool("augenrules", &["--load"]).map_err(|error| {
                error.reword(|error| format!("{error}; see `journalctl -t auditctl`"))
            }),
            (LiveCommand::CaTrust, _) => self
                .ca_trust_command()
                .map_or(Ok(()), |(program, options)| self.tool(program, options)),
            (LiveCommand::ReloadConnections, _) => self.tool("nmcli", &["connection", "reload"]),
            (LiveCommand::Connection { file }, _) => {
                self.tool("nmcli", &["connection", "up", "filename", file])
            }
            (LiveCommand::Reload(unit), _) => self.manager(unit).act("reload", &unit.name),
            (LiveCommand::Restart(unit), _) => self.restart(unit),
            (LiveCommand::Start(unit), _) => {
                self.reset_failed(unit);
                self.manager(unit).start(&unit.name)
            }
        }
    }

    /// For a job whose files have been taken back in a later boot, in which any active service may
    /// have read them.
    pub fn repeat_if_active(&self, job: &Job) -> Result<()> {
        match &job.command {
            LiveCommand::DaemonReload { user: None } | LiveCommand::CaTrust => self.run(job),
            LiveCommand::Reload(unit) | LiveCommand::Restart(unit)
                if unit.user.is_none() && self.systemd.is_active(&unit.name)? =>
            {
                self.run(job)
            }
            _ => Ok(()),
        }
    }

    /// Runs the jobs that a boot does not make up for.
    pub fn run_despite_reboot(&self, jobs: &[Job]) {
        for job in jobs.iter().filter(|job| job.command == LiveCommand::CaTrust) {
            self.run(job).err().iter().for_each(|error| log::warn!("{error}"));
        }
    }

    /// Stops what the jobs have started, while the units still have their files. `revert` tries
    /// again, and reports what fails.
    pub fn stop_started(&self, jobs: &[Job]) {
        self.stop_each_started(jobs);
    }

    fn stop_each_started<'j>(&self, jobs: &'j [Job]) -> Vec<(&'j Job, Error)> {
        let started = jobs.iter().rev().filter_map(|job| match &job.command {
            LiveCommand::Start(unit) => Some((job, unit)),
            LiveCommand::Load(unit) | LiveCommand::Restart(unit) if !job.was_active => {
                Some((job, unit))
            }
            _ => None,
        });
        let mut started = Vec::from_iter(started.filter(|(_, unit)| self.is_reachable(unit)));
        started.sort_by_key(|(_, unit)| unit.name.ends_with(".service"));
        let stop = |unit: &UnitRef| match self.manager(unit).state_of(&unit.name)? {
            UnitState::Inactive => Ok(()),
            _ => self.stop(unit),
        };
        started.into_iter().filter_map(|(job, unit)| Some((job, stop(unit).err()?))).collect()
    }

    /// With the old files back, takes back the first `attempted` jobs. Returns false if it takes a
    /// reboot to finish that.
    pub fn revert(&self, jobs: &[Job], attempted: usize) -> bool {
        let (done, rest) = jobs.split_at(attempted.min(jobs.len()));
        let mut errors = self.stop_each_started(done);
        let mut ordered = Vec::from_iter(done);
        ordered.sort_by_key(|job| match job.command {
            LiveCommand::DaemonReload { .. } => 0,
            LiveCommand::Stop(_) => 2,
            LiveCommand::Reload(_) | LiveCommand::Restart(_) => 3,
            LiveCommand::LoadModule { .. } => 4,
            _ => 1,
        });
        for job in ordered {
            let lasts =
                || Error::new(format!("only a reboot fully undoes the action to {}", job.command));
            errors.extend(
                self.revert_one(job).err().or(job.is_lasting.then(lasts)).map(|error| (job, error)),
            );
        }
        // A stop also stops the units that require it, which a later job was to restart.
        for job in
            rest.iter().filter(|it| it.was_active && done.iter().any(|it| it.command.is_stop()))
        {
            if let LiveCommand::Restart(unit) | LiveCommand::Stop(unit) = &job.command {
                errors.extend(self.manager(unit).start(&unit.name).err().map(|error| (job, error)));
            }
        }
        errors.iter().for_each(|(_, error)| log::warn!("after restoring the old files: {error}"));
        // What a user has made of their own service manager must not cost the host a reboot.
        errors.iter().all(|(job, _)| job.command.user().is_some())
    }

    fn revert_one(&self, job: &Job) -> Result<()> {
        match &job.command {
            LiveCommand::DaemonReload { user: Some(user) } if !self.systemd.runs_for(user) => {
                Ok(())
            }
            command
                if command.unit().is_some_and(|it| !job.was_active || !self.is_reachable(it)) =>
            {
                Ok(())
            }
            LiveCommand::Start(_) | LiveCommand::Load(_) => Ok(()),
            LiveCommand::Stop(unit) | LiveCommand::Restart(unit) => self.restart(unit),
            LiveCommand::Reload(unit) => {
                self.reset_failed(unit);
                self.manager(unit).act("reload-or-restart", &unit.name)
            }
            LiveCommand::LoadModule { module }
                if !job.was_active && self.host.is_module_loaded(module)? =>
            {
                self.tool("modprobe", &["--remove", "--", module])
            }
            LiveCommand::LoadModule { .. } => Ok(()),
            LiveCommand::Sysctl { key } if self.host.read_sysctl(key) == job.earlier_value => {
                Ok(())
            }
            command => self.run_with(command, job.earlier_value.as_deref()),
        }
    }

    fn manager(&self, unit: &UnitRef) -> Systemd<'a> {
        self.systemd.of(unit.user.as_ref())
    }

    /// A user's service manager ends with their last session.
    fn is_reachable(&self, unit: &UnitRef) -> bool {
        unit.user.as_ref().is_none_or(|user| self.systemd.runs_for(user))
    }

    /// Many programs exit with an error when they are told to stop, which is no failure of theirs.
    fn stop(&self, unit: &UnitRef) -> Result<()> {
        self.manager(unit).act("stop", &unit.name).inspect(|()| self.reset_failed(unit))
    }

    fn restart(&self, unit: &UnitRef) -> Result<()> {
        self.reset_failed(unit);
        match unit.name.as_str() {
            name if unit.user.is_some() => self.manager(unit).restart(name),
            // The daemon does not stop until its transaction ends, so that must not wait for it.
            DAEMON_UNIT => self.systemd.restart_later(DAEMON_UNIT),
            // Older hosts lack the unit, but have the program that it runs.
            UPDATE_CA_TRUST => {
                self.systemd.restart(UPDATE_CA_TRUST).or_else(|_| self.tool("update-ca-trust", &[]))
            }
            // Until then it would not use a persistent journal that is new.
            JOURNALD => {
                self.systemd.restart(JOURNALD).and_then(|()| self.tool("journalctl", &["--flush"]))
            }
            name => self.systemd.restart(name),
        }
    }

    /// A unit that has been started often is otherwise refused another start.
    fn reset_failed(&self, unit: &UnitRef) {
        if let Err(error) = self.manager(unit).act("reset-failed", &unit.name) {
            log::debug!("{error}");
        }
    }

    fn ca_trust_command(&self) -> Option<(&'static str, &'static [&'static str])> {
        let known: [(_, &[_]); 2] =
            [("update-ca-trust", &[]), ("update-ca-certificates", &["--fresh"])];
        known.into_iter().find(|(program, _)| self.host.has_program(program))
    }

    /// The module that was to bring the setting may not have it, and a boot ignores it then.
    fn write_sysctl(&self, key: &str, value: &str) -> Result<()> {
        let path = self.host.sysctl_path(key);
        let written = optional(fs::write(&path, format!("{value}\n")));
        if written.context(|| "the kernel does not take the value")?.is_none() {
            log::warn!("the kernel has no /proc/sys/{key}, so it is not set");
        }
        Ok(())
    }

    /// Runs one of systemd's tools on the file of that name that is in force, if there is one.
    fn run_on(&self, program: &str, options: &[&str], directory: &str, file: &str) -> Result<()> {
        for layer in LAYERS {
            if self.host.has(&format!("{layer}/{directory}/{file}"))? {
                return self.tool(program, &[options, &["--", file]].concat());
            }
        }
        Ok(())
    }

    fn tool(&self, program: &str, arguments: &[&str]) -> Result<()> {
        self.systemd.runner.run(program, arguments, b"").map(drop)
    }
}
