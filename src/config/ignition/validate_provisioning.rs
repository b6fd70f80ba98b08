//! What Ignition would refuse in the sections that only it acts on. Unchecked, such a fault would
//! first show as a new machine that does not boot.

use std::collections::HashSet;
use std::fmt::{Arguments, Display};

use super::provisioning::{Meta, Partition};
use super::rules::{FETCHED, is_canonical, unique};
use super::{Config, Disk, Filesystem, KernelArguments, Luks, Raid, Resource, is_absent};
use crate::config::contents::Hash;
use crate::config::data_url;
use crate::config::document::Report;

/// Filesystem formats, each with its maximum label length.
const FORMATS: [(&str, usize); 6] =
    [("ext4", 16), ("btrfs", 256), ("xfs", 12), ("vfat", 11), ("swap", 15), ("none", usize::MAX)];
const STRIPED: [&str; 4] = ["linear", "raid0", "0", "stripe"];
const REDUNDANT: [&str; 11] =
    ["raid1", "1", "mirror", "raid4", "4", "raid5", "5", "raid6", "6", "raid10", "10"];

/// Checks by the rules of spec 3, in which every config is rendered.
pub fn check(config: &Config, report: &mut Report<'_>) {
    let Config { ignition, kernel_arguments, passwd, storage, .. } = config;
    let mut checker = Checker(report);
    checker.meta(ignition);
    for (i, file) in storage.files.iter().enumerate() {
        for (j, resource) in
            file.append.0.iter().enumerate().filter(|(_, it)| it.credential().is_none())
        {
            checker.resource(resource, format_args!("storage.files[{i}].append[{j}]"));
        }
    }
    for (i, disk) in storage.disks.iter().enumerate() {
        checker.disk(disk, format_args!("storage.disks[{i}]"));
    }
    for (i, filesystem) in storage.filesystems.iter().enumerate() {
        checker.filesystem(filesystem, format_args!("storage.filesystems[{i}]"));
    }
    for (i, raid) in storage.raid.iter().enumerate() {
        checker.raid(raid, format_args!("storage.raid[{i}]"));
    }
    for (i, luks) in storage.luks.iter().enumerate() {
        checker.luks(luks, format_args!("storage.luks[{i}]"));
    }
    for (i, user) in passwd.users.iter().enumerate() {
        unique(&user.groups, format_args!("passwd.users[{i}].groups"), report);
    }
    let KernelArguments { should_exist, should_not_exist, .. } = kernel_arguments;
    unique(&[&should_exist[..], should_not_exist].concat(), "kernelArguments", report);
    unique(&storage.disks, "storage.disks", report);
    unique(&storage.filesystems, "storage.filesystems", report);
    unique(&storage.luks, "storage.luks", report);
    unique(&storage.raid, "storage.raid", report);
    unique(&passwd.groups, "passwd.groups", report);
}

/// Warns of each section that a running host cannot be given.
pub fn warn_of_sections(Config { storage, .. }: &Config, report: &mut Report<'_>) {
    let sections = [
        ("storage.disks", storage.disks.len()),
        ("storage.filesystems", storage.filesystems.len()),
        ("storage.luks", storage.luks.len()),
        ("storage.raid", storage.raid.len()),
    ];
    for (place, _) in sections.into_iter().filter(|(_, count)| *count > 0) {
        let message = "takes effect only at provisioning, and is unreconcilable on a host that was \
                       provisioned without it";
        report.warn(place, message);
    }
}

struct Checker<'r, 'd>(&'r mut Report<'d>);

impl Checker<'_, '_> {
    fn require(&mut self, holds: bool, place: impl Display, field: &str, message: impl Display) {
        if !holds {
            self.0.error(format_args!("{place}.{field}"), message);
        }
    }

    fn path(&mut self, path: &str, place: impl Display, field: &str) {
        let holds = path == "/" || is_canonical(path);
        self.require(holds, place, field, "expected an absolute path in canonical form");
    }

    fn web_url(&mut self, url: &str, place: impl Display, field: &str) {
        self.require(
            is_url(url, &["http", "https"]),
            place,
            field,
            "expected an http or https URL",
        );
    }

    fn label(&mut self, label: Option<&str>, longest: usize, place: Arguments<'_>) {
        let fits = label.is_none_or(|label| label.len() <= longest);
        self.require(
            fits,
            place,
            "label",
            format_args!("it may have {longest} characters at most"),
        );
    }

    fn meta(&mut self, Meta { config, proxy, security, .. }: &Meta) {
        for (list, resources) in [
            ("ignition.config.merge", &config.merge),
            ("ignition.security.tls.certificateAuthorities", &security.tls.certificate_authorities),
        ] {
            let mut sources = HashSet::new();
            for (i, resource) in resources.iter().enumerate() {
                let has_source = resource.source.as_deref().is_some_and(|it| !it.is_empty());
                self.require(has_source, format_args!("{list}[{i}]"), "source", "it is missing");
                self.resource(resource, format_args!("{list}[{i}]"));
                // Do not quote the source, which may hold a secret.
                let is_new = sources.insert(&resource.source);
                self.require(is_new, format_args!("{list}[{i}]"), "source", "it is a duplicate");
            }
        }
        self.resource(&config.replace, format_args!("ignition.config.replace"));
        for (field, url) in [("httpProxy", &proxy.http_proxy), ("httpsProxy", &proxy.https_proxy)] {
            url.iter().for_each(|url| self.web_url(url, "ignition.proxy", field));
        }
        unique(&proxy.no_proxy, "ignition.proxy.noProxy", self.0);
    }

    fn resource(&mut self, resource: &Resource, place: Arguments<'_>) {
        let Resource { source, compression, http_headers, verification } = resource;
        let is_known = given(compression).is_none_or(|it| it == "gzip");
        self.require(is_known, place, "compression", "the only compression is gzip");
        if let Some(Err(why)) = verification.hash.as_deref().map(Hash::parse) {
            self.0.error(format_args!("{place}.verification.hash"), why);
        }
        let source = source.as_deref().unwrap_or_default();
        let is_inline = is_url(source, &["data"]) && data_url::decode(source).is_ok();
        let is_valid = source.is_empty() || is_inline || is_url(source, &FETCHED);
        self.require(is_valid, place, "source", "expected a URL that Ignition can fetch");
        let takes_headers = http_headers.is_empty() || is_url(source, &["http", "https"]);
        self.require(takes_headers, place, "httpHeaders", "they need an http or https source");
        let are_whole =
            http_headers.iter().all(|it| !it.name.is_empty() && it.value.as_deref() != Some(""));
        self.require(are_whole, place, "httpHeaders", "one has an empty name or value");
        unique(http_headers, format_args!("{place}.httpHeaders"), self.0);
    }

    fn disk(&mut self, disk: &Disk, place: Arguments<'_>) {
        self.path(&disk.device, place, "device");
        for (i, partition) in disk.partitions.iter().enumerate() {
            self.partition(partition, format_args!("{place}.partitions[{i}]"));
        }
        unique(&disk.partitions, format_args!("{place}.partitions"), self.0);
        let labels = disk.partitions.iter().map(|it| it.label.clone().unwrap_or_default());
        unique(&Vec::from_iter(labels), format_args!("{place}.partitions"), self.0);
        let any = |test: fn(&Partition) -> bool| disk.partitions.iter().any(test);
        let is_mixed =
            any(|it| it.should_exist == Some(false)) && any(|it| it.number.unwrap_or(0) == 0);
        self.require(
            !is_mixed,
            place,
            "partitions",
            "if a partition has shouldExist: false, each needs a number",
        );
    }

    fn partition(&mut self, partition: &Partition, place: Arguments<'_>) {
        let Partition { number, label, guid, type_guid, size_mi_b, start_mi_b, .. } = partition;
        let is_named = number.is_some_and(|number| number != 0) || label.is_some();
        self.require(is_named, place, "number", "a partition needs a number or a label");
        self.label(label.as_deref(), 36, place);
        let has_colon = label.as_ref().is_some_and(|label| label.contains(':'));
        self.require(!has_colon, place, "label", "it may not hold a colon");
        for (field, guid) in [("guid", guid), ("typeGuid", type_guid)] {
            let holds = given(guid).is_none_or(is_guid);
            self.require(
                holds,
                place,
                field,
                "expected a GUID, in groups of 8-4-4-4-12 hex digits",
            );
        }
        let is_described = label.is_some()
            || given(guid).or(given(type_guid)).is_some()
            || size_mi_b.or(*start_mi_b).is_some();
        let holds = partition.should_exist != Some(false) || !is_described;
        self.require(
            holds,
            place,
            "shouldExist",
            "a partition with shouldExist: false has only a number; remove its other fields",
        );
    }

    fn filesystem(&mut self, filesystem: &Filesystem, place: Arguments<'_>) {
        let Filesystem { device, format, label, path, uuid, options, mount_options, .. } =
            filesystem;
        self.path(device, place, "device");
        given(path).into_iter().for_each(|path| self.path(path, place, "path"));
        let is_described = [label, path, uuid].into_iter().any(|it| given(it).is_some())
            || filesystem.wipe_filesystem == Some(true)
            || !(is_absent(options) && is_absent(mount_options));
        match FORMATS.into_iter().find(|(name, _)| given(format) == Some(name)) {
            Some((_, longest)) => self.label(label.as_deref(), longest, place),
            None => {
                let holds = given(format).is_none() && !is_described;
                let names = FORMATS.map(|(name, _)| name).join(", ");
                self.require(holds, place, "format", format_args!("expected one of {names}"));
            }
        }
    }

    fn raid(&mut self, Raid { level, devices, spares, .. }: &Raid, place: Arguments<'_>) {
        let level = given(level).unwrap_or_default();
        let is_known = STRIPED.contains(&level) || REDUNDANT.contains(&level);
        self.require(is_known, place, "level", "expected a level such as raid1");
        let holds = spares.unwrap_or_default() == 0 || !STRIPED.contains(&level);
        self.require(holds, place, "spares", "this RAID level cannot have spares");
        self.require(!devices.is_empty(), place, "devices", "an array needs at least one device");
        devices.iter().for_each(|device| self.path(device, place, "devices"));
        unique(devices, format_args!("{place}.devices"), self.0);
    }

    fn luks(&mut self, luks: &Luks, place: Arguments<'_>) {
        let Luks { name, device, label, key_file, clevis, .. } = luks;
        self.resource(key_file, format_args!("{place}.keyFile"));
        self.require(!name.contains('/'), place, "name", "it may not hold a slash");
        self.path(given(device).unwrap_or_default(), place, "device");
        self.label(label.as_deref(), 47, place);
        for (i, tang) in clevis.tang.iter().enumerate() {
            let place = format_args!("{place}.clevis.tang[{i}]");
            self.web_url(&tang.url, place, "url");
            self.require(given(&tang.thumbprint).is_some(), place, "thumbprint", "it is missing");
        }
        unique(&clevis.tang, format_args!("{place}.clevis.tang"), self.0);
    }
}

fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

fn is_url(text: &str, schemes: &[&str]) -> bool {
    let is_named = |scheme: &str| schemes.iter().any(|known| known.eq_ignore_ascii_case(scheme));
    text.split_once(':').is_some_and(|(scheme, _)| is_named(scheme))
        && !text.contains(|c: char| c.is_ascii_control())
}

fn is_guid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}
