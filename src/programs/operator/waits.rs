//! What is not ready yet. Nothing here blocks: each pass looks again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::documents::{Document, Kind};
use super::objects::Stores;
use crate::api::objects::template_condition;
use crate::api::pool::{Pool, annotation, condition};
use crate::cli::program;
use crate::kube::conditions::Conditions;
use crate::kube::leader::Alarm;

const REQUIRED: &str = "operator.machineconfiguration.openshift.io/required-for-upgrade";
pub const USUAL_LIMIT: Duration = Duration::from_secs(10 * 60);
/// Longer than any window stays closed.
pub const WINDOW_LIMIT: Duration = Duration::from_secs(16 * 24 * 60 * 60);

#[derive(Clone, PartialEq)]
pub struct Failure {
    pub step: &'static str,
    pub why: String,
}

pub struct Wait {
    pub step: &'static str,
    pub name: String,
    pub obstacle: String,
    /// The timeout restarts whenever this number rises.
    pub progress: i64,
    /// After this long, the operator is degraded.
    pub limit: Duration,
}

/// For each wait, by name: its highest progress, and when that was reached.
#[derive(Default)]
pub struct ProgressDeadlines(BTreeMap<String, (i64, Instant)>);

impl ProgressDeadlines {
    pub fn is_overdue(&self, wait: &Wait) -> bool {
        self.0
            .get(&wait.name)
            .is_some_and(|(most, since)| wait.progress <= *most && since.elapsed() > wait.limit)
    }

    pub fn first_overdue(
        &mut self,
        waits: &[Wait],
        now: Instant,
        alarm: &mut Alarm,
    ) -> Option<Failure> {
        self.0.retain(|name, (most, _)| {
            waits.iter().any(|it| it.name == *name && it.progress <= *most)
        });
        let mut overdue = None;
        for Wait { step, name, obstacle, progress, limit } in waits {
            let (_, since) = *self.0.entry(name.clone()).or_insert((*progress, now));
            let why = format!("timed out waiting for {name}: {obstacle}");
            match limit.checked_sub(now - since) {
                Some(left) => alarm.set(left),
                None => _ = overdue.get_or_insert(Failure { step, why }),
            }
        }
        overdue
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: i64,
    conditions: Conditions,
    #[serde(alias = "desiredNumberScheduled")]
    replicas: i64,
    #[serde(alias = "updatedNumberScheduled")]
    updated_replicas: i64,
    #[serde(alias = "numberUnavailable")]
    unavailable_replicas: i64,
}

/// Why a CRD, a workload or the ControllerConfig is not ready, and how many pods are updated. Other
/// kinds are ready once they exist.
pub fn obstacle(kind: Kind, Document { metadata, status, .. }: &Document) -> Option<(String, i64)> {
    let status = Status::deserialize(status).unwrap_or_default();
    let Status {
        conditions,
        replicas,
        updated_replicas: updated,
        unavailable_replicas: unavailable,
        ..
    } = &status;
    let is_seen = status.observed_generation >= metadata.generation.unwrap_or_default();
    let obstacle = match kind {
        _ if metadata.deletion_timestamp.is_some() => Some("it is being deleted".into()),
        Kind::CustomResourceDefinition => {
            (!conditions.is_true("Established")).then(|| "it is not established".into())
        }
        Kind::DaemonSet | Kind::Deployment | Kind::ControllerConfig if !is_seen => {
            Some("its controller has yet to see the last change".into())
        }
        Kind::DaemonSet | Kind::Deployment if updated != replicas || *unavailable != 0 => {
            Some(format!("{updated} of {replicas} pods are updated, and {unavailable} unavailable"))
        }
        Kind::ControllerConfig => match conditions.if_true(template_condition::FAILING) {
            Some(failing) => Some(failing.message.clone()),
            None => (!conditions.is_true(template_condition::COMPLETED)
                || conditions.is_true(template_condition::RUNNING))
            .then(|| "it is not complete".into()),
        },
        _ => None,
    };
    obstacle.zip(Some(if is_seen { *updated } else { -1 }))
}

/// Whether the controller has seen the ControllerConfig as it is now, and cannot render it.
pub fn has_failed(Document { metadata, status, .. }: &Document) -> bool {
    let status = Status::deserialize(status).unwrap_or_default();
    Some(status.observed_generation) >= metadata.generation
        && status.conditions.is_true(template_condition::FAILING)
}

pub fn is_required(pool: &Pool) -> bool {
    pool.metadata.labels.contains_key(REQUIRED)
}

/// Why the config that the pool has rolled out is not one of this release.
pub fn invalidity(pool: &Pool, stores: &Stores, version: &str) -> Option<String> {
    let name = &pool.status.configuration.name;
    if pool.configs().contains(&"") {
        return Some("it has yet to roll out a config".into());
    }
    let Some(config) = stores.configs.objects.get(name) else {
        return Some(format!("{name} does not exist"));
    };
    // Check only the rendered config: its sources may still carry the Go controller's version.
    let expected = [
        (annotation::CONTROLLER_VERSION, &*program::build()),
        (annotation::RELEASE_VERSION, version),
    ];
    let is_current =
        expected.iter().all(|(key, value)| config.metadata.annotation(key) == Some(value));
    (!is_current).then(|| format!("{name} was rendered by another release"))
}

pub fn pool_obstacle(pool: &Pool, stores: &Stores, version: &str) -> Option<String> {
    let status = &pool.status;
    if status.conditions.is_true(condition::DEGRADED) {
        return Some(format!("it is degraded: {}", describe(pool)));
    }
    if !is_required(pool) {
        return None;
    }
    let is_updated = status.observed_generation >= pool.metadata.generation
        && status.conditions.is_true(condition::UPDATED);
    let counts = format!(
        "of its {} nodes, {} are ready, {} updated and {} unavailable",
        status.machine_count,
        status.ready_machine_count,
        status.updated_machine_count,
        status.unavailable_machine_count
    );
    if is_updated { invalidity(pool, stores, version) } else { Some(counts) }
}

/// Describes a pool for the ClusterOperator's `status.extension`.
pub fn describe(pool: &Pool) -> String {
    let (status, conditions) = (&pool.status, &pool.status.conditions);
    let total = status.machine_count;
    for (kind, what) in
        [(condition::RENDER_DEGRADED, "rendering is"), (condition::NODE_DEGRADED, "nodes are")]
    {
        if let Some(failing) = conditions.if_true(kind) {
            let words = [&failing.reason, &failing.message].into_iter().filter(|it| !it.is_empty());
            return words.fold(format!("{what} failing"), |text, more| format!("{text}: {more}"));
        }
    }
    if conditions.is_true(condition::UPDATED) {
        format!("all {total} nodes are at latest configuration {}", status.configuration.name)
    } else if conditions.is_true(condition::UPDATING) {
        let (updated, ready) = (status.updated_machine_count, status.ready_machine_count);
        format!(
            "{updated} (ready {ready}) out of {total} nodes are updating to latest configuration {}",
            pool.target()
        )
    } else {
        "<unknown>".into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unbroken_wait_with_no_progress_runs_out() {
        let (minute, mut deadlines, start) =
            (Duration::from_secs(60), ProgressDeadlines::default(), Instant::now());
        let mut at = |minutes, progress: Option<i64>| {
            let wait = |progress| Wait {
                step: "",
                name: "it".into(),
                obstacle: "slow".into(),
                progress,
                limit: minute * 10,
            };
            let (waits, mut alarm) = (Vec::from_iter(progress.map(wait)), Alarm::default());
            let failure = deadlines.first_overdue(&waits, start + minute * minutes, &mut alarm);
            assert_eq!(alarm.0.is_some(), progress.is_some() && failure.is_none());
            failure.map(|it| it.why)
        };
        assert_eq!(
            [at(0, Some(0)), at(9, None), at(11, Some(0)), at(22, Some(1))],
            [None, None, None, None]
        );
        assert_eq!(at(33, Some(1)).unwrap(), "timed out waiting for it: slow");
    }
}
