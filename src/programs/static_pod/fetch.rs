//! Fetching and checking all that a revision is made of.

use std::collections::BTreeMap;

use base64::prelude::*;
use serde::Deserialize;

use super::api::Api;
use super::args::{Install, ObjectRequest};
use super::deadline::Deadline;
use super::layout::Kind;
use super::manifest::{self, Mutation};
use super::revision_files::{Directory, RevisionFiles};
use crate::base::error::{Context, Error, Result};
use crate::kube::{ApiResult, Resource, null_as_default};
use crate::sys::sync;

const MAX_AT_ONCE: usize = 16;

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Object {
    #[serde(deserialize_with = "null_as_default")]
    data: BTreeMap<String, Option<String>>,
    #[serde(deserialize_with = "null_as_default")]
    binary_data: BTreeMap<String, Option<String>>,
}

type Responses = BTreeMap<(Kind, String), ApiResult<Option<Object>>>;

/// Fetches the revision's files. An error lists every problem, not just the first.
pub fn files(
    request: &Install,
    mutations: &[Box<Mutation>],
    api: &Api,
    deadline: &Deadline,
) -> Result<RevisionFiles> {
    let Install { layout, revision, objects, .. } = request;
    let holder = layout.name_of(*revision);
    let kubelet = kubelet_version(request, api, deadline)?;
    let answers = fetch_all(request, &holder, api, deadline)?;
    let files_of = |kind, name: &str| -> Result<Option<_>> {
        let about = || format!("{}/{name}", kind_name(kind));
        let object = answers[&(kind, name.to_owned())]
            .as_ref()
            .map_err(ToString::to_string)
            .context(about)?;
        object.as_ref().map(|object| object.files(kind, request).context(about)).transpose()
    };
    let absent = |kind, name: &str| Error::new(format!("there is no {}/{name}", kind_name(kind)));

    let (mut directories, mut problems) = (Vec::new(), Vec::new());
    for ObjectRequest { kind, name, is_optional, base, directory } in objects.iter().cloned() {
        match files_of(kind, &name) {
            Ok(Some(files)) => directories.push(Directory { base, kind, name: directory, files }),
            Ok(None) if is_optional => log::info!("{}, which is optional", absent(kind, &name)),
            Ok(None) => problems.push(absent(kind, &name).to_string()),
            Err(error) => problems.push(error.to_string()),
        }
    }
    let pods = files_of(Kind::ConfigMap, &holder)
        .and_then(|files| files.ok_or_else(|| absent(Kind::ConfigMap, &holder)))
        .and_then(|files| {
            manifest::pods_in(files, layout).context(|| format!("configmap/{holder}"))
        });
    let pods = pods.map_err(|error| error.to_string()).unwrap_or_else(|problem| {
        problems.extend((!problems.contains(&problem)).then_some(problem));
        Vec::new()
    });
    if !problems.is_empty() {
        return Err(Error::new(problems.join("; ")));
    }

    let manifests = pods.into_iter().map(|pod| pod.finish(kubelet.as_ref(), mutations));
    Ok(RevisionFiles {
        bases: [layout.revision_dir(*revision)]
            .into_iter()
            .chain(request.cert_dir.clone())
            .collect(),
        directories,
        manifests: manifests.collect::<Result<_>>()?,
        manifest_dirs: [layout.revision_dir(*revision), layout.manifest_dir.clone()],
    })
}

fn kind_name(kind: Kind) -> &'static str {
    kind.plural().trim_end_matches('s')
}

fn fetch_all(request: &Install, holder: &str, api: &Api, deadline: &Deadline) -> Result<Responses> {
    let listed = request.objects.iter().map(|wanted| (wanted.kind, wanted.name.clone()));
    let names =
        std::collections::BTreeSet::from_iter(listed.chain([(Kind::ConfigMap, holder.into())]));
    let (api, namespace) = (api.clone(), request.namespace.clone());
    deadline.await_work("fetching the revision", move || {
        let names = Vec::from_iter(names);
        let answers = sync::map(&names, MAX_AT_ONCE, |(kind, name)| {
            let resource = match kind {
                Kind::Secret => Resource::SECRETS,
                Kind::ConfigMap => Resource::CONFIG_MAPS,
            };
            api.retry(|client| client.get(&resource.within(&namespace).named(name)))
        });
        names.into_iter().zip(answers).collect()
    })
}

impl Object {
    fn files(&self, kind: Kind, request: &Install) -> Result<BTreeMap<String, Vec<u8>>> {
        let mut files = BTreeMap::new();
        for (is_binary, entries) in [(false, &self.data), (true, &self.binary_data)] {
            for (key, value) in entries {
                if matches!(key.as_str(), "" | "." | "..") || key.contains(['/', '\0']) {
                    return Err(Error::new(format!("the key {key:?} is not the name of a file")));
                }
                let value = value.as_deref().unwrap_or_default();
                let bytes = match is_binary || kind == Kind::Secret {
                    // The decoder's own message quotes a byte.
                    true => BASE64_STANDARD.decode(value).or(Err("not base64")).context(|| key)?,
                    false => value.into(),
                };
                files.insert(
                    key.clone(),
                    if is_binary { bytes } else { substitute(&bytes, request) },
                );
            }
        }
        Ok(files)
    }
}

fn substitute(bytes: &[u8], Install { revision, node, .. }: &Install) -> Vec<u8> {
    let mut result = Vec::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        let text = chunk.valid().replace("REVISION", &revision.to_string());
        let text = text.replace("NODE_NAME", node);
        result.extend(text.replace("NODE_ENVVAR_NAME", &node.replace(['-', '.'], "_")).bytes());
        result.extend(chunk.invalid());
    }
    result
}

fn kubelet_version(
    request: &Install,
    api: &Api,
    deadline: &Deadline,
) -> Result<Option<semver::Version>> {
    #[derive(Deserialize)]
    struct Node {
        status: Status,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Status {
        node_info: Info,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Info {
        kubelet_version: String,
    }
    let api = api.sparing();
    let path = Resource::NODES.named(&request.node);
    let version = deadline.await_work("reading the Node", move || {
        let node: Option<Node> = api.retry(|client| client.get(&path)).context(|| &path)?;
        let version = node.ok_or("not found").context(|| &path)?.status.node_info.kubelet_version;
        version.strip_prefix('v').unwrap_or(&version).parse().context(|| format!("{version:?}"))
    })?;
    let warn = |error: &Error| log::warn!("taking the kubelet to be 1.23 or later: {error}");
    Ok(version.inspect_err(warn).ok())
}
