//! Syncs the generated MachineConfigs, and the status of the objects that they come from.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::cluster::Cluster;
use super::writer::Writer;
use crate::api::objects::template_condition as condition;
use crate::base::error::{Context, Error, Result};
use crate::kube::conditions::AS_EXPECTED;
use crate::kube::{Resource, Store};
use crate::render::generated::cluster_wide::{Changes, ClusterWide};
use crate::render::generated::templates::Amendment;
use crate::render::generated::tunings::{
    COMPONENT_KINDS, ComponentKind, FAILURE, Outcome, SUCCESS, SUFFIX,
};
use crate::render::generated::{Generated, cluster_inputs};
use crate::render::objects::{FullControllerConfig, Source};
use crate::render::os_images::Streams;
use crate::render::settings::Kind;

/// One object whose writes keep failing must not stop every pool from being rendered.
const MAX_DELAY: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Generators {
    /// A digest of the last inputs that needed no work, and what `settle` returned for them.
    settled: Option<(u64, bool)>,
    unsettled_since: Option<Instant>,
}

impl Generators {
    /// Syncs the generated configs. Returns whether the cache shows them all up to date, so that a
    /// render would not be followed at once by another.
    pub fn settle(&mut self, cluster: &Cluster, writer: &mut Writer) -> bool {
        if cluster.is_openshift() && !cluster.settings.is_known() {
            return false;
        }
        let digest = digest(cluster);
        if let Some((_, verdict)) = self.settled.filter(|(known, _)| *known == digest) {
            return verdict;
        }
        let (sources, pools) = (cluster.configs.all(), cluster.pools.all());
        let mut syncer = Syncer { configs: &cluster.configs, writer, has_work: false };
        let is_complete = match cluster.controller_config() {
            Some(controller_config) => syncer.follow_settings(controller_config, cluster, &sources),
            None => {
                log::info!("rendering nothing until there is a ControllerConfig");
                false
            }
        };
        syncer.confirm_default_stream(cluster);
        for (component, tunings) in COMPONENT_KINDS.iter().zip(&cluster.tunings) {
            for outcome in component.outcomes(tunings.all(), &pools, &sources) {
                syncer.follow_tuning(component, outcome);
            }
        }
        self.settled = (!syncer.has_work).then_some((digest, is_complete));
        let since = self.unsettled_since.take().unwrap_or_else(Instant::now);
        self.unsettled_since = syncer.has_work.then_some(since);
        let time_left = MAX_DELAY.checked_sub(since.elapsed()).filter(|_| syncer.has_work);
        is_complete && time_left.inspect(|left| writer.alarm.set(*left)).is_none()
    }
}

/// Hashes the generators' inputs, so that the many passes caused by Nodes can skip them.
fn digest(cluster: &Cluster) -> u64 {
    let mut hasher = DefaultHasher::new();
    let configs = cluster.configs.objects.values().map(|it| &it.metadata);
    let tunings = cluster.tunings.iter().flat_map(|it| it.objects.values()).map(|it| &it.metadata);
    let settings = cluster.settings.all().map(|it| &it.metadata);
    let settings = settings.chain(cluster.controller_config().map(|it| &it.metadata));
    for metadata in configs.chain(tunings).chain(settings) {
        metadata.resource_version.hash(&mut hasher);
    }
    for pool in cluster.pools.objects.values().map(|it| &it.metadata) {
        (&pool.uid, pool.generation, &pool.labels).hash(&mut hasher);
    }
    pull_secret(cluster).map(|it| it.map_err(|error| error.to_string())).hash(&mut hasher);
    hasher.finish()
}

/// None until the API server has answered.
fn pull_secret(cluster: &Cluster) -> Option<Result<Option<Value>>> {
    let (selection, named) =
        (cluster.pull_secret_selection(), &cluster.controller_config()?.spec.pull_secret);
    if selection.is_empty() {
        return Some(Ok(None));
    }
    let store = cluster.secrets.get(&selection).filter(|store| !store.is_starting())?;
    let found = match (store.objects.values().next(), &store.failure) {
        (Some(secret), _) => secret.docker_config().map(Some),
        (None, Some(error)) => Err(Error::new(error.to_string())),
        (None, None) => Err(Error::new("it does not exist")),
    };
    Some(found.context(|| format!("the pull secret {}/{}", named.namespace, named.name)))
}

struct Syncer<'a> {
    configs: &'a Store<Source>,
    writer: &'a mut Writer,
    /// Whether anything is not yet as it should be.
    has_work: bool,
}

impl Syncer<'_> {
    /// Syncs the configs generated from the ControllerConfig. Returns whether they are complete.
    fn follow_settings(
        &mut self,
        controller_config: &FullControllerConfig,
        cluster: &Cluster,
        sources: &[&Source],
    ) -> bool {
        let Some(pull_secret) = pull_secret(cluster) else { return false };
        let (settings, pools) = (&cluster.settings, &cluster.pools.all());
        let tunings = cluster.tunings.each_ref().map(Store::all);
        let outcome = pull_secret.and_then(|secret| {
            let pull_secret = secret.as_ref();
            let changes = ClusterWide { controller_config, pull_secret, settings, pools, tunings }
                .changes(sources)?;
            Ok((self.store_changes(&changes)?, changes.failure))
        });
        let (is_complete, failure) = match outcome {
            Ok((false, _)) => return false,
            Ok((true, failure)) => (true, failure.map(|it| format!("the registry settings: {it}"))),
            Err(error) => (false, Some(error.to_string())),
        };
        let mut status = controller_config.status.clone();
        status.observed_generation = controller_config.metadata.generation;
        status.controller_certificates = cluster_inputs::certificates(&controller_config.spec);
        status.conditions.set(condition::RUNNING, false, AS_EXPECTED, "");
        let reason = if failure.is_none() { AS_EXPECTED } else { "InvalidInput" };
        status.conditions.set(condition::COMPLETED, failure.is_none(), reason, "");
        status.conditions.flag(condition::FAILING, reason, failure.as_deref());
        if status != controller_config.status {
            failure.iter().for_each(|why| log::warn!("cannot render {why}"));
            self.has_work = true;
        }
        self.writer.set_status(
            Resource::CONTROLLER_CONFIGS,
            &controller_config.metadata,
            &controller_config.status,
            &status,
        );
        is_complete
    }

    /// Returns whether all was up to date already.
    fn store_changes(&mut self, changes: &Changes<'_>) -> Result<bool> {
        for Amendment { source, spec } in &changes.amendments {
            if self.writer.patch(
                Resource::MACHINE_CONFIGS,
                &source.metadata,
                &json!({"spec": spec}),
            ) {
                log::info!("brought {} up to date", source.name());
            }
        }
        for source in changes.superseded.iter().filter(|_| changes.amendments.is_empty()) {
            self.writer.delete_config(
                &source.metadata,
                "as the configs made from the templates now hold its files",
            );
        }
        let is_stored = changes.amendments.is_empty() && changes.superseded.is_empty();
        self.has_work |= !is_stored;
        Ok(self.store(&changes.configs)? && is_stored)
    }

    /// Has the OSImageStream's status name the default that its spec asks for.
    fn confirm_default_stream(&mut self, cluster: &Cluster) {
        let Some(object) = cluster.settings.single(Kind::OsImageStream) else { return };
        let (Ok(old), Ok(new)) = (object.status.read::<Streams>(), Streams::of(object)) else {
            return;
        };
        if new.available_streams.iter().any(|it| it.stream == new.default_stream) {
            let [old, new] = [old, new].map(|it| json!({"defaultStream": it.default_stream}));
            self.has_work |= old != new;
            self.writer.set_status(Resource::OS_IMAGE_STREAMS, &object.metadata, &old, &new);
        }
    }

    fn follow_tuning(
        &mut self,
        component: &ComponentKind,
        Outcome { tuning, owned, wanted }: Outcome<'_>,
    ) {
        let metadata = &tuning.metadata;
        let stored = wanted.and_then(|wanted| {
            let present = owned.iter().filter(|it| it.metadata.deletion_timestamp.is_none());
            let stale =
                Vec::from_iter(present.filter(|it| !wanted.names.contains(&it.metadata.name)));
            for config in &stale {
                self.writer.delete_config(
                    &config.metadata,
                    &format!("which {} no longer calls for", metadata.name),
                );
            }
            let theirs = metadata.finalizers.iter().filter(|it| !component.is_name_of_config(it));
            let finalizers = BTreeSet::from_iter(theirs.chain(&wanted.names));
            let is_noted = finalizers == metadata.finalizers.iter().collect()
                && (wanted.names.is_empty()
                    || metadata.annotations.get(SUFFIX) == Some(&wanted.suffix));
            if !is_noted && stale.is_empty() {
                let patch =
                    json!({"finalizers": finalizers, "annotations": {SUFFIX: wanted.suffix}});
                self.writer.patch(component.resource, metadata, &json!({"metadata": patch}));
            }
            // The finalizer comes first, so that no config can outlive its object.
            Ok(is_noted && stale.is_empty() && self.store(&wanted.configs)?)
        });
        if matches!(stored, Ok(false)) || metadata.deletion_timestamp.is_some() {
            self.has_work |= matches!(stored, Ok(false));
            return;
        }
        let mut status = tuning.status.clone();
        status.observed_generation = metadata.generation;
        let (kind, other, message) = match &stored {
            Ok(_) => (SUCCESS, FAILURE, SUCCESS.into()),
            Err(error) => (FAILURE, SUCCESS, format!("Error: {error}")),
        };
        status.conditions.remove(other);
        if component.kind == "KubeletConfig" {
            status.conditions.set("Accepted", stored.is_ok(), kind, &message);
        }
        status.conditions.set(kind, stored.is_ok(), kind, &message);
        // Readers take the last condition as the result.
        status.conditions.0.sort_by_key(|condition| condition.r#type == kind);
        self.has_work |= status != tuning.status;
        self.writer.set_status(component.resource, metadata, &tuning.status, &status);
    }

    /// Creates or updates the configs. Returns whether all were up to date already, and fails if
    /// the API server rejects one as invalid.
    fn store(&mut self, configs: &[Generated]) -> Result<bool> {
        let mut is_stored = true;
        for config in configs {
            let (client, name, mut object) = (&self.writer.client, &config.name, config.object());
            let written = match self.configs.objects.get(name) {
                Some(found) if config.is_stored_as(found) => continue,
                Some(found) => {
                    object["metadata"]["resourceVersion"] = json!(found.metadata.resource_version);
                    client
                        .replace(&Resource::MACHINE_CONFIGS.named(name), &object)
                        .map(|IgnoredAny| ())
                }
                None => client.create(&Resource::MACHINE_CONFIGS.all(), &object),
            };
            match written {
                Ok(()) => log::info!("generated {name}"),
                Err(error) if error.is_invalid() => {
                    return Err(error).context(|| format!("storing {name}"));
                }
                Err(error) => self.writer.fail(format_args!("storing {name}"), &error),
            }
            (is_stored, self.has_work) = (false, true);
        }
        Ok(is_stored)
    }
}
