//! The rpm-ostree backend.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::bootc::Bootc;
use super::{Backend, Os, RETRIES};
use crate::base::error::{Context, Error, Result};
use crate::plan::os::{ArgumentEdit, Deployment, KernelSwap, Staging};
use crate::sys::backoff::Backoff;
use crate::sys::command::Cancel;

pub const PROGRAM: &str = "rpm-ostree";
/// A package that the image has already is no error, nor is one that is requested already.
const INSTALL: [&str; 3] = ["install", "--idempotent", "--allow-inactive"];
const INACTIVE: &str = "is already provided by";

pub struct RpmOstree<'a>(pub Os<'a>);

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Status {
    /// The one that boots next comes first.
    deployments: Vec<Entry>,
    transaction: Option<IgnoredAny>,
    update_driver: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Entry {
    checksum: String,
    serial: u32,
    booted: bool,
    staged: bool,
    version: Option<String>,
    container_image_reference: Option<String>,
    custom_origin: Vec<String>,
    requested_packages: BTreeSet<String>,
    requested_base_removals: BTreeSet<String>,
    requested_local_packages: Vec<IgnoredAny>,
    requested_local_fileoverride_packages: Vec<IgnoredAny>,
    requested_base_local_replacements: Vec<IgnoredAny>,
}

impl Status {
    fn parse(json: &str) -> Result<Self> {
        serde_json::from_str(json).context(|| "reading the output of `rpm-ostree status --json`")
    }

    fn booted(&self) -> Result<(usize, &Entry)> {
        let found = self.deployments.iter().enumerate().find(|(_, entry)| entry.booted);
        found.ok_or_else(|| Error::new("rpm-ostree shows no booted deployment"))
    }

    fn pending(&self) -> Option<&Entry> {
        self.deployments.first().filter(|entry| !entry.booted)
    }
}

impl Entry {
    fn id(&self) -> String {
        format!("{}.{}", self.checksum, self.serial)
    }

    fn image(&self) -> Option<&str> {
        let pivoted = || self.custom_origin.first()?.strip_prefix("pivot://");
        self.container_image_reference.as_deref().map(image_in).or_else(pivoted)
    }

    fn deployment(&self) -> Deployment {
        Deployment {
            id: self.id(),
            image: self.image().map(String::from),
            version: self.version.clone(),
            is_queued: self.staged,
            packages: self.requested_packages.clone(),
            removed: self.requested_base_removals.clone(),
            local_packages: self.requested_local_packages.len()
                + self.requested_local_fileoverride_packages.len()
                + self.requested_base_local_replacements.len(),
            ..Deployment::default()
        }
    }
}

/// The image name in an OSTree reference, without the verification and transport prefixes.
fn image_in(reference: &str) -> &str {
    let after_word = |text| str::split_once(text, ':').map_or(text, |(_, rest)| rest);
    let fetched = |text| Some(after_word(text)).map(|name| name.trim_start_matches("//"));
    let image = reference.split_once(':').and_then(|(scheme, rest)| match scheme {
        "ostree-unverified-registry" => Some(rest),
        "ostree-remote-registry" => Some(after_word(rest)),
        "ostree-unverified-image" | "ostree-image-signed" => fetched(rest),
        "ostree-remote-image" => fetched(after_word(rest)),
        _ => None,
    });
    image.unwrap_or(reference)
}

/// A reference to `image` that is verified as the `booted` one is.
fn reference_like(booted: &str, image: &str) -> String {
    match booted.split_once(':') {
        Some(("ostree-image-signed", _)) => format!("ostree-image-signed:docker://{image}"),
        Some(("ostree-remote-registry" | "ostree-remote-image", rest)) => {
            format!("ostree-remote-registry:{}:{image}", rest.split(':').next().unwrap_or(rest))
        }
        _ => format!("ostree-unverified-registry:{image}"),
    }
}

/// Whether it is a package resolution error, which a retry would not fix.
fn is_conflict(error: &Error) -> bool {
    ["Could not depsolve", "Packages not found", INACTIVE]
        .iter()
        .any(|why| error.to_string().contains(why))
}

fn words(fixed: &[&str]) -> Vec<String> {
    fixed.iter().map(|word| word.to_string()).collect()
}

fn options<'a>(name: &'a str, values: &'a [String]) -> impl Iterator<Item = String> + 'a {
    values.iter().map(move |value| format!("--{name}={value}"))
}

impl Backend for RpmOstree<'_> {
    fn booted(&self) -> Result<Deployment> {
        let status = self.status()?;
        let (index, entry) = status.booted()?;
        self.with_arguments(index, entry)
    }

    fn pending(&self) -> Result<Option<Deployment>> {
        self.status()?.pending().map(|entry| self.with_arguments(0, entry)).transpose()
    }

    fn rollback(&self) -> Result<Option<Deployment>> {
        let status = self.status()?;
        let index = status.booted()?.0 + 1;
        status.deployments.get(index).map(|entry| self.with_arguments(index, entry)).transpose()
    }

    fn image_obstacle(&self) -> Result<Option<&'static str>> {
        let is_able = self.run(&["--version"])?.lines().any(|line| line.trim() == "- container");
        let why = "this host's rpm-ostree is too old for container images; provision it from a newer boot image";
        Ok((!is_able).then_some(why))
    }

    fn check_idle(&self) -> Result<()> {
        let busy = "rpm-ostree is busy with another transaction; try again when it has finished";
        self.status()?.transaction.map_or(Ok(()), |_| Err(Error::Busy(busy.into())))
    }

    fn download(&self, staging: &Staging, cancel: Cancel<'_>) -> Result<()> {
        let fetch = |mut command: Vec<String>| {
            command.insert(1, "--download-only".into());
            let command = Vec::from_iter(command.iter().map(String::as_str));
            self.retry(RETRIES, cancel, || self.0.runner.download(PROGRAM, &command, cancel))
                .map(drop)
        };
        let Staging { image, install: wanted, uninstall, old_kernel, .. } = staging;
        let fetched = match image {
            None if wanted.is_empty() => Ok(()),
            None => fetch(install(wanted, uninstall)),
            Some(image) => {
                let plain = rebase(image, uninstall, &self.status()?)?;
                match fetch([plain.clone(), options("install", wanted).collect()].concat()) {
                    // `rebase` has no `--allow-inactive`.
                    Err(error) if error.to_string().contains(INACTIVE) => fetch(plain),
                    other => other,
                }
            }
        };
        match fetched {
            // The image is fetched by then, and `stage` removes the conflicting kernel override.
            Err(error) if is_conflict(&error) && old_kernel.is_some() => Ok(()),
            other => other,
        }
    }

    fn stage(&self, staging: &Staging) -> Result<()> {
        let deploy = |command: Vec<String>| self.deploy(&command, &self.status()?);
        let fetching_after = |command: &[String], before: &Status| {
            self.retry(RETRIES, &|| false, || self.deploy(command, before))
        };
        let fetching = |command: Vec<String>| fetching_after(&command, &self.status()?);
        let swap = |verb, option, KernelSwap { stock, other }: &KernelSwap| {
            [words(&["override", verb]), stock.clone(), options(option, other).collect()].concat()
        };
        let (mut old_kernel, mut swaps_kernel) =
            (staging.old_kernel.as_ref(), staging.swaps_kernel);
        let mut uninstall = staging.uninstall.as_slice();

        // Rebase first, as making any other deployment would prune the downloaded image.
        if let Some(image) = &staging.image {
            let status = self.status()?;
            let command = rebase(image, std::mem::take(&mut uninstall), &status)?;
            match (fetching_after(&command, &status), old_kernel) {
                // A new major version may split its kernel into other packages.
                (Err(error), Some(kernel)) if is_conflict(&error) => {
                    log::info!("{error}; switching to the image's own kernel first");
                    deploy(swap("reset", "uninstall", kernel))?;
                    (old_kernel, swaps_kernel) = (None, true);
                    fetching(command)?;
                }
                (ended, _) => ended?,
            }
        }
        // Uninstall before the kernel swap, as an extension may conflict with the new kernel.
        if !uninstall.is_empty() {
            deploy([words(&["uninstall", "--idempotent"]), uninstall.into()].concat())?;
        }
        if swaps_kernel {
            if let Some(kernel) = old_kernel {
                deploy(swap("reset", "uninstall", kernel))?;
            }
            let mut outcome = Ok(());
            for kernel in &staging.new_kernel {
                outcome = fetching(swap("remove", "install", kernel));
                if !outcome.as_ref().is_err_and(is_conflict) {
                    break;
                }
            }
            outcome?;
        }
        if !staging.install.is_empty() {
            fetching(install(&staging.install, &[]))?;
        }
        if let Some(package) = &staging.optional {
            match fetching(install(std::slice::from_ref(package), &[])) {
                Err(error) if is_conflict(&error) => log::info!("going without {package}: {error}"),
                other => other?,
            }
        }
        if !staging.arguments.is_empty() {
            deploy(kargs(&staging.arguments))?;
        }
        Ok(())
    }

    fn switch_back(&self) -> Result<()> {
        self.run(&["rollback"]).map(drop)
    }

    fn discard(&self) -> Result<()> {
        if self.status()?.pending().is_some() {
            self.clean_up_pending()?;
        }
        Ok(())
    }

    /// Tolerates a failing `rpm-ostree status`, which may be why the work is being abandoned.
    fn abandon(&self) -> Result<()> {
        let status = self.status().inspect_err(|error| log::warn!("{error}")).ok();
        // The daemon goes on with a transaction whose client has been killed.
        if status.as_ref().is_none_or(|status| status.transaction.is_some()) {
            self.run(&["cancel"])?;
        } else if status.is_some_and(|status| status.pending().is_none()) {
            return Ok(());
        }
        self.clean_up_pending()
    }
}

impl RpmOstree<'_> {
    /// Runs a command that stages a deployment. rpm-ostreed does the work, so a client error is
    /// ignored if a new deployment has appeared since `before`.
    fn deploy(&self, command: &[String], before: &Status) -> Result<()> {
        // The new deployment inherits no lock.
        self.0.ostree().lock()?;
        let command = command.iter().map(String::as_str).chain(["--lock-finalization"]);
        let Err(error) = self.run(&Vec::from_iter(command)) else { return Ok(()) };
        let is_done = |now: Status| {
            let [old, new] = [before, &now].map(|status| status.pending().map(Entry::id));
            now.transaction.is_none() && new.is_some() && new != old
        };
        if !self.status().is_ok_and(is_done) {
            return Err(error);
        }
        log::warn!("{error}; but the deployment has been staged");
        Ok(())
    }

    fn clean_up_pending(&self) -> Result<()> {
        self.run(&["cleanup", "--pending"])?;
        // `cleanup` keeps a pinned deployment, and the next command would build on it.
        if !self.status().is_ok_and(|status| status.pending().is_none()) {
            self.0.ostree().put_booted_first()?;
        }
        Bootc(self.0).withdraw_reboot_request()
    }

    fn retry<T>(
        &self,
        backoff: Backoff,
        cancel: Cancel<'_>,
        attempt: impl Fn() -> Result<T>,
    ) -> Result<T> {
        self.0.retry(backoff, cancel, |error| !is_conflict(error), attempt)
    }

    fn with_arguments(&self, index: usize, entry: &Entry) -> Result<Deployment> {
        let mut deployment = entry.deployment();
        deployment.set_command_line(&self.run(&["kargs", &format!("--deploy-index={index}")])?);
        Ok(deployment)
    }

    fn status(&self) -> Result<Status> {
        // rpm-ostreed exits when idle, and a client that connects just then fails.
        let retries = Backoff::new(Duration::from_millis(400), Duration::from_secs(2));
        Status::parse(&self.retry(retries, &|| false, || self.run(&["status", "--json"]))?)
    }

    fn run(&self, arguments: &[&str]) -> Result<String> {
        self.0.runner.run(PROGRAM, arguments, b"")
    }
}

fn rebase(image: &str, uninstall: &[String], status: &Status) -> Result<Vec<String>> {
    let mut command = words(&["rebase", "--experimental"]);
    // Zincati stays registered even with its updates off. Older releases lack the option.
    command.extend(status.update_driver.is_some().then(|| "--bypass-driver".into()));
    command.extend(options("uninstall", uninstall));
    let booted = status.booted()?.1.container_image_reference.as_deref();
    command.push(reference_like(booted.unwrap_or_default(), image));
    Ok(command)
}

/// Unlike `update --install`, this leaves an image that has a tag as it is.
fn install(packages: &[String], uninstall: &[String]) -> Vec<String> {
    [words(&INSTALL), options("uninstall", uninstall).collect(), packages.into()].concat()
}

/// `--delete-if-present` is of no use, as it acts after `--append`.
fn kargs(ArgumentEdit { delete, append }: &ArgumentEdit) -> Vec<String> {
    let edits = options("delete", delete).chain(options("append", append));
    ["kargs".into()].into_iter().chain(edits).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_image_in_every_kind_of_origin() {
        const IMAGE: &str = "registry.test:5000/os@sha256:12ab";
        let referenced = [
            "ostree-unverified-registry:",
            "ostree-remote-registry:fedora:",
            "ostree-unverified-image:docker://",
            "ostree-unverified-image:containers-storage:",
            "ostree-image-signed:registry:",
            "ostree-remote-image:fedora:docker://",
        ]
        .map(|prefix| {
            format!(r#""container-image-reference": "{prefix}{IMAGE}", "custom-origin": ["pivot://old"]"#)
        });
        let pivoted = format!(r#""custom-origin": ["pivot://{IMAGE}", "Managed"]"#);
        for origin in referenced.iter().chain([&pivoted]) {
            let json =
                format!(r#"{{"deployments": [{{"staged": true}}, {{"booted": true, {origin}}}]}}"#);
            let status = Status::parse(&json).unwrap();
            let (index, booted) = status.booted().unwrap();
            assert_eq!((index, booted.image()), (1, Some(IMAGE)), "{origin}");
            assert_eq!(status.pending().unwrap().image(), None);
        }
        assert!(Status::parse(r#"{"deployments": []}"#).unwrap().booted().is_err());
    }

    #[test]
    fn the_next_image_is_verified_as_the_booted_one_is() {
        for (booted, next) in [
            ("", "ostree-unverified-registry:new"),
            ("ostree-unverified-image:oci:/old", "ostree-unverified-registry:new"),
            ("ostree-image-signed:registry:old:1", "ostree-image-signed:docker://new"),
            ("ostree-remote-image:fedora:docker://old", "ostree-remote-registry:fedora:new"),
            ("ostree-remote-registry:fedora:old:1", "ostree-remote-registry:fedora:new"),
        ] {
            assert_eq!((reference_like(booted, "new").as_str(), image_in(next)), (next, "new"));
        }
    }

    #[test]
    #[ignore = "needs MC_CORPUS"]
    fn needs_corpus_of_recorded_output() {
        let read = super::super::recorded("rpm-ostree-").map(|(name, text)| {
            let status = Status::parse(&text).unwrap();
            assert!(status.pending().is_none() && status.transaction.is_none(), "{name}");
            let booted = status.booted().unwrap().1.deployment();
            let (unsupported, driver) =
                (booted.unsupported_packages(), status.update_driver.is_some());
            format!("{name}: {booted}, {unsupported}, {driver}")
        });
        assert_eq!(
            Vec::from_iter(read),
            [
                "fcos.json: quay.io/fedora/fedora-coreos:stable (43.20251024.3.0), 0, true",
                "workstation.json: an OSTree commit (33.21), 17, false",
            ]
        );
    }
}
