//! The operator's command line, compatible with the Go operator's.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lexopt::prelude::*;

use crate::base::error::{Context, Error, Result};
use crate::cli::files::read_file;
use crate::cli::go_flags::{address, is_ignored_setting, is_ignored_switch, setting, switch};
use crate::cli::program::VERSION;
use crate::config::{document, duration};
use crate::kube::MCO_NAMESPACE;
use crate::kube::leader::LeaderElector;
use crate::kube::monitoring::SecureListener;

pub struct Args {
    pub command: Command,
    pub verbosity: i32,
}

pub enum Command {
    Help,
    Version,
    /// With a kubeconfig, unless it is the user's usual one.
    Check(Option<PathBuf>, Box<Options>),
    Start(LeaderElector, Box<Options>),
}

#[derive(Default)]
pub struct Options {
    /// The OpenShift release version, if we are part of a release.
    pub release: Option<String>,
    /// If empty, the operands get the image of our own pod.
    pub image: String,
    /// The name of our own pod.
    pub pod: Option<String>,
    /// What images.json holds.
    pub images: BTreeMap<String, String>,
    pub daemon: Daemon,
    /// More arguments for the daemon's pods.
    pub daemon_options: Vec<String>,
    /// The labels of the nodes that are managed.
    pub node_selector: BTreeMap<String, String>,
    pub enables_server: bool,
    pub allows_anonymous: bool,
    /// Whether to take over from the Go operator even if that changes hosts.
    pub forces_takeover: bool,
    /// For how long after a rotation the server still takes the earlier token.
    pub token_overlap: Duration,
    pub api_server_url: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Daemon {
    #[default]
    Pod,
    Host,
}

impl Args {
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Self> {
        let mut elector = LeaderElector::new(MCO_NAMESPACE, "machine-config");
        let mut options = Options { token_overlap: Duration::from_hours(24), ..Options::default() };
        let (mut word, mut verbosity, mut images) = (None, 0, None);
        let mut parser = lexopt::Parser::from_args(arguments);
        while let Some(argument) = parser.next()? {
            match argument {
                Short('h') | Long("help") => return Ok(Self { command: Command::Help, verbosity }),
                Short('v') | Long("v") => verbosity = parser.value()?.parse()?,
                Long("image" | "operator-image") => options.image = parser.value()?.string()?,
                Long("images-json") => images = setting(&mut parser)?.map(PathBuf::from),
                Long("daemon") => {
                    options.daemon = parser.value()?.parse_with(|text| match text {
                        "pod" => Ok(Daemon::Pod),
                        "host" => Ok(Daemon::Host),
                        _ => Err("expected pod or host"),
                    })?
                }
                Long("daemon-option") => options.daemon_options.push(parser.value()?.string()?),
                Long("node-selector") => {
                    options.node_selector.extend(parser.value()?.parse_with(labels)?)
                }
                Long("enable-server") => options.enables_server = switch(&mut parser)?,
                Long("allow-anonymous") => options.allows_anonymous = switch(&mut parser)?,
                Long("force-takeover") => options.forces_takeover = switch(&mut parser)?,
                Long("token-overlap") => {
                    options.token_overlap = parser.value()?.parse_with(duration::parse)?
                }
                Long("apiserver-url") => {
                    options.api_server_url =
                        setting(&mut parser)?.map(ValueExt::string).transpose()?
                }
                Long("kubeconfig") => elector.kubeconfig = setting(&mut parser)?.map(PathBuf::from),
                Long("leader-elect-lease-duration") => elector.read_duration(&mut parser)?,
                Long("metrics-listen-address") => elector.listeners.plain = address(&mut parser)?,
                Long(flag) if SecureListener::has_flag(flag) => {
                    elector.listeners.secure.read_flag(flag.into(), &mut parser)?
                }
                Long(flag) if is_ignored_setting(flag) => _ = parser.value()?,
                Long(flag) if is_ignored_switch(flag) => _ = switch(&mut parser)?,
                Value(value) if word.is_none() => word = Some(value.string()?),
                other => return Err(other.unexpected().into()),
            }
        }
        let command = match word.as_deref() {
            Some("help") => Command::Help,
            Some("version") => Command::Version,
            Some("check") => Command::Check(elector.kubeconfig, options.into()),
            Some("start") => Command::Start(elector, options.completed(images.as_deref())?.into()),
            other => return Err(Error::unknown_command(other)),
        };
        Ok(Self { command, verbosity })
    }
}

/// As in `a=b,c=`.
fn labels(text: &str) -> Result<Vec<(String, String)>, &'static str> {
    let is_plain = |text: &str, also: &str| {
        text.chars().all(|c| c.is_ascii_alphanumeric() || also.contains(c))
    };
    let pairs = text.split(',').map(|pair| {
        let (key, value) = pair.split_once('=')?;
        let is_label = !key.is_empty() && is_plain(key, "-_./") && is_plain(value, "-_.");
        is_label.then(|| (key.into(), value.into()))
    });
    pairs.collect::<Option<_>>().ok_or("expected labels, as in KEY=VALUE,KEY=VALUE")
}

impl Options {
    fn completed(mut self, images: Option<&Path>) -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|it| !it.is_empty());
        (self.release, self.pod) = (variable("RELEASE_VERSION"), variable("POD_NAME"));
        if let Some(path) = images {
            let json =
                read_file(path).and_then(|bytes| document::to_json(bytes).map_err(Error::new));
            self.images = serde_json::from_value(json.context(|| path.display())?)
                .context(|| path.display())?;
        }
        // On OpenShift that file names the Go image, which our own pod does not run.
        if self.image.is_empty() && self.pod.is_none() {
            self.image = self.images.get("machineConfigOperator").cloned().unwrap_or_default();
        }
        if self.image.is_empty() && self.pod.is_none() {
            return Err(Error::Usage(
                "start needs --image, --images-json with machineConfigOperator, or $POD_NAME"
                    .into(),
            ));
        }
        Ok(self)
    }

    pub fn version(&self) -> &str {
        self.release.as_deref().unwrap_or(VERSION)
    }

    /// Fails if an input is for another release, as it must not reach a node.
    pub fn check_release(&self, input: &str, theirs: Option<&String>) -> Result<()> {
        match self.release.as_ref().zip(theirs) {
            Some((ours, theirs)) if ours != theirs => Err(Error::new(format!(
                "{input} is for release {theirs}, and this operator is for release {ours}"
            ))),
            _ => Ok(()),
        }
    }
}
