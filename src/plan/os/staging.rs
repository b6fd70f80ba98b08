//! The work that makes a deployment, and whether this host's tools can do it.

use super::arguments::{self, ArgumentEdit};
use super::goal::ExpectedDeployment;
use super::packages::{KernelSwap, OPTIONAL};
use super::transition::Transition;
use super::{Deployment, Deployments, Tool};
use crate::base::error::Result;
use crate::config::KernelType;
use crate::plan::OsRelease;

/// The OS work of a plan. It starts from the booted deployment, so any pending one is discarded.
#[derive(Default)]
pub struct OsWork {
    /// The FIPS mode to restore, if our pending deployment had changed it.
    pub earlier_fips: Option<bool>,
    /// If this is None and `is_switch` is false, the update only withdraws an earlier one.
    pub staging: Option<Staging>,
    /// The rollback deployment is to boot next.
    pub is_switch: bool,
    /// The booted deployment, if another one will boot next.
    pub leaves: Option<Deployment>,
    pub changes_image: bool,
}

#[derive(Clone)]
pub struct Staging {
    pub goal: ExpectedDeployment,
    pub image: Option<String>,
    pub arguments: ArgumentEdit,
    /// The booted deployment's arguments, after that edit.
    line: Vec<String>,
    pub swaps_kernel: bool,
    /// What the booted deployment has in place of the image's kernel.
    pub old_kernel: Option<KernelSwap>,
    /// Candidate package sets for the new kernel. The first that works is used.
    pub new_kernel: Vec<KernelSwap>,
    pub install: Vec<String>,
    /// Installed only if the release has it.
    pub optional: Option<String>,
    pub uninstall: Vec<String>,
    pub fips: Option<bool>,
    /// The image that supplies the packages, if any are needed and the config names one.
    pub extensions_image: Option<String>,
    /// A pull secret that comes with the same update, and so is not on the disk yet.
    pub pull_secret: Option<Vec<u8>>,
    /// An earlier update of ours is staged, and must stay staged until the transaction starts.
    pub replaces_own: bool,
}

impl Staging {
    pub(super) fn new(
        booted: &Deployment,
        goal: ExpectedDeployment,
        line: &[String],
        Transition { new, extensions_image, .. }: &Transition<'_>,
        release: &OsRelease,
    ) -> Self {
        let kernel = goal.kernel.unwrap_or(booted.kernel());
        let mut staging = Self {
            image: goal.image.clone().filter(|_| goal.changes_image_of(booted)),
            arguments: ArgumentEdit::between(&booted.arguments, line),
            line: line.into(),
            swaps_kernel: kernel != booted.kernel(),
            old_kernel: booted.kernel_swap(),
            new_kernel: KernelSwap::candidates(kernel, release),
            install: goal.packages.difference(&booted.packages).cloned().collect(),
            uninstall: goal.absent_packages.intersection(&booted.packages).cloned().collect(),
            fips: goal.fips.filter(|fips| *fips != booted.is_fips),
            extensions_image: None,
            optional: None,
            pull_secret: None,
            replaces_own: false,
            goal,
        };
        if new.packages.contains(OPTIONAL) && staging.changes_packages() {
            // Uninstall the optional package before a rebase, as the new release may lack it.
            let is_in_the_way = staging.image.is_some() && booted.packages.contains(OPTIONAL);
            staging.uninstall.extend(is_in_the_way.then(|| OPTIONAL.into()));
            staging.optional = Some(OPTIONAL.into());
        }
        // Any package change reinstalls all remaining layered packages, so they need a source.
        let has_layers = booted.packages.len() > staging.uninstall.len()
            || !staging.install.is_empty()
            || kernel != KernelType::Default;
        if staging.changes_packages() && has_layers && !extensions_image.is_empty() {
            staging.extensions_image = Some(extensions_image.to_string());
        }
        staging
    }

    /// Whether anything changes besides kernel arguments and FIPS.
    pub fn changes_packages(&self) -> bool {
        self.image.is_some() || self.changes_layers()
    }

    /// Whether packages are layered on the image, or taken off it.
    pub fn changes_layers(&self) -> bool {
        let has_extensions = !self.install.is_empty() || !self.uninstall.is_empty();
        self.swaps_kernel || has_extensions || self.optional.is_some()
    }

    /// The final arguments for a new deployment. `found` is what it has so far: the booted ones,
    /// plus its image's additions and removals. The config overrides those that it names.
    pub fn arguments_over(&self, found: &[String]) -> Vec<String> {
        let kept = self.line.iter().filter(|it| self.goal.names(it) || found.contains(it));
        let added = found.iter().filter(|it| !self.goal.names(it) && !self.line.contains(it));
        kept.chain(added).cloned().collect()
    }

    pub fn needs_download(&self) -> bool {
        self.image.is_some() || self.extensions_image.is_some() || !self.install.is_empty()
    }

    /// Each field that asks for what cannot be done, and why.
    pub(super) fn obstacles(
        &self,
        host: &dyn Deployments,
        release: &OsRelease,
    ) -> Result<Vec<(&'static str, String)>> {
        let mut found = Vec::new();
        let mut refuse = |field, why: &str| found.push((field, why.to_owned()));
        for (field, image) in [
            ("osImageURL", &self.image),
            ("baseOSExtensionsContainerImage", &self.extensions_image),
        ] {
            if image.as_ref().is_some_and(String::is_empty) {
                refuse(field, "the deployment to go back to is gone, and came from no image");
            } else if let Some(image) = image.as_ref().filter(|image| !is_image_name(image)) {
                let example = "quay.io/example/os:1, with no scheme or transport";
                refuse(field, &format!("{image:?} is not the name of an image, such as {example}"));
            }
        }
        if self.image.is_some()
            && let Some(why) = host.image_obstacle()?
        {
            refuse("osImageURL", why);
        }
        for argument in &self.arguments.append {
            if let Some(fault) = arguments::fault(argument) {
                refuse("kernelArguments", &format!("{argument:?} {fault}"));
            }
        }
        if !self.arguments.is_empty()
            && let Some(why) = host.argument_obstacle()?
        {
            refuse("kernelArguments", why);
        }
        if host.tool() == Some(Tool::Bootc) {
            let why = "the host has bootc and no rpm-ostree, so this must be built into the image";
            for (field, changes) in
                [("kernelType", self.swaps_kernel), ("extensions", !self.install.is_empty())]
            {
                if changes {
                    refuse(field, why);
                }
            }
        } else if self.swaps_kernel && !self.new_kernel.is_empty() {
            if !release.is_enterprise_coreos() {
                refuse("kernelType", "only RHCOS and SCOS have other kernels");
            } else if self.goal.kernel == Some(KernelType::LargePages)
                && std::env::consts::ARCH != "aarch64"
            {
                refuse("kernelType", "only aarch64 has a kernel with 64k pages");
            }
        }
        if self.fips.is_some() && !host.can_toggle_fips()? {
            let why = "unreconcilable: this host has no coreos-fips, so FIPS mode is set only at provisioning";
            refuse("fips", why);
        }
        Ok(found)
    }
}

fn is_image_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '[';
    name.starts_with(is_plain)
        && name.chars().all(|c| is_plain(c) || "-._:/@+]".contains(c))
        && !name.contains("://")
        && !name.starts_with("ostree-unverified-")
}
