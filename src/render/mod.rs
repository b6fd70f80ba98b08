//! Merges a pool's sources into its rendered config, and works out the disruption. Its only I/O
//! is to fetch child configs.

pub mod generated;
pub mod objects;
pub mod os_images;
pub mod settings;
pub mod slips;

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};

use self::objects::{FullControllerConfig, Source};
use self::os_images::OsImages;
use crate::api::pool::{Configuration, Pool, Reference, annotation};
use crate::base::error::{Context, Error, Problem, Result, refuse_on_error};
use crate::base::paths;
use crate::base::text::truncate_list;
use crate::cli::{program, sources};
use crate::config::ignition::Merge;
use crate::config::ignition::Resource;
use crate::config::{Inputs, MachineConfig, RemoteChildren, Rendered, merge_rank, sha256};
use crate::kube::MCO_API;
use crate::plan::{self, Activation, Level, Options, Plan, Policy};
use crate::rollout::Rollout;
use crate::sys::logging::printable;

/// The largest object that etcd accepts.
const MAX_CONFIG: usize = 1_572_864;
const MAX_LISTED: usize = 10;

#[derive(Deserialize)]
struct Images {
    #[serde(rename = "osImageURL")]
    os: Option<String>,
    #[serde(rename = "baseOSExtensionsContainerImage")]
    of_extensions: Option<String>,
}

/// A pool's sources in merge order. Worker configs come first, so a custom pool can override them.
pub fn sources_of<'a>(pool: &Pool, all: impl IntoIterator<Item = &'a Source>) -> Vec<&'a Source> {
    let Some(selector) = &pool.spec.machine_config_selector else { return Vec::new() };
    let is_selected = |it: &&Source| it.spec.is_some() && selector.matches(&it.metadata.labels);
    let mut sources = Vec::from_iter(all.into_iter().filter(is_selected));
    sources.sort_by_key(|source| merge_rank(source.role(), source.name()));
    sources
}

/// The MachineConfigs that somebody has written, and that have no effect.
pub fn unselected<'a>(pools: &[&Pool], mut all: Vec<&'a Source>) -> Vec<&'a Source> {
    let selectors = pools.iter().filter_map(|pool| pool.spec.machine_config_selector.as_ref());
    all.retain(|source| {
        source.spec.is_some()
            && !source.is_ours()
            && !source.is_from_templates()
            && !selectors.clone().any(|selector| selector.matches(&source.metadata.labels))
    });
    all
}

/// The configs from which an update to the new one must be reconcilable. A target that no node has
/// reached is left out, so that it can still be withdrawn.
pub fn origins<'a>(rollout: &Rollout<'a>) -> BTreeSet<&'a str> {
    let [target, last] = rollout.pool.configs();
    let currents = rollout.members.samples().filter_map(|member| member.current());
    let reached = currents.filter(|current| last.is_empty() || *current == target);
    reached.chain(Some(last).filter(|last| !last.is_empty())).collect()
}

/// A pool's config, and the warnings about its sources. `tolerates` picks the slips that may pass.
pub fn merge(
    pool: &Pool,
    sources: &[&Source],
    images: &OsImages,
    tolerates: impl Fn(&Problem) -> bool,
) -> Result<Rendered> {
    if let Some(fault) = pool.spec.machine_config_selector.as_ref().and_then(|it| it.fault()) {
        return Err(Error::new(format!("machineConfigSelector: {fault}")));
    }
    if sources.is_empty() {
        return Err(Error::new("no MachineConfig matches its machineConfigSelector"));
    }
    let children = RemoteChildren::FetchIfHashed(sources::fetch_child_once);
    let mut inputs = Inputs::default().with_remote_children(children);
    sources.iter().for_each(|source| _ = inputs.add(source.input()));
    inputs.tolerate(tolerates);
    let mut rendered = inputs.render_as_added()?;
    let config = &mut rendered.config;
    rendered.warnings.extend(refuse_on_error(plan::check_known_files(config)?)?);
    refuse_on_error(config.ignition.unhashed_sources(Resource::NEEDS_HASH_IN_CLUSTER).collect())?;
    // Ignore the images in the Go controller's templates, which belong to their own release.
    let chosen = sources
        .iter()
        .filter(|it| !it.is_from_templates())
        .filter_map(|it| it.spec.as_ref()?.read::<Images>().ok());
    let (mut image, mut extensions) = (images.os.clone(), images.extensions.clone());
    for Images { os, of_extensions } in chosen {
        image.merge(os.unwrap_or_default());
        extensions.merge(of_extensions.unwrap_or_default());
    }
    config.os.image.merge(image);
    config.os.extensions_image.merge(extensions);
    images.check(pool, config)?;
    config.name.clear();
    let json = config.to_json()?;
    if json.len() > MAX_CONFIG {
        let size = json.len();
        return Err(Error::new(format!(
            "it comes to {size} bytes, and {MAX_CONFIG} is the most; fetch large files by URL, with verification.hash"
        )));
    }
    config.name = format!("rendered-{}-{:.32}", pool.metadata.name, sha256(&json));
    Ok(rendered)
}

pub fn explain(error: Error) -> String {
    let Error::Refused(problems) = error else { return error.to_string() };
    describe(problems.into_iter().filter(Problem::is_error))
}

/// Lists the problems without line numbers, which would refer to JSON that the user never saw.
pub fn describe(problems: impl Iterator<Item = Problem>) -> String {
    truncate_list(problems.map(|problem| Problem { line: None, ..problem }.to_string()), MAX_LISTED)
        .join("; ")
}

/// What a node changes between two rendered configs. Fails if that is unreconcilable.
pub fn compare(old: &MachineConfig, new: &MachineConfig, options: &Options) -> Result<Plan> {
    let [old, new] = [old, new].map(|config| {
        let mut config = config.clone();
        // The daemon takes these from the ControllerConfig, whatever a config says.
        config.ignition.storage.files.retain(|file| !paths::CLUSTER_FILES.contains(&&*file.path));
        config
    });
    plan::compare(&old, &new, options)
}

/// How the daemons of a pool's nodes plan an update.
pub fn options_for(pool: &Pool, policy: Option<Policy>) -> Options {
    Options {
        policy,
        activation: Activation::live_if(pool.has_live_updates()),
        ..Options::default()
    }
}

pub struct Disruption {
    level: Level,
    reason: String,
}

impl Disruption {
    /// Fails if the change from `old` to `new` is unreconcilable.
    pub fn between(old: &MachineConfig, new: &MachineConfig, options: &Options) -> Result<Self> {
        let plan = compare(old, new, options)?;
        let (level, actions) = (plan.disruption.needs.level, &plan.disruption.needs.actions);
        let actions = actions.iter().map(|action| action.command.to_string());
        let needs = match level {
            Level::None => vec!["nothing".into()],
            Level::Reload => Vec::new(),
            Level::Drain => vec!["a drain".into()],
            Level::Reboot => vec!["a drain and a reboot".into()],
        };
        let needs = Vec::from_iter(needs.into_iter().chain(actions)).join(", ");
        let changed = plan.changes.iter().map(|change| change.path.display().to_string());
        let causes = if level == Level::None { changed.collect() } else { plan.disruption.because };
        let causes = truncate_list(causes.into_iter(), MAX_LISTED).join(", ");
        let from = if old.name.is_empty() { "no config" } else { &old.name };
        let reason = match causes.as_str() {
            "" => format!("from {from}, a node needs: {needs}"),
            _ => format!("from {from}, a node needs: {needs}; for {causes}"),
        };
        Ok(Self { level, reason })
    }

    pub fn is_disruptive(&self) -> bool {
        self.level >= Level::Drain
    }

    pub fn reason(&self) -> &str {
        &self.reason
    }
}

/// A rendered config's annotations. None removes one. Without `cost`, the disruption ones stay.
pub fn annotations(
    Rendered { config, warnings, .. }: &Rendered,
    controller_config: &FullControllerConfig,
    images: &OsImages,
    cost: Option<&Disruption>,
) -> BTreeMap<&'static str, Option<String>> {
    let release = controller_config.metadata.annotation(annotation::RELEASE_VERSION);
    let is_overridden = config.os.image != images.os;
    let mut annotations = BTreeMap::from([
        (annotation::CONTROLLER_VERSION, Some(program::build())),
        (annotation::RELEASE_VERSION, release.map(String::from)),
        (annotation::TOLERATED, Some(slips::record(warnings))),
        (annotation::IMAGE_OVERRIDDEN, is_overridden.then(|| "true".into())),
    ]);
    if let Some(Disruption { level, reason }) = cost {
        annotations.insert(annotation::DISRUPTION, Some(level.name().into()));
        annotations.insert(annotation::DISRUPTION_REASON, Some(printable(reason)));
    }
    annotations
}

pub fn object(
    config: &MachineConfig,
    pool: &Pool,
    annotations: &BTreeMap<&str, Option<String>>,
) -> Result<Value> {
    let mut object = serde_json::to_value(config).context(|| "encoding the config")?;
    let present = annotations.iter().filter(|(_, value)| value.is_some());
    object["metadata"]["annotations"] = json!(BTreeMap::from_iter(present));
    if !pool.metadata.uid.is_empty() {
        object["metadata"]["ownerReferences"] = json!([pool.metadata.as_owner(Pool::KIND)]);
    }
    Ok(object)
}

pub fn configuration(name: &str, sources: &[&Source]) -> Configuration {
    let reference = |source: &&Source| Reference {
        api_version: MCO_API.into(),
        kind: "MachineConfig".into(),
        name: source.name().into(),
    };
    Configuration { name: name.into(), source: sources.iter().map(reference).collect() }
}
