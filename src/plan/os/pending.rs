//! The record of an OS update, from its transaction until the host is seen to have booted it.

use serde::{Deserialize, Serialize};

use super::Deployment;
use super::goal::{ExpectedDeployment, Settings};
use crate::base::state_file::Format;
use crate::plan::manifest::Reboot;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    pub goal: ExpectedDeployment,
    pub(super) old_deployment: String,
    /// What the old deployment was made with, which a further update must start from.
    pub(super) settled: Settings,
    /// With the boot in which it was last staged.
    pub reboot: Reboot,
    /// In how many boots it has been staged.
    pub attempts: u32,
    /// How often it was lost in the last of those, and staged again.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub repeats: u32,
    /// Why each try to stage it again has failed, since it was last staged.
    pub failures: Vec<String>,
    /// What to go back to if it never boots. A new host has nothing, and nor has a rollback.
    pub previous: Option<Previous>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retreat: Option<Retreat>,
    /// Nothing is staged: the rollback deployment has been put first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_switch: bool,
}

/// What a rollback aims at, which its config alone does not tell.
#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "name", rename_all = "lowercase")]
pub enum Retreat {
    /// With the image for a config that names none.
    Back {
        image: Option<String>,
    },
    Arguments,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Previous {
    /// The MachineConfig, as JSON.
    pub config: String,
    pub image: Option<String>,
}

impl Pending {
    pub(super) fn image_gone_back_to(&self) -> Option<&String> {
        match &self.retreat {
            Some(Retreat::Back { image }) => image.as_ref(),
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

impl Format for Pending {
    const VERSION: u32 = 1;
}

#[cfg(test)]
mod tests {
    #[test]
    fn format_1_opens_whole() {
        crate::base::state_file::assert_opens_whole::<super::Pending>("1/os-update.json");
        crate::base::state_file::assert_opens_whole::<super::Pending>(
            "1/os-update-with-switch.json",
        );
    }
}
