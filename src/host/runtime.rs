//! Answers the planner's questions about the running system.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::Host;
use super::systemd::{Properties, Systemd};
use crate::base::error::{Error, Result};
use crate::plan::{Runtime, Sysctl, UnitDetails, UnitRef, UnitState, User};
use crate::sys::command::Runner;

impl Host {
    pub(super) fn sysctl_path(&self, key: &str) -> PathBuf {
        self.root.outside(&Path::new("/proc/sys").join(key))
    }

    pub(super) fn read_sysctl(&self, key: &str) -> Option<String> {
        Some(fs::read_to_string(self.sysctl_path(key)).ok()?.trim_end().into())
    }

    /// Also true of one that is built in.
    pub(super) fn is_module_loaded(&self, module: &str) -> Result<bool> {
        let arguments = ["--dry-run", "--first-time", "--", module];
        Ok(self.running()?.complaint("modprobe", &arguments)?.is_some())
    }

    fn running(&self) -> Result<&Runner> {
        self.runner.as_ref().ok_or_else(|| Error::new("the root is not the running host"))
    }

    fn systemd(&self) -> Result<Systemd<'_>> {
        Systemd::if_running(self)?.ok_or_else(|| Error::new("systemd is not running"))
    }
}

impl Runtime for Host {
    fn has_finished_booting(&self) -> Result<bool> {
        Ok(self.systemd()?.boot_status()?.is_none())
    }

    fn units(&self, user: Option<&User>) -> Result<Option<BTreeMap<String, UnitState>>> {
        self.systemd()?.of(user).loaded_units().map(Some)
    }

    fn details(&self, unit: &UnitRef) -> Result<UnitDetails> {
        let properties = "--property=RequiredBy,RequisiteOf,BoundBy,ConsistsOf,WantedBy,ConditionResult,\
            ConditionTimestampMonotonic,ExecMainExitTimestampMonotonic,ActiveExitTimestampMonotonic";
        let shown = self
            .systemd()?
            .of(unit.user.as_ref())
            .systemctl(&["show", properties, "--", &unit.name])?;
        let shown = Properties::of(&shown);
        let requiring = ["RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf"];
        let exit = shown.number("ExecMainExitTimestampMonotonic");
        Ok(UnitDetails {
            requiring: requiring.into_iter().flat_map(|it| shown.names(it)).collect(),
            wanting: shown.names("WantedBy").collect(),
            // A unit that is stopped leaves the active state first, and its process ends after that.
            has_finished: exit > 0 && exit <= shown.number("ActiveExitTimestampMonotonic"),
            was_skipped: shown.get("ConditionResult") == "no"
                && shown.number("ConditionTimestampMonotonic") > 0,
        })
    }

    fn runs_in(&self, unit: &str) -> bool {
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        groups.split(['/', '\n']).any(|group| group == unit)
    }

    fn has_program(&self, program: &str) -> bool {
        Host::has_program(self, program)
    }

    fn sysctl(&self, key: &str) -> Sysctl {
        match fs::OpenOptions::new().write(true).open(self.sysctl_path(key)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Sysctl::Missing,
            Err(_) => Sysctl::ReadOnly,
            // One that cannot be read could not be set back.
            Ok(_) => {
                self.read_sysctl(key).map_or(Sysctl::ReadOnly, |it| Sysctl::Writable(Some(it)))
            }
        }
    }

    fn can_load_module(&self, module: &str) -> Result<bool> {
        Ok(self.running()?.complaint("modprobe", &["--dry-run", "--", module])?.is_none())
    }

    fn are_audit_rules_locked(&self) -> Result<bool> {
        let status = self.running()?.run("auditctl", &["-s"], b"")?;
        Ok(status.lines().any(|line| line == "enabled 2"))
    }

    fn is_profile_active(&self, file: &str) -> Result<bool> {
        let arguments =
            ["--escape", "no", "--get-values", "FILENAME", "connection", "show", "--active"];
        Ok(self.running()?.run("nmcli", &arguments, b"")?.lines().any(|line| line == file))
    }
}
