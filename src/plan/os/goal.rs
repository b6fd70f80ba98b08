//! What a config asks of the OS, and what a deployment must then look like.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::arguments::{self, TuningFile};
use super::{Deployment, packages};
use crate::config::{KernelType, Os};
use crate::plan::{OsChange, OsRelease};

/// A config's OS settings, in the tools' terms. What it leaves at the default is not managed.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct OsSettings {
    pub image: Option<String>,
    pub arguments: Vec<String>,
    pub kernel: KernelType,
    pub packages: BTreeSet<String>,
    pub fips: bool,
    /// The arguments that must not be there, whoever put them there.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub forbidden: Vec<String>,
}

impl OsSettings {
    /// With `image_override`, kernel and extensions are left out: the cluster's image has them.
    pub fn of(os: &Os, image_override: Option<&str>, release: &OsRelease) -> Self {
        let mut settings = Self {
            image: Some(image_override.unwrap_or(&os.image).to_owned())
                .filter(|image| !image.is_empty()),
            arguments: os.split_kernel_arguments().into_iter().map(String::from).collect(),
            fips: os.fips,
            forbidden: os.forbidden_arguments.clone(),
            ..Self::default()
        };
        if image_override.is_none() {
            let known = os.extensions.iter().flat_map(|name| packages::of_extension(name, release));
            settings.packages = known.flatten().map(String::from).collect();
            settings.kernel = os.kernel_type;
        }
        settings
    }
}

/// The properties that we check in a deployment. The rest is up to the image or the administrator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExpectedDeployment {
    /// Empty for a commit from an OSTree remote.
    pub image: Option<String>,
    /// Every copy of the arguments that the old or the new config names, in order.
    arguments: Vec<String>,
    absent_arguments: BTreeSet<String>,
    pub kernel: Option<KernelType>,
    pub packages: BTreeSet<String>,
    pub absent_packages: BTreeSet<String>,
    pub fips: Option<bool>,
}

impl ExpectedDeployment {
    /// For a host that `booted` with the `old` settings. Also returns the full new command line.
    /// Of the arguments that are no longer forbidden, those that we have `removed` come back.
    pub fn new(
        booted: &Deployment,
        old: &OsSettings,
        new: &OsSettings,
        tuning: &TuningFile,
        removed: &BTreeSet<String>,
    ) -> (Self, Vec<String>) {
        let mut line = arguments::replace(&booted.arguments, &old.arguments, &new.arguments);
        tuning.apply(&mut line, &new.arguments);
        let restored = old.forbidden.iter().filter(|argument| removed.contains(*argument));
        for argument in restored.clone() {
            if !line.contains(argument) {
                line.push(argument.clone());
            }
        }
        arguments::forbid(&mut line, &new.forbidden, &new.arguments);
        let configured = old.arguments.iter().chain(&new.arguments).chain(&new.forbidden);
        let named = BTreeSet::from_iter(configured.chain(restored).chain(tuning.arguments()));
        let (present, mut packages) = (BTreeSet::from_iter(&line), new.packages.clone());
        packages.remove(packages::OPTIONAL);
        let goal = Self {
            image: new.image.clone(),
            arguments: line.iter().filter(|argument| named.contains(argument)).cloned().collect(),
            absent_arguments: named.difference(&present).copied().cloned().collect(),
            kernel: ([old.kernel, new.kernel] != [KernelType::Default; 2]).then_some(new.kernel),
            packages,
            absent_packages: &old.packages - &new.packages,
            fips: (old.fips || new.fips).then_some(new.fips),
        };
        (goal, line)
    }

    /// Our settings that may be in a deployment that someone else has made meanwhile: the `new`
    /// ones, plus the `old` ones that were to be removed.
    pub(super) fn with_leftovers(&self, new: &OsSettings, old: &OsSettings) -> OsSettings {
        OsSettings {
            image: new.image.clone(),
            arguments: new.arguments.iter().chain(&self.absent_arguments).cloned().collect(),
            kernel: if new.kernel == KernelType::Default { old.kernel } else { new.kernel },
            packages: &new.packages | &self.absent_packages,
            fips: new.fips || old.fips,
            forbidden: [&new.forbidden[..], &old.forbidden].concat(),
        }
    }

    pub(super) fn changes_image_of(&self, deployment: &Deployment) -> bool {
        let present = deployment.image.as_deref().unwrap_or_default();
        self.image.as_ref().is_some_and(|image| image != present)
    }

    /// Whether the old or the new config names this argument.
    pub(super) fn names(&self, argument: &String) -> bool {
        self.arguments.contains(argument) || self.absent_arguments.contains(argument)
    }

    pub fn is_met_by(&self, deployment: &Deployment) -> bool {
        self.changes_to(deployment).is_empty()
    }

    /// What would have to change in `deployment`.
    pub fn changes_to(&self, deployment: &Deployment) -> Vec<OsChange> {
        fn spaced<'a>(words: impl IntoIterator<Item = &'a String>) -> String {
            Vec::from_iter(words.into_iter().map(String::as_str)).join(" ")
        }
        let arguments = deployment.arguments.iter().filter(|argument| self.names(argument));
        let packages = &deployment.packages & &(&self.packages | &self.absent_packages);
        let fields = [
            ("osImageURL", deployment.image.clone().unwrap_or_default(), self.image.clone()),
            ("kernelArguments", spaced(arguments), Some(spaced(&self.arguments))),
            (
                "kernelType",
                deployment.kernel().name().into(),
                self.kernel.map(|to| to.name().into()),
            ),
            ("extensions", spaced(&packages), Some(spaced(&self.packages))),
            ("fips", deployment.is_fips.to_string(), self.fips.map(|to| to.to_string())),
        ];
        let changes = fields.into_iter().filter_map(|(field, from, to)| {
            to.filter(|to| *to != from).map(|to| OsChange { field, from, to })
        });
        changes.collect()
    }
}
