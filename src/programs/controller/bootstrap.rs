//! Rendering from a directory of manifests, before there is a cluster.

use std::fs::{self, File};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::args::Bootstrap;
use crate::api::objects::{ControllerConfig, Secret, typed};
use crate::api::pool::{Pool, WORKER};
use crate::base::error::{Context, Error, Result};
use crate::cli::files::read_file;
use crate::config::document;
use crate::kube::is_object_name;
use crate::plan::KUBELET;
use crate::render;
use crate::render::generated::cluster_wide::ClusterWide;
use crate::render::generated::tunings::COMPONENT_KINDS;
use crate::render::objects::{ComponentConfig, FullControllerConfig, Source};
use crate::render::os_images::OsImages;
use crate::render::settings::{Kind, Settings};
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
    let (settings, all_pools) =
        (manifests.settings()?, Vec::from_iter(pools.iter().map(|it| &it.0)));
    let sources = with_generated(request, &manifests, &controller_config, &settings, &all_pools)?;
    let worker = all_pools.iter().copied().find(|pool| pool.metadata.name == WORKER);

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
        let rendering = || format!("rendering for pool {name}");
        let images =
            OsImages::of(pool, worker, &controller_config, &settings).context(rendering)?;
        let rendered = render::merge(pool, &sources, &images, |_| false).map_err(render::explain);
        let rendered = rendered.context(rendering)?;
        let units = &rendered.config.ignition.systemd.units;
        if controller_config.is_openshift() && units.iter().all(|unit| unit.name != KUBELET) {
            let why = "no MachineConfig has kubelet.service, and OpenShift's node templates are not rendered";
            return Err(format!("{why}; install with the Go controller, and take over afterwards"))
                .context(rendering);
        }
        crate::cli::program::log_problems(&rendered.warnings);
        let annotations = render::annotations(&rendered, &controller_config, &images, None);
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
    settings: &Settings,
    pools: &[&Pool],
) -> Result<Vec<Source>> {
    let pull_secret = match &request.pull_secret {
        Some(path) => Some(pull_secret(path).context(|| path.display())?),
        None if controller_config.spec.pull_secret.name.is_empty() => None,
        None => {
            return Err(Error::Usage(
                "the ControllerConfig names a pull secret, so pass --pull-secret".into(),
            ));
        }
    };
    let [kubelet, runtime] =
        COMPONENT_KINDS.map(|it| manifests.objects::<ComponentConfig>(it.kind));
    let tunings = [kubelet?, runtime?];
    let (pull_secret, tunings) = (pull_secret.as_ref(), tunings.each_ref().map(Vec::from_iter));
    ClusterWide { controller_config, pull_secret, settings, pools, tunings }
        .settle(manifests.objects("MachineConfig")?)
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

    fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::default();
        for kind in Kind::ALL {
            let objects = self.objects(kind.name())?;
            // Mirror sets are rendered even if there is no Image.
            if !objects.is_empty() || kind == Kind::Image {
                settings.fill(kind, objects);
            }
        }
        Ok(settings)
    }

    fn objects<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<T>> {
        Ok(self.all(kind)?.into_iter().map(|it| it.0).collect())
    }

    fn all<T: DeserializeOwned>(&self, kind: &str) -> Result<Vec<(T, &Value)>> {
        let mut names = std::collections::BTreeSet::new();
        let read = self.of_kind(kind).map(|(label, manifest)| {
            let name = manifest["metadata"]["name"].as_str().unwrap_or_default();
            let is_shaped = ["spec", "status"]
                .iter()
                .all(|key| manifest[key].is_object() || manifest[key].is_null());
            let object = match () {
                _ if !is_object_name(name) => {
                    Err(Error::new("that is not a valid name for an object"))
                }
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
