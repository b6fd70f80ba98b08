//! What the tools need in order to fetch: credentials, and the extensions as a repository.

use std::path::Path;

use serde::de::IgnoredAny;

use super::{ATTEMPTS, RETRIES};
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::host::Host;
use crate::host::selinux::Selinux;
use crate::plan::os::Staging;
use crate::plan::{Disk, FsEntry};
use crate::sys::command::{Cancel, Runner};
use crate::sys::optional;

/// The first place where the tools look for credentials.
const AUTH_LINK: &str = "/run/ostree/auth.json";
const INCOMING_SECRET: &str = "/run/machine-config/pull-secret.json";
const REPOSITORY_FILE: &str = "/etc/yum.repos.d/coreos-extensions.repo";
/// The Go daemon's repositories are below this too.
const UNPACKED: &str = "/run/mco-extensions";
const IN_IMAGE: &str = "/usr/share/rpm-ostree/extensions";
const CONTAINER: &str = "machine-config-extensions";

pub struct Sources<'a> {
    pub host: &'a Host,
    pub runner: &'a Runner,
}

impl Sources<'_> {
    /// Runs `work` with the credentials and the extensions repository set up.
    pub fn during(
        &self,
        staging: &Staging,
        cancel: Cancel<'_>,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let outcome = self.open(staging, cancel).and_then(|()| work());
        outcome.and(self.close())
    }

    fn open(&self, staging: &Staging, cancel: Cancel<'_>) -> Result<()> {
        if let Some(secret) = &staging.pull_secret {
            self.host.put_transient(INCOMING_SECRET, secret)?;
        }
        let secret = self.link_credentials()?;
        let Some(image) = &staging.extensions_image else { return Ok(()) };
        if self.host.has(REPOSITORY_FILE)? && !self.has_our_repository()? {
            return Err(Error::new(format!(
                "{REPOSITORY_FILE} is in the way of the extensions; move it away, or remove the extensions from the config"
            )));
        }
        let directory = self.unpack(image, secret, cancel)?;
        let settings = "enabled=1\nmetadata_expire=1m\ngpgcheck=0\nskip_if_unavailable=False";
        let file = format!("[coreos-extensions]\nbaseurl={directory}\n{settings}\n");
        self.host.put_transient(REPOSITORY_FILE, file.as_bytes())
    }

    /// Whether earlier work left files behind that `close` would remove.
    pub fn are_open(&self) -> Result<bool> {
        Ok(self.has_our_repository()?
            || self.host.has(INCOMING_SECRET)?
            || self.host.has(&content())?)
    }

    pub fn close(&self) -> Result<()> {
        if self.has_our_repository()? {
            self.host.remove_transient(REPOSITORY_FILE)?;
        }
        self.host.remove_transient(INCOMING_SECRET)?;
        self.link_credentials()?;
        self.remove_content()
    }

    /// Points the tools at the best secret that there is, and returns its path.
    pub fn link_credentials(&self) -> Result<Option<&'static str>> {
        let ours = [paths::REGISTRY_SECRET, INCOMING_SECRET, paths::PULL_SECRET];
        let is_json = |bytes: Vec<u8>| serde_json::from_slice::<IgnoredAny>(&bytes).is_ok();
        let secret = ours
            .into_iter()
            .find(|path| self.host.read_file(path).is_ok_and(|bytes| bytes.is_some_and(is_json)));
        let found = self.host.node(Path::new(AUTH_LINK))?;
        let target = found.as_ref().and_then(FsEntry::link_target).and_then(Path::to_str);
        if found.is_some() && !target.is_some_and(|target| ours.contains(&target)) {
            // Keep the administrator's own credentials.
            return Ok(Some(AUTH_LINK));
        }
        if target != secret {
            self.host.remove_transient(AUTH_LINK)?;
            secret.map_or(Ok(()), |secret| self.host.link_transient(AUTH_LINK, secret))?;
        }
        Ok(secret)
    }

    fn unpack(&self, image: &str, secret: Option<&str>, cancel: Cancel<'_>) -> Result<String> {
        // Run at low CPU and I/O priority, as the node may still be running workloads.
        let gently = |arguments: &[&str]| {
            let command = [&["--", "ionice", "-c", "3", "podman"], arguments].concat();
            self.runner.download("nice", &command, cancel)
        };
        let podman = |arguments: &[&str]| self.runner.run("podman", arguments, b"");
        if podman(&["image", "exists", image]).is_err() {
            let credentials = secret.map_or(Vec::new(), |secret| vec!["--authfile", secret]);
            let pull = [&["pull", "--quiet"], credentials.as_slice(), &[image]].concat();
            RETRIES.retry(ATTEMPTS, cancel, |_| true, || gently(&pull))?;
        }
        let directory = content();
        self.remove_content()?;
        self.host.make_directory(Path::new(UNPACKED))?;
        // The container is never started, but `create` needs a command if the image has none.
        podman(&["create", "--replace", "--net=none", "--name", CONTAINER, image, "true"])?;
        let copied = gently(&["cp", &format!("{CONTAINER}:{IN_IMAGE}"), &directory]);
        copied.and(podman(&["rm", CONTAINER]))?;
        if Selinux::if_enabled(self.host)?.is_some() {
            self.runner.run("chcon", &["-R", "-t", "var_run_t", &directory], b"")?;
        }
        Ok(directory)
    }

    fn has_our_repository(&self) -> Result<bool> {
        let file = self.host.read_file(REPOSITORY_FILE)?.unwrap_or_default();
        Ok(String::from_utf8_lossy(&file).contains(&format!("baseurl={UNPACKED}/")))
    }

    fn remove_content(&self) -> Result<()> {
        let directory = self.host.root.outside(&self.host.follow(content())?);
        let removed = optional(std::fs::remove_dir_all(directory));
        removed.map(drop).context(|| format!("removing {}", content()))
    }
}

fn content() -> String {
    format!("{UNPACKED}/content")
}
