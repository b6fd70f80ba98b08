//! What the planner asks of the running system.

use std::collections::BTreeMap;

use crate::base::error::Result;
use crate::plan::needs::{UnitRef, User};

/// Read-only access to the running system.
pub trait Runtime {
    fn has_finished_booting(&self) -> Result<bool>;
    /// The units that a service manager has loaded. None if there is no host to ask.
    fn units(&self, user: Option<&User>) -> Result<Option<BTreeMap<String, UnitState>>>;
    fn details(&self, unit: &UnitRef) -> Result<UnitDetails>;
    /// Whether this program is one of the unit's processes.
    fn runs_in(&self, unit: &str) -> bool;
    /// By name, or by absolute path.
    fn has_program(&self, program: &str) -> bool;
    fn sysctl(&self, key: &str) -> Sysctl;
    fn can_load_module(&self, module: &str) -> Result<bool>;
    fn are_audit_rules_locked(&self) -> Result<bool>;
    /// Whether NetworkManager has activated the profile in this file.
    fn is_profile_active(&self, file: &str) -> Result<bool>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UnitState {
    Inactive,
    Failed,
    /// Its start is under way, which for a one-shot service is its whole run.
    Starting,
    /// Also between two automatic restarts.
    Active,
}

#[derive(Default)]
pub struct UnitDetails {
    /// The units that systemd stops and restarts with it.
    pub requiring: Vec<String>,
    pub wanting: Vec<String>,
    /// Whether its last process ended before anybody stopped it.
    pub has_finished: bool,
    /// Whether a condition kept it from starting.
    pub was_skipped: bool,
}

pub enum Sysctl {
    Missing,
    ReadOnly,
    /// With its value, if that can be read.
    Writable(Option<String>),
}

/// Stands for a usual host, where two configs are compared without one.
pub struct NoRuntime;

impl Runtime for NoRuntime {
    fn has_finished_booting(&self) -> Result<bool> {
        Ok(true)
    }

    fn units(&self, _: Option<&User>) -> Result<Option<BTreeMap<String, UnitState>>> {
        Ok(None)
    }

    fn details(&self, _: &UnitRef) -> Result<UnitDetails> {
        Ok(UnitDetails::default())
    }

    fn runs_in(&self, _: &str) -> bool {
        false
    }

    fn has_program(&self, _: &str) -> bool {
        true
    }

    fn sysctl(&self, _: &str) -> Sysctl {
        Sysctl::Writable(None)
    }

    fn can_load_module(&self, _: &str) -> Result<bool> {
        Ok(true)
    }

    fn are_audit_rules_locked(&self) -> Result<bool> {
        Ok(false)
    }

    fn is_profile_active(&self, _: &str) -> Result<bool> {
        Ok(true)
    }
}
