//! Finds out, without writing anything, whether taking over from the Go operator would change a host.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::args::Options;
use super::documents::{DEPLOYMENTS, Document};
use super::inputs::Inputs;
use super::objects::{Objects, is_gos, was_applied};
use super::{manifests, openshift, unsupported};
use crate::api::node::{Node, State};
use crate::api::objects::{Bare, ControllerConfig, ControllerSpec, typed};
use crate::api::pool::{Pool, WORKER};
use crate::base::error::{Context, Error, Result};
use crate::base::text::truncate_list;
use crate::config::{MachineConfig, read_record};
use crate::kube::{MCO_NAMESPACE, Resource, Store};
use crate::plan;
use crate::render::generated::cluster_wide::ClusterWide;
use crate::render::generated::tunings::COMPONENT_KINDS;
use crate::render::objects::{ComponentConfig, FullControllerConfig, Source};
use crate::render::os_images::OsImages;
use crate::render::settings::Settings;
use crate::render::slips::Tolerated;
use crate::render::{self, explain};

const MACHINE_SETS: Resource<'_> =
    Resource::new("/apis/machine.openshift.io/v1beta1", "machinesets");
const CONTROL_PLANE_SETS: Resource<'_> =
    Resource::new("/apis/machine.openshift.io/v1", "controlplanemachinesets");
const MAX_LISTED: usize = 10;

/// Whether the Go operator was the last to write its controller's Deployment.
pub fn has_go_controller(objects: &mut Objects) -> Result<bool> {
    let controller = objects.get(DEPLOYMENTS.within(MCO_NAMESPACE), "machine-config-controller")?;
    Ok(controller.is_some_and(|it| is_gos(&it)))
}

/// Whether we have yet to replace anything of the Go operator's. Its daemon is the first to go.
pub fn is_pending(objects: &mut Objects) -> Result<bool> {
    if let Some(daemon) =
        objects.get(Resource::DAEMON_SETS.within(MCO_NAMESPACE), "machine-config-daemon")?
    {
        return Ok(is_gos(&daemon));
    }
    let controller_config =
        objects.read::<Bare>(Resource::CONTROLLER_CONFIGS, ControllerConfig::NAME)?;
    Ok(has_go_controller(objects)?
        || controller_config.is_some_and(|it| !was_applied(&it.metadata)))
}

/// One line for each reason not to take over.
pub fn obstacles(objects: &mut Objects, options: &Options, inputs: &Inputs) -> Result<Vec<String>> {
    let pools: Vec<Pool> = objects.list(Resource::POOLS)?;
    let mut obstacles = unsupported::features(objects, inputs)?;
    obstacles.extend(selector_changes(&pools, options)?);
    obstacles.extend(config_changes(objects, inputs, pools)?);
    obstacles.extend(ca_changes(objects, inputs)?);
    obstacles.extend(updating_nodes(objects)?);
    if !options.allows_anonymous {
        obstacles.extend(machine_sets_without_token(objects)?);
    }
    Ok(obstacles)
}

/// The Go operator lets these be edited, and ours puts them back.
fn selector_changes(pools: &[Pool], options: &Options) -> Result<Vec<String>> {
    let mut changes = Vec::new();
    for wanted in manifests::POOLS.objects()? {
        let Pool { metadata, spec, .. } = typed(&json!(wanted))?;
        let Some(live) = pools.iter().find(|it| it.metadata.name == metadata.name) else {
            continue;
        };
        for (field, differs) in [
            (
                "machineConfigSelector",
                live.spec.machine_config_selector != spec.machine_config_selector,
            ),
            (
                "nodeSelector",
                live.spec.node_selector != spec.node_selector || !options.node_selector.is_empty(),
            ),
        ] {
            changes.extend(
                differs.then(|| format!("pool {} would get another {field}", metadata.name)),
            );
        }
    }
    Ok(changes)
}

/// The daemons write these whatever a config says. The kubelet's CA is left out: it has to rotate,
/// and an obstacle would stop that.
fn ca_changes(objects: &mut Objects, inputs: &Inputs) -> Result<Option<String>> {
    let Some(live) =
        objects.read::<ControllerConfig>(Resource::CONTROLLER_CONFIGS, ControllerConfig::NAME)?
    else {
        return Ok(None);
    };
    let [old, new] = [live.spec, typed(&json!(inputs.spec))?].map(|spec: ControllerSpec| {
        let registries =
            spec.image_registry_bundle_data.into_iter().chain(spec.image_registry_bundle_user_data);
        let all =
            registries.map(|it| (it.file, it.data)).chain([("the cloud".into(), spec.cloud_ca)]);
        BTreeMap::from_iter(
            all.filter_map(|(name, data)| Some((name, data.filter(|it| !it.is_empty())?))),
        )
    });
    let changed = BTreeSet::from_iter(
        old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)),
    );
    let names = truncate_list(changed.into_iter().cloned(), MAX_LISTED).join(", ");
    Ok((!names.is_empty()).then(|| format!("the nodes' CAs would change for {names}")))
}

/// The Go daemon does not record all of an update that it is in the middle of.
fn updating_nodes(objects: &mut Objects) -> Result<Option<String>> {
    let working = objects
        .list::<Node>(Resource::NODES)?
        .into_iter()
        .filter(|it| it.state() == State::Working);
    let names = truncate_list(working.map(|it| it.metadata.name), MAX_LISTED).join(", ");
    Ok((!names.is_empty()).then(|| format!("an update is under way on {names}")))
}

fn config_changes(objects: &mut Objects, inputs: &Inputs, pools: Vec<Pool>) -> Result<Vec<String>> {
    let controller_config: &FullControllerConfig = &typed(&json!({"spec": inputs.spec}))?;
    let settings = Settings::list(&objects.client);
    let settings = &objects.check(settings, || "reading the cluster's settings".into())?;
    let [kubelet, runtime] = COMPONENT_KINDS.map(|it| objects.list::<ComponentConfig>(it.resource));
    let (tunings, pull_secret, pools) =
        ([kubelet?, runtime?], openshift::pull_secret(objects)?, Store::of(pools));
    let cluster = ClusterWide {
        controller_config,
        pull_secret: Some(&pull_secret),
        settings,
        pools: &pools.all(),
        tunings: tunings.each_ref().map(Vec::from_iter),
    };
    let configs = match cluster.settle(objects.list::<Source>(Resource::MACHINE_CONFIGS)?) {
        Ok(configs) => Store::of(configs),
        Err(error) => return Ok(vec![format!("the generated configs would fail: {error}")]),
    };
    let (tolerated, worker) = (Tolerated::in_cluster(&pools, &configs), pools.objects.get(WORKER));
    let mut changes = Vec::new();
    for pool in pools.all() {
        let (name, sources) = (&pool.metadata.name, render::sources_of(pool, configs.all()));
        let rendered = OsImages::of(pool, worker.map(|it| &**it), controller_config, settings)
            .and_then(|images| render::merge(pool, &sources, &images, |slip| tolerated.has(slip)));
        let target = target(objects, pool)?;
        changes.extend(match (rendered, target) {
            (Err(error), _) => Some(format!("pool {name} would not render: {}", explain(error))),
            (Ok(_), None) => Some(format!("pool {name} has no rendered config to compare with")),
            (Ok(new), Some(old)) if plan::means_the_same(&old, &new.config)? => None,
            (Ok(new), Some(old)) => {
                Some(format!("pool {name} would change: {}", difference(&old, &new.config)))
            }
        });
    }
    Ok(changes)
}

fn target(objects: &mut Objects, pool: &Pool) -> Result<Option<MachineConfig>> {
    let name = pool.target();
    let json = if name.is_empty() {
        Ok(None)
    } else {
        objects.client.get_raw(&Resource::MACHINE_CONFIGS.named(name))
    };
    let json = objects.check(json, || format!("reading the MachineConfig {name}"))?;
    json.map(|json| read_record(name, json)).transpose().context(|| name)
}

fn difference(old: &MachineConfig, new: &MachineConfig) -> String {
    let plan = match render::compare(old, new, &Default::default()) {
        Ok(plan) => plan,
        Err(error) => return explain(error),
    };
    let paths = plan.changes.iter().map(|change| change.path.display().to_string());
    match truncate_list(plan.os.iter().map(|it| it.field.to_string()).chain(paths), MAX_LISTED)
        .join(", ")
    {
        listed if listed.is_empty() => "only what new machines are given".into(),
        listed => listed,
    }
}

/// Our server wants the token that only the managed pointer configs carry.
fn machine_sets_without_token(objects: &mut Objects) -> Result<Option<String>> {
    let mut sets: Vec<Document> = objects.list(MACHINE_SETS)?;
    sets.extend(objects.list(CONTROL_PLANE_SETS)?);
    let without = sets.iter().filter(|set| {
        let template = &set.spec["template"];
        let machine = template.get("machines_v1beta1_machine_openshift_io").unwrap_or(template);
        let secret = &machine["spec"]["providerSpec"]["value"]["userDataSecret"]["name"];
        secret.as_str().is_some_and(|name| !name.ends_with("-user-data-managed"))
    });
    let names = truncate_list(without.map(|set| set.metadata.name.clone()), MAX_LISTED).join(", ");
    Ok((!names.is_empty()).then(|| {
        format!("new machines of the machine sets {names} would be refused their config; give those the userDataSecret POOL-user-data-managed, or pass --allow-anonymous")
    }))
}

/// The command `check`.
pub fn check(objects: &mut Objects, options: &Options) -> Result<Vec<String>> {
    if !openshift::is_served(objects)? {
        return Err(Error::new("this is no OpenShift cluster, so there is nothing to take over"));
    }
    let inputs = openshift::read(objects, options)?;
    obstacles(objects, options, &inputs)
}
