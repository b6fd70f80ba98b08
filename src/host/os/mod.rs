//! The deployments of an image-based host, through whichever tool it has.

mod bootc;
mod command_line;
mod gvariant;
mod ostree;
mod rpm_ostree;
mod sources;

use std::sync::OnceLock;
use std::time::Duration;

pub(super) use self::ostree::FINALIZE_UNIT;

use self::bootc::Bootc;
use self::ostree::Ostree;
use self::rpm_ostree::RpmOstree;
use self::sources::Sources;
use super::{Host, OSTREE_BOOTED};
use crate::base::error::{Error, Result};
use crate::plan::os::{Deployment, Deployments, OsWork, Staging, Tool};
use crate::sys::backoff::Backoff;
use crate::sys::command::{Cancel, Runner};

const ATTEMPTS: u32 = 3;
const RETRIES: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(20));
const FIPS_TOOL: &str = "/usr/libexec/rhcos-tools/coreos-fips";
/// While this exists, any staged deployment is ours and must not be booted. A reboot drops both.
const UNCOMMITTED: &str = "/run/machine-config/uncommitted-deployment";

/// Facts about an image-based host that cannot change until it reboots.
pub(super) struct ImageBased {
    tool: Option<Tool>,
    has_bootc: bool,
    booted: OnceLock<Deployment>,
}

impl ImageBased {
    pub fn detect(host: &Host) -> Result<Option<Self>> {
        let has_ostree = host.has(OSTREE_BOOTED)?;
        let is_composefs = |line: String| line.split(' ').any(|it| it.starts_with("composefs="));
        if !has_ostree && !is_composefs(command_line::of_kernel(host)?) {
            return Ok(None);
        }
        let has_bootc = host.has_program(bootc::PROGRAM);
        let tool = if has_ostree && host.has_program(rpm_ostree::PROGRAM) {
            Some(Tool::RpmOstree)
        } else {
            has_bootc.then_some(Tool::Bootc)
        };
        Ok(Some(Self { tool, has_bootc, booted: OnceLock::new() }))
    }
}

/// The operations that rpm-ostree and bootc implement differently.
trait Backend {
    fn booted(&self) -> Result<Deployment>;
    /// The pending deployment. A staged one is marked as queued even if it is locked.
    fn pending(&self) -> Result<Option<Deployment>>;
    fn rollback(&self) -> Result<Option<Deployment>>;
    fn image_obstacle(&self) -> Result<Option<&'static str>>;
    fn argument_obstacle(&self) -> Result<Option<&'static str>> {
        Ok(None)
    }
    /// Fails as `Busy` if somebody else is changing the deployments.
    fn check_idle(&self) -> Result<()>;
    /// Fetches what `stage` needs. No deployment is pending before or after the call.
    fn download(&self, staging: &Staging, cancel: Cancel<'_>) -> Result<()>;
    /// Stages a new deployment. None may be pending.
    fn stage(&self, staging: &Staging) -> Result<()>;
    /// Makes the rollback deployment boot next. None may be pending.
    fn switch_back(&self) -> Result<()>;
    /// Removes the pending deployment, if there is one.
    fn discard(&self) -> Result<()>;
    /// As `discard`, after work that has failed or was cut short.
    fn abandon(&self) -> Result<()> {
        self.discard()
    }
}

#[derive(Clone, Copy)]
pub struct Os<'a> {
    host: &'a Host,
    runner: &'a Runner,
    known: &'a ImageBased,
}

impl<'a> Os<'a> {
    pub fn if_image_based(host: &'a Host) -> Option<Self> {
        Some(Self { host, runner: host.runner.as_ref()?, known: host.image_based.as_ref()? })
    }

    /// Fails as `Busy` if the OS tool is at work, unless that is left over from our own update.
    pub fn check_idle(&self) -> Result<()> {
        if self.host.has(UNCOMMITTED)? { Ok(()) } else { self.backend().check_idle() }
    }

    /// Fetches what `stage` will need.
    pub fn download(&self, staging: &Staging, cancel: Cancel<'_>) -> Result<()> {
        self.sources().during(staging, cancel, || {
            if staging.replaces_own {
                return Ok(());
            }
            // Discard the pending deployment first: doing so later would prune the download.
            self.backend().discard()?;
            self.backend_for(staging).download(staging, cancel)
        })
    }

    /// Stages the deployment with finalisation locked. Follow with `release` or `abandon`.
    pub fn stage(&self, OsWork { earlier_fips, staging, .. }: &OsWork) -> Result<()> {
        self.hold()?;
        self.backend().discard()?;
        earlier_fips.map_or(Ok(()), |mode| self.revert_fips(mode))?;
        let Some(staging) = staging else { return self.abandon() };
        self.sources().during(staging, &|| false, || self.backend_for(staging).stage(staging))?;
        if let Some(is_on) = staging.fips {
            self.ostree().lock()?;
            self.runner.run(FIPS_TOOL, &[if is_on { "enable" } else { "disable" }], b"")?;
        }
        self.ostree().lock()?;
        let staged = self.backend().pending()?;
        let staged = staged.ok_or_else(|| Error::new("nothing has been staged"))?;
        match staging.goal.changes_to(&staged).first() {
            Some(change) => Err(Error::new(format!("in what was staged, {}", change.mismatch()))),
            None => Ok(()),
        }
    }

    /// Marks any deployment staged now or later as ours, and locks its finalisation.
    pub fn hold(&self) -> Result<()> {
        self.host.put_transient(UNCOMMITTED, b"").and_then(|()| self.ostree().lock())
    }

    /// Lets the next clean shutdown finalise what is staged.
    pub fn release(&self) -> Result<()> {
        self.ostree().unlock()?;
        self.host.remove_transient(UNCOMMITTED)
    }

    /// Replaces `release` for a rollback, which stages nothing. It takes effect at once.
    pub fn switch_back(&self) -> Result<()> {
        // If one is pending, the switch is already done, and repeating it would undo it.
        if self.backend().pending()?.is_none() {
            self.backend().switch_back()?;
        }
        Ok(())
    }

    /// Makes `id` boot next, using only OSTree and no daemon. Returns whether `id` is booted.
    pub fn boot_next(&self, id: &str) -> Result<bool> {
        self.ostree().put_first(id)
    }

    /// Removes our uncommitted deployment, and anything else left by an interrupted update.
    pub fn abandon(&self) -> Result<()> {
        self.drop_held(&*self.backend()).and(self.sources().close())
    }

    fn drop_held(&self, backend: &dyn Backend) -> Result<()> {
        if self.host.has(UNCOMMITTED)? {
            backend.abandon()?;
            self.ostree().remove_lock()?;
            self.host.remove_transient(UNCOMMITTED)?;
        }
        Ok(())
    }

    pub fn has_leftovers(&self) -> Result<bool> {
        Ok(self.host.has(UNCOMMITTED)? || self.sources().are_open()?)
    }

    /// Reverts the FIPS tool's changes to `/etc`. That tool cannot: it skips the booted mode.
    pub fn revert_fips(&self, is_on: bool) -> Result<()> {
        let verb = if is_on { "--enable" } else { "--disable" };
        self.runner.run("fips-mode-setup", &[verb, "--no-bootcfg"], b"")?;
        if is_on { Ok(()) } else { self.host.remove_transient("/etc/system-fips") }
    }

    /// Lets an administrator's own commands use the pull secret too.
    pub fn link_credentials(&self) -> Result<()> {
        self.sources().link_credentials().map(drop)
    }

    pub fn tune_for_control_plane(&self) -> Result<()> {
        if self.host.has(OSTREE_BOOTED)? { self.ostree().sync_each_object() } else { Ok(()) }
    }

    fn backend(&self) -> Box<dyn Backend + 'a> {
        match self.known.tool {
            Some(Tool::RpmOstree) => Box::new(RpmOstree(*self)),
            _ => Box::new(Bootc(*self)),
        }
    }

    /// Only bootc honours an image's `kargs.d` and bound images, but it cannot layer packages.
    fn backend_for(&self, staging: &Staging) -> Box<dyn Backend + 'a> {
        let is_able = || {
            let obstacle = Bootc(*self).image_obstacle();
            obstacle.inspect_err(|error| log::warn!("{error}")).is_ok_and(|it| it.is_none())
        };
        let suits_bootc = staging.image.is_some() && !staging.changes_layers();
        if self.known.has_bootc && suits_bootc && is_able() {
            return Box::new(Bootc(*self));
        }
        self.backend()
    }

    /// Retries transient failures, except in a shutdown, when the network and daemons stay down.
    fn retry<T>(
        &self,
        backoff: Backoff,
        cancel: Cancel<'_>,
        may_pass: impl Fn(&Error) -> bool,
        attempt: impl Fn() -> Result<T>,
    ) -> Result<T> {
        let may_pass = |error: &Error| may_pass(error) && !self.host.is_shutting_down();
        backoff.retry(ATTEMPTS, cancel, may_pass, attempt)
    }

    fn ostree(&self) -> Ostree<'a> {
        Ostree { host: self.host, runner: self.runner }
    }

    fn sources(&self) -> Sources<'a> {
        Sources { host: self.host, runner: self.runner }
    }
}

impl Deployments for Os<'_> {
    fn tool(&self) -> Option<Tool> {
        self.known.tool
    }

    fn booted(&self) -> Result<&Deployment> {
        if let Some(booted) = self.known.booted.get() {
            return Ok(booted);
        }
        let mut booted = self.backend().booted()?;
        if let Some(mode) = self.host.read_file("/proc/sys/crypto/fips_enabled")? {
            booted.is_fips |= mode.starts_with(b"1");
        }
        Ok(self.known.booted.get_or_init(|| booted))
    }

    fn pending(&self) -> Result<Option<Deployment>> {
        let Some(mut pending) = self.backend().pending()? else { return Ok(None) };
        if pending.is_queued && self.host.has(OSTREE_BOOTED)? {
            pending.is_queued = self.ostree().will_finalize()?;
        }
        Ok(Some(pending))
    }

    fn rollback(&self) -> Result<Option<Deployment>> {
        self.backend().rollback()
    }

    fn image_obstacle(&self) -> Result<Option<&'static str>> {
        self.backend().image_obstacle()
    }

    fn argument_obstacle(&self) -> Result<Option<&'static str>> {
        self.backend().argument_obstacle()
    }

    fn can_toggle_fips(&self) -> Result<bool> {
        Ok(self.tool() == Some(Tool::RpmOstree) && self.host.has(FIPS_TOOL)?)
    }
}

/// The files of recorded output whose names have this prefix, by the rest of their names.
#[cfg(test)]
fn recorded(prefix: &str) -> impl Iterator<Item = (String, String)> {
    let directory = std::path::PathBuf::from(std::env::var("MC_CORPUS").unwrap()).join("os-status");
    let files = std::fs::read_dir(directory).unwrap().filter_map(|entry| {
        let path = entry.unwrap().path();
        let name = path.file_name()?.to_str()?.strip_prefix(prefix)?.to_owned();
        Some((name, std::fs::read_to_string(path).unwrap()))
    });
    std::collections::BTreeMap::from_iter(files).into_iter()
}
