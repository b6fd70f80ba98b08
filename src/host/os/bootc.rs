//! bootc, on a host that has no rpm-ostree.

use serde::Deserialize;

use super::{ATTEMPTS, Backend, Os, RETRIES, command_line};
use crate::error::{Context, Error, Result};
use crate::plan::os::{Deployment, Staging};
use crate::sys::command::Cancel;

pub const PROGRAM: &str = "bootc";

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
    /// It has changes that only rpm-ostree can carry forward.
    incompatible: bool,
    /// Its finalisation is locked.
    download_only: bool,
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
}

impl Status {
    fn parse(json: &str) -> Result<Self> {
        let report = serde_json::from_str(json).map(|Report { status }| status);
        report.context(|| "reading the output of `bootc status --json`")
    }

    fn booted(&self) -> Result<&Entry> {
        self.booted.as_ref().ok_or_else(|| Error::new("bootc shows no booted deployment"))
    }

    fn pending(&self) -> Option<Deployment> {
        let Some(staged) = &self.staged else {
            return self.rollback.as_ref().filter(|_| self.rollback_queued).map(Entry::deployment);
        };
        Some(Deployment { is_queued: !staged.download_only, ..staged.deployment() })
    }
}

impl Entry {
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
        self.with_arguments(self.status()?.booted()?.deployment())
    }

    fn pending(&self) -> Result<Option<Deployment>> {
        self.status()?.pending().map(|staged| self.with_arguments(staged)).transpose()
    }

    fn rollback(&self) -> Result<Option<Deployment>> {
        let Status { rollback, rollback_queued, .. } = self.status()?;
        let behind = rollback.filter(|_| !rollback_queued);
        behind.map(|entry| self.with_arguments(entry.deployment())).transpose()
    }

    fn image_obstacle(&self) -> Result<Option<&'static str>> {
        Ok(match self.status()?.booted()? {
            Entry { incompatible: true, .. } => {
                Some("the host has local changes of packages, which bootc cannot carry forward")
            }
            Entry { ostree: None, .. } => {
                Some("without OSTree, bootc can neither lock a staged image nor take it back")
            }
            _ => None,
        })
    }

    /// It has no daemon, and waits for OSTree's lock by itself.
    fn check_idle(&self) -> Result<()> {
        Ok(())
    }

    /// It fetches only by staging, but the image outlives the deployment.
    fn download(&self, staging: &Staging, cancel: Cancel<'_>) -> Result<()> {
        let fetched = self.0.hold().and_then(|()| self.switch(staging, cancel));
        fetched.and(self.0.drop_held())
    }

    fn stage(&self, staging: &Staging) -> Result<()> {
        self.0.ostree().lock().and_then(|()| self.switch(staging, &|| false))
    }

    fn switch_back(&self) -> Result<()> {
        self.0.runner.run(PROGRAM, &["rollback"], b"").map(drop)
    }

    fn discard(&self) -> Result<()> {
        match self.status()? {
            Status { staged: Some(_), .. } => self.0.ostree().undeploy_staged(),
            // This puts the booted one first again.
            Status { rollback_queued: true, .. } => self.switch_back(),
            _ => Ok(()),
        }
    }
}

impl Bootc<'_> {
    fn switch(&self, staging: &Staging, cancel: Cancel<'_>) -> Result<()> {
        let Some(image) = &staging.image else { return Ok(()) };
        let attempt = || self.0.runner.download(PROGRAM, &["switch", "--quiet", image], cancel);
        RETRIES.retry(ATTEMPTS, cancel, |_| true, attempt).map(drop)
    }

    /// It does not show them. They come from the image, and we can only take them to stay.
    fn with_arguments(&self, mut deployment: Deployment) -> Result<Deployment> {
        deployment.set_command_line(&command_line(self.0.host)?);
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
            let [booted, staged] = [status.booted().ok().map(Entry::deployment), status.pending()]
                .map(|found| found.map_or("none".into(), |deployment| deployment.to_string()));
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
