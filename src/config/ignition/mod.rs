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
            fn merge(&mut self, child: Self) {
                $(self.$field.merge(child.$field);)*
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
mod v2;
mod v2_writer;
mod validate;
mod validate_provisioning;
mod version;

use std::sync::Arc;
use std::sync::LazyLock;

pub use merge::{Joined, Keyed, Merge};
pub use mode::Mode;
pub use provisioning::{
    Cex, Clevis, Disk, Filesystem, Group, KernelArguments, Luks, Meta, Partition, Raid, Tang,
};
pub use validate::{ValidationMode, check_merged};
pub use version::Version;

use super::contents::{Contents, Hash, SizeBudget};
use super::document::{self, Report, Value};
use super::envelope;
use crate::base::error::{Problem, Source};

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
        source: Option<Arc<str>>,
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
    fn merge(&mut self, child: Self) {
        if !child.0.is_unknown() {
            *self = child;
        }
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

impl Resource {
    pub const NEEDS_HASH_IN_CLUSTER: &str =
        "in a cluster a fetched source needs verification.hash, as nodes could differ";

    pub fn is_remote(&self) -> bool {
        self.source.as_deref().is_some_and(|url| !url.is_empty() && !url.starts_with("data:"))
    }

    /// The hash that identifies the bytes of a source that we can fetch. It is safe as a file name.
    pub fn fetched_hash(&self) -> Option<String> {
        let hash = self.verification.hash.as_ref().filter(|_| self.is_remote())?.to_lowercase();
        let is_plain = hash.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        (is_plain && Hash::parse(&hash).is_ok() && self.fetch_fault().is_none()).then_some(hash)
    }

    /// Why we cannot fetch a source that is not a `data:` URL.
    pub fn fetch_fault(&self) -> Option<String> {
        let source = self.source.as_deref().unwrap_or_default();
        let is_scheme =
            |text: &&str| text.len() < 10 && text.chars().all(|c| c.is_ascii_alphanumeric());
        Some(match source.split_once(':').map(|(scheme, _)| scheme).filter(is_scheme) {
            Some("https") => return None,
            Some("http") if self.verification.hash.is_some() => return None,
            Some("http") => "anyone on the network could answer plain http; \
                             use https, or give verification.hash"
                .into(),
            Some(scheme) if ["data", "http", "https"].contains(&&*scheme.to_lowercase()) => {
                format!("write \"{}:\" in lower case", scheme.to_lowercase())
            }
            Some(scheme) => format!(
                "{scheme}: sources are not fetched; use https, or put the contents in the config"
            ),
            None if source.is_empty() => "the source is empty; an empty file is \"data:,\"".into(),
            None => "the source is not a URL; give an https or data: URL, \
                     or in Butane write inline or local"
                .into(),
        })
    }

    /// The contents, unless there is no source or they would have to be fetched.
    pub fn inline(&self) -> Option<Contents> {
        let url = self.source.clone()?;
        let gzip = self.compression.as_deref() == Some("gzip");
        url.starts_with("data:").then_some(Contents::DataUrl { url, gzip })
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

    /// The files' http and https sources, each with its file.
    pub fn remote_sources(&self) -> impl Iterator<Item = (&File, &Resource)> {
        let all =
            self.storage.files.iter().flat_map(|file| file.resources().map(move |it| (file, it)));
        all.filter(|(_, resource)| resource.is_remote())
    }

    /// Reports each of those that has no hash, which a cluster does not allow.
    pub fn unhashed_sources(&self) -> impl Iterator<Item = Problem> {
        let unhashed = self.remote_sources().filter(|(_, it)| it.verification.hash.is_none());
        unhashed.map(|(file, _)| {
            Problem::error(&file.origin.0, &file.path, Resource::NEEDS_HASH_IN_CLUSTER)
        })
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
