//! Lays manifests over what we know of a cluster, as `kubectl apply -f` would. Nothing is sent.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

use super::watch::Cluster;
use crate::api::objects::typed;
use crate::api::policy::MachineConfiguration;
use crate::api::pool::{BUILT_IN, Pool};
use crate::base::error::{Context, Error, Result};
use crate::cli::files::read_file;
use crate::cli::inputs::Reader;
use crate::config::{self, Inputs, Rendered, document};
use crate::kube::{MCO_API, is_object_name};
use crate::render::objects::Source;
use crate::render::settings::Kind;

/// Those that kubectl reads in a directory.
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub struct Manifest {
    file: String,
    kind: String,
    name: String,
    object: Value,
}

/// Each location is a file, a directory, or `-` for standard input. A file may hold Butane.
pub fn read(locations: &[OsString], reader: Reader<'_>) -> Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for location in locations.iter().map(Path::new) {
        let before = manifests.len();
        for path in files_at(location).context(|| location.display())? {
            manifests.extend(read_manifests(&path, reader).context(|| path.display())?);
        }
        if manifests.len() == before {
            return Err(Error::new(format!("{} holds no manifest", location.display())));
        }
    }
    Ok(manifests)
}

fn files_at(location: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !location.is_dir() {
        return Ok(vec![location.into()]);
    }
    let mut files = Vec::new();
    for entry in location.read_dir()? {
        let path = entry?.path();
        if path.is_dir() {
            log::warn!("{}: passed over, as directories are not searched", path.display());
        } else if path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("kustomization")) {
            return Err(std::io::Error::other(
                "it is a kustomization; use `kubectl kustomize DIR | mcdctl plan --cluster -`",
            ));
        } else if path.extension().is_some_and(|it| EXTENSIONS.iter().any(|known| it == *known)) {
            files.push(path);
        }
    }
    files.sort();
    Ok(files)
}

fn read_manifests(path: &Path, reader: Reader<'_>) -> Result<Vec<Manifest>> {
    let file = Some(path).filter(|path| *path != Path::new("-"));
    let mut bytes = read_file(file.unwrap_or(Path::new("/dev/stdin")))?;
    if config::local_paths(&bytes).is_some() {
        bytes = translate_butane(&path.display().to_string(), bytes, file, reader)?;
    }
    let mut objects = Vec::new();
    for mut document in document::all_to_json(bytes).map_err(Error::new)? {
        match document.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => objects.extend(items),
            _ if document.is_null() => {}
            _ => objects.push(document),
        }
    }
    let identify = |object: Value| {
        let [Some(kind), Some(name)] =
            [&object["kind"], &object["metadata"]["name"]].map(|it| it.as_str().map(String::from))
        else {
            return Err(Error::new("a manifest needs a kind and a metadata.name"));
        };
        Ok(Manifest { file: path.display().to_string(), kind, name, object })
    };
    objects.into_iter().map(identify).collect()
}

/// The manifest that `mcdctl render` would make.
fn translate_butane(
    label: &str,
    bytes: Vec<u8>,
    file: Option<&Path>,
    reader: Reader<'_>,
) -> Result<Vec<u8>> {
    let mut inputs = reader.configure(Inputs::default());
    reader.add(&mut inputs, label, Ok(bytes), file);
    let Rendered { config, labels, .. } = inputs.render()?;
    serde_json::to_vec(&config.with_labels(&labels)).context(|| "encoding the config")
}

/// Returns the names of the MachineConfigs among them.
pub fn apply(manifests: &[Manifest], cluster: &mut Cluster) -> Result<BTreeSet<String>> {
    let mut seen = BTreeSet::new();
    for manifest in manifests {
        let Manifest { file, kind, name, .. } = manifest;
        if !seen.insert((kind, name)) {
            log::warn!("{file}: {kind} {name} replaces an earlier manifest of that name");
        }
        manifest.apply(cluster).context(|| format!("{file}: {kind} {name:?}"))?;
    }
    cluster.reindex();
    let configs = seen.into_iter().filter(|(kind, _)| *kind == "MachineConfig");
    Ok(configs.map(|(_, name)| name.clone()).collect())
}

impl Manifest {
    fn apply(&self, cluster: &mut Cluster) -> Result<()> {
        let (name, object) = (self.name.clone(), &self.object);
        match self.kind.as_str() {
            "MachineConfig" => {
                self.check()?;
                cluster.configs.objects.insert(name, Arc::new(typed::<Source>(object)?));
            }
            Pool::KIND => {
                self.check()?;
                let mut pool: Pool = typed(object)?;
                if let Some(old) = cluster.pools.objects.get(&name) {
                    pool = self.merged(old, pool);
                }
                cluster.pools.objects.insert(name, Arc::new(pool));
            }
            "MachineConfiguration" if name == MachineConfiguration::NAME => {
                let policy = typed(&serde_json::json!({"spec": object["spec"]}))?;
                cluster.policy.objects.insert(name, Arc::new(policy));
            }
            kind if ["KubeletConfig", "ContainerRuntimeConfig", "ControllerConfig"]
                .contains(&kind)
                || Kind::ALL.iter().any(|it| it.name() == kind) =>
            {
                return Err(Error::new("its effect cannot be previewed; leave it out"));
            }
            _ if object["apiVersion"] == MCO_API => {
                return Err(Error::new("that kind is not known; expected MachineConfig"));
            }
            kind => log::warn!("{}: passed over, as it is a {kind:.80}", self.file),
        }
        Ok(())
    }

    /// A field that the manifest leaves out keeps its value.
    fn merged(&self, old: &Pool, new: Pool) -> Pool {
        let mut pool = old.clone();
        let (live, given) = (&old.metadata, &new.metadata);
        pool.metadata.labels = live.labels.iter().chain(given.labels.iter()).collect();
        pool.metadata.annotations =
            live.annotations.iter().chain(given.annotations.iter()).collect();
        pool.spec.paused = self.object["spec"]["paused"].as_bool().unwrap_or(old.spec.paused);
        pool.spec.os_image_stream = new.spec.os_image_stream.or(pool.spec.os_image_stream);
        pool.spec.max_unavailable = new.spec.max_unavailable.or(pool.spec.max_unavailable);
        for (field, live, given) in [
            ("nodeSelector", &mut pool.spec.node_selector, new.spec.node_selector),
            (
                "machineConfigSelector",
                &mut pool.spec.machine_config_selector,
                new.spec.machine_config_selector,
            ),
        ] {
            if given.is_none() || given == *live {
                continue;
            }
            if old.metadata.labels.contains_key(BUILT_IN) {
                log::warn!(
                    "{}: the operator would put back the {field} of {}",
                    self.file,
                    self.name
                );
            } else {
                *live = given;
            }
        }
        pool
    }

    /// What the API server would refuse before the controller saw it.
    fn check(&self) -> Result<()> {
        if self.object["apiVersion"] != MCO_API {
            return Err(Error::new(format!("apiVersion must be {MCO_API}")));
        }
        if !is_object_name(&self.name) {
            return Err(Error::new("a name has only lower-case letters, digits, - and ."));
        }
        Ok(())
    }
}
