//! What the manifest keeps about users and groups, so that each change to them can be undone.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::disk::entry::Attributes;
use crate::config::ignition::is_absent;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AccountRecords {
    #[serde(skip_serializing_if = "is_absent")]
    pub users: BTreeMap<String, AccountRecord>,
    #[serde(skip_serializing_if = "is_absent")]
    pub groups: BTreeMap<String, AccountRecord>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AccountRecord {
    #[serde(skip_serializing_if = "is_absent")]
    pub creator: Creator,
    /// Each ID that we have given it or taken from it, the latest last. No other account gets one.
    #[serde(skip_serializing_if = "is_absent")]
    pub ids: Vec<u32>,
    /// By Ignition's name for a field, its value from before the config set it.
    #[serde(skip_serializing_if = "is_absent")]
    pub originals: BTreeMap<String, String>,
    /// The groups that the config lists, and that the user was in already.
    #[serde(skip_serializing_if = "is_absent")]
    pub found_in: BTreeSet<String>,
    /// Those of `found_in` that the config has taken the user out of since.
    #[serde(skip_serializing_if = "is_absent")]
    pub revoked: BTreeSet<String>,
    /// For a group of the OS image that we copied to `/etc` to add a member: the files that got it.
    #[serde(skip_serializing_if = "is_absent")]
    pub copied_to: Vec<AccountFile>,
    #[serde(skip_serializing_if = "is_absent")]
    pub locked: Option<Locked>,
    #[serde(skip_serializing_if = "is_absent")]
    pub removed: Option<Removed>,
    /// The record of the host's own account of that name, which was removed before this was made.
    #[serde(skip_serializing_if = "is_absent")]
    pub predecessor: Option<Box<AccountRecord>>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Creator {
    /// The OS image, a package or an administrator.
    #[default]
    Host,
    Ignition,
    Config,
}

/// What a user had before being locked out.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Locked {
    pub shell: String,
    pub expiry: String,
}

/// What an account had before it was removed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Removed {
    pub lines: BTreeMap<AccountFile, Vec<String>>,
    pub groups: BTreeSet<String>,
    /// The mode and owner of the home, which is root's while the account is gone.
    pub home: Option<Attributes>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AccountFile {
    Passwd,
    Shadow,
    Group,
    Gshadow,
    Subuid,
    Subgid,
}

impl AccountFile {
    pub const ALL: [Self; 6] =
        [Self::Passwd, Self::Shadow, Self::Group, Self::Gshadow, Self::Subuid, Self::Subgid];

    pub fn path(self) -> &'static str {
        match self {
            Self::Passwd => "/etc/passwd",
            Self::Shadow => crate::base::paths::SHADOW,
            Self::Group => "/etc/group",
            Self::Gshadow => "/etc/gshadow",
            Self::Subuid => "/etc/subuid",
            Self::Subgid => "/etc/subgid",
        }
    }
}

impl AccountRecords {
    /// Takes the records of another deployment, but keeps every ID reserved.
    pub fn replace_with(&mut self, mut other: Self) {
        for (own, theirs) in [(&self.users, &mut other.users), (&self.groups, &mut other.groups)] {
            for (name, record) in own.iter().filter(|(_, record)| !record.ids.is_empty()) {
                let ids = &mut theirs.entry(name.clone()).or_default().ids;
                let more = Vec::from_iter(record.ids.iter().filter(|id| !ids.contains(id)));
                ids.splice(..0, more.into_iter().copied());
            }
        }
        *self = other;
    }
}

impl AccountRecord {
    pub fn reserve(&mut self, id: u32) {
        self.ids.retain(|other| *other != id);
        self.ids.push(id);
    }
}
