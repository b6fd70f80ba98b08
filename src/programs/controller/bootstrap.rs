//! Rendering from a directory of manifests, before there is a cluster.

use std::fs::{self, File};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::args::Bootstrap;
use crate::api::objects::{ControllerConfig, Secret, typed};
use crate::api::pool::{ARBITER, Pool};
use crate::base::error::{Context, Error, Result};
use crate::cli::inputs::read_file;
use crate::config::document;
use crate::kube::is_object_name;
use crate::render;
use crate::render::generated::tunings::COMPONENT_KINDS;
use crate::render::generated::{Generated, cluster_inputs};
use crate::render::objects::{ComponentConfig, FullControllerConfig, Source};
use crate::sys::durable;

/// The objects read, each with the file that it came from.
struct Manifests(Vec<(String, Value)>);

/// Nothing is written unless every pool renders.
pub fn run(request: &Bootstrap) -> Result<()> {
    let manifests = Manifests::read(&request.manifests)?;
    let (pools, mut controller_config) = (
        manifests.all::<Pool>(Pool::KIND)?,
        manifests.all::<FullControllerConfig>(FullControllerConfig::KIND)?,
    );
    let (Some((controller_config, settings_manifest)), false) =
        (controller_config.pop(), pools.is_empty())
    else {
        let directory = request.manifests.display();
        return Err(Error::new(format!(
            "{directory} must hold a ControllerConfig and a MachineConfigPool"
        )));
    };
    let sources = with_generated(
        request,
        &manifests,
        &controller_config,
        &Vec::from_iter(pools.iter().map(|it| &it.0)),
    )?;

    let mut results =
        vec![("controller-config", ControllerConfig::NAME.into(), settings_manifest.clone())];
    results.extend(
        manifests
            .of_kind("APIServer")
            .last()
            .map(|(_, it)| ("api-server", "api-server".into(), it.clone())),
    );
    let mut rendered_pools = Vec::new();
    for (pool, manifest) in &pools {
        let (name, sources) = (&pool.metadata.name, render::sources_of(pool, &sources));
        let rendered =
            render::merge(pool, &sources, &controller_config, |_| false).map_err(render::explain);
        let rendered = rendered.context(|| format!("rendering for pool {name}"))?;
        crate::cli::program::log_problems(&rendered.warnings);
        let annotations = render::annotations(&rendered, &controller_config, None);
        let config = rendered.config;
        let object = render::object(&config, pool, &annotations)?;
        let mut manifest = (*manifest).clone();
        for side in ["spec", "status"] {
            manifest[side]["configuration"] = json!(render::configuration(&config.name, &sources));
        }
        results.push(("machine-configs", config.name, object));
        rendered_pools.push(("machine-pools", name.clone(), manifest));
    }
    // Write the configs first, so that a running server never sees a pool without its config.
    for (directory, name, object) in results.into_iter().chain(rendered_pools) {
        let (directory, name) = (request.destination.join(directory), format!("{name}.yaml"));
        fs::create_dir_all(&directory)
            .and_then(|()| {
                durable::replace(
                    &File::open(&directory)?,
                    &name,
                    format!("{object:#}\n").as_bytes(),
                )
            })
            .context(|| format!("writing {}", directory.join(&name).display()))?;
        log::info!("wrote {}", directory.join(&name).display());
    }
    Ok(())
}

fn with_generated(
    request: &Bootstrap,
    manifests: &Manifests,
    controller_config: &FullControllerConfig,
    pools: &[&Pool],
) -> Result<Vec<Source>> {
    let mut sources =
        Vec::from_iter(manifests.all::<Source>("MachineConfig")?.into_iter().map(|it| it.0));
    let add = |sources: &mut Vec<Source>, configs: Vec<Generated>| -> Result<()> {
        for config in configs {
            sources.retain(|source| source.name() != config.name);
            sources.push(typed(&config.object())?);
        }
        Ok(())
    };
    let pull_secret = match &request.pull_secret {
        Some(path) => Some(pull_secret(path).context(|| path.display())?),
        None if controller_config.spec.pull_secret.name.is_empty() => None,
        None => {
            return Err(Error::Usage(
                "the ControllerConfig names a pull secret, so pass --pull-secret".into(),
            ));
        }
    };
    let has_arbiter = pools.iter().any(|pool| pool.metadata.name == ARBITER);
    let inputs = cluster_inputs::generate(
        controller_config,
        pull_secret.as_ref(),
        has_arbiter,
        &Vec::from_iter(&sources),
    )?;
    add(&mut sources, inputs)?;
    for component in &COMPONENT_KINDS {
        let (tunings, mut configs) =
            (manifests.all::<ComponentConfig>(component.kind)?, Vec::new());
        for outcome in component.outcomes(
            tunings.iter().map(|it| &it.0).collect(),
            pools,
            &Vec::from_iter(&sources),
        ) {
            let name = &outcome.tuning.metadata.name;
            configs
                .extend(outcome.wanted.context(|| format!("{} {name}", component.kind))?.configs);
        }
        add(&mut sources, configs)?;
    }
    Ok(sources)
}

fn pull_secret(path: &Path) -> Result<Value> {
    typed::<Secret>(&document::to_json(read_file(path)?).map_err(Error::new)?)?.docker_config()
}

impl Manifests {
    fn read(directory: &Path) -> Result<Self> {
        let list = || fs::read_dir(directory)?.map(|entry| Ok(entry?.path())).collect();
        let paths: std::io::Result<Vec<_>> = list();
        let mut paths = paths.context(|| format!("listing {}", directory.display()))?;
        paths.sort();
        let mut manifests = Vec::new();
        for path in paths.iter().filter(|path| path.is_file()) {
            let label = path.display().to_string();
            let documents =
                read_file(path).and_then(|bytes| document::all_to_json(bytes).map_err(Error::new));
            for document in documents.context(|| &label)? {
                let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"));
                let items = document["items"].as_array().filter(|_| is_list).cloned();
                manifests.extend(
                    items.unwrap_or(vec![document]).into_iter().map(|item| (label.clone(), item)),
                );
            }
        }
        Ok(Self(manifests))
    }

    fn of_kind(&self, kind: &str) -> impl Iterator<Item = &(String, Value)> {
        self.0.iter().filter(move |(_, manifest)| manifest["kind"] == kind)
    }

    fn all<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<(T, &Value)>> {
        let mut names = std::collections::BTreeSet::new();
        let read = self.of_kind(kind).map(|(label, manifest)| {
            let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
            let is_shaped = ["spec", "status"]
                .iter()
                .all(|key| manifest[key].is_object() || manifest[key].is_null());
            let object = match () {
                _ if !is_object_name(name) => Err(Error::new("no object can have that name")),
                _ if !names.insert(name) => {
                    Err(Error::new("an earlier manifest has that name too"))
                }
                _ if !is_shaped => Err(Error::new("spec and status must be mappings")),
                _ => typed(manifest),
            };
            Ok((object.context(|| format!("{label}: {kind} {name:?}"))?, manifest))
        });
        read.collect()
    }
}
