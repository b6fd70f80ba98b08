//! The installer's and the pruner's command lines, compatible with library-go's.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use lexopt::prelude::*;

use super::layout::{Kind, Layout, Revision};
use crate::base::error::{Context, Error, Result};
use crate::cli::go_flags::{is_ignored_setting, is_ignored_switch, list, setting, switch};
use crate::config::duration;
use crate::kube::is_object_name;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Args {
    pub command: Command,
    pub verbosity: i32,
}

pub enum Command {
    Help,
    Version,
    Install(Box<Install>),
    Prune(Prune),
}

pub struct Install {
    pub revision: Revision,
    pub node: String,
    /// The installer pod that we run in.
    pub own_pod: Option<String>,
    pub namespace: String,
    pub layout: Layout,
    pub objects: Vec<ObjectRequest>,
    pub cert_dir: Option<PathBuf>,
    pub lock_file: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub timeout: Duration,
    pub pause: Option<Duration>,
    pub is_standalone: bool,
    pub is_dry_run: bool,
}

/// An object to copy into `base/KIND/directory`.
#[derive(Clone)]
pub struct ObjectRequest {
    pub kind: Kind,
    pub name: String,
    pub is_optional: bool,
    pub base: PathBuf,
    pub directory: String,
}

pub struct Prune {
    pub layout: Layout,
    pub newest_eligible: Revision,
    pub protected: Vec<Revision>,
    pub cert_dir: Option<PathBuf>,
    pub is_dry_run: bool,
}

/// Which of the eight lists of objects a flag adds to.
#[derive(Clone, Copy)]
struct Listing {
    kind: Kind,
    is_cert: bool,
    is_optional: bool,
}

impl Listing {
    fn of(flag: &str) -> Option<Self> {
        let strip = |text, prefix| {
            str::strip_prefix(text, prefix).map_or((text, false), |rest| (rest, true))
        };
        let (flag, is_optional) = strip(flag, "optional-");
        let (flag, is_cert) = strip(flag, "cert-");
        let kind =
            [Kind::Secret, Kind::ConfigMap].into_iter().find(|kind| kind.plural() == flag)?;
        Some(Self { kind, is_cert, is_optional })
    }
}

/// The raw flags of either command.
#[derive(Default)]
struct Flags {
    resource_dir: Option<OsString>,
    manifest_dir: Option<OsString>,
    cert_dir: Option<OsString>,
    is_dry_run: bool,
    revision: Option<OsString>,
    namespace: Option<OsString>,
    pod: Option<OsString>,
    listed: Vec<(Listing, String)>,
    lock_file: Option<OsString>,
    kubeconfig: Option<OsString>,
    timeout: Option<Duration>,
    pause: Option<Duration>,
    is_standalone: bool,
    static_pod_name: Option<OsString>,
    newest_eligible: Revision,
    protected: Vec<Revision>,
}

impl Args {
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Self> {
        let (mut flags, mut word, mut verbosity) = (Flags::default(), None, 0);
        let mut parser = lexopt::Parser::from_args(arguments);
        while let Some(argument) = parser.next()? {
            match argument {
                Short('h') | Long("help") => return Ok(Self { command: Command::Help, verbosity }),
                Short('v') | Long("v") => verbosity = parser.value()?.parse()?,
                Long("resource-dir") => flags.resource_dir = setting(&mut parser)?,
                Long("pod-manifest-dir") => flags.manifest_dir = setting(&mut parser)?,
                Long("cert-dir") => flags.cert_dir = setting(&mut parser)?,
                Long("dry-run") => flags.is_dry_run = switch(&mut parser)?,
                Long("revision") => flags.revision = setting(&mut parser)?,
                Long("namespace") => flags.namespace = setting(&mut parser)?,
                Long("pod") => flags.pod = setting(&mut parser)?,
                Long("pod-manifests-lock-file") => flags.lock_file = setting(&mut parser)?,
                Long("kubeconfig") => flags.kubeconfig = setting(&mut parser)?,
                Long("timeout-duration") => {
                    flags.timeout = Some(parser.value()?.parse_with(duration::parse)?)
                }
                Long("settle-duration") => {
                    flags.pause = Some(parser.value()?.parse_with(duration::parse)?)
                }
                Long("standalone") => flags.is_standalone = switch(&mut parser)?,
                Long("static-pod-name") => flags.static_pod_name = setting(&mut parser)?,
                Long("max-eligible-revision") => flags.newest_eligible = parser.value()?.parse()?,
                Long("protected-revisions") => {
                    for item in list(&mut parser)? {
                        flags.protected.push(OsString::from(item).parse()?);
                    }
                }
                Long(flag) if let Some(listing) = Listing::of(flag) => {
                    flags.listed.extend(list(&mut parser)?.into_iter().map(|name| (listing, name)))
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
            Some("installer") => Command::Install(flags.for_install()?.into()),
            Some("prune") => Command::Prune(flags.for_prune()?),
            other => return Err(Error::unknown_command(other)),
        };
        Ok(Self { command, verbosity })
    }
}

impl Flags {
    fn for_install(self) -> Result<Install> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let revision: Revision = required(self.revision, "--revision")?.parse()?;
        if revision < 0 {
            return Err(usage("--revision cannot be negative"));
        }
        let node = required(variable("NODE_NAME"), "$NODE_NAME")?.string()?;
        let node = checked(node, "$NODE_NAME")?;
        let namespace = checked(required(self.namespace, "--namespace")?.string()?, "--namespace")?;
        let pod = checked(required(self.pod, "--pod")?.string()?, "--pod")?;
        let is_configmaps = |(listing, _): &(Listing, _)| {
            listing.kind == Kind::ConfigMap && !listing.is_cert && !listing.is_optional
        };
        if !self.listed.iter().any(is_configmaps) {
            return Err(usage("--configmaps is required"));
        }
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        if timeout.is_zero() {
            return Err(usage("--timeout-duration cannot be 0"));
        }
        let layout = Layout {
            resource_dir: absolute(required(self.resource_dir, "--resource-dir")?)?,
            manifest_dir: absolute(required(self.manifest_dir, "--pod-manifest-dir")?)?,
            pod,
        };
        let cert_dir = self.cert_dir.map(absolute).transpose()?;

        let mut objects = BTreeMap::new();
        for (Listing { kind, is_cert, is_optional }, directory) in self.listed {
            let (base, name) = match (is_cert, &cert_dir) {
                (false, _) => (layout.revision_dir(revision), format!("{directory}-{revision}")),
                (true, Some(cert_dir)) => (cert_dir.clone(), directory.clone()),
                (true, None) => continue,
            };
            let name = checked(name, &format!("the list of {}", kind.plural()))?;
            let key = (is_cert, kind, name.clone());
            let wanted = ObjectRequest { kind, name, is_optional, base, directory };
            objects.entry(key).or_insert(wanted).is_optional |= is_optional;
        }
        Ok(Install {
            revision,
            node,
            own_pod: variable("POD_NAME").and_then(|name| name.into_string().ok()),
            namespace,
            layout,
            objects: objects.into_values().collect(),
            cert_dir,
            lock_file: self.lock_file.map(PathBuf::from),
            kubeconfig: self.kubeconfig.map(PathBuf::from),
            timeout,
            pause: self.pause,
            is_standalone: self.is_standalone,
            is_dry_run: self.is_dry_run,
        })
    }

    fn for_prune(self) -> Result<Prune> {
        let resource_dir = absolute(required(self.resource_dir, "--resource-dir")?)?;
        let pod = required(self.static_pod_name, "--static-pod-name")?.string()?;
        if self.newest_eligible == 0 {
            return Err(usage("--max-eligible-revision is required, and cannot be 0"));
        }
        let manifest_dir = match self.manifest_dir {
            Some(given) => absolute(given)?,
            None => resource_dir.with_file_name("manifests"),
        };
        let cert_dir = self.cert_dir.map(|path| below(&resource_dir, path.as_ref())).transpose()?;
        Ok(Prune {
            layout: Layout { resource_dir, manifest_dir, pod },
            newest_eligible: self.newest_eligible,
            protected: self.protected,
            cert_dir,
            is_dry_run: self.is_dry_run,
        })
    }
}

fn usage(message: impl Into<String>) -> Error {
    Error::Usage(message.into())
}

fn required(value: Option<OsString>, name: &str) -> Result<OsString> {
    value.ok_or_else(|| usage(format!("{name} is required")))
}

/// Validates an object name, as it becomes part of file paths and API paths.
fn checked(name: String, source: &str) -> Result<String> {
    match is_object_name(&name) {
        true => Ok(name),
        false => Err(usage(format!("{source}: no object can have the name {name:?}"))),
    }
}

fn absolute(path: OsString) -> Result<PathBuf> {
    std::path::absolute(&path).context(|| path.display())
}

/// Joins paths as Go does, ignoring a leading slash in `path`.
fn below(directory: &Path, path: &Path) -> Result<PathBuf> {
    if path.components().any(|part| part == Component::ParentDir) {
        return Err(usage("--cert-dir must be below --resource-dir"));
    }
    Ok(directory.join(path.strip_prefix("/").unwrap_or(path)))
}
