//! Turns the pod's ConfigMap keys into static pod manifests. Errors never quote a manifest.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::layout::Layout;
use super::shape;
use crate::base::error::{Context, Error, Result};
use crate::config::document;

pub type Mutation = dyn Fn(&mut Map<String, Value>) -> Result<(), Box<dyn std::error::Error>>;

const MAIN_KEY: &str = "pod.yaml";
/// Earlier kubelets notice that a manifest was written again only by its UID.
const FIRST_TO_NEED_NO_UID: semver::Version = semver::Version::new(1, 23, 0);

/// A Pod, kept as JSON so that fields which we do not know reach the kubelet.
pub struct Pod {
    file_name: String,
    object: Map<String, Value>,
}

pub struct Manifest {
    pub file_name: String,
    pub bytes: Vec<u8>,
}

/// The main pod comes last, so that a startup monitor is there before it.
pub fn pods_in(mut files: BTreeMap<String, Vec<u8>>, layout: &Layout) -> Result<Vec<Pod>> {
    let main = files.remove(MAIN_KEY).ok_or_else(|| Error::new(format!("it has no {MAIN_KEY}")))?;
    files.retain(|key, _| key.ends_with("-pod.yaml"));
    let main_name = layout.manifest_name();
    if files.contains_key(&main_name) {
        return Err(Error::new(format!("both {main_name} and {MAIN_KEY} would have that name")));
    }
    let others = files.into_iter().map(|(key, bytes)| (key.clone(), key, bytes));
    let pods = others.chain([(MAIN_KEY.into(), main_name, main)]).map(|(key, file_name, bytes)| {
        Ok(Pod { file_name, object: parse(bytes).context(|| key)? })
    });
    pods.collect()
}

fn parse(bytes: Vec<u8>) -> Result<Map<String, Value>, String> {
    let pod = document::to_json(bytes)?;
    shape::check(&pod)?;
    serde_json::from_value(pod).or(Err("it is not a mapping".into()))
}

impl Pod {
    pub fn finish(
        self,
        kubelet: Option<&semver::Version>,
        mutations: &[Box<Mutation>],
    ) -> Result<Manifest> {
        let Self { file_name, mut object } = self;
        if kubelet.is_some_and(|version| *version < FIRST_TO_NEED_NO_UID) {
            let uid = std::fs::read_to_string("/proc/sys/kernel/random/uuid");
            object.entry("metadata").or_insert(Value::Null)["uid"] =
                uid.context(|| "making a UID")?.trim().into();
        } else if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.remove("uid");
        }
        for mutation in mutations {
            mutation(&mut object)
                .map_err(|error| error.to_string())
                .context(|| format!("changing {file_name}"))?;
        }
        let pod = Value::Object(object);
        shape::check(&pod).context(|| format!("after changing {file_name}"))?;
        Ok(Manifest { file_name, bytes: format!("{pod}\n").into() })
    }
}
