//! Ignition configs. Every spec version is read into the one set of types here, those of 3.6.

/// Declares a part of a config: every field may be absent, and is left out of JSON when it is.
macro_rules! section {
    ($(#[$meta:meta])* $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub struct $name {
            $($(#[$attribute])*
            #[serde(skip_serializing_if = "crate::config::ignition::is_absent")]
            pub $field: $type,)*
        }
    };
}

/// Declares a section that merges field by field and, with `by FIELD`, is a list item with that key.
macro_rules! merged_section {
    ($(#[$meta:meta])* $name:ident $(by $key:ident)? { $($(#[$attribute:meta])* $field:ident: $type:ty,)* }) => {
        section! { $(#[$meta])* $name { $($(#[$attribute])* $field: $type,)* } }

        impl Merge for $name {
            fn merge_all(mut all: Vec<Self>) -> Self {
                Self { $($field: Merge::merge_all(
                    all.iter_mut().map(|it| std::mem::take(&mut it.$field)).collect(),
                ),)* }
            }
        }

        $(impl Keyed for $name {
            fn key(&self) -> String {
                self.$key.clone()
            }
        })?
    };
}

mod lower;
mod merge;
mod mode;
mod provisioning;
mod rules;
mod sources;
mod v2;
mod v2_writer;
mod validate;
mod validate_provisioning;
mod version;

use std::sync::LazyLock;

pub use merge::{Joined, Keyed, Merge};
pub use mode::Mode;
pub use provisioning::{
    Cex, Clevis, Disk, Filesystem, Group, KernelArguments, Luks, Meta, Partition, Raid, Tang,
};
pub use validate::{ValidationMode, check_merged};
pub use validate_provisioning::warn_of_sections;
pub use version::Version;

use super::contents::SizeBudget;
use super::document::{self, Report, Value};
use super::envelope;
use super::shared_text::SharedText;
use crate::base::error::Source;

pub fn is_absent<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

merged_section! {
    Config {
        ignition: Meta,
        kernel_arguments: KernelArguments,
        passwd: Passwd,
        storage: Storage,
        systemd: Systemd,
    }
}

merged_section! {
    Storage {
        directories: Vec<Directory>,
        disks: Vec<Disk>,
        files: Vec<File>,
        filesystems: Vec<Filesystem>,
        links: Vec<Link>,
        luks: Vec<Luks>,
        raid: Vec<Raid>,
    }
}

merged_section! {
    File by path {
        path: String,
        mode: Option<Mode>,
        user: Owner,
        group: Owner,
        overwrite: Option<bool>,
        contents: Resource,
        append: Joined<Resource>,
        #[serde(skip)]
        origin: Origin,
    }
}

merged_section! {
    Directory by path {
        path: String,
        mode: Option<Mode>,
        user: Owner,
        group: Owner,
        overwrite: Option<bool>,
        #[serde(skip)]
        origin: Origin,
    }
}

merged_section! {
    Link by path {
        path: String,
        target: String,
        hard: Option<bool>,
        user: Owner,
        group: Owner,
        overwrite: Option<bool>,
        #[serde(skip)]
        origin: Origin,
    }
}

section! {
    Owner {
        id: Option<i64>,
        name: Option<String>,
    }
}

section! {
    Resource {
        source: Option<SharedText>,
        compression: Option<String>,
        http_headers: Vec<Header>,
        verification: Verification,
    }
}

merged_section! {
    Header by name {
        name: String,
        value: Option<String>,
    }
}

merged_section! {
    Verification {
        hash: Option<String>,
    }
}

merged_section! {
    Systemd {
        units: Vec<Unit>,
    }
}

merged_section! {
    Unit by name {
        name: String,
        enabled: Option<bool>,
        mask: Option<bool>,
        contents: Option<String>,
        dropins: Vec<Dropin>,
        #[serde(skip)]
        origin: Origin,
    }
}

merged_section! {
    Dropin by name {
        name: String,
        contents: Option<String>,
        #[serde(skip)]
        origin: Origin,
    }
}

merged_section! {
    Passwd {
        groups: Vec<Group>,
        users: Vec<User>,
    }
}

merged_section! {
    User by name {
        name: String,
        password_hash: Option<String>,
        ssh_authorized_keys: Vec<String>,
        uid: Option<i64>,
        gecos: Option<String>,
        home_dir: Option<String>,
        no_create_home: Option<bool>,
        primary_group: Option<String>,
        groups: Vec<String>,
        no_user_group: Option<bool>,
        no_log_init: Option<bool>,
        shell: Option<String>,
        system: Option<bool>,
        should_exist: Option<bool>,
        #[serde(skip)]
        origin: Origin,
    }
}

/// The last input that named an entry. All origins are equal, so that comparisons ignore them.
#[derive(Clone, Debug, Default)]
pub struct Origin(pub Source);

impl PartialEq for Origin {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Merge for Origin {
    fn merge_all(all: Vec<Self>) -> Self {
        all.into_iter().rfind(|origin| !origin.0.is_unknown()).unwrap_or_default()
    }
}

impl File {
    /// The contents, if it has any, and then what is appended.
    pub fn resources(&self) -> impl Iterator<Item = &Resource> {
        [&self.contents].into_iter().chain(&self.append.0).filter(|it| it.source.is_some())
    }

    pub fn resources_mut(&mut self) -> impl Iterator<Item = &mut Resource> {
        [&mut self.contents].into_iter().chain(&mut self.append.0).filter(|it| it.source.is_some())
    }

    /// A file that overwrites whatever is at its path. `url` is a `data:` URL.
    pub fn inline(path: &str, mode: Mode, url: &str) -> Self {
        let contents = Resource { source: Some(url.into()), ..Resource::default() };
        Self {
            path: path.into(),
            mode: Some(mode),
            overwrite: Some(true),
            contents,
            ..Self::default()
        }
    }
}

impl User {
    /// Every config of an OpenShift cluster names this user, whether or not the host has it.
    pub const DEFAULT: &str = "core";

    /// The fields that describe the account itself, without its keys and password.
    pub fn account(&self) -> Self {
        Self { ssh_authorized_keys: Vec::new(), password_hash: None, ..self.clone() }
    }

    /// Whether this only gives credentials to the default user, and so does not ask to create it.
    pub fn is_placeholder(&self) -> bool {
        self.account() == Self { name: Self::DEFAULT.into(), ..Self::default() }
    }
}

impl Unit {
    /// The text of the unit's own file, if the config gives it one.
    pub fn text(&self) -> Option<&str> {
        self.contents.as_deref().filter(|text| !text.is_empty())
    }

    pub fn path(&self) -> String {
        format!("{}/{}", crate::base::paths::UNIT_DIR, self.name)
    }

    pub fn dropin_path(&self, dropin: &Dropin) -> String {
        format!("{}.d/{}", self.path(), dropin.name)
    }
}

impl Dropin {
    pub fn text(&self) -> Option<&str> {
        self.contents.as_deref().filter(|text| !text.is_empty())
    }
}

static SCHEMA: LazyLock<document::Schema> =
    LazyLock::new(|| envelope::ignition_schema(document::keys_of::<Config>(), v2::keys()));

impl Config {
    /// Reads and checks a config of any spec version. Its children are not merged.
    pub fn read(
        value: &Value<'_>,
        validation: ValidationMode,
        size_budget: &mut SizeBudget,
        report: &mut Report<'_>,
    ) -> Self {
        let Some(version) = Version::of(value, report) else {
            return Self::default();
        };
        let mut config = match version.is_v2() {
            true => v2::read(value, report),
            false => document::read_strictly(value, report, &SCHEMA),
        };
        if validation == ValidationMode::Full {
            version.check_renamed_keys(value, &config, report);
        }
        version.drop_later_fields(&mut config, report);
        config.check(version, validation, size_budget, report);
        config
    }

    /// Checks a config that was read in `version`, and notes the input in each entry.
    pub(super) fn check(
        &mut self,
        version: Version,
        validation: ValidationMode,
        size_budget: &mut SizeBudget,
        report: &mut Report<'_>,
    ) {
        validate::check(self, version, validation, size_budget, report);
        if version.is_v2() {
            v2::drop_repeats(self);
        }
        self.attribute_to(&report.source);
    }

    pub fn entry_count(&self) -> usize {
        let Storage { files, directories, links, .. } = &self.storage;
        let units: usize = self.systemd.units.iter().map(|unit| 1 + unit.dropins.len()).sum();
        files.len() + directories.len() + links.len() + units + self.passwd.users.len()
    }

    fn attribute_to(&mut self, source: &Source) {
        let Self { storage, systemd, passwd, .. } = self;
        let units = systemd.units.iter_mut().flat_map(|unit| {
            unit.dropins.iter_mut().map(|dropin| &mut dropin.origin).chain([&mut unit.origin])
        });
        let origins = (storage.files.iter_mut().map(|file| &mut file.origin))
            .chain(storage.directories.iter_mut().map(|directory| &mut directory.origin))
            .chain(storage.links.iter_mut().map(|link| &mut link.origin))
            .chain(storage.disks.iter_mut().map(|disk| &mut disk.origin))
            .chain(storage.filesystems.iter_mut().map(|filesystem| &mut filesystem.origin))
            .chain(storage.luks.iter_mut().map(|luks| &mut luks.origin))
            .chain(storage.raid.iter_mut().map(|raid| &mut raid.origin))
            .chain(passwd.users.iter_mut().map(|user| &mut user.origin))
            .chain(passwd.groups.iter_mut().map(|group| &mut group.origin))
            .chain(units);
        for origin in origins {
            origin.0 = source.clone();
        }
        if !is_absent(&self.kernel_arguments) {
            self.kernel_arguments.origin.0 = source.clone();
        }
    }
}
