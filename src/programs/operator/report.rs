//! Reports a pass's result in the log, in Events, and in the ClusterOperator if there is one.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::PROGRAM;
use super::documents::{CLUSTER_OPERATORS, DEPLOYMENTS};
use super::objects::{Objects, Stores};
use super::waits::{self, Failure};
use crate::api::objects::{Bare, ControllerConfig};
use crate::api::pool::{MASTER, WORKER, condition};
use crate::base::error::Result;
use crate::kube::conditions::{AS_EXPECTED, Conditions};
use crate::kube::events::{Recorder, Severity, Subject};
use crate::kube::{Client, MCO_NAMESPACE, Meta, null_as_default};

const NAME: &str = "machine-config";
const API: &str = "config.openshift.io/v1";
const KIND: &str = "ClusterOperator";
const PROGRESSING: &str = "Progressing";

#[derive(Clone, PartialEq)]
pub struct PassResult {
    pub failure: Option<Failure>,
    /// The first thing that is not ready, and why.
    pub waiting: Option<String>,
    pub uninstalls: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClusterOperator {
    metadata: Meta,
    status: Status,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Conditions,
    versions: Vec<Version>,
    related_objects: Vec<Value>,
    #[serde(deserialize_with = "null_as_default")]
    extension: BTreeMap<String, Value>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Version {
    name: String,
    version: String,
}

impl Status {
    fn version(&self) -> Option<&str> {
        Some(&self.versions.iter().find(|it| it.name == "operator")?.version)
    }
}

pub struct Reporter {
    events: Recorder,
    version: String,
    pub last: Option<PassResult>,
}

impl Reporter {
    pub fn start(client: Client, version: &str) -> Result<Self> {
        Ok(Self {
            events: Recorder::start(client, "machineconfigoperator")?,
            version: version.into(),
            last: None,
        })
    }

    pub fn is_upgrade(&self, objects: &mut Objects) -> bool {
        let found = objects.read::<ClusterOperator>(CLUSTER_OPERATORS, NAME).ok().flatten();
        found.is_some_and(|it| it.status.version().is_some_and(|version| version != self.version))
    }

    pub fn report(&mut self, result: &PassResult, objects: &mut Objects) -> Result<()> {
        let is_served = objects.is_served(CLUSTER_OPERATORS, NAME);
        let deployment = matches!(is_served, Ok(false)).then(|| {
            let found =
                objects.read::<Bare>(DEPLOYMENTS.within(MCO_NAMESPACE), PROGRAM).ok().flatten();
            found.map_or_else(|| Meta { name: PROGRAM.into(), ..Meta::default() }, |it| it.metadata)
        });
        self.announce(result, deployment);
        if !is_served? || result.uninstalls {
            return Ok(());
        }
        let Some(ClusterOperator { metadata, status: old }) =
            objects.read(CLUSTER_OPERATORS, NAME)?
        else {
            let object =
                json!({"apiVersion": API, "kind": KIND, "metadata": {"name": NAME}, "spec": {}});
            let created = objects.client.create(&CLUSTER_OPERATORS.all(), &object);
            return objects.check(created, || format!("creating the {KIND}"));
        };
        let status = self.status(old.clone(), result, &objects.stores);
        if status == old {
            return Ok(());
        }
        let object = json!({
            "apiVersion": API,
            "kind": KIND,
            "metadata": {"name": NAME, "resourceVersion": metadata.resource_version},
            "spec": {},
            "status": status,
        });
        let written = objects
            .client
            .replace::<IgnoredAny>(&format!("{}/status", CLUSTER_OPERATORS.named(NAME)), &object);
        objects.check(written, || format!("writing the {KIND}'s status"))?;

        let has_begun =
            status.conditions.is_true(PROGRESSING) && !old.conditions.is_true(PROGRESSING);
        let (from, to) = (old.version().unwrap_or("none"), &self.version);
        if from != to && (has_begun || status.version() != old.version()) {
            let verb = if status.version() == Some(to) { "changed" } else { "is changing" };
            let message = format!("the version {verb} from {from} to {to}");
            self.events.record_about(
                Subject::new(API, KIND, &metadata),
                Severity::Normal,
                "OperatorVersionChanged",
                &message,
            );
        }
        Ok(())
    }

    /// Logs a changed result. Emits an Event only if its kind or its failure has changed.
    fn announce(&mut self, result: &PassResult, deployment: Option<Meta>) {
        let Some(last) =
            Some(self.last.replace(result.clone())).filter(|it| it.as_ref() != Some(result))
        else {
            return;
        };
        let (severity, reason, message) = match (&result.failure, &result.waiting) {
            (Some(Failure { step, why }), _) => {
                (Severity::Warning, "Degraded", format!("{step} failed: {why}"))
            }
            (None, Some(waiting)) => {
                (Severity::Normal, PROGRESSING, format!("waiting for {waiting}"))
            }
            (None, None) if result.uninstalls => {
                (Severity::Normal, "Uninstalled", "the operands are uninstalled".into())
            }
            (None, None) => (
                Severity::Normal,
                "Available",
                format!("the cluster has deployed {}", self.version),
            ),
        };
        log::log!(
            if result.failure.is_some() { log::Level::Warn } else { log::Level::Info },
            "{message}"
        );
        let gist = |it: &PassResult| (it.failure.clone(), it.waiting.is_some(), it.uninstalls);
        if let Some(deployment) = deployment
            && last.as_ref().map(gist) != Some(gist(result))
        {
            self.events.record_about(
                Subject::new("apps/v1", "Deployment", &deployment),
                severity,
                reason,
                &message,
            );
        }
    }

    fn status(
        &self,
        mut status: Status,
        PassResult { failure, waiting, .. }: &PassResult,
        stores: &Stores,
    ) -> Status {
        let (version, is_clean) = (self.version.as_str(), failure.is_none() && waiting.is_none());
        let bootstrapping = format!("Cluster is bootstrapping {version}");
        let was_progressing =
            status.conditions.if_true(PROGRESSING).map(|it| it.reason == "Bootstrapping");
        let is_new = status.version().is_none() || was_progressing == Some(true);
        if is_clean || status.version().is_none() {
            status.versions.retain(|it| it.name != "operator");
            status.versions.insert(0, Version { name: "operator".into(), version: version.into() });
        }
        let is_same = status.version() == Some(version);

        let is_progressing = !is_clean && (!is_same || is_new || waiting.is_some());
        let message = match (failure, waiting) {
            (Some(_), _) if is_progressing => format!("Unable to apply {version}"),
            (Some(_), _) => format!("Error while reconciling {version}"),
            (None, None) => format!("Cluster version is {version}"),
            (None, Some(_)) if !is_same => format!("Working towards {version}"),
            (None, Some(_)) if is_new => bootstrapping,
            (None, Some(waiting)) => format!("Waiting for {waiting}"),
        };
        let conditions = &mut status.conditions;
        let reason = match is_progressing {
            true if is_new => "Bootstrapping",
            true => "Deploying",
            false => AS_EXPECTED,
        };
        conditions.set(PROGRESSING, is_progressing, reason, &message);
        let (reason, message) = failure.as_ref().map_or(
            (AS_EXPECTED.into(), String::new()),
            |Failure { step, why }| {
                let lead = if is_same {
                    format!("Failed to resync {version} because")
                } else {
                    format!("Unable to apply {version}")
                };
                (format!("{step}Failed"), format!("{lead}: {why}"))
            },
        );
        conditions.set("Degraded", failure.is_some(), &reason, &message);
        conditions.set("Available", true, AS_EXPECTED, &format!("Cluster has deployed {version}"));

        let pools = stores.pools.all();
        match pools.iter().find(|pool| pool.status.conditions.is_true(condition::DEGRADED)) {
            Some(pool) => conditions.set(
                "Upgradeable",
                false,
                "DegradedPool",
                &format!("Pool {} is degraded", pool.metadata.name),
            ),
            None => conditions.set("Upgradeable", true, AS_EXPECTED, ""),
        }
        let valid = pools.iter().filter(|pool| waits::invalidity(pool, stores, version).is_none());
        status.extension =
            valid.map(|pool| (pool.metadata.name.clone(), waits::describe(pool).into())).collect();
        status
            .extension
            .extend(waiting.clone().map(|waiting| ("lastSyncError".into(), waiting.into())));
        // The cluster version operator may have put a longer list here.
        if status.related_objects.is_empty() {
            let group = "machineconfiguration.openshift.io";
            let related = [
                ("", "namespaces", MCO_NAMESPACE),
                (group, "machineconfigpools", MASTER),
                (group, "machineconfigpools", WORKER),
                (group, "controllerconfigs", ControllerConfig::NAME),
            ];
            for (group, resource, name) in related {
                let reference = json!({"group": group, "resource": resource, "name": name});
                status.related_objects.push(reference);
            }
        }
        status
    }
}
