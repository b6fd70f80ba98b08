//! Spec versions, and what each one added.

use std::fmt::{self, Arguments};

use super::{Config, Resource, is_absent};
use crate::base::error::Slip;
use crate::config::document::{Report, Value};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Version(u8, u8);

impl Version {
    pub const V2_2: Self = Self(2, 2);
    pub const V3_0: Self = Self(3, 0);
    pub const V3_1: Self = Self(3, 1);
    pub const V3_2: Self = Self(3, 2);
    pub const V3_3: Self = Self(3, 3);
    pub const V3_4: Self = Self(3, 4);
    pub const V3_5: Self = Self(3, 5);
    pub const V3_6: Self = Self(3, 6);

    pub fn numbers(self) -> (u8, u8) {
        (self.0, self.1)
    }

    pub fn is_v2(self) -> bool {
        self.0 == 2
    }

    pub(super) fn of(config: &Value<'_>, report: &mut Report<'_>) -> Option<Self> {
        let mut known =
            (0..=2).map(|minor| Self(2, minor)).chain((0..=6).map(|minor| Self(3, minor)));
        let found = match config.get("ignition").and_then(|meta| meta.get("version")) {
            None => "the version is missing".to_owned(),
            Some(Value::Text(text)) => match known.find(|version| version.to_string() == *text) {
                Some(version) => return Some(version),
                None => format!("version \"{text:.40}\" is not supported"),
            },
            Some(Value::Float(number)) => format!("version {number:?} is not supported"),
            Some(other) => format!("the version is {}", other.describe()),
        };
        report.error(
            "ignition.version",
            format_args!("{found}; write one of 2.0.0 to 2.2.0 or 3.0.0 to 3.6.0, such as 3.2.0"),
        );
        None
    }

    /// The lowest version that can express `config`, but at least 3.2, as Go daemons from 4.6 read.
    pub fn lowest_for(config: &Config) -> Self {
        let storage = &config.storage;
        let any_luks = |test: fn(&super::Luks) -> bool| storage.luks.iter().any(test);
        let references = &config.ignition.config;
        let mut resources = (references.merge.iter().chain([&references.replace]))
            .chain(&config.ignition.security.tls.certificate_authorities)
            .chain(
                storage.files.iter().flat_map(|file| file.append.0.iter().chain([&file.contents])),
            )
            .chain(storage.luks.iter().map(|luks| &luks.key_file));
        if any_luks(|luks| !is_absent(&luks.cex)) {
            Self::V3_5
        } else if any_luks(|luks| luks.discard.is_some() || !luks.open_options.0.is_empty())
            || any_luks(|luks| luks.clevis.tang.iter().any(|tang| tang.advertisement.is_some()))
            || resources
                .any(|resource| resource.source.as_ref().is_some_and(|url| url.starts_with("arn:")))
        {
            Self::V3_4
        } else if !is_absent(&config.kernel_arguments)
            || storage
                .filesystems
                .iter()
                .any(|filesystem| filesystem.format.as_deref() == Some("none"))
        {
            Self::V3_3
        } else {
            Self::V3_2
        }
    }

    /// Reports keys of the other major version, if ignoring them would lose configuration.
    pub(super) fn check_renamed_keys(
        self,
        value: &Value<'_>,
        config: &Config,
        report: &mut Report<'_>,
    ) {
        let lost: &[(&str, &str)] = match self.is_v2() {
            true => &[("ignition.config.merge", "write \"append\"")],
            false => &[
                ("ignition.config.append", "write \"merge\""),
                ("networkd.units", "write the units as files under /etc/systemd/network"),
            ],
        };
        let find = |place: &str| place.split('.').try_fold(value, |parent, key| parent.get(key));
        for (place, advice) in lost {
            if find(place).is_some_and(|found| !found.is_empty()) {
                report.slip(
                    place,
                    Slip::Key,
                    format_args!("Ignition {self} has no such key; {advice}"),
                );
            }
        }
        let (false, Some(Value::List(units))) = (self.is_v2(), find("systemd.units")) else {
            return;
        };
        for (i, (written, unit)) in units.iter().zip(&config.systemd.units).enumerate() {
            let is_on = |value: &Value<'_>| !matches!(value, Value::Bool(false));
            if unit.enabled.is_none() && written.get("enable").is_some_and(is_on) {
                let place = format_args!("systemd.units[{i}].enable");
                report.slip(
                    place,
                    Slip::Key,
                    format_args!("Ignition {self} ignores this key; write \"enabled\""),
                );
            }
        }
    }

    /// To Ignition, a field from a later spec is an unknown key: it warns and goes on without it.
    pub(super) fn drop_later_fields(self, config: &mut Config, report: &mut Report<'_>) {
        self.take_later_fields(config, &mut |place, since| {
            report.warn(
                place,
                format_args!("unknown key in Ignition {self}, ignored; it needs {since}"),
            )
        });
    }

    /// Clears each field that this version lacks, and calls `found` with the version that added it.
    pub(super) fn take_later_fields(
        self,
        config: &mut Config,
        found: &mut dyn FnMut(Arguments<'_>, Version),
    ) {
        let mut gate = Gate { version: self, found };
        let Config { ignition, kernel_arguments, passwd, storage, .. } = config;
        gate.field(Self::V3_1, &mut ignition.proxy, format_args!("ignition.proxy"));
        gate.field(Self::V3_2, &mut storage.luks, format_args!("storage.luks"));
        gate.field(Self::V3_3, kernel_arguments, format_args!("kernelArguments"));
        gate.reference(&mut ignition.config.replace, format_args!("ignition.config.replace"));
        for (i, reference) in ignition.config.merge.iter_mut().enumerate() {
            gate.reference(reference, format_args!("ignition.config.merge[{i}]"));
        }
        for (i, reference) in ignition.security.tls.certificate_authorities.iter_mut().enumerate() {
            gate.reference(
                reference,
                format_args!("ignition.security.tls.certificateAuthorities[{i}]"),
            );
        }
        for (i, file) in storage.files.iter_mut().enumerate() {
            gate.field(
                Self::V3_1,
                &mut file.contents.http_headers,
                format_args!("storage.files[{i}].contents.httpHeaders"),
            );
        }
        for (i, filesystem) in storage.filesystems.iter_mut().enumerate() {
            gate.field(
                Self::V3_1,
                &mut filesystem.mount_options,
                format_args!("storage.filesystems[{i}].mountOptions"),
            );
        }
        for (i, disk) in storage.disks.iter_mut().enumerate() {
            for (j, partition) in disk.partitions.iter_mut().enumerate() {
                gate.field(
                    Self::V3_2,
                    &mut partition.resize,
                    format_args!("storage.disks[{i}].partitions[{j}].resize"),
                );
            }
        }
        for (i, user) in passwd.users.iter_mut().enumerate() {
            gate.field(
                Self::V3_2,
                &mut user.should_exist,
                format_args!("passwd.users[{i}].shouldExist"),
            );
        }
        for (i, group) in passwd.groups.iter_mut().enumerate() {
            gate.field(
                Self::V3_2,
                &mut group.should_exist,
                format_args!("passwd.groups[{i}].shouldExist"),
            );
        }
        for (i, luks) in storage.luks.iter_mut().enumerate() {
            gate.field(Self::V3_4, &mut luks.discard, format_args!("storage.luks[{i}].discard"));
            gate.field(
                Self::V3_4,
                &mut luks.open_options,
                format_args!("storage.luks[{i}].openOptions"),
            );
            gate.field(Self::V3_5, &mut luks.cex, format_args!("storage.luks[{i}].cex"));
            for (j, tang) in luks.clevis.tang.iter_mut().enumerate() {
                gate.field(
                    Self::V3_4,
                    &mut tang.advertisement,
                    format_args!("storage.luks[{i}].clevis.tang[{j}].advertisement"),
                );
            }
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.0", self.0, self.1)
    }
}

struct Gate<'f> {
    version: Version,
    found: &'f mut dyn FnMut(Arguments<'_>, Version),
}

impl Gate<'_> {
    fn field<T: Default + PartialEq>(
        &mut self,
        since: Version,
        field: &mut T,
        place: Arguments<'_>,
    ) {
        if self.version < since && !is_absent(field) {
            (self.found)(place, since);
            *field = T::default();
        }
    }

    fn reference(&mut self, resource: &mut Resource, place: Arguments<'_>) {
        self.field(Version::V3_1, &mut resource.compression, format_args!("{place}.compression"));
        self.field(Version::V3_1, &mut resource.http_headers, format_args!("{place}.httpHeaders"));
    }
}
