//! Finds slips: values that Ignition and the Go programs accept, but that are surely mistakes.

use std::collections::HashSet;

use super::document::Report;
use super::ignition::KernelArguments;
use super::{MachineConfig, Os};
use crate::base::error::Slip;

impl MachineConfig {
    /// The slips in this config, which a host that runs it already has.
    pub(super) fn slips(&self) -> HashSet<Slip> {
        let (storage, references) = (&self.ignition.storage, &self.ignition.ignition.config);
        let files = storage.files.iter().map(|file| (&file.path, file.mode));
        let directories = storage.directories.iter().map(|entry| (&entry.path, entry.mode));
        let modes = files.chain(directories).filter_map(|(path, mode)| {
            let mode = mode.filter(|mode| mode.likely_meant().is_some())?;
            Some(Slip::Mode { path: path.clone(), mode: mode.0 })
        });
        let children = (references.merge.iter().chain([&references.replace]))
            .filter_map(|child| Some(Slip::Child { source: child.source.as_deref()?.into() }));
        let (os, arguments) = (self.os.faults(), argument_faults(&self.ignition.kernel_arguments));
        let os = os.chain(arguments).map(|(_, value, _)| Slip::Os { value: value.into() });
        let unfetchable =
            self.ignition.remote_sources().filter(|(_, it)| it.fetch_fault().is_some());
        let sources = unfetchable.filter_map(|(file, it)| {
            Some(Slip::Source { path: file.path.clone(), source: it.source.as_deref()?.into() })
        });
        modes.chain(children).chain(sources).chain(os).collect()
    }
}

impl Os {
    pub(super) fn check(&self, report: &mut Report<'_>) {
        report_all(self.faults(), report);
    }

    /// Each malformed value, with its place and what is wrong.
    fn faults(&self) -> impl Iterator<Item = (String, &str, &'static str)> {
        let arguments = self.kernel_arguments.iter().enumerate().filter_map(|(i, entry)| {
            Some((format!("spec.kernelArguments[{i}]"), entry.as_str(), argument_fault(entry)?))
        });
        let images = [
            ("osImageURL", &self.image),
            ("baseOSExtensionsContainerImage", &self.extensions_image),
        ];
        let images = images.into_iter().filter(|(_, image)| !image.is_empty() && !is_name(image));
        let images = images.map(|(field, image)| {
            let fault = "is not an image; write one such as registry.example.com/os:1";
            (format!("spec.{field}"), image.as_str(), fault)
        });
        let extensions = self.extensions.iter().enumerate().filter(|(_, name)| !is_name(name));
        let extensions = extensions.map(|(i, name)| {
            let fault = "is not an extension; write one name to an entry, such as usbguard";
            (format!("spec.extensions[{i}]"), name.as_str(), fault)
        });
        arguments.chain(images).chain(extensions)
    }
}

pub(super) fn check_arguments(arguments: &KernelArguments, report: &mut Report<'_>) {
    report_all(argument_faults(arguments), report);
}

fn report_all<'a>(
    faults: impl Iterator<Item = (String, &'a str, &'static str)>,
    report: &mut Report<'_>,
) {
    for (place, value, fault) in faults {
        report.slip(place, Slip::Os { value: value.into() }, format_args!("{value:.200?} {fault}"));
    }
}

fn argument_faults(
    arguments: &KernelArguments,
) -> impl Iterator<Item = (String, &str, &'static str)> {
    let lists =
        [("shouldExist", &arguments.should_exist), ("shouldNotExist", &arguments.should_not_exist)];
    lists.into_iter().flat_map(|(name, list)| {
        list.iter().enumerate().filter_map(move |(i, entry)| {
            Some((format!("kernelArguments.{name}[{i}]"), entry.as_str(), argument_fault(entry)?))
        })
    })
}

fn argument_fault(entry: &str) -> Option<&'static str> {
    if entry.trim().contains(|c: char| c.is_control() && c != '\t') {
        Some("holds a line break or control character; write each argument as an entry of its own")
    } else if entry.matches('"').count() % 2 == 1 {
        Some("has an open quote; close it, as in name=\"a b\"")
    } else {
        None
    }
}

/// Whether a command-line tool would parse `text` as one operand, and not as an option.
fn is_name(text: &str) -> bool {
    !text.is_empty()
        && !text.starts_with('-')
        && !text.contains(|c: char| c.is_whitespace() || c.is_control())
}
