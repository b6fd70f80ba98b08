//! The record of an OS update, from its transaction until the host is seen to have booted it.

use serde::{Deserialize, Serialize};

use super::Deployment;
use super::goal::{ExpectedDeployment, OsSettings};
use super::target::OsTarget;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OsUpdate {
    pub goal: ExpectedDeployment,
    pub(super) old_deployment: String,
    /// The old deployment's settings, from which a further update must start.
    #[serde(rename = "settled")]
    pub(super) booted_settings: OsSettings,
    /// The boot in which it was last staged.
    pub boot_id: Option<String>,
    /// In how many boots it has been staged.
    pub attempts: u32,
    /// How often the staged deployment was lost and staged again within that last boot.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub repeats: u32,
    /// Why each try to stage it again has failed, since it was last staged.
    pub failures: Vec<String>,
    /// The config to roll back to if the update never boots. None for a new host or a rollback.
    pub previous: Option<Previous>,
    /// For a rollback: the OS to return to, which the config alone does not determine.
    #[serde(default, rename = "retreat", skip_serializing_if = "Option::is_none")]
    pub rollback: Option<OsTarget>,
    /// Nothing is staged: the rollback deployment has been put first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_switch: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Previous {
    /// The MachineConfig, as JSON.
    pub config: String,
    pub image: Option<String>,
}

impl OsUpdate {
    pub(super) fn image_gone_back_to(&self) -> Option<&String> {
        match &self.rollback {
            Some(OsTarget::Back { image }) => image.as_ref(),
            _ => None,
        }
    }

    /// Whether the host is still on the deployment that this is to replace.
    pub fn is_outstanding(&self, booted: &Deployment) -> bool {
        booted.id == self.old_deployment && !self.goal.is_met_by(booted)
    }
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}
