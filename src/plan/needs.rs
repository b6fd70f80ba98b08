//! What a change needs before it takes effect: nothing, a reload, a drain or a reboot.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    #[default]
    None,
    /// Reloads or restarts.
    Reload,
    Drain,
    Reboot,
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Reload => "reload",
            Self::Drain => "drain",
            Self::Reboot => "reboot",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Needs {
    pub level: Level,
    pub actions: Vec<LiveAction>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LiveAction {
    #[serde(flatten)]
    pub command: LiveCommand,
    pub only_if_active: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "verb", content = "unit", rename_all = "kebab-case")]
pub enum LiveCommand {
    DaemonReload,
    Reload(String),
    Restart(String),
}

impl fmt::Display for LiveCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DaemonReload => f.write_str("reload systemd"),
            Self::Reload(unit) => write!(f, "reload {unit}"),
            Self::Restart(unit) => write!(f, "restart {unit}"),
        }
    }
}
