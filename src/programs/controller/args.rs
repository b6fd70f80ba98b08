//! The controller's command line, compatible with the Go controller's.

use std::ffi::OsString;
use std::path::PathBuf;

use lexopt::prelude::*;

use super::PROGRAM;
use crate::base::error::{Error, Result};
use crate::cli::go_flags::{address, is_ignored_setting, is_ignored_switch, setting, switch};
use crate::kube::leader::LeaderElector;
use crate::kube::monitoring::SecureListener;

pub struct Args {
    pub command: Command,
    pub verbosity: i32,
}

pub enum Command {
    Help,
    Version,
    Start(LeaderElector),
    Bootstrap(Bootstrap),
}

pub struct Bootstrap {
    pub manifests: PathBuf,
    pub destination: PathBuf,
    pub pull_secret: Option<PathBuf>,
}

impl Args {
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Self> {
        let (mut elector, mut word, mut verbosity) =
            (LeaderElector::new("kube-system", PROGRAM), None, 0);
        let (mut manifests, mut destination, mut pull_secret, mut templates) =
            (None, None, None, None);
        let mut parser = lexopt::Parser::from_args(arguments);
        let path = |parser: &mut _| setting(parser).map(|value| value.map(PathBuf::from));
        while let Some(argument) = parser.next()? {
            match argument {
                Short('h') | Long("help") => return Ok(Self { command: Command::Help, verbosity }),
                Short('v') | Long("v") => verbosity = parser.value()?.parse()?,
                Long("kubeconfig") => elector.kubeconfig = path(&mut parser)?,
                Long("resourcelock-namespace") => elector.namespace = parser.value()?.string()?,
                Long("leader-elect-lease-duration") => elector.read_duration(&mut parser)?,
                Long("manifest-dir") => manifests = path(&mut parser)?,
                Long("dest-dir") => destination = path(&mut parser)?,
                Long("pull-secret") => pull_secret = path(&mut parser)?,
                Long("metrics-listen-address") => elector.listeners.plain = address(&mut parser)?,
                Long(flag) if SecureListener::has_flag(flag) => {
                    elector.listeners.secure.read_flag(flag.into(), &mut parser)?
                }
                Long("templates") => templates = path(&mut parser)?,
                Long("streams-cache") => _ = parser.value()?,
                Long(flag) if is_ignored_setting(flag) => _ = parser.value()?,
                Long(flag) if is_ignored_switch(flag) => _ = switch(&mut parser)?,
                Value(value) if word.is_none() => word = Some(value.string()?),
                other => return Err(other.unexpected().into()),
            }
        }
        let command = match (word.as_deref(), manifests, destination) {
            (Some("help"), ..) => Command::Help,
            (Some("version"), ..) => Command::Version,
            (Some("start"), ..) => Command::Start(elector),
            (Some("bootstrap"), ..) if templates.is_some() => {
                return Err(Error::Usage(
                    "bootstrap cannot render --templates; install with the Go controller, and take over afterwards".into(),
                ));
            }
            (Some("bootstrap"), Some(manifests), Some(destination)) => {
                Command::Bootstrap(Bootstrap { manifests, destination, pull_secret })
            }
            (Some("bootstrap"), ..) => {
                return Err(Error::Usage("bootstrap needs --manifest-dir and --dest-dir".into()));
            }
            (other, ..) => return Err(Error::unknown_command(other)),
        };
        Ok(Self { command, verbosity })
    }
}
