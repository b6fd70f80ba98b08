//! What a change needs before it takes effect: nothing, some actions, a drain or a reboot.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    #[default]
    None,
    /// Actions on the running host, such as reloads and restarts.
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
    /// Why, if the planner has inferred this and no policy rule gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The units that the changed path defines, or that name it.
    #[serde(skip)]
    pub units: Vec<UnitRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LiveAction {
    #[serde(flatten)]
    pub command: LiveCommand,
    pub only_if_active: bool,
    /// For a sysctl or the hostname. It comes from a file, which may be secret.
    #[serde(skip)]
    pub value: Option<String>,
    /// Whether some of its effect may outlast its undo, until a reboot.
    #[serde(skip)]
    pub is_lasting: bool,
    #[serde(skip)]
    pub relations: Relations,
}

/// How the unit of an action is tied to others.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Relations {
    pub after: Vec<String>,
    pub before: Vec<String>,
    /// Those that systemd restarts with it.
    pub dependents: Vec<String>,
}

/// Inferred commands run in the order of these variants, but for the last three, which are mixed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "verb", rename_all = "kebab-case")]
pub enum LiveCommand {
    /// The only one that runs before the files change.
    Stop(UnitRef),
    DaemonReload {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        user: Option<User>,
    },
    /// Checks that systemd has loaded a new unit. An undo stops it, whatever has started it.
    Load(UnitRef),
    Sysusers {
        file: String,
    },
    Tmpfiles {
        file: String,
    },
    LoadModule {
        module: String,
    },
    /// The key is a path below `/proc/sys`.
    Sysctl {
        key: String,
    },
    Udev,
    Audit,
    CaTrust,
    Hostname,
    ReloadConnections,
    Connection {
        file: String,
    },
    Reload(UnitRef),
    Restart(UnitRef),
    Start(UnitRef),
}

/// A unit of the system's service manager, or of a user's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UnitRef {
    #[serde(rename = "unit")]
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<User>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub uid: u32,
}

impl Needs {
    pub fn nothing(reason: impl ToString) -> Self {
        Self { reason: Some(reason.to_string()), ..Self::default() }
    }

    pub fn reboot(reason: impl ToString) -> Self {
        Self { level: Level::Reboot, ..Self::nothing(reason) }
    }

    pub fn run(
        actions: impl IntoIterator<Item = impl Into<LiveAction>>,
        reason: impl ToString,
    ) -> Self {
        let actions = Vec::from_iter(actions.into_iter().map(Into::into));
        let level = if actions.is_empty() { Level::None } else { Level::Reload };
        Self { level, actions, ..Self::nothing(reason) }
    }

    /// What both need together, for the reason of the more disruptive.
    pub fn and(mut self, other: Self) -> Self {
        if other.level > self.level || self.reason.is_none() {
            self.reason = other.reason;
        }
        self.level = self.level.max(other.level);
        for action in other.actions {
            if !self.actions.contains(&action) {
                self.actions.push(action);
            }
        }
        if self.level == Level::Reboot {
            self.actions.clear();
        }
        self.units.extend(other.units);
        self
    }

    pub fn is_inferred(&self) -> bool {
        self.reason.is_some()
    }
}

impl LiveAction {
    pub fn if_active(command: LiveCommand) -> Self {
        Self { only_if_active: true, ..command.into() }
    }

    pub fn with_value(command: LiveCommand, value: &str) -> Self {
        Self { value: Some(value.into()), ..command.into() }
    }
}

impl From<LiveCommand> for LiveAction {
    fn from(command: LiveCommand) -> Self {
        Self {
            command,
            only_if_active: false,
            value: None,
            is_lasting: false,
            relations: Relations::default(),
        }
    }
}

impl LiveCommand {
    pub const DAEMON_RELOAD: Self = Self::DaemonReload { user: None };

    pub fn unit(&self) -> Option<&UnitRef> {
        match self {
            Self::Stop(unit)
            | Self::Load(unit)
            | Self::Reload(unit)
            | Self::Restart(unit)
            | Self::Start(unit) => Some(unit),
            _ => None,
        }
    }

    /// Whose service manager it is for, unless the system's.
    pub fn user(&self) -> Option<&User> {
        match self {
            Self::DaemonReload { user } => user.as_ref(),
            other => other.unit()?.user.as_ref(),
        }
    }

    pub fn is_stop(&self) -> bool {
        matches!(self, Self::Stop(_))
    }
}

impl User {
    /// The system's unit that runs this user's service manager.
    pub fn manager_unit(&self) -> String {
        format!("user@{}.service", self.uid)
    }
}

impl UnitRef {
    pub fn system(name: impl Into<String>) -> Self {
        Self { name: name.into(), user: None }
    }
}

impl fmt::Display for UnitRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.user {
            Some(user) => write!(f, "{}'s {}", user.name, self.name),
            None => f.write_str(&self.name),
        }
    }
}

impl fmt::Display for LiveCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stop(unit) => write!(f, "stop {unit}"),
            Self::DaemonReload { user: None } => f.write_str("reload systemd"),
            Self::DaemonReload { user: Some(user) } => write!(f, "reload {}'s systemd", user.name),
            Self::Load(unit) => write!(f, "load {unit}"),
            Self::Sysusers { file } => write!(f, "run systemd-sysusers on {file}"),
            Self::Tmpfiles { file } => write!(f, "run systemd-tmpfiles on {file}"),
            Self::LoadModule { module } => write!(f, "load the module {module}"),
            Self::Sysctl { key } => write!(f, "set {}", swap_separators(key)),
            Self::Udev => f.write_str("apply the udev rules"),
            Self::Audit => f.write_str("load the audit rules"),
            Self::CaTrust => f.write_str("update the CA trust store"),
            Self::Hostname => f.write_str("set the hostname"),
            Self::ReloadConnections => f.write_str("reload NetworkManager's profiles"),
            Self::Connection { file } => write!(f, "activate the profile {file}"),
            Self::Reload(unit) => write!(f, "reload {unit}"),
            Self::Restart(unit) => write!(f, "restart {unit}"),
            Self::Start(unit) => write!(f, "start {unit}"),
        }
    }
}

/// Converts between a sysctl's dotted name and its path. A dot in an interface's name is a slash
/// in the former.
pub fn swap_separators(key: &str) -> String {
    let swap = |c| match c {
        '.' => '/',
        '/' => '.',
        other => other,
    };
    key.chars().map(swap).collect()
}
