//! Warns of MachineConfigs that no pool selects, as their labels are probably mistyped.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::cluster::Cluster;
use super::writer::Writer;
use crate::config::ROLE_LABEL;
use crate::kube::MCO_API;
use crate::kube::events::{Severity, Subject};
use crate::render;

/// A config's pool may be applied just after it.
const PATIENCE: Duration = Duration::from_secs(3);

/// By the config's UID: when it is to be reported, or None once it has been.
#[derive(Default)]
pub struct Unselected(BTreeMap<String, Option<Instant>>);

impl Unselected {
    pub fn report(&mut self, cluster: &Cluster, writer: &mut Writer) {
        let (mut earlier, now) = (std::mem::take(&mut self.0), Instant::now());
        for config in render::unselected(&cluster.pools.all(), cluster.configs.all()) {
            let metadata = &config.metadata;
            let mut due = earlier.remove(&metadata.uid).unwrap_or(Some(now + PATIENCE));
            if due.take_if(|due| *due <= now).is_some() {
                let message = match config.role() {
                    "" => format!("no pool selects it; it has no label {ROLE_LABEL}"),
                    role => format!("no pool selects it; its label {ROLE_LABEL} is {role:?}"),
                };
                log::warn!("MachineConfig {}: {message}", metadata.name);
                let subject = Subject::new(MCO_API, "MachineConfig", metadata);
                writer.events.record_about(subject, Severity::Warning, "NotSelected", &message);
            }
            due.into_iter().for_each(|due| writer.alarm.set(due - now));
            self.0.insert(metadata.uid.clone(), due);
        }
    }
}
