//! A config as a flat list of what it wants, with no spec version and no knowledge of a host.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::error::Source;
use crate::config::ignition::{self, Config};
use crate::config::{Contents, Mode};

pub const MASK_TARGET: &str = "/dev/null";

pub type FetchedBytes<'a> = &'a dyn Fn(&ignition::Resource) -> Option<Contents>;

#[derive(Default)]
pub struct Desired {
    /// In an order in which they can be placed: directories first, and last the files that hold
    /// credentials and then hard links.
    pub entries: Vec<Entry>,
    pub units: Vec<Unit>,
    pub logins: Vec<Login>,
    /// The positions in `entries`, by declared path, as they were when one was first looked up.
    positions: OnceCell<HashMap<Arc<Path>, Vec<usize>>>,
}

#[derive(Clone)]
pub struct Entry {
    pub tag: Arc<Provenance>,
    pub want: EntryKind,
    pub user: Option<Principal>,
    pub group: Option<Principal>,
}

#[derive(Clone, PartialEq)]
pub enum EntryKind {
    File(Contents, Mode),
    /// A file of which at least one piece is a credential.
    Secret(Vec<Piece>, Mode),
    /// Manages only a file's mode and owner, where given. The contents stay the host's, but for
    /// the text that is appended to them.
    Attributes {
        mode: Option<Mode>,
        appended: Option<Contents>,
    },
    /// A fetched file that the host has no copy of.
    NotKept {
        /// Whether the hash is that of the whole file, so that the file on the disk must differ.
        is_whole: bool,
    },
    /// Without a mode, an existing directory keeps its own.
    Directory {
        mode: Option<Mode>,
        overwrite: bool,
    },
    Link(PathBuf),
    HardLink(PathBuf),
    /// An empty file, which hides any vendor's drop-in of the same name.
    EmptyDropin,
    /// No file, or an empty one.
    Blank,
    /// The path may hold anything but a unit mask.
    Unmasked,
}

/// One of the pieces that are joined to make a file with credentials.
#[derive(Clone, PartialEq)]
pub enum Piece {
    Text(Contents),
    Credential(String),
}

impl Piece {
    /// For where there is no host: a credential stands for itself by its name.
    pub fn into_text(self) -> Contents {
        match self {
            Self::Text(text) => text,
            Self::Credential(name) => Contents::new(format!("(credential: {name})\n")),
        }
    }
}

#[derive(Clone, PartialEq)]
pub enum Principal {
    Id(u32),
    Name(String),
}

/// Why a path is managed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    /// The path as the config spells it, before links are resolved.
    pub declared: Arc<Path>,
    pub subject: Subject,
    #[serde(default, skip_serializing_if = "Source::is_unknown")]
    pub source: Source,
}

impl Provenance {
    /// It is shared, as the config's entry, the planned tree and the manifest all refer to it.
    pub fn new(declared: impl AsRef<Path>, subject: Subject, source: &Source) -> Arc<Self> {
        Arc::new(Self { declared: declared.as_ref().into(), subject, source: source.clone() })
    }

    /// For another path that is changed for the same reason.
    pub fn at(&self, path: &Path) -> Arc<Self> {
        Self::new(path, self.subject.clone(), &self.source)
    }
}

/// The part of a config that a path belongs to, which decides the disruption of changing it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "type", content = "name", rename_all = "camelCase")]
pub enum Subject {
    /// A file, directory or link under `storage`.
    Storage,
    /// A directory that exists only to hold something else.
    Parent,
    /// A unit's file, mask or drop-in.
    Unit(String),
    Enablement(String),
    SshKeys(String),
    Password(String),
    /// A user, a group or a home, with what is done to it.
    Account(String),
    /// As `Account`, where an ID or a home changes. Running processes keep the old one.
    AccountIds(String),
}

pub struct Unit {
    pub name: String,
    pub enabled: Option<bool>,
    pub source: Source,
}

pub struct Login {
    pub user: String,
    pub keys: Vec<String>,
    pub password_hash: Option<String>,
    pub source: Source,
}

impl Desired {
    /// `fetched` gives the bytes of a remote source.
    pub fn new(config: &Config, fetched: FetchedBytes<'_>) -> Self {
        let Config { storage, systemd, passwd, .. } = config;
        let stored = |path: &str, want, user, group, origin: &ignition::Origin| Entry {
            tag: Provenance::new(path, Subject::Storage, &origin.0),
            want,
            user: Principal::of(user),
            group: Principal::of(group),
        };
        let mut entries = Vec::new();
        for ignition::Directory { path, mode, user, group, overwrite, origin } in
            &storage.directories
        {
            let want = EntryKind::Directory { mode: *mode, overwrite: *overwrite == Some(true) };
            entries.push(stored(path, want, user, group, origin));
        }
        entries.sort_by(|a, b| a.tag.declared.cmp(&b.tag.declared));
        for ignition::Link { path, target, hard, user, group, origin, .. } in &storage.links {
            let want = if *hard == Some(true) { EntryKind::HardLink } else { EntryKind::Link };
            entries.push(stored(path, want(target.into()), user, group, origin));
        }
        for file in &storage.files {
            let Some(want) = Self::kind_of(file, fetched) else { continue };
            entries.push(stored(&file.path, want, &file.user, &file.group, &file.origin));
        }
        entries.extend(systemd.units.iter().flat_map(unit_entries));
        entries.sort_by_key(|Entry { want, .. }| {
            (matches!(want, EntryKind::HardLink(_)), matches!(want, EntryKind::Secret(..)))
        });

        let units = systemd.units.iter().map(|unit| Unit {
            name: unit.name.clone(),
            enabled: unit.enabled,
            source: unit.origin.0.clone(),
        });
        let logins =
            passwd.users.iter().filter(|user| user.should_exist != Some(false)).map(|user| Login {
                user: user.name.clone(),
                keys: user
                    .ssh_authorized_keys
                    .iter()
                    .map(|key| key.trim().to_owned())
                    .filter(|key| !key.is_empty())
                    .collect(),
                password_hash: user.password_hash.as_ref().map(|hash| hash.trim_end().to_owned()),
                source: user.origin.0.clone(),
            });
        Self {
            entries,
            units: units.collect(),
            logins: logins.collect(),
            positions: OnceCell::new(),
        }
    }

    /// None for a file that only Ignition could write, as its source is not one that we fetch.
    pub fn kind_of(file: &ignition::File, fetched: FetchedBytes<'_>) -> Option<EntryKind> {
        let piece = |resource: &ignition::Resource| match resource.credential() {
            Some(name) => Some(Piece::Credential(name.into())),
            None => resource.inline().or_else(|| fetched(resource)).map(Piece::Text),
        };
        let Some(pieces) = file.resources().map(piece).collect::<Option<Vec<_>>>() else {
            let is_known =
                file.resources().all(|it| !it.is_remote() || it.fetched_hash().is_some());
            return is_known.then_some(EntryKind::NotKept { is_whole: file.append.0.is_empty() });
        };
        if file.has_credential() {
            return Some(EntryKind::Secret(pieces, file.mode.unwrap_or(Mode::PRIVATE_FILE)));
        }
        let mut parts = Vec::from_iter(pieces.into_iter().map(Piece::into_text));
        let joined = match parts.len() {
            0 | 1 => parts.pop(),
            _ => {
                let bytes = parts.iter().map(Contents::bytes).collect::<Result<Vec<_>, _>>();
                Some(Contents::new(bytes.ok()?.concat()))
            }
        };
        Some(match joined {
            Some(all) if file.contents.source.is_some() => {
                EntryKind::File(all, file.mode.unwrap_or(Mode::FILE))
            }
            appended => EntryKind::Attributes { mode: file.mode, appended },
        })
    }

    pub fn entries_at(&self, declared: &Path) -> impl Iterator<Item = &Entry> {
        let positions = self.positions.get_or_init(|| {
            let mut positions = HashMap::<_, Vec<_>>::new();
            for (position, entry) in self.entries.iter().enumerate() {
                positions.entry(entry.tag.declared.clone()).or_default().push(position);
            }
            positions
        });
        positions.get(declared).into_iter().flatten().filter_map(|&at| self.entries.get(at))
    }

    /// Whether this config has an entry with the same path, kind and owner as `entry`.
    pub fn has(&self, Entry { tag, want, user, group }: &Entry) -> bool {
        self.entries_at(&tag.declared)
            .any(|own| (&own.want, &own.user, &own.group) == (want, user, group))
    }

    pub fn enabled_units(&self) -> HashSet<&str> {
        let enabled = self.units.iter().filter(|unit| unit.enabled == Some(true));
        enabled.map(|unit| unit.name.as_str()).collect()
    }

    pub fn empty_dropins(&self) -> impl Iterator<Item = &Path> {
        let empty =
            self.entries.iter().filter(|entry| matches!(entry.want, EntryKind::EmptyDropin));
        empty.map(|entry| &*entry.tag.declared)
    }

    pub fn keys_of(&self, user: &str) -> &[String] {
        self.logins.iter().find(|login| login.user == user).map_or(&[], |login| &login.keys)
    }

    /// Restores each part's input from the manifest's tags, as `currentconfig` does not record it.
    pub fn recall_sources<'a>(&mut self, tags: impl Iterator<Item = &'a Arc<Provenance>> + Clone) {
        let by_path: HashMap<_, _> = tags.clone().map(|tag| (&tag.declared, tag)).collect();
        let by_subject: HashMap<_, _> = tags.map(|tag| (&tag.subject, &tag.source)).collect();
        let recall = |source: &mut Source, known: Option<&&Source>| {
            if let Some(known) = known {
                source.clone_from(known);
            }
        };
        for Entry { tag, .. } in &mut self.entries {
            match by_path.get(&tag.declared) {
                Some(&known) if known.subject == tag.subject => tag.clone_from(known),
                Some(known) => Arc::make_mut(tag).source.clone_from(&known.source),
                None => {}
            }
        }
        for unit in &mut self.units {
            recall(&mut unit.source, by_subject.get(&Subject::Enablement(unit.name.clone())));
        }
        for login in &mut self.logins {
            recall(&mut login.source, by_subject.get(&Subject::SshKeys(login.user.clone())));
        }
    }
}

fn unit_entries(unit: &ignition::Unit) -> impl Iterator<Item = Entry> {
    let entry = |path: String, want, origin: &ignition::Origin| Entry {
        tag: Provenance::new(path, Subject::Unit(unit.name.clone()), &origin.0),
        want,
        user: None,
        group: None,
    };
    let file = |text: &str| EntryKind::File(Contents::new(text), Mode::FILE);
    let own = match (unit.mask, unit.text()) {
        (Some(true), _) => Some(EntryKind::Link(MASK_TARGET.into())),
        (_, Some(text)) => Some(file(text)),
        (Some(false), None) => Some(EntryKind::Unmasked),
        (None, None) => None,
    };
    let own = own.map(|want| entry(unit.path(), want, &unit.origin));
    let dropins = unit.dropins.iter().map(move |dropin| {
        let want = match dropin.contents.as_deref() {
            None => EntryKind::Blank,
            Some("") => EntryKind::EmptyDropin,
            Some(text) => file(text),
        };
        entry(unit.dropin_path(dropin), want, &dropin.origin)
    });
    own.into_iter().chain(dropins)
}

impl EntryKind {
    pub fn appended(&self) -> Option<&Contents> {
        match self {
            Self::Attributes { appended, .. } => appended.as_ref(),
            _ => None,
        }
    }

    pub fn keeps_unset_attributes(&self) -> bool {
        matches!(self, Self::Attributes { .. } | Self::Directory { .. })
    }
}

impl Login {
    /// For a user whose hash was set by a config that has been lost.
    pub fn with_unknown_hash(user: &str) -> Self {
        let password_hash = Some(String::new());
        Self { user: user.into(), keys: Vec::new(), password_hash, source: Source::default() }
    }

    pub fn key_file(&self) -> Contents {
        Contents::new(self.keys.iter().flat_map(|key| [key, "\n"]).collect::<String>())
    }
}

impl Principal {
    pub fn of(owner: &ignition::Owner) -> Option<Self> {
        let name = owner.name.clone().filter(|name| !name.is_empty()).map(Self::Name);
        owner.id.and_then(|id| id.try_into().ok()).map(Self::Id).or(name)
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

pub const CLASSIC: &str = ".ssh/authorized_keys";
pub const FRAGMENTS: &str = ".ssh/authorized_keys.d";

/// Whether a file that is managed at a resolved path holds keys, under `passwd` or `storage`.
pub fn is_key_file(path: &Path, tag: &Provenance) -> bool {
    matches!(tag.subject, Subject::SshKeys(_)) || is_key_path(path)
}

pub fn is_key_path(path: &Path) -> bool {
    path.ends_with(CLASSIC) || path.parent().is_some_and(|directory| directory.ends_with(FRAGMENTS))
}
