//! The settings of a unit or a quadlet, with those of its drop-ins.

use std::path::PathBuf;

use crate::config::unit_file::Setting;

/// These change nothing about a running unit.
const DESCRIPTIVE: [&str; 2] = ["Description", "Documentation"];

#[derive(Clone)]
pub struct Definition {
    /// The unit's real name, whichever alias it was asked for by.
    pub name: String,
    pub settings: Vec<Setting>,
    /// The file, if the unit is generated from a quadlet.
    pub quadlet: Option<PathBuf>,
}

impl Definition {
    /// The values of a key. An empty one clears those before it.
    pub fn values<'a>(&'a self, key: &'a str) -> Vec<&'a str> {
        let all = self.settings.iter().filter(|it| it.key == key).map(|it| it.value.as_str());
        let mut values = Vec::from_iter(all.rev().take_while(|value| !value.is_empty()));
        values.reverse();
        values
    }

    pub fn words<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.values(key).into_iter().flat_map(str::split_whitespace)
    }

    pub fn last<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        self.values(key).pop()
    }

    pub fn flag(&self, key: &str) -> Option<bool> {
        let value = self.last(key)?.to_lowercase();
        Some(matches!(value.as_str(), "1" | "yes" | "y" | "true" | "t" | "on"))
    }

    pub fn is_oneshot(&self) -> bool {
        let mut types = self.settings.iter().filter(|it| it.section == "Service");
        types.rfind(|it| it.key == "Type").is_some_and(|it| it.value == "oneshot")
    }

    /// Whether it does its work as it starts, and has no command that takes that back.
    pub fn has_lasting_effect(&self) -> bool {
        self.is_oneshot() && self.last("ExecStop").is_none() && self.last("ExecStopPost").is_none()
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Setting> {
        self.settings.iter().filter(|it| it.key.starts_with("Condition"))
    }

    pub fn quadlet_kind(&self) -> Option<&str> {
        self.quadlet.as_ref()?.extension()?.to_str()
    }

    /// Whether the two differ only in comments, descriptions and `[Install]`.
    pub fn runs_the_same_as(&self, other: &Self) -> bool {
        let matters =
            |it: &&Setting| it.section != "Install" && !DESCRIPTIVE.contains(&it.key.as_str());
        self.settings.iter().filter(matters).eq(other.settings.iter().filter(matters))
    }
}
