//! Renders each pool's sources into its target config, and prunes its old rendered configs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use serde::de::IgnoredAny;
use serde_json::json;

use super::cluster::Cluster;
use super::prune::prune;
use super::writer::Writer;
use crate::api::objects::Bare;
use crate::api::pool::{Pool, WORKER};
use crate::base::error::Error;
use crate::config::{MachineConfig, Rendered, read_record};
use crate::kube::events::Severity;
use crate::kube::{ApiError, Meta, Resource, is_object_name};
use crate::plan;
use crate::render::objects::{FullControllerConfig, Source};
use crate::render::os_images::OsImages;
use crate::render::settings::Kind;
use crate::render::slips::Tolerated;
use crate::render::{self, Disruption};
use crate::rollout::Fleet;

/// How long the sources must be quiet, so that objects which are applied together roll out together.
const QUIET: Duration = Duration::from_secs(2);
const MAX_DELAY: Duration = Duration::from_secs(10);
const RETRY_FETCH: Duration = Duration::from_secs(30);

/// By the pool's UID.
#[derive(Default)]
pub struct Targets(BTreeMap<String, Target>);

#[derive(Default)]
struct Target {
    /// The versions of its sources.
    sources: Vec<String>,
    /// When the sources first and last changed, if they have yet to be rendered.
    changes: Option<[Instant; 2]>,
    /// All else that the last render depended on.
    context: Vec<String>,
    /// When to render again though nothing has changed, as a child config could not be fetched.
    retry_at: Option<Instant>,
    /// The warnings about the sources, or why they were refused.
    verdict: Option<Result<String, String>>,
    /// The config that was rendered last, and the stream whose image it has. That may be empty.
    stream: [String; 2],
}

enum SyncError {
    /// The sources are at fault.
    Refused(Error),
    Api(ApiError),
}

impl From<Error> for SyncError {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl From<ApiError> for SyncError {
    fn from(error: ApiError) -> Self {
        Self::Api(error)
    }
}

impl Targets {
    pub fn verdict(&self, pool: &Pool) -> Option<&Result<String, String>> {
        self.0.get(&pool.metadata.uid)?.verdict.as_ref()
    }

    /// The OS image stream of the pool's target: empty for none, and None if it is not known.
    pub fn stream(&self, pool: &Pool) -> Option<&str> {
        let [config, stream] = &self.0.get(&pool.metadata.uid)?.stream;
        (config == pool.target()).then_some(stream)
    }

    pub fn follow(&mut self, fleet: &Fleet<'_>, cluster: &Cluster, writer: &mut Writer) {
        // While their watch is down, the sources may be older than a pool's target.
        let Some(controller_config) =
            cluster.controller_config().filter(|_| cluster.configs.failure.is_none())
        else {
            return;
        };
        let rollouts = fleet.rollouts.values();
        self.0.retain(|uid, _| rollouts.clone().any(|it| it.pool.metadata.uid == *uid));
        for rollout in rollouts.filter(|it| it.pool.metadata.deletion_timestamp.is_none()) {
            let (pool, origins) = (rollout.pool, render::origins(rollout));
            let sources = render::sources_of(pool, cluster.configs.all());
            let target = self.0.entry(pool.metadata.uid.clone()).or_default();
            let job = Job { pool, sources, origins, controller_config, fleet, cluster };
            target.follow(&job, writer);
        }
    }
}

impl Target {
    fn follow(&mut self, job: &Job<'_>, writer: &mut Writer) {
        let (pool, now) = (job.pool, Instant::now());
        let sources =
            Vec::from_iter(job.sources.iter().map(|it| it.metadata.resource_version.clone()));
        if sources != self.sources {
            self.changes = Some([self.changes.map_or(now, |[first, _]| first), now]);
            (self.sources, self.context) = (sources, Vec::new());
        }
        if let Some(due) = self.changes.map(|[first, last]| (last + QUIET).min(first + MAX_DELAY))
            && due > now
        {
            return writer.alarm.set(due - now);
        }
        let context = job.context();
        if self.retry_at.take_if(|due| *due <= now).is_none() && context == self.context {
            self.retry_at.iter().for_each(|due| writer.alarm.set(*due - now));
            return prune(pool, job.fleet, job.cluster, writer);
        }
        self.changes = None;
        let selectors = [&pool.spec.machine_config_selector, &pool.spec.node_selector];
        let [selects_all_configs, selects_all_nodes] =
            selectors.map(|it| it.as_ref().is_some_and(|it| it.is_empty()));
        if selects_all_configs || selects_all_nodes {
            writer.emit_event(
                pool,
                Severity::Warning,
                "SelectingAll",
                "an empty selector is taken to select nothing",
            );
        }
        let outcome =
            if selects_all_configs { Ok(String::new()) } else { job.run(&mut self.stream, writer) };
        let verdict = match outcome {
            Ok(warnings) => Ok(warnings),
            Err(SyncError::Refused(Error::Refused(problems)))
                if problems.iter().any(|it| it.is_transient) =>
            {
                self.retry_at = Some(Instant::now() + RETRY_FETCH);
                writer.alarm.set(RETRY_FETCH);
                Err(render::explain(Error::Refused(problems)))
            }
            Err(SyncError::Refused(error)) => Err(render::explain(error)),
            Err(SyncError::Api(error)) => {
                writer.fail(format_args!("rendering for pool {}", pool.metadata.name), &error);
                if !error.is_transient() {
                    self.set_outcome(pool, Err(error.to_string()));
                }
                return;
            }
        };
        self.set_outcome(pool, verdict);
        self.context = context;
        writer.alarm.set(Duration::ZERO);
    }

    fn set_outcome(&mut self, pool: &Pool, verdict: Result<String, String>) {
        let name = &pool.metadata.name;
        let verdict =
            verdict.map_err(|why| format!("Failed to render configuration for pool {name}: {why}"));
        if let Err(failure) = &verdict {
            log::warn!("{failure}");
        }
        self.verdict = Some(verdict);
    }
}

struct Job<'a> {
    pool: &'a Pool,
    sources: Vec<&'a Source>,
    origins: BTreeSet<&'a str>,
    controller_config: &'a FullControllerConfig,
    fleet: &'a Fleet<'a>,
    cluster: &'a Cluster,
}

/// A rendered config as the API server has it now.
pub struct Stored {
    metadata: Meta,
    /// None if it cannot be read.
    pub config: Option<MachineConfig>,
}

impl Job<'_> {
    fn context(&self) -> Vec<String> {
        let Self { pool, controller_config, cluster, .. } = self;
        let configs =
            pool.configs().map(|name| cluster.configs.objects.get(name).map(|it| &it.metadata));
        let policy = cluster.policy.objects.values().next().map(|it| &it.metadata);
        let streams = cluster.settings.single(Kind::OsImageStream).map(|it| &it.metadata);
        let objects =
            configs.into_iter().chain([policy, streams, Some(&controller_config.metadata)]);
        let versions =
            objects.map(|it| it.map(|it| it.resource_version.clone()).unwrap_or_default());
        let origins = self.origins.iter().map(|name| name.to_string());
        let inherited = self.worker().and_then(Pool::stream).unwrap_or_default();
        versions
            .chain(origins)
            .chain([pool.metadata.generation.to_string(), inherited.into()])
            .chain([pool.has_live_updates().to_string()])
            .collect()
    }

    fn worker(&self) -> Option<&Pool> {
        self.cluster.pools.objects.get(WORKER).map(|it| &**it)
    }

    /// Returns the warnings about the sources.
    fn run(&self, stream: &mut [String; 2], writer: &Writer) -> Result<String, SyncError> {
        let Self { pool, sources, controller_config, cluster, .. } = self;
        let tolerated = Tolerated::in_cluster(&cluster.pools, &cluster.configs);
        let images = OsImages::of(pool, self.worker(), controller_config, &cluster.settings)?;
        let mut rendered = render::merge(pool, sources, &images, |slip| tolerated.has(slip))?;
        self.publish(&mut rendered, &images, writer)?;
        let followed = Some(images.stream).filter(|_| rendered.config.os.image == images.os);
        *stream = [rendered.config.name, followed.unwrap_or_default()];
        Ok(render::describe(rendered.warnings.into_iter()))
    }

    /// Stores the config, and makes it the pool's target.
    fn publish(
        &self,
        rendered: &mut Rendered,
        images: &OsImages,
        writer: &Writer,
    ) -> Result<(), SyncError> {
        let Self { pool, sources, controller_config, .. } = self;
        // Fetch each config once, as these names mostly coincide.
        let mut stored = BTreeMap::new();
        for name in &self.origins | &pool.configs().into() {
            stored.insert(name, fetch(name, writer)?);
        }
        let named = |name: &str| stored.get(name)?.as_ref()?.config.as_ref();
        let [target, last] = pool.configs().map(named);
        for earlier in [target, last].into_iter().flatten() {
            if plan::means_the_same(earlier, &rendered.config).unwrap_or(false) {
                rendered.config.name.clone_from(&earlier.name);
                break;
            }
        }
        let config = &rendered.config;
        let options = render::options_for(pool, self.cluster.disruption_policy());
        let cost_from = |old: &MachineConfig| Disruption::between(old, config, &options);
        let mut reached = BTreeMap::new();
        // A return to the last config is always allowed.
        for origin in self.origins.iter().filter(|_| !pool.configs().contains(&&*config.name)) {
            reached.extend(named(origin).map(cost_from).transpose()?.map(|cost| (*origin, cost)));
        }
        // Report the disruption from the last config, which most nodes have. If there is none, the
        // nodes are about to be adopted.
        let from = |old: Option<&MachineConfig>| {
            cost_from(old.filter(|old| old.name != config.name)?).ok()
        };
        let nothing = self.origins.is_empty().then(MachineConfig::default);
        let cost = (reached.remove(&*pool.status.configuration.name))
            .or_else(|| from(last))
            .or_else(|| reached.into_values().next())
            .or_else(|| from(target))
            .or_else(|| from(nothing.as_ref()));

        let annotations = render::annotations(rendered, controller_config, images, cost.as_ref());
        let present =
            stored.remove(&*config.name).map_or_else(|| fetch(&config.name, writer), Ok)?;
        self.store(config, present, &annotations, writer)?;
        let wanted = render::configuration(&config.name, sources);
        if wanted == pool.spec.configuration {
            return Ok(());
        }
        let metadata = json!({"resourceVersion": pool.metadata.resource_version});
        let patch = json!({"metadata": metadata, "spec": {"configuration": wanted}});
        writer.client.patch::<IgnoredAny>(&Resource::POOLS.named(&pool.metadata.name), &patch)?;
        if config.name != pool.target() {
            let message = format!("{} is the target", config.name);
            let message =
                cost.map_or(message.clone(), |cost| format!("{message}; {}", cost.reason()));
            writer.emit_event(pool, Severity::Normal, "RolloutPlanned", &message);
            if config.os.image != images.os {
                let message = format!("{} has the image {}", config.name, config.os.image);
                writer.emit_event(pool, Severity::Normal, "OSImageURLOverridden", &message);
            }
        }
        Ok(())
    }

    fn store(
        &self,
        config: &MachineConfig,
        present: Option<Stored>,
        annotations: &BTreeMap<&str, Option<String>>,
        writer: &Writer,
    ) -> Result<(), SyncError> {
        let (path, client) = (Resource::MACHINE_CONFIGS.named(&config.name), &writer.client);
        let mut object = render::object(config, self.pool, annotations)?;
        let Some(Stored { metadata, config: stored }) = present else {
            client.create(&Resource::MACHINE_CONFIGS.all(), &object)?;
            let message = format!("{} was generated", config.name);
            writer.emit_event(self.pool, Severity::Normal, "RenderedConfigGenerated", &message);
            return Ok(());
        };
        object["metadata"]["resourceVersion"] = json!(metadata.resource_version);
        if !stored.is_some_and(|stored| plan::means_the_same(&stored, config).unwrap_or(false)) {
            log::warn!("putting back {}, which was edited", config.name);
            return Ok(client.replace(&path, &object).map(|IgnoredAny| ())?);
        }
        let is_owned = metadata.controller().is_some_and(|it| it.uid == self.pool.metadata.uid);
        if !is_owned
            || annotations.iter().any(|(key, it)| metadata.annotations.get(key) != it.as_deref())
        {
            object["metadata"]["annotations"] = json!(annotations);
            client.patch::<IgnoredAny>(&path, &json!({"metadata": object["metadata"]}))?;
        }
        Ok(())
    }
}

pub fn fetch(name: &str, writer: &Writer) -> Result<Option<Stored>, ApiError> {
    let path = Resource::MACHINE_CONFIGS.named(name);
    let json = if is_object_name(name) { writer.client.get_raw(&path)? } else { None };
    Ok(json.map(|json| {
        let Bare { metadata } = serde_json::from_slice(&json).unwrap_or_default();
        Stored { metadata, config: read_record(name, json).ok() }
    }))
}
