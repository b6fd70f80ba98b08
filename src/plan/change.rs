//! One difference between what is and what should be.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::Serialize;

use super::credentials::CredentialUse;
use super::desired::{Provenance, Subject};
use super::disk::entry::{Disk, FsEntry, Kind};
use super::location::{Location, Part, Scope};
use super::needs::Needs;
use crate::base::error::{Result, Source};
use crate::config::{Mode, Os};

/// One edit to the disk, at a resolved path.
#[derive(Clone, Debug)]
pub struct Operation {
    pub path: Arc<Path>,
    pub before: Option<FsEntry>,
    pub after: Option<FsEntry>,
}

/// An edit as it is reported to the administrator.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub action: Action,
    /// As the config spells it.
    pub path: Arc<Path>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolved_path: Option<Arc<Path>>,
    #[serde(rename = "type")]
    pub type_name: &'static str,
    pub differences: Vec<Difference>,
    pub subject: Subject,
    #[serde(skip_serializing_if = "Source::is_unknown")]
    pub source: Source,
    pub needs: Needs,
    /// Whether all its parent directories are world-searchable.
    #[serde(skip)]
    pub is_reachable_by_all: bool,
    #[serde(skip)]
    pub(super) credential_use: Option<CredentialUse>,
    /// Whether it only adds or removes an empty drop-in that hides no other.
    #[serde(skip)]
    pub is_idle_dropin: bool,
    #[serde(skip)]
    pub before: Option<FsEntry>,
    #[serde(skip)]
    pub after: Option<FsEntry>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Add,
    Change,
    Remove,
    /// The path is unmanaged, and its original is restored.
    Restore,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "what", rename_all = "lowercase")]
pub enum Difference {
    Type { from: &'static str, to: &'static str },
    Contents,
    Mode { from: String, to: String },
    Owner { from: String, to: String },
    Target { from: String, to: String },
    Enabled { from: String, to: String },
    Label { from: String, to: String },
    Xattrs,
}

impl Change {
    pub fn new(tag: &Provenance, operation: Operation, differences: Vec<Difference>) -> Self {
        let Operation { path, before, after } = operation;
        Self {
            action: match (&before, &after) {
                (None, Some(_)) => Action::Add,
                (Some(_), None) => Action::Remove,
                _ => Action::Change,
            },
            path: tag.declared.clone(),
            resolved_path: Some(path).filter(|path| *path != tag.declared),
            type_name: after.as_ref().or(before.as_ref()).map_or("unit", FsEntry::type_name),
            differences,
            subject: tag.subject.clone(),
            source: tag.source.clone(),
            needs: Needs::default(),
            is_reachable_by_all: false,
            credential_use: None,
            is_idle_dropin: false,
            before,
            after,
        }
    }

    pub fn path_on_disk(&self) -> &Path {
        self.resolved_path.as_ref().unwrap_or(&self.path)
    }

    /// What the path is to systemd, if it is a part of a unit or of a quadlet.
    pub fn location(&self) -> Option<Location> {
        match &self.subject {
            Subject::Enablement(unit) if self.path.is_relative() => {
                Some(Location { scope: Scope::System, part: Part::Link(unit.clone()) })
            }
            _ => Location::of(&self.path).or_else(|| Location::of(self.resolved_path.as_ref()?)),
        }
    }

    /// Whether the file holds a credential, before or after. Its text must then go nowhere.
    pub fn holds_credential(&self) -> bool {
        self.credential_use.is_some_and(|it| it != CredentialUse::Store)
    }

    pub fn is_credential_store(&self) -> bool {
        self.credential_use == Some(CredentialUse::Store)
    }

    /// Whether only the SELinux label changes, which takes effect at once.
    pub fn is_relabelling(&self) -> bool {
        matches!(self.differences[..], [Difference::Label { .. }])
    }

    /// Whether the change has no effect on the host's behaviour.
    pub fn is_noop(&self) -> bool {
        let [from, to] =
            [&self.before, &self.after].map(|node| node.as_ref()?.link_target()?.file_name());
        match self.subject {
            Subject::Parent => true,
            Subject::Unit(_) => self.is_idle_dropin,
            // systemd reads only the file name of an enablement link's target.
            Subject::Enablement(_) => {
                matches!(self.differences[..], [Difference::Target { .. }]) && from == to
            }
            _ => false,
        }
    }
}

impl Difference {
    pub fn mode(from: Mode, to: Mode) -> Option<Self> {
        (from != to).then(|| Self::Mode { from: from.to_string(), to: to.to_string() })
    }

    /// How two nodes differ in everything but their owners and extended attributes.
    pub fn between(before: &FsEntry, after: &FsEntry, disk: &dyn Disk) -> Result<Vec<Self>> {
        let mode = Self::mode(before.attributes.mode, after.attributes.mode);
        Ok(match (&before.kind, &after.kind) {
            (Kind::File(_), Kind::File(None)) if before.found == after.found => {
                Vec::from_iter(mode)
            }
            (Kind::File(_), Kind::File(_)) => (!before.has_bytes_of(after, disk)?)
                .then_some(Self::Contents)
                .into_iter()
                .chain(mode)
                .collect(),
            (Kind::Directory, Kind::Directory) => Vec::from_iter(mode),
            (Kind::Link(from), Kind::Link(to)) | (Kind::HardLink(from), Kind::HardLink(to)) => {
                let differs = from.as_os_str() != to.as_os_str();
                let [from, to] = [from, to].map(|target| target.display().to_string());
                Vec::from_iter(differs.then_some(Self::Target { from, to }))
            }
            _ => vec![Self::Type { from: before.type_name(), to: after.type_name() }],
        })
    }

    /// What differs and, where they can be shown, the values before and after.
    pub fn parts(&self) -> (&'static str, Option<(&str, &str)>) {
        match self {
            Self::Type { from, to } => ("type", Some((from, to))),
            Self::Contents => ("contents", None),
            Self::Mode { from, to } => ("mode", Some((from, to))),
            Self::Owner { from, to } => ("owner", Some((from, to))),
            Self::Target { from, to } => ("target", Some((from, to))),
            Self::Enabled { from, to } => ("enabled", Some((from, to))),
            Self::Label { from, to } => ("label", Some((from, to))),
            Self::Xattrs => ("extended attributes", None),
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<7} {}", self.action.name(), self.path.display())?;
        match (self.action, &self.after, &self.before) {
            (Action::Add, Some(FsEntry { kind: Kind::Link(target), .. }), _) => {
                write!(f, " -> {}", target.display())?
            }
            (_, Some(node), _) | (_, None, Some(node)) if node.is_directory() => {
                f.write_str("/")?
            }
            _ => {}
        }
        for (i, (what, values)) in self.differences.iter().map(Difference::parts).enumerate() {
            write!(f, "{} {what}", if i == 0 { ":" } else { "," })?;
            if let Some((from, to)) = values {
                write!(f, " {from} -> {to}")?;
            }
        }
        Ok(())
    }
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Change => "change",
            Self::Remove => "remove",
            Self::Restore => "restore",
        }
    }
}

impl fmt::Display for OsChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [from, to] =
            [&self.from, &self.to].map(|value| if value.is_empty() { "(none)" } else { value });
        write!(f, "change  {}: {from} -> {to}", self.field)
    }
}

#[derive(Serialize)]
pub struct OsChange {
    pub field: &'static str,
    pub from: String,
    pub to: String,
}

impl OsChange {
    pub fn reversed(self) -> Self {
        Self { field: self.field, from: self.to, to: self.from }
    }

    /// Describes the change as drift, in the Go daemon's wording.
    pub fn mismatch(&self) -> String {
        format!("expected target {} {:?}, have {:?}", self.field, self.to, self.from)
    }

    pub fn between(old: &Os, new: &Os) -> Vec<Self> {
        let extensions = |os: &Os| {
            let names: std::collections::BTreeSet<_> =
                os.extensions.iter().map(String::as_str).collect();
            Vec::from_iter(names).join(" ")
        };
        let image = if new.image.is_empty() { &old.image } else { &new.image };
        let fields = [
            ("osImageURL", old.image.clone(), image.clone()),
            (
                "kernelArguments",
                old.split_kernel_arguments().join(" "),
                new.split_kernel_arguments().join(" "),
            ),
            (
                "kernelArguments.shouldNotExist",
                old.forbidden_arguments.join(" "),
                new.forbidden_arguments.join(" "),
            ),
            ("kernelType", old.kernel_type.name().into(), new.kernel_type.name().into()),
            ("extensions", extensions(old), extensions(new)),
            ("fips", old.fips.to_string(), new.fips.to_string()),
        ];
        fields
            .into_iter()
            .filter(|(_, from, to)| from != to)
            .map(|(field, from, to)| Self { field, from, to })
            .collect()
    }
}
