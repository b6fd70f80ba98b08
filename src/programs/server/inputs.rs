//! All that a pool's reply is made from, and how it is made.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use base64::prelude::*;
use serde::Serialize;
use serde_json::{Value, json};

use crate::api::node::{State, annotation};
use crate::api::objects::ControllerSpec;
use crate::base::error::{Context, Error, Problem, Result, Source};
use crate::base::paths;
use crate::config::ignition::{self, File, Storage, Version};
use crate::config::{Mode, document, escaped_data_url, read_for_provisioning};

/// A rendered MachineConfig, as it came.
#[derive(PartialEq, Eq)]
pub struct Rendered {
    pub name: String,
    pub text: Vec<u8>,
}

#[derive(PartialEq)]
pub struct RenderInputs {
    pub config: Arc<Rendered>,
    pub authorities: Authorities,
    pub kubeconfig: Arc<Vec<u8>>,
    /// By registry.
    pub registry_authorities: Vec<(String, Arc<Vec<u8>>)>,
    /// The OS image that the cluster has built from the config, if any.
    pub image: Option<String>,
    pub is_bootstrap: bool,
}

/// The kubelet's and the cloud provider's CA bundles, in base64.
#[derive(Clone, PartialEq)]
pub struct Authorities([Option<String>; 2]);

impl From<&ControllerSpec> for Authorities {
    fn from(spec: &ControllerSpec) -> Self {
        Self([spec.kubelet_ca.clone(), spec.cloud_ca.clone()])
    }
}

impl RenderInputs {
    /// Builds the Ignition config. An error names fields, but never their values.
    pub fn build(&self, version: Version) -> Result<Vec<u8>> {
        let Rendered { name, text } = &*self.config;
        let reading = || format!("reading the MachineConfig {name}");
        let config = read_for_provisioning(name, text.clone()).context(reading)?;
        let mut object = document::to_json(text.clone()).context(reading)?;
        let (mut ignition, mut arguments) = (config.ignition, config.os.kernel_arguments);

        let spec = object
            .get_mut("spec")
            .and_then(Value::as_object_mut)
            .ok_or("it has no spec")
            .context(reading)?;
        if version < Version::V3_3 && !ignition.kernel_arguments.should_exist.is_empty() {
            // Ignition before 3.3 cannot set kernel arguments, so leave them to first boot.
            arguments.append(&mut ignition.kernel_arguments.should_exist);
            spec.insert("kernelArguments".into(), arguments.into());
        }
        if let Some(image) = &self.image {
            spec.insert("osImageURL".into(), image.as_str().into());
        }
        self.add_authorities(&mut ignition)?;
        for (path, mode, bytes) in self.appended_files(object, version)? {
            check_room(&ignition.storage, &path)?;
            ignition.storage.files.push(new_file(path, mode, &bytes));
        }
        ignition.into_version(version)
    }

    /// Adds the current CA bundles, replacing any copies from when the config was rendered.
    fn add_authorities(&self, config: &mut ignition::Config) -> Result<()> {
        for (path, data) in
            [paths::KUBELET_CA, paths::CLOUD_CA].into_iter().zip(&self.authorities.0)
        {
            let Some(data) = data else { continue };
            let bytes = BASE64_STANDARD
                .decode(data)
                .context(|| format!("the ControllerConfig's data for {path}"))?;
            if bytes.trim_ascii().is_empty() {
                continue;
            }
            let file = new_file(path.into(), Mode::FILE, &bytes);
            match config.storage.files.iter_mut().find(|listed| listed.path == path) {
                Some(listed) => listed.contents = file.contents,
                None => {
                    check_room(&config.storage, path)?;
                    config.storage.files.push(file)
                }
            }
        }
        Ok(())
    }

    fn appended_files(
        &self,
        mut object: Value,
        version: Version,
    ) -> Result<Vec<(String, Mode, Vec<u8>)>> {
        let built = object["metadata"]["annotations"][annotation::PRE_BUILT_IMAGE].as_str();
        let image = built.filter(|image| !image.is_empty()).or(self.image.as_deref());
        let mut annotations = BTreeMap::from([(annotation::STATE, State::Done.name())]);
        let configs = [
            annotation::CURRENT_CONFIG,
            annotation::DESIRED_CONFIG,
            annotation::FIRST_PIVOT_CONFIG,
        ];
        annotations.extend(configs.map(|key| (key, self.config.name.as_str())));
        if let Some(image) = image {
            annotations.extend(
                [annotation::CURRENT_IMAGE, annotation::DESIRED_IMAGE].map(|key| (key, image)),
            );
        }
        let mut files = vec![
            (paths::INITIAL_ANNOTATIONS.into(), Mode::FILE, compact(&annotations)?),
            (paths::BOOTSTRAP_KUBECONFIG.into(), Mode::PRIVATE_FILE, self.kubeconfig.to_vec()),
            (paths::SERVED_CONFIG.into(), Mode::PRIVATE_FILE, indented(&object)?),
        ];
        for (registry, bytes) in &self.registry_authorities {
            files.push((
                format!("{}/{registry}/ca.crt", paths::REGISTRY_CAS),
                Mode::FILE,
                bytes.to_vec(),
            ));
        }
        let version = if self.is_bootstrap { Version::V3_5 } else { version };
        object["spec"]["config"] = json!({"ignition": {"version": version.to_string()}});
        files.push((paths::ENCAPSULATED_CONFIG.into(), Mode::PRIVATE_FILE, compact(&object)?));
        Ok(files)
    }
}

/// Fails if the config conflicts with a file that we add, as Ignition would reject the result.
fn check_room(storage: &Storage, ours: &str) -> Result<()> {
    let files = storage.files.iter().map(|file| ("files", &file.path));
    let links = storage.links.iter().map(|link| ("links", &link.path));
    let directories = storage.directories.iter().map(|directory| ("directories", &directory.path));
    let clash = files.chain(links).chain(directories).find(|(list, theirs)| {
        Path::new(theirs).starts_with(ours)
            || (*list != "directories" && Path::new(ours).starts_with(theirs))
    });
    let Some((list, theirs)) = clash else { return Ok(()) };
    let (place, why) = (format!("storage.{list}[{theirs}]"), format!("the server writes {ours}"));
    Err(Error::Refused(vec![Problem::error(&Source::default(), place, why)]))
}

fn new_file(path: String, mode: Mode, bytes: &[u8]) -> File {
    File::inline(&path, mode, &escaped_data_url(bytes))
}

fn compact(value: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(value).context(|| "encoding")
}

fn indented(value: &Value) -> Result<Vec<u8>> {
    let formatter = serde_json::ser::PrettyFormatter::with_indent(b"    ");
    let mut serializer = serde_json::Serializer::with_formatter(Vec::new(), formatter);
    value.serialize(&mut serializer).context(|| "encoding")?;
    Ok(serializer.into_inner())
}
