//! The Go daemon's command line.

use std::ffi::OsString;
use std::path::PathBuf;

use lexopt::prelude::*;

use crate::error::{Error, Result};

/// Flags that mean nothing without a cluster, or to our logger, and that take a value.
const IGNORED_SETTINGS: [&str; 15] = [
    "node-name",
    "kubeconfig",
    "kubelet-healthz-endpoint",
    "metrics-url",
    "tls-cipher-suites",
    "tls-min-version",
    "desired-configmap",
    "payload-version",
    "log-backtrace-at",
    "log-dir",
    "log-file",
    "log-file-max-size",
    "log-flush-frequency",
    "stderrthreshold",
    "vmodule",
];
/// Likewise, for those that are true or false.
const IGNORED_SWITCHES: [&str; 7] = [
    "kubelet-healthz-enabled",
    "logtostderr",
    "alsologtostderr",
    "add-dir-header",
    "one-output",
    "skip-headers",
    "skip-log-headers",
];

#[derive(Clone, Copy, Default)]
pub enum Command {
    #[default]
    Help,
    Version,
    Start,
}

#[derive(Default)]
pub struct Args {
    pub command: Command,
    pub once_from: Option<OsString>,
    pub skip_reboot: bool,
    pub root_mount: Option<PathBuf>,
    pub verbosity: i32,
}

impl Args {
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Self> {
        let mut args = Self::default();
        let mut parser = lexopt::Parser::from_args(arguments);
        let mut command = None;
        // klog spells its flags with underscores, and Kubernetes programs take either.
        let is_among =
            |flags: &[&str], flag: &str| flags.contains(&flag.replace('_', "-").as_str());
        while let Some(argument) = parser.next()? {
            match argument {
                Short('h') | Long("help") => return Ok(Self::default()),
                Long("once-from") => {
                    args.once_from = Some(parser.value()?).filter(|location| !location.is_empty())
                }
                Long("skip-reboot") => args.skip_reboot = switch(&mut parser)?,
                Long("root-mount") => args.root_mount = Some(parser.value()?.into()),
                Short('v') | Long("v") => args.verbosity = parser.value()?.parse()?,
                Long(flag) if is_among(&IGNORED_SETTINGS, flag) => _ = parser.value()?,
                Long(flag) if is_among(&IGNORED_SWITCHES, flag) => _ = switch(&mut parser)?,
                Value(word) if command.is_none() => {
                    command = Some(match word.string()?.as_str() {
                        "help" => return Ok(Self::default()),
                        "version" => Command::Version,
                        "start" => Command::Start,
                        other => {
                            return Err(Error::Usage(format!("there is no command {other:?}")));
                        }
                    });
                }
                other => return Err(other.unexpected().into()),
            }
        }
        args.command = command.ok_or_else(|| Error::Usage("no command was given".into()))?;
        Ok(args)
    }
}

/// A Go boolean flag, which takes a value only after `=`.
fn switch(parser: &mut lexopt::Parser) -> Result<bool> {
    let Some(value) = parser.optional_value() else { return Ok(true) };
    Ok(value.parse_with(|text| match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err("expected true or false"),
    })?)
}
