//! What can be found wrong with an Ignition config without looking at a host.

use std::collections::{HashMap, HashSet};
use std::fmt::{Arguments, Display};
use std::path::Path;

use super::rules::{FETCHED, is_canonical, unique};
use super::{
    Config, File, Keyed, Mode, Owner, Resource, Unit, User, Version, is_absent,
    validate_provisioning,
};
use crate::base::error::{Problem, Slip, Source};
use crate::base::paths;
use crate::config::contents::{Fault, Hash, SizeBudget};
use crate::config::document::{Report, Text, Value};
use crate::config::{ssh_key, unit_file};

const IDS: std::ops::Range<i64> = 0..u32::MAX as i64;
const NAME_MAX: usize = 255;
/// `PATH_MAX`, less room for the directory that keeps originals.
const PATH_MAX: usize = 4000;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum ValidationMode {
    /// A config that we may apply to a host.
    #[default]
    Full,
    /// A config that Ignition itself will apply, so any source that it fetches is allowed.
    Provisioning,
    /// A config that Ignition has applied. As `Record`, but with its child configs merged.
    Adoption,
    /// The record of a config that was applied, perhaps by a less particular daemon. Refusing to
    /// read it would leave no way to replace it, so only its shape is checked.
    Record,
}

pub fn check(
    config: &Config,
    version: Version,
    validation: ValidationMode,
    size_budget: &mut SizeBudget,
    report: &mut Report<'_>,
) {
    if matches!(validation, ValidationMode::Record | ValidationMode::Adoption) {
        return;
    }
    let mut checker = Checker { version, validation, size_budget, report };
    let Config { storage, systemd, passwd, .. } = config;
    for (i, file) in storage.files.iter().enumerate() {
        checker.file(file, format_args!("storage.files[{i}]"));
    }
    for (i, directory) in storage.directories.iter().enumerate() {
        let place = format_args!("storage.directories[{i}]");
        checker.path(&directory.path, true, place);
        checker.attributes(
            &directory.path,
            directory.mode,
            [&directory.user, &directory.group],
            place,
        );
    }
    for (i, link) in storage.links.iter().enumerate() {
        let place = format_args!("storage.links[{i}]");
        checker.path(&link.path, false, place);
        checker.attributes(&link.path, None, [&link.user, &link.group], place);
        if link.target.is_empty() || link.target.len() > PATH_MAX || link.target.contains('\0') {
            checker.report.error(
                format_args!("{place}.target"),
                format_args!("{}: the link needs a path as its target", link.path),
            );
        }
    }
    for (i, unit) in systemd.units.iter().enumerate() {
        checker.unit(unit, format_args!("systemd.units[{i}]"));
    }
    for (i, user) in passwd.users.iter().enumerate() {
        checker.user(user, format_args!("passwd.users[{i}]"));
    }
    for (i, group) in passwd.groups.iter().enumerate() {
        let place = format_args!("passwd.groups[{i}]");
        checker.account(&group.name, group.password_hash.as_deref(), ("gid", group.gid), place);
    }
    checker.unique_in_v3(&storage.files, "storage.files");
    checker.unique_in_v3(&systemd.units, "systemd.units");
    checker.unique_in_v3(&passwd.users, "passwd.users");
    unique(&storage.directories, "storage.directories", checker.report);
    unique(&storage.links, "storage.links", checker.report);

    validate_provisioning::check(config, report);
    for Clash { place, path, message, .. } in clashes(config) {
        report.error(place, format_args!("{path}: {message}"));
    }
}

/// Finds the faults that arise only when configs that are each valid are merged.
pub fn check_merged(config: &Config) -> Vec<Problem> {
    let mut problems: Vec<_> = clashes(config)
        .into_iter()
        .map(|clash| Problem::error(clash.source, clash.path, clash.message))
        .collect();
    let text = Text::new("");
    let mut report = Report::new(&text, &Value::Null, Source::new("the merged config"));
    validate_provisioning::check(config, &mut report);
    problems.extend(report.finish());
    let mut size_budget = SizeBudget::default();
    for file in &config.storage.files {
        let hash =
            file.contents.verification.hash.as_deref().and_then(|hash| Hash::parse(hash).ok());
        let Some(contents) = file.contents.inline() else { continue };
        if hash.is_none() && is_absent(&file.contents.compression) {
            continue;
        }
        let message = match contents.check(hash.as_ref(), &mut size_budget) {
            Ok(()) => continue,
            Err(Fault::Undecodable(message)) => message,
            Err(Fault::Mismatch(message)) => format!(
                "{message} (a file inherits the hash of an earlier input unless it gives its own)"
            ),
        };
        problems.push(Problem::error(&file.origin.0, &file.path, message));
    }
    problems
}

struct Checker<'r, 'd> {
    version: Version,
    validation: ValidationMode,
    size_budget: &'r mut SizeBudget,
    report: &'r mut Report<'d>,
}

impl Checker<'_, '_> {
    fn path(&mut self, path: &str, is_directory: bool, place: Arguments<'_>) {
        let is_reserved =
            |reserved: &&str| paths::endangers(Path::new(path), is_directory, Path::new(reserved));
        let fault = if path.is_empty() {
            return self.report.error(format_args!("{place}.path"), "the path is missing");
        } else if !path.starts_with('/') {
            "the path must be absolute"
        } else if path == "/" {
            "the root directory cannot be managed"
        } else if !is_canonical(path) {
            "the path must be in canonical form, with no //, . or .. and no trailing /"
        } else if path.contains('\0') {
            "the path holds a NUL"
        } else if path.len() > PATH_MAX || path.split('/').any(|name| name.len() > NAME_MAX) {
            "the path is too long"
        } else if paths::RESERVED.iter().any(is_reserved) {
            "a config may not write the daemon's own files"
        } else {
            return;
        };
        self.report.error(format_args!("{place}.path"), format_args!("{path:.300}: {fault}"));
    }

    fn attributes(
        &mut self,
        path: &str,
        mode: Option<Mode>,
        owners: [&Owner; 2],
        place: Arguments<'_>,
    ) {
        if let Some((mode, meant)) = mode.and_then(|mode| Some((mode, mode.likely_meant()?))) {
            self.report.slip(
                format_args!("{place}.mode"),
                Slip::Mode { path: path.into(), mode: mode.0 },
                format_args!("{path}: mode {} is decimal, and means {mode} in octal; write {meant}, or {} in JSON", mode.0, meant.0),
            );
        }
        for (owner, field) in owners.into_iter().zip(["user", "group"]) {
            let place = format_args!("{place}.{field}");
            if owner.id.is_some() && owner.name.as_ref().is_some_and(|name| !name.is_empty()) {
                self.report.error(place, format_args!("{path}: give an id or a name, not both"));
            } else if owner.id.is_some_and(|id| !IDS.contains(&id)) {
                self.report.error(place, format_args!("{path}: the id is out of range"));
            }
        }
    }

    fn file(&mut self, file: &File, place: Arguments<'_>) {
        let path = &file.path;
        self.path(path, false, place);
        self.attributes(path, file.mode, [&file.user, &file.group], place);
        if file.overwrite == Some(true) && file.contents.source.is_none() {
            self.report.error(
                format_args!("{place}.overwrite"),
                format_args!(
                    "{path}: overwrite needs contents.source; an empty file is \"data:,\""
                ),
            );
        }
        if file.contents.source.is_none() && file.has_credential() {
            self.report.error(
                format_args!("{place}.append"),
                format_args!(
                    "{path}: a credential cannot be appended to the host's own file; give contents too"
                ),
            );
        }
        self.resource(path, &file.contents, format_args!("{place}.contents"));
        for (i, resource) in file.append.0.iter().enumerate() {
            self.resource(path, resource, format_args!("{place}.append[{i}]"));
        }
    }

    fn credential(&self, name: &str, resource: &Resource) -> Result<(), (&'static str, String)> {
        let is_allowed = |c: char| (c.is_ascii_graphic() || c == ' ') && !"/:".contains(c);
        let is_name = !matches!(name, "" | "." | "..") && name == name.trim();
        if !is_name || name.len() > NAME_MAX || !name.chars().all(is_allowed) {
            let advice = "write credential:NAME, where NAME is that of a file in /etc/credstore";
            Err(("source", advice.into()))
        } else if self.validation == ValidationMode::Provisioning {
            let why = "Ignition cannot read it, and a new machine does not have it";
            Err(("source", format!("the credential {name} cannot be served, as {why}")))
        } else if resource.verification.hash.is_some() {
            Err(("verification.hash", "a credential takes no hash, which would be recorded".into()))
        } else if resource.compression.as_ref().is_some_and(|it| !it.is_empty()) {
            Err(("compression", "a credential is written as it is; remove compression".into()))
        } else if !resource.http_headers.is_empty() {
            Err(("httpHeaders", "httpHeaders needs an http or https source".into()))
        } else {
            Ok(())
        }
    }

    fn resource(&mut self, path: &str, resource: &Resource, place: Arguments<'_>) {
        let checked = match resource.credential() {
            Some(name) => self.credential(name, resource),
            None => self.contents(resource),
        };
        if let Err((field, message)) = checked {
            self.report.error(format_args!("{place}.{field}"), format_args!("{path}: {message}"));
        }
        let is_fetched = resource.inline().is_none() && resource.credential().is_none();
        let Some(source) = resource.source.clone().filter(|_| is_fetched) else { return };
        let Some(fault) = resource.fetch_fault() else { return };
        let (place, message) = (format_args!("{place}.source"), format_args!("{path}: {fault}"));
        if !source.split_once(':').is_some_and(|(scheme, _)| FETCHED.contains(&scheme)) {
            self.report.error(place, message);
        } else if self.validation != ValidationMode::Provisioning {
            self.report.slip(
                place,
                Slip::Source { path: path.into(), source: (*source).into() },
                message,
            );
        }
    }

    fn contents(&mut self, resource: &Resource) -> Result<(), (&'static str, String)> {
        const HASH: &str = "verification.hash";
        if !matches!(resource.compression.as_deref(), None | Some("" | "gzip")) {
            return Err(("compression", "the only compression is gzip".into()));
        }
        let hash = resource
            .verification
            .hash
            .as_deref()
            .map(Hash::parse)
            .transpose()
            .map_err(|message| (HASH, message))?;
        if hash.as_ref().is_some_and(Hash::is_sha256) && self.version < Version::V3_1 {
            return Err((HASH, "sha256 needs Ignition 3.1.0 or later; use sha512".into()));
        }
        if hash.is_some() && resource.source.is_none() {
            return Err((HASH, "a hash needs contents.source".into()));
        }
        let Some(contents) = resource.inline() else { return Ok(()) };
        if !resource.http_headers.is_empty() {
            return Err(("httpHeaders", "httpHeaders needs an http or https source".into()));
        }
        contents.check(hash.as_ref(), self.size_budget).map_err(|fault| match fault {
            Fault::Undecodable(message) => ("source", message),
            Fault::Mismatch(message) => (HASH, message),
        })
    }

    fn unit(&mut self, unit: &Unit, place: Arguments<'_>) {
        self.unit_file(&unit.name, &unit_file::SUFFIXES, unit.text(), place);
        for (i, dropin) in unit.dropins.iter().enumerate() {
            self.unit_file(
                &dropin.name,
                &[".conf"],
                dropin.text(),
                format_args!("{place}.dropins[{i}]"),
            );
        }
        unique(&unit.dropins, format_args!("{place}.dropins"), self.report);
        let cannot_install =
            unit.text().is_some_and(|text| unit_file::install_options(text).is_empty());
        if unit.enabled == Some(true) && cannot_install && unit.dropins.is_empty() {
            self.report.warn(
                format_args!("{place}.enabled"),
                format_args!("{} has no [Install] section, so enabling it does nothing", unit.name),
            );
        }
    }

    fn unit_file(
        &mut self,
        name: &str,
        suffixes: &[&str],
        text: Option<&str>,
        place: Arguments<'_>,
    ) {
        let at_name = format_args!("{place}.name");
        if name.contains('/') || name.contains("..") || name.contains(char::is_control) {
            self.report.error(
                at_name,
                format_args!("{name:.300}: the name may not hold /, .. or control characters"),
            );
        } else if name.len() > NAME_MAX - ".d".len() {
            let most = NAME_MAX - ".d".len();
            self.report.error(
                at_name,
                format_args!("{name:.300}: the name is too long; it may have {most} bytes"),
            );
        } else if !suffixes
            .iter()
            .any(|suffix| name.strip_suffix(suffix).is_some_and(|stem| !stem.is_empty()))
        {
            self.report.error(
                at_name,
                format_args!("{name:?} must be a name that ends in {}", suffixes.join(" or ")),
            );
        }
        if let Some(Err(message)) = text.map(unit_file::check) {
            self.report.error(format_args!("{place}.contents"), format_args!("{name}: {message}"));
        }
    }

    /// What users and groups have in common.
    fn account(
        &mut self,
        name: &str,
        password_hash: Option<&str>,
        (id_field, id): (&str, Option<i64>),
        place: Arguments<'_>,
    ) {
        if name.is_empty() || breaks_a_record(name) {
            self.report.error(format_args!("{place}.name"), "expected the name of an account");
        }
        if password_hash.is_some_and(|hash| breaks_a_record(hash.trim_end())) {
            self.report.error(
                format_args!("{place}.passwordHash"),
                "a password hash may not hold a colon or a line break",
            );
        }
        if id.is_some_and(|id| !IDS.contains(&id)) {
            self.report.error(format_args!("{place}.{id_field}"), "the id is out of range");
        }
    }

    fn user(&mut self, user: &User, place: Arguments<'_>) {
        self.account(&user.name, user.password_hash.as_deref(), ("uid", user.uid), place);
        for (field, text, is_path) in [
            ("gecos", &user.gecos, false),
            ("homeDir", &user.home_dir, true),
            ("shell", &user.shell, true),
        ] {
            let (place, text) = (format_args!("{place}.{field}"), text.as_deref().unwrap_or(""));
            if breaks_a_record(text) {
                self.report.error(place, "it may not hold a colon or a line break");
            } else if is_path && !text.is_empty() && !text.starts_with('/') {
                self.report.error(place, "the path must be absolute");
            }
        }
        for (i, key) in user.ssh_authorized_keys.iter().enumerate() {
            let mut lines = key.lines().map(str::trim);
            // Placeholders are common and harmless, so warn only if it starts like a real key.
            if lines.any(ssh_key::is_damaged) {
                let place = format_args!("{place}.sshAuthorizedKeys[{i}]");
                self.report.warn(place, "this key is cut short or damaged, so it lets nobody in; copy it again from the .pub file");
            }
        }
        self.unique_in_v3(&user.ssh_authorized_keys, format_args!("{place}.sshAuthorizedKeys"));
    }

    fn unique_in_v3<T: Keyed>(&mut self, items: &[T], list: impl Display) {
        if !self.version.is_v2() {
            unique(items, list, self.report);
        }
    }
}

fn breaks_a_record(text: &str) -> bool {
    text.contains(|c: char| c == ':' || c.is_control())
}

struct Clash<'a> {
    place: String,
    source: &'a Source,
    path: &'a str,
    message: String,
}

/// Entries that cannot all exist at once.
fn clashes(config: &Config) -> Vec<Clash<'_>> {
    let storage = &config.storage;
    let files =
        storage.files.iter().enumerate().map(|(i, file)| ("files", i, &file.path, &file.origin));
    let directories = storage
        .directories
        .iter()
        .enumerate()
        .map(|(i, dir)| ("directories", i, &dir.path, &dir.origin));
    let links =
        storage.links.iter().enumerate().map(|(i, link)| ("links", i, &link.path, &link.origin));
    let nodes =
        files.chain(directories).chain(links).filter(|(_, _, path, _)| path.len() <= PATH_MAX);
    let lists: HashMap<&str, &str> =
        nodes.clone().map(|(list, _, path, _)| (path.as_str(), list)).collect();

    let mut unit_paths = HashSet::new();
    for unit in &config.systemd.units {
        if unit.text().is_some() || unit.mask == Some(true) {
            unit_paths.insert(unit.path());
        }
        let written = unit.dropins.iter().filter(|dropin| dropin.text().is_some());
        unit_paths.extend(written.map(|dropin| unit.dropin_path(dropin)));
    }

    let clash = |list: &str, i: usize, path: &str| {
        let mut parents = path
            .rmatch_indices('/')
            .filter_map(|(at, _)| path.get(..at).filter(|parent| !parent.is_empty()));
        let link = storage.links.get(i).filter(|link| list == "links" && link.hard == Some(true));
        if let Some(other) = lists.get(path).filter(|other| **other != list) {
            Some(format!("the path is in storage.{other} too"))
        } else if unit_paths.contains(path) {
            Some("a unit or drop-in has the same path".into())
        } else if link.is_some_and(|link| lists.get(link.target.as_str()) == Some(&"directories")) {
            Some("a hard link cannot point at a directory".into())
        } else {
            parents.find_map(|parent| match lists.get(parent) {
                Some(&"files") => Some(format!("lies below the file {parent}")),
                Some(&"links") => Some(format!("lies below the link {parent}")),
                _ => None,
            })
        }
    };
    let clashes = nodes.filter_map(|(list, i, path, origin)| {
        Some(Clash {
            message: clash(list, i, path)?,
            place: format!("storage.{list}[{i}]"),
            source: &origin.0,
            path,
        })
    });
    clashes.collect()
}
