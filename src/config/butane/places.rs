//! Maps a place in the translated config to the Butane key that it came from.

use std::collections::HashMap;

use super::keys::snake_case;
use crate::config::document::Report;
use crate::config::ignition::{Config, Keyed};

#[derive(Clone, Default)]
pub struct Places {
    /// The list items that have moved or were generated, as in `storage.files[3]`.
    items: HashMap<String, Item>,
    /// The keys that a shorthand has filled in, each with that shorthand's place.
    pub shorthands: HashMap<String, String>,
}

#[derive(Clone)]
enum Item {
    Own(String),
    GeneratedBy(String),
}

/// The keys of the items in each list that Butane adds to.
pub struct Keys([(&'static str, Vec<String>); 6]);

impl Keys {
    pub fn of(Config { storage, systemd, .. }: &Config) -> Self {
        fn keys(items: &[impl Keyed]) -> Vec<String> {
            items.iter().map(Keyed::key).collect()
        }
        Self([
            ("storage.disks", keys(&storage.disks)),
            ("storage.files", keys(&storage.files)),
            ("storage.filesystems", keys(&storage.filesystems)),
            ("storage.luks", keys(&storage.luks)),
            ("storage.raid", keys(&storage.raid)),
            ("systemd.units", keys(&systemd.units)),
        ])
    }
}

impl Places {
    pub fn add_generated(&mut self, item: String, section: &str) {
        self.items.insert(item, Item::GeneratedBy(section.into()));
    }

    /// Notes where the items went when those that `section` generated were merged in.
    pub fn follow_merge(&mut self, before: &Keys, after: &Keys, section: &str) {
        let mut moved = Vec::new();
        for ((list, before), (_, after)) in before.0.iter().zip(&after.0).filter(|(a, b)| a != b) {
            let positions: HashMap<_, _> = before.iter().zip(0..).collect();
            for (i, key) in after.iter().enumerate() {
                let item = match positions.get(key).map(|it: &usize| format!("{list}[{it}]")) {
                    Some(old) => self.items.get(&old).cloned().unwrap_or(Item::Own(old)),
                    None => Item::GeneratedBy(section.into()),
                };
                moved.push((format!("{list}[{i}]"), item));
            }
        }
        self.items.extend(moved);
    }

    pub fn use_in(self, report: &mut Report<'_>) {
        report.rename = Some(Box::new(move |place| self.rename(place)));
    }

    fn rename(&self, place: &str) -> String {
        let (item, rest) = place.split_at(place.find(']').map_or(0, |at| at + 1));
        let place = match self.items.get(item) {
            Some(Item::GeneratedBy(section)) => return section.clone(),
            Some(Item::Own(own)) => format!("{own}{rest}"),
            None => place.into(),
        };
        // What follows a source is a place in a child config, which has its own spelling.
        let end = place.find(".source.").map_or(place.len(), |at| at + ".source".len());
        let (own, in_child) = (snake_case(&place[..end]), &place[end..]);
        match own.strip_prefix("spec.") {
            Some(setting) => format!("openshift.{setting}"),
            None => format!("{}{in_child}", self.shorthands.get(&own).unwrap_or(&own)),
        }
    }
}
