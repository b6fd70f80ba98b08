//! Writes spec 2.2, for boot images from before OpenShift 4.6.

use serde::Serialize;

use super::provisioning::{Security, Timeouts};
use super::{Disk, Mode, Owner, Passwd, Raid, Resource, Systemd, is_absent};
use crate::config::{data_url, ignition as v3};

const ROOT: &str = "root";

macro_rules! written {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {$(
        #[derive(Default, PartialEq, Serialize)]
        #[serde(rename_all = "camelCase")]
        pub struct $name { $(#[serde(skip_serializing_if = "is_absent")] $field: $type,)* }
    )*};
}

written! {
    Config { ignition: Meta, passwd: Passwd, storage: Storage, systemd: Systemd, }
    Meta { version: String, config: References, security: Security, timeouts: Timeouts, }
    References { append: Vec<Resource>, replace: Resource, }
    Storage {
        directories: Vec<Node>, disks: Vec<Disk>, files: Vec<Node>, filesystems: Vec<Filesystem>,
        links: Vec<Node>, raid: Vec<Raid>,
    }
    Filesystem { name: String, mount: Mount, }
    Mount {
        device: String, format: Option<String>, label: Option<String>, uuid: Option<String>,
        options: Vec<String>, wipe_filesystem: Option<bool>,
    }
    Node {
        filesystem: String, path: String, user: Owner, group: Owner, overwrite: Option<bool>,
        mode: Option<Mode>, append: bool, contents: Resource, target: String, hard: Option<bool>,
    }
}

/// The fields in use that spec 2 cannot express.
pub fn inexpressible(config: &v3::Config) -> Vec<String> {
    let (storage, mut places) = (&config.storage, Vec::new());
    for disk in &storage.disks {
        for (i, partition) in disk.partitions.iter().enumerate() {
            let fields = [
                ("sizeMiB", partition.size_mi_b.is_some()),
                ("startMiB", partition.start_mi_b.is_some()),
                ("shouldExist", partition.should_exist.is_some()),
                ("wipePartitionEntry", partition.wipe_partition_entry.is_some()),
            ];
            let used = fields.into_iter().filter(|(_, is_used)| *is_used);
            places.extend(used.map(|(field, _)| {
                format!("storage.disks[{}].partitions[{i}].{field}", disk.device)
            }));
        }
    }
    let unformatted = storage
        .filesystems
        .iter()
        .filter(|found| found.format.as_deref().is_none_or(str::is_empty));
    places.extend(
        unformatted.map(|found| format!("storage.filesystems[{}], with no format,", found.device)),
    );
    // Such a file keeps its mode if it exists, and otherwise gets 0644. Spec 2 can do only one.
    let modeless =
        storage.files.iter().filter(|file| file.mode.is_none() && file.contents.source.is_none());
    places.extend(modeless.map(|file| format!("storage.files[{}], with no mode,", file.path)));
    places
}

/// Mount points. Spec 2 mounts nothing: each path is relative to a named filesystem.
struct Mounts(Vec<String>);

impl Mounts {
    fn node(&self, path: &str, user: Owner, group: Owner, overwrite: Option<bool>) -> Node {
        let (filesystem, path) = self.locate(path);
        // Spec 2 defaults `overwrite` to true for files, so state spec 3's default.
        Node {
            filesystem,
            path,
            user,
            group,
            overwrite: overwrite.or(Some(false)),
            ..Node::default()
        }
    }

    fn locate(&self, path: &str) -> (String, String) {
        let below = |top: &String| {
            let rest = path.strip_prefix(top.trim_end_matches('/'))?;
            (rest.is_empty() || rest.starts_with('/')).then(|| (top.clone(), rest))
        };
        let nearest = self.0.iter().filter_map(below).min_by_key(|(_, rest)| rest.len());
        let (filesystem, rest) = nearest.unwrap_or((ROOT.into(), path));
        (filesystem, if rest.is_empty() { "/" } else { rest }.into())
    }

    /// One entry for the file's contents, then one for each appended resource.
    fn file(&self, file: v3::File) -> Vec<Node> {
        let v3::File { path, mode, user, group, overwrite, contents, append, .. } = file;
        let node = |overwrite| self.node(&path, user.clone(), group.clone(), overwrite);
        // Spec 2 would give a new file no permissions at all.
        let mode = mode.or(Some(Mode::FILE));
        let appended = |contents| Node { append: true, contents, mode, ..node(None) };
        let first = match (&contents.source, append.0.is_empty()) {
            (Some(_), _) => Some(Node { contents, mode, ..node(overwrite) }),
            // Appending nothing creates the file only if it is absent.
            (None, true) => Some(appended(Resource {
                source: Some(data_url::EMPTY.into()),
                ..Resource::default()
            })),
            (None, false) => None,
        };
        first.into_iter().chain(append.0.into_iter().map(appended)).collect()
    }

    fn link(&self, v3::Link { path, target, hard, user, group, overwrite, .. }: v3::Link) -> Node {
        let target = if hard == Some(true) && target.starts_with('/') {
            self.locate(&target).1
        } else {
            target
        };
        Node { target, hard, ..self.node(&path, user, group, overwrite) }
    }

    fn directory(
        &self,
        v3::Directory { path, mode, user, group, overwrite, .. }: v3::Directory,
    ) -> Node {
        Node { mode: mode.or(Some(Mode::DIRECTORY)), ..self.node(&path, user, group, overwrite) }
    }
}

impl From<v3::Config> for Config {
    fn from(v3::Config { ignition, passwd, storage, systemd, .. }: v3::Config) -> Self {
        let (mut mounts, mut filesystems, mut unnamed) = (Mounts(Vec::new()), Vec::new(), 0);
        for v3::Filesystem {
            device, format, label, path, uuid, options, wipe_filesystem, ..
        } in storage.filesystems
        {
            let path = path.filter(|path| !path.is_empty());
            mounts.0.extend(path.clone());
            unnamed += usize::from(path.is_none());
            let mount = Mount { device, format, label, uuid, options: options.0, wipe_filesystem };
            filesystems
                .push(Filesystem { name: path.unwrap_or_else(|| unnamed.to_string()), mount });
        }
        let storage = Storage {
            directories: storage
                .directories
                .into_iter()
                .map(|found| mounts.directory(found))
                .collect(),
            files: storage.files.into_iter().flat_map(|file| mounts.file(file)).collect(),
            links: storage.links.into_iter().map(|link| mounts.link(link)).collect(),
            disks: storage.disks,
            raid: storage.raid,
            filesystems,
        };
        let v3::Meta { version, config, security, timeouts, .. } = ignition;
        let config = References { append: config.merge, replace: config.replace };
        Self { ignition: Meta { version, config, security, timeouts }, passwd, storage, systemd }
    }
}
