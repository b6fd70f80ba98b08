//! The host's service manager.

use serde::{Deserialize, Serialize};

use super::Host;
use crate::error::Result;
use crate::plan::{ServiceAction, ServiceCommand, UPDATE_CA_TRUST};
use crate::sys::command::Runner;

pub struct Systemd<'a>(&'a Runner);

/// A command that is going to be run, with what is needed to take it back.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    #[serde(flatten)]
    pub command: ServiceCommand,
    pub was_active: bool,
}

impl<'a> Systemd<'a> {
    pub fn if_running(host: &'a Host) -> Result<Option<Self>> {
        Ok(host.runner_if("/run/systemd/system")?.map(Self))
    }

    /// Decides, before anything changes, whether an action is to be run.
    pub fn job_for(&self, action: &ServiceAction) -> Result<Option<Job>> {
        let state =
            |unit: &str| self.systemctl(&["show", "--property=ActiveState", "--value", "--", unit]);
        let was_active = match &action.command {
            ServiceCommand::DaemonReload => true,
            ServiceCommand::Reload(unit) | ServiceCommand::Restart(unit) => {
                matches!(state(unit)?.trim(), "active" | "activating" | "reloading" | "refreshing")
            }
        };
        Ok((was_active || !action.only_if_active)
            .then(|| Job { command: action.command.clone(), was_active }))
    }

    pub fn run(&self, job: &Job) -> Result<()> {
        match &job.command {
            ServiceCommand::DaemonReload => self.systemctl(&["daemon-reload"]),
            ServiceCommand::Reload(unit) => self.systemctl(&["reload", "--", unit]),
            ServiceCommand::Restart(unit) => {
                self.systemctl(&["restart", "--", unit]).or_else(|error| {
                    // Older hosts lack the unit, but have the program that it runs.
                    if unit == UPDATE_CA_TRUST {
                        self.0.run("update-ca-trust", &[], b"")
                    } else {
                        Err(error)
                    }
                })
            }
        }
        .map(drop)
    }

    pub fn run_if_active(&self, command: &ServiceCommand) -> Result<()> {
        let job =
            self.job_for(&ServiceAction { command: command.clone(), only_if_active: true })?;
        job.map_or(Ok(()), |job| self.run(&job))
    }

    /// With the old files back, returns the job's unit to the state that it was in.
    pub fn revert(&self, job: &Job) -> Result<()> {
        let (ServiceCommand::Reload(unit) | ServiceCommand::Restart(unit)) = &job.command else {
            return self.run(job);
        };
        // The new files may have made it fail often enough to be refused another start.
        if let Err(error) = self.systemctl(&["reset-failed", "--", unit]) {
            log::debug!("{error}");
        }
        match (&job.command, job.was_active) {
            (ServiceCommand::Restart(_), true) => self.run(job),
            (ServiceCommand::Restart(_), false) => self.systemctl(&["stop", "--", unit]).map(drop),
            (_, true) => self.systemctl(&["reload-or-restart", "--", unit]).map(drop),
            (_, false) => Ok(()),
        }
    }

    pub fn reboot(&self) -> Result<()> {
        self.systemctl(&["reboot"]).map(drop)
    }

    fn systemctl(&self, arguments: &[&str]) -> Result<String> {
        self.0.run("systemctl", arguments, b"")
    }
}
