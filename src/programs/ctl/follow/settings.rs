//! What to follow and when to reboot: `follow.yaml`, and the options that override it.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use super::fleet_lock::Server;
use super::location::Location;
use crate::base::error::{Context, Error, Problem, Result, Source, refuse_on_error};
use crate::base::paths;
use crate::config::document::{self, Report, Text, Value};
use crate::config::duration;
use crate::lifecycle::pending::DEFAULT_HEALTH_TIMEOUT;
use crate::programs::ctl::args::Args;
use crate::schedule::Window;

/// As the file or the command line has them.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Written {
    pub source: Option<String>,
    pub branch: Option<String>,
    pub directory: Option<String>,
    pub files_dir: Option<String>,
    pub roles: Vec<String>,
    pub signers: Option<String>,
    pub allow_unsigned: bool,
    pub window: Option<String>,
    pub fleet_lock: Option<String>,
    pub fleet_lock_group: Option<String>,
    pub health_timeout: Option<String>,
    pub allow_lockout: bool,
}

pub struct Settings {
    pub location: Location,
    /// Where the configs are in a repository.
    pub directory: PathBuf,
    pub files_dir: Option<PathBuf>,
    pub roles: Vec<String>,
    /// None if unsigned configs are allowed.
    pub signers: Option<PathBuf>,
    pub window: Option<String>,
    pub fleet_lock: Option<Server>,
    pub health_timeout: Duration,
    pub allow_lockout: bool,
}

/// A setting, and what is wrong with it.
pub type Fault = (&'static str, String);

impl Written {
    /// An unknown or empty key is an error, as a lost `window` would mean a reboot at any time.
    pub fn parse(label: &str, bytes: &[u8]) -> Result<Self> {
        let source = Source::new(label);
        let refusal = |message: String| Error::Refused(vec![Problem::error(&source, "", message)]);
        let text = document::decode(bytes).map_err(refusal)?;
        let text = Text::new(&text);
        let documents = text.documents().map_err(refusal)?;
        let [document @ Value::Map(members)] = &documents[..] else {
            return Err(refusal(
                "expected one YAML mapping, with lines such as `source: URL`".into(),
            ));
        };
        let mut report = Report::new(&text, document, source.clone());
        let known = Vec::from_iter(document::keys_of::<Self>().iter().map(|key| key.name));
        for member in members {
            let key = &*member.key;
            match document::near_miss(key, &known) {
                _ if matches!(member.value, Value::Null) => {
                    report.error(key, "it has no value; give one, or remove the line")
                }
                _ if known.contains(&key) => {}
                Some(meant) => report.error(key, format_args!("unknown key; write {meant:?}")),
                None => report
                    .error(key, format_args!("unknown key; the keys are {}", known.join(", "))),
            }
        }
        let written: Self = document::read_known(document, &mut report);
        if let Err((key, fault)) = written.clone().check() {
            report.error(key, fault);
        }
        refuse_on_error(report.finish()).map(|_| written)
    }

    pub fn of(args: &Args) -> Result<Self> {
        let absolute = |path: &Path| {
            let absolute = std::path::absolute(path).context(|| format!("{path:?}"))?;
            Ok::<_, Error>(absolute.display().to_string())
        };
        let source = args.inputs.first().map(|source| match Path::new(source) {
            path if path.is_dir() => absolute(path),
            other => Ok(other.display().to_string()),
        });
        let options = &args.follow;
        Ok(Self {
            source: source.transpose()?,
            branch: options.branch.clone(),
            directory: options.directory.clone(),
            files_dir: args.files_dir.as_ref().map(|it| it.display().to_string()),
            roles: args.roles.clone(),
            signers: options.signers.as_deref().map(absolute).transpose()?,
            allow_unsigned: options.allow_unsigned,
            window: options.window.clone(),
            fleet_lock: options.fleet_lock.clone(),
            fleet_lock_group: options.fleet_lock_group.clone(),
            health_timeout: args.health_timeout.map(|it| format!("{}s", it.as_secs_f64())),
            allow_lockout: args.allow_lockout,
        })
    }

    /// Lays the command line over the file. What the file says of its own source does not carry over
    /// to another.
    pub fn over(self, mut file: Self) -> Self {
        if self.source.is_some() && self.source != file.source {
            (file.branch, file.directory, file.files_dir, file.allow_unsigned) = Default::default();
        }
        let chooses_trust = self.allow_unsigned || self.signers.is_some();
        Self {
            source: self.source.or(file.source),
            branch: self.branch.or(file.branch),
            directory: self.directory.or(file.directory),
            files_dir: self.files_dir.or(file.files_dir),
            roles: if self.roles.is_empty() { file.roles } else { self.roles },
            signers: if chooses_trust { self.signers } else { file.signers },
            allow_unsigned: if chooses_trust { self.allow_unsigned } else { file.allow_unsigned },
            window: self.window.or(file.window),
            fleet_lock: self.fleet_lock.or(file.fleet_lock),
            fleet_lock_group: self.fleet_lock_group.or(file.fleet_lock_group),
            health_timeout: self.health_timeout.or(file.health_timeout),
            allow_lockout: self.allow_lockout || file.allow_lockout,
        }
    }

    pub fn check(self) -> Result<Settings, Fault> {
        let source =
            self.source.ok_or(("source", "give the URL of a repository or a config".into()))?;
        let location = Location::parse(&source, self.branch.as_deref(), self.allow_unsigned)?;
        if matches!(location, Location::Config(_)) {
            for (key, value) in [("directory", &self.directory), ("filesDir", &self.files_dir)] {
                if value.is_some() {
                    return Err((
                        key,
                        "the source is one config, and has no directories; remove this setting"
                            .into(),
                    ));
                }
            }
        }
        let signers = match (self.signers, self.allow_unsigned) {
            (Some(_), true) => return Err(("allowUnsigned", "give either this or signers".into())),
            (None, true) => None,
            (Some(path), false) if !path.starts_with('/') => {
                return Err(("signers", "expected the absolute path of a file".into()));
            }
            (path, false) => Some(path.unwrap_or(paths::ALLOWED_SIGNERS.into()).into()),
        };
        let window = self.window.as_deref().map(|text| Window::at(text, Timestamp::now()));
        if let Some(Window::Unreadable(why)) = window {
            return Err(("window", why));
        }
        let fleet_lock = match (self.fleet_lock, self.fleet_lock_group) {
            (Some(url), group) => Some(Server::new(&url, group)?),
            (None, Some(_)) => {
                return Err((
                    "fleetLockGroup",
                    "it needs a FleetLock server; set fleetLock too".into(),
                ));
            }
            (None, None) => None,
        };
        let health_timeout = self.health_timeout.as_deref().map(duration::parse).transpose();
        Ok(Settings {
            location,
            directory: in_repository("directory", self.directory.as_deref().unwrap_or_default())?,
            files_dir: self.files_dir.map(|it| in_repository("filesDir", &it)).transpose()?,
            roles: self.roles,
            signers,
            window: self.window,
            fleet_lock,
            health_timeout: (health_timeout.map_err(|why| ("healthTimeout", why.into()))?)
                .unwrap_or(DEFAULT_HEALTH_TIMEOUT),
            allow_lockout: self.allow_lockout,
        })
    }
}

/// A path from the top of the repository, which is itself the empty path.
fn in_repository(key: &'static str, path: &str) -> Result<PathBuf, Fault> {
    let names = Path::new(path).components().filter_map(|component| match component {
        Component::Normal(name) => Some(Ok(name)),
        Component::ParentDir => Some(Err((key, "expected a path inside the repository".into()))),
        _ => None,
    });
    names.collect()
}

impl Settings {
    /// The source as logs and reports name it, with no password.
    pub fn describe(&self) -> String {
        match self.directory.as_os_str().is_empty() {
            true => self.location.to_string(),
            false => format!("{}, directory {}", self.location, self.directory.display()),
        }
    }
}
