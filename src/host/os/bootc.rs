//! The bootc backend. bootc changes only the image, so kernel arguments are set through OSTree.

use std::cell::Cell;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Backend, Os, RETRIES, command_line};
use crate::base::error::{Context, Error, Result};
use crate::plan::os::{Deployment, Staging};
use crate::sys::command::Cancel;

pub const PROGRAM: &str = "bootc";
/// Since 1.5, bootc replaces this file whenever it stages, to ask kured for a reboot.
const REBOOT_REQUEST: &str = "/run/reboot-required";
/// How that file begins. Before 1.9 it is empty, as is one that an administrator has touched.
const REQUEST_PREFIX: &[u8] = b"bootc:";

pub struct Bootc<'a>(pub Os<'a>);

#[derive(Deserialize)]
struct Report {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    booted: Option<Entry>,
    staged: Option<Entry>,
    rollback: Option<Entry>,
    #[serde(default)]
    rollback_queued: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    image: Option<Image>,
    /// The deployment has local changes that only rpm-ostree can preserve.
    incompatible: bool,
    ostree: Option<Commit>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Commit {
    checksum: String,
    deploy_serial: u32,
}

#[derive(Deserialize)]
struct Image {
    image: Reference,
    version: Option<String>,
}

#[derive(Deserialize)]
struct Reference {
    image: String,
    signature: Option<Signature>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Signature {
    ContainerPolicy,
    OstreeRemote(IgnoredAny),
    Insecure,
}

impl Status {
    fn parse(json: &str) -> Result<Self> {
        let report = serde_json::from_str(json).map(|Report { status }| status);
        report.context(|| "reading the output of `bootc status --json`")
    }

    fn booted(&self) -> Result<&Entry> {
        self.booted.as_ref().ok_or_else(|| Error::new("bootc shows no booted deployment"))
    }

    fn pending(&self) -> Option<&Entry> {
        self.staged.as_ref().or(self.rollback.as_ref().filter(|_| self.rollback_queued))
    }
}

impl Entry {
    fn signature(&self) -> Option<&Signature> {
        self.image.as_ref()?.image.signature.as_ref()
    }

    fn deployment(&self) -> Deployment {
        let id = |commit: &Commit| format!("{}.{}", commit.checksum, commit.deploy_serial);
        Deployment {
            id: self.ostree.as_ref().map(id).unwrap_or_default(),
            image: self.image.as_ref().map(|image| image.image.image.clone()),
            version: self.image.as_ref().and_then(|image| image.version.clone()),
            ..Deployment::default()
        }
    }
}

impl Backend for Bootc<'_> {
    fn booted(&self) -> Result<Deployment> {
        self.finalized(self.status()?.booted()?)
    }

    fn pending(&self) -> Result<Option<Deployment>> {
        let status = self.status()?;
        let Some(staged) = &status.staged else {
            return status.pending().map(|entry| self.finalized(entry)).transpose();
        };
        let mut deployment = Deployment { is_queued: true, ..staged.deployment() };
        deployment.set_command_line(&match command_line::of_staged(self.0.host)? {
            Some(line) => line,
            None => self.finalized(status.booted()?)?.arguments.join(" "),
        });
        Ok(Some(deployment))
    }

    fn rollback(&self) -> Result<Option<Deployment>> {
        let Status { rollback, rollback_queued, .. } = self.status()?;
        rollback.filter(|_| !rollback_queued).map(|entry| self.finalized(&entry)).transpose()
    }

    fn image_obstacle(&self) -> Result<Option<&'static str>> {
        Ok(match self.status()?.booted()? {
            Entry { incompatible: true, .. } => {
                Some("the host has local changes of packages, which bootc cannot carry forward")
            }
            Entry { ostree: None, .. } => {
                Some("without OSTree, bootc can neither lock a staged image nor take it back")
            }
            booted if matches!(booted.signature(), Some(Signature::OstreeRemote(_))) => Some(
                "the booted image is verified by an OSTree remote, and bootc would drop that verification",
            ),
            _ => None,
        })
    }

    fn argument_obstacle(&self) -> Result<Option<&'static str>> {
        let is_able =
            self.status()?.booted()?.ostree.is_some() && self.0.ostree().can_stage_locked()?;
        let why = "the host has neither rpm-ostree nor OSTree 2023.8, so these must be built into the image";
        Ok((!is_able).then_some(why))
    }

    /// Always idle: bootc has no daemon, and waits for OSTree's lock itself.
    fn check_idle(&self) -> Result<()> {
        Ok(())
    }

    /// bootc fetches only by staging, so stage and then discard. The image stays.
    fn download(&self, staging: &Staging, cancel: Cancel<'_>) -> Result<()> {
        let fetched = self.0.hold().and_then(|()| self.switch(staging, cancel));
        fetched.and(self.0.drop_held(self))
    }

    fn stage(&self, staging: &Staging) -> Result<()> {
        self.0.ostree().lock()?;
        self.switch(staging, &|| false)?;
        let latest = self.pending()?.map_or_else(|| self.booted(), Ok)?;
        let wanted = staging.arguments_over(&latest.arguments);
        if wanted != latest.arguments {
            self.0.ostree().stage_with_arguments(&latest.id, &wanted)?;
        }
        Ok(())
    }

    /// `bootc rollback` would refuse a deployment that came from no image.
    fn switch_back(&self) -> Result<()> {
        let target = self.status()?.rollback.ok_or_else(|| Error::new("it is gone"))?;
        self.0.ostree().put_first(&target.deployment().id).map(drop)
    }

    fn discard(&self) -> Result<()> {
        let status = self.status()?;
        if status.staged.is_some() {
            self.0.ostree().undeploy_staged()?;
        }
        if status.rollback_queued {
            self.0.ostree().put_booted_first()?;
        }
        status.pending().map_or(Ok(()), |_| self.withdraw_reboot_request())
    }
}

impl Bootc<'_> {
    /// Removes the kured reboot request, but only if bootc wrote it.
    pub fn withdraw_reboot_request(&self) -> Result<()> {
        match self.0.host.read_file(REBOOT_REQUEST)? {
            Some(text) if text.starts_with(REQUEST_PREFIX) => {
                self.0.host.remove_transient(REBOOT_REQUEST)
            }
            _ => Ok(()),
        }
    }

    /// After a staging, marks the request as bootc's, unless somebody else had made one `earlier`.
    fn attribute_reboot_request(&self, earlier: Option<Vec<u8>>) -> Result<()> {
        let Some(now) = self.0.host.read_file(REBOOT_REQUEST)? else { return Ok(()) };
        let text = match earlier.as_deref().filter(|it| !it.starts_with(REQUEST_PREFIX)) {
            Some(theirs) if theirs != now => theirs,
            None if now.is_empty() => REQUEST_PREFIX,
            _ => return Ok(()),
        };
        self.0.host.put_transient(REBOOT_REQUEST, text)
    }

    fn switch(&self, staging: &Staging, cancel: Cancel<'_>) -> Result<()> {
        let Some(image) = &staging.image else { return Ok(()) };
        let mut command = vec!["switch", "--quiet"];
        if let Some(Signature::ContainerPolicy) = self.status()?.booted()?.signature() {
            command.push("--enforce-container-sigpolicy");
        }
        command.push(image);
        let is_retry = Cell::new(false);
        let attempt = || {
            // bootc pulls bound images after staging, and would treat a failed attempt as complete.
            if is_retry.replace(true) {
                self.discard()?;
                self.0.ostree().lock()?;
            }
            let earlier = self.0.host.read_file(REBOOT_REQUEST)?;
            let switched = self.0.runner.download(PROGRAM, &command, cancel);
            // It may have failed, or been cancelled, after it wrote the request.
            switched.and(self.attribute_reboot_request(earlier))
        };
        self.0.retry(RETRIES, cancel, |_| true, attempt)
    }

    fn finalized(&self, entry: &Entry) -> Result<Deployment> {
        let mut deployment = entry.deployment();
        deployment.set_command_line(&match entry.ostree {
            Some(_) => command_line::of_deployment(self.0.host, &deployment.id)?,
            None => command_line::of_kernel(self.0.host)?,
        });
        Ok(deployment)
    }

    fn status(&self) -> Result<Status> {
        Status::parse(&self.0.runner.run(PROGRAM, &["status", "--json"], b"")?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs MC_CORPUS"]
    fn needs_corpus_of_recorded_output() {
        let read = super::super::recorded("bootc-").map(|(name, text)| {
            let json = serde_yaml::from_str::<serde_json::Value>(&text).unwrap().to_string();
            let status = Status::parse(&json).unwrap();
            let [booted, staged] = [status.booted().ok(), status.pending()]
                .map(|found| found.map_or("none".into(), |entry| entry.deployment().to_string()));
            format!("{name}: {booted}, {staged}")
        });
        let stream = "quay.io/centos-bootc/centos-bootc:stream9 (stream9.20240807.0)";
        let nightly = "quay.io/example/someimage:latest (nightly)";
        assert_eq!(
            Vec::from_iter(read),
            [
                "not-a-bootc-host.json: none, none".into(),
                format!("only-booted.yaml: {stream}, none"),
                format!("ostree-to-bootc.yaml: an OSTree commit, {stream}"),
                format!("staged-booted.yaml: {nightly}, {nightly}"),
                format!("staged-rollback.yaml: none, {nightly}"),
            ]
        );
    }
}
