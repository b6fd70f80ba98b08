//! The deployments of an image-based host, through whichever tool it has.

mod bootc;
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
use crate::error::{Error, Result};
use crate::plan::os::{Deployment, Deployments, OsWork, Staging, Tool};
use crate::sys::backoff::Backoff;
use crate::sys::command::{Cancel, Runner};

const ATTEMPTS: u32 = 3;
const RETRIES: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(20));
const FIPS_TOOL: &str = "/usr/libexec/rhcos-tools/coreos-fips";
/// Whatever is staged while this exists is ours, and is not to be booted. A reboot ends both.
const UNCOMMITTED: &str = "/run/machine-config/uncommitted-deployment";

/// What holds for as long as the host is up.
pub(super) struct ImageBased {
    tool: Option<Tool>,
    booted: OnceLock<Deployment>,
}

impl ImageBased {
    pub fn detect(host: &Host) -> Result<Option<Self>> {
        let has_ostree = host.has(OSTREE_BOOTED)?;
        if !has_ostree && !command_line(host)?.split(' ').any(|word| word.starts_with("composefs="))
        {
            return Ok(None);
        }
        let tool = if has_ostree && host.has_program(rpm_ostree::PROGRAM) {
            Some(Tool::RpmOstree)
        } else {
            host.has_program(bootc::PROGRAM).then_some(Tool::Bootc)
        };
        Ok(Some(Self { tool, booted: OnceLock::new() }))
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

    /// Fetches what `stage` will need, and leaves the deployments as they are.
    pub fn download(&self, staging: &Staging, cancel: Cancel<'_>) -> Result<()> {
        self.sources().during(staging, cancel, || match &staging.image {
            _ if self.has_rpm_ostree() => self.rpm_ostree().download(staging, cancel),
            // bootc only fetches by staging, but the image outlives the deployment.
            Some(image) if self.bootc().pending()?.is_none() => {
                let fetched = self.hold().and_then(|()| self.bootc().switch(image, cancel));
                fetched.and(self.abandon())
            }
            _ => Ok(()),
        })
    }

    /// Leaves the work's deployment staged and held, to be either released or abandoned.
    pub fn stage(&self, OsWork { earlier_fips, staging }: &OsWork) -> Result<()> {
        self.hold()?;
        self.revert_fips(*earlier_fips);
        self.discard()?;
        let Some(staging) = staging else { return self.abandon() };
        let (ostree, never) = (self.ostree(), &|| false);
        self.sources().during(staging, never, || match &staging.image {
            _ if self.has_rpm_ostree() => self.rpm_ostree().stage(staging, &ostree),
            Some(image) => ostree.lock().and_then(|()| self.bootc().switch(image, never)),
            None => Ok(()),
        })?;
        if let Some(fips) = staging.fips {
            ostree.lock().and_then(|()| self.set_fips(fips))?;
        }
        ostree.lock()?;
        let staged = self.pending()?.ok_or_else(|| Error::new("nothing has been staged"))?;
        match staging.goal.changes_to(&staged).first() {
            Some(change) => Err(Error::new(format!("in what was staged, {}", change.mismatch()))),
            None => Ok(()),
        }
    }

    /// Makes whatever is staged, now or from now on, ours and unbootable.
    pub fn hold(&self) -> Result<()> {
        self.host.put_transient(UNCOMMITTED, b"").and_then(|()| self.ostree().lock())
    }

    /// Lets the next clean shutdown finalise what is staged.
    pub fn release(&self) -> Result<()> {
        self.ostree().unlock()?;
        self.host.remove_transient(UNCOMMITTED)
    }

    /// Removes what is held, and all else that work which was cut short has left.
    pub fn abandon(&self) -> Result<()> {
        if self.host.has(UNCOMMITTED)? {
            if self.has_rpm_ostree() { self.rpm_ostree().abandon() } else { self.discard() }?;
            self.ostree().remove_lock()?;
            self.host.remove_transient(UNCOMMITTED)?;
        }
        self.sources().close()
    }

    pub fn has_leftovers(&self) -> Result<bool> {
        Ok(self.host.has(UNCOMMITTED)? || self.sources().are_open()?)
    }

    /// The tool also changes the crypto policy in `/etc`, which no deployment's removal takes back.
    /// It may fail at the kernel arguments, which no longer matter by then.
    pub fn revert_fips(&self, earlier: Option<bool>) {
        if let Some(Err(error)) = earlier.map(|fips| self.set_fips(fips)) {
            log::warn!("{error}; check the crypto policy");
        }
    }

    /// Lets an administrator's own commands use the pull secret too.
    pub fn link_credentials(&self) -> Result<()> {
        self.sources().link_credentials().map(drop)
    }

    pub fn tune_for_control_plane(&self) -> Result<()> {
        if self.host.has(OSTREE_BOOTED)? { self.ostree().sync_each_object() } else { Ok(()) }
    }

    fn discard(&self) -> Result<()> {
        if self.has_rpm_ostree() {
            return self.rpm_ostree().discard();
        }
        self.bootc().pending()?.map_or(Ok(()), |_| self.ostree().undeploy_staged())
    }

    fn set_fips(&self, is_on: bool) -> Result<()> {
        self.runner.run(FIPS_TOOL, &[if is_on { "enable" } else { "disable" }], b"").map(drop)
    }

    fn has_rpm_ostree(&self) -> bool {
        self.known.tool == Some(Tool::RpmOstree)
    }

    fn rpm_ostree(&self) -> RpmOstree<'a> {
        RpmOstree(self.runner)
    }

    fn bootc(&self) -> Bootc<'a> {
        Bootc(self.runner)
    }

    fn ostree(&self) -> Ostree<'a> {
        Ostree { host: self.host, runner: self.runner }
    }

    fn sources(&self) -> Sources<'a> {
        Sources { host: self.host, runner: self.runner }
    }

    /// With bootc the arguments come from the image, and we can only take them to stay.
    fn with_present_arguments(&self, mut deployment: Deployment) -> Result<Deployment> {
        deployment.set_command_line(&command_line(self.host)?);
        Ok(deployment)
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
        let mut booted = match self.has_rpm_ostree() {
            true => self.rpm_ostree().booted()?,
            false => self.with_present_arguments(self.bootc().booted()?)?,
        };
        if let Some(mode) = self.host.read_file("/proc/sys/crypto/fips_enabled")? {
            booted.is_fips |= mode.starts_with(b"1");
        }
        Ok(self.known.booted.get_or_init(|| booted))
    }

    fn pending(&self) -> Result<Option<Deployment>> {
        let pending = match self.has_rpm_ostree() {
            true => self.rpm_ostree().pending()?,
            false => self
                .bootc()
                .pending()?
                .map(|staged| self.with_present_arguments(staged))
                .transpose()?,
        };
        let is_locked = self.ostree().is_locked()?;
        Ok(pending.map(|found| Deployment { is_queued: found.is_queued && !is_locked, ..found }))
    }

    fn image_obstacle(&self) -> Result<Option<&'static str>> {
        if !self.has_rpm_ostree() {
            return self.bootc().image_obstacle();
        }
        let why = "this host's rpm-ostree is too old for container images; provision it from a newer boot image";
        Ok((!self.rpm_ostree().takes_containers()?).then_some(why))
    }

    fn can_toggle_fips(&self) -> Result<bool> {
        Ok(self.has_rpm_ostree() && self.host.has(FIPS_TOOL)?)
    }
}

fn command_line(host: &Host) -> Result<String> {
    Ok(String::from_utf8_lossy(&host.read_file("/proc/cmdline")?.unwrap_or_default()).into())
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
