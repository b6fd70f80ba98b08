//! The Go daemon's command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use lexopt::prelude::*;

use crate::base::error::{Error, Result};
use crate::cli::go_flags::{address, is_ignored_setting, is_ignored_switch, setting, switch};
use crate::config::duration;
use crate::kube::Origin;
use crate::kube::monitoring::SecureListener;
use crate::lifecycle::ClusterChecks;
use crate::lifecycle::pending::DEFAULT_HEALTH_TIMEOUT;

#[derive(Clone, Copy, PartialEq)]
pub enum Command {
    Help,
    Version,
    Start,
    FirstBoot,
    Pivot,
    Rescue,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OnDrift {
    Degrade,
    Repair,
}

/// Who evicts the node's pods.
#[derive(Clone, Copy, PartialEq)]
pub enum Drainer {
    Daemon,
    Controller,
}

pub struct Args {
    pub command: Command,
    pub once_from: Option<OsString>,
    pub roles: Vec<String>,
    pub files_dir: Option<PathBuf>,
    pub skip_reboot: bool,
    pub root_mount: Option<PathBuf>,
    pub verbosity: i32,
    pub node_name: Option<String>,
    pub kubeconfig: Option<PathBuf>,
    pub drainer: Drainer,
    pub drain_timeout: Duration,
    pub health_timeout: Duration,
    pub on_drift: OnDrift,
    pub checks_kubelet: bool,
    pub kubelet_endpoint: String,
    pub metrics_address: String,
    pub secure_listener: SecureListener,
    pub machineconfig_file: Option<String>,
    pub persists_nics: bool,
    /// For `pivot`. With none, the host names it.
    pub image: Option<String>,
}

impl Default for Args {
    fn default() -> Self {
        Self {
            command: Command::Help,
            once_from: None,
            roles: Vec::new(),
            files_dir: None,
            skip_reboot: false,
            root_mount: None,
            verbosity: 0,
            node_name: None,
            kubeconfig: None,
            drainer: Drainer::Daemon,
            drain_timeout: Duration::from_secs(60 * 60),
            health_timeout: DEFAULT_HEALTH_TIMEOUT,
            on_drift: OnDrift::Degrade,
            checks_kubelet: true,
            kubelet_endpoint: "http://localhost:10248/healthz".into(),
            metrics_address: "127.0.0.1:8797".into(),
            secure_listener: SecureListener::default(),
            machineconfig_file: None,
            persists_nics: false,
            image: None,
        }
    }
}

impl Args {
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Self> {
        let mut args = Self::default();
        let mut parser = lexopt::Parser::from_args(arguments);
        let (mut command, mut reads_pullspec) = (None, false);
        while let Some(argument) = parser.next()? {
            match argument {
                Short('h') | Long("help") => return Ok(Self::default()),
                Long("once-from") => args.once_from = setting(&mut parser)?,
                Long("files-dir") => args.files_dir = Some(parser.value()?.into()),
                Long("role") => args.roles.push(parser.value()?.string()?),
                Long("node-name") => {
                    args.node_name = setting(&mut parser)?.map(|name| name.string()).transpose()?
                }
                Long("kubeconfig") => args.kubeconfig = setting(&mut parser)?.map(PathBuf::from),
                Long("drain") => args.drainer = parser.value()?.parse_with(drainer)?,
                Long("drain-timeout") => {
                    args.drain_timeout = parser.value()?.parse_with(duration::parse)?
                }
                Long("health-timeout") => {
                    args.health_timeout = parser.value()?.parse_with(duration::parse)?
                }
                Long("on-drift") => args.on_drift = parser.value()?.parse_with(on_drift)?,
                Long("kubelet-healthz-enabled") => args.checks_kubelet = switch(&mut parser)?,
                Long("kubelet-healthz-endpoint") => {
                    args.kubelet_endpoint = parser.value()?.string()?
                }
                Long("metrics-url") => {
                    args.metrics_address = address(&mut parser)?.unwrap_or(":8797".into())
                }
                Long(flag) if SecureListener::has_flag(flag) => {
                    args.secure_listener.read_flag(flag.into(), &mut parser)?
                }
                Long("desired-configmap") => {
                    if setting(&mut parser)?.is_some() {
                        return Err(Error::Usage(
                            "--desired-configmap (HyperShift) is not supported".into(),
                        ));
                    }
                }
                Long("skip-reboot") => args.skip_reboot = switch(&mut parser)?,
                Long("machineconfig-file") => {
                    args.machineconfig_file = Some(parser.value()?.parse_with(path_on_host)?)
                }
                Long("persist-nics") => args.persists_nics = switch(&mut parser)?,
                Short('P') => reads_pullspec = true,
                Long("from-etc-pullspec") => reads_pullspec = switch(&mut parser)?,
                Long("root-mount") => args.root_mount = Some(parser.value()?.into()),
                Short('v') | Long("v") => args.verbosity = parser.value()?.parse()?,
                Long(flag) if is_ignored_setting(flag) => _ = parser.value()?,
                Long(flag) if is_ignored_switch(flag) => _ = switch(&mut parser)?,
                Value(word) if command.is_none() => {
                    command = Some(match word.string()?.as_str() {
                        "help" => return Ok(Self::default()),
                        "version" => Command::Version,
                        "start" => Command::Start,
                        "firstboot-complete-machineconfig" => Command::FirstBoot,
                        "pivot" => Command::Pivot,
                        "rescue" => Command::Rescue,
                        other => return Err(Error::unknown_command(Some(other))),
                    });
                }
                Value(image) if command == Some(Command::Pivot) && args.image.is_none() => {
                    args.image = Some(image.string()?)
                }
                other => return Err(other.unexpected().into()),
            }
        }
        args.command = command.ok_or_else(|| Error::unknown_command(None))?;
        args.image.take_if(|image| image.trim().is_empty());
        if args.command == Command::Pivot && args.image.is_some() == reads_pullspec {
            return Err(Error::Usage("pivot needs either IMAGE or --from-etc-pullspec".into()));
        }
        Ok(args)
    }

    pub fn cluster_checks(&self, node: &str, awaits_daemon: bool) -> ClusterChecks {
        let from_environment = || Origin::paths_from_environment()?.into_iter().next();
        let kubeconfig = self.kubeconfig.clone().or_else(from_environment);
        ClusterChecks {
            kubelet: self.checks_kubelet.then(|| self.kubelet_endpoint.clone()),
            kubeconfig: kubeconfig.and_then(|path| std::path::absolute(path).ok()),
            awaits_daemon,
            node: Some(node.into()),
            serves_api: false,
        }
    }
}

fn path_on_host(text: &str) -> Result<String, &'static str> {
    text.starts_with('/').then(|| text.into()).ok_or("expected an absolute path on the host")
}

fn drainer(text: &str) -> Result<Drainer, &'static str> {
    match text {
        "self" => Ok(Drainer::Daemon),
        "controller" => Ok(Drainer::Controller),
        _ => Err("expected self or controller"),
    }
}

fn on_drift(text: &str) -> Result<OnDrift, &'static str> {
    match text {
        "degrade" => Ok(OnDrift::Degrade),
        "repair" => Ok(OnDrift::Repair),
        _ => Err("expected degrade or repair"),
    }
}
