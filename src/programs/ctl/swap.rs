//! `mcdctl swap-daemon`: runs our daemon in the pods of OpenShift's DaemonSet, or ends that.
//!
//! An admission policy changes each pod as it is created. The DaemonSet stays the Go operator's, so
//! nothing has to be scaled down, and nodes that join later get our daemon too.

use std::thread;
use std::time::{Duration, Instant};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::args::Args;
use super::connection;
use super::page::{Page, Style, count, print_json, some_of, span};
use crate::api::node::{Node, State};
use crate::api::objects::Bare;
use crate::api::policy::DAEMON_FEATURES;
use crate::base::error::{Context, Error, Result};
use crate::cli::program::Exit;
use crate::config::document;
use crate::kube::{Client, MCO_NAMESPACE, Meta, Resource};
use crate::sys::progress::WaitLog;

const MANIFEST: &str = include_str!("../../../packaging/operands/daemon-swap.yaml");
const DAEMON: &str = "machine-config-daemon";
/// On the DaemonSet's pod template, so that it replaces its pods when the image changes.
const SWAPPED: &str = "machine-config/swapped-image";
const API: &str = "admissionregistration.k8s.io";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60 * 60);
const POLL: Duration = Duration::from_millis(500);
/// How long an API server may take to load a policy.
const POLICY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Default, Deserialize)]
#[serde(default)]
struct DaemonSet {
    metadata: Meta,
    spec: DaemonSetSpec,
    status: Counts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DaemonSetSpec {
    template: Pod,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Counts {
    observed_generation: i64,
    desired_number_scheduled: usize,
    updated_number_scheduled: usize,
    number_unavailable: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Pod {
    metadata: Meta,
    spec: PodSpec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodSpec {
    containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    image: String,
    args: Vec<String>,
}

impl Pod {
    fn image(&self) -> &str {
        self.spec.containers.first().map_or("", |it| &it.image)
    }

    /// The policy goes by the same flag.
    fn is_gos(&self) -> bool {
        let mut args = self.spec.containers.iter().take(1).flat_map(|it| &it.args);
        args.any(|it| it.starts_with("--payload-version"))
    }
}

struct Swap<'a> {
    client: Client,
    /// None to undo it.
    image: Option<&'a str>,
}

pub fn swap_daemon(args: &Args) -> Result<Exit> {
    #[derive(Serialize)]
    struct Report<'a> {
        swapped: bool,
        image: &'a str,
    }
    let image = args.names.first().map(String::as_str);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/:@._-[]".contains(c);
    if let Some(image) = image.filter(|it| it.is_empty() || !it.chars().all(is_plain)) {
        return Err(Error::Usage(format!("{image:?} is not the name of an image")));
    }
    let swap = Swap { client: connection::client(args)?, image };
    let set = swap.daemon_set()?;
    swap.check(args.force)?;
    swap.write_policies()?;
    swap.await_policy()?;
    let image = image.unwrap_or(set.spec.template.image());
    let message = if set.spec.template.is_gos() {
        let nodes = swap.roll_out(args.timeout.unwrap_or(DEFAULT_TIMEOUT))?;
        format!("The daemon of {} runs {image}.", count(nodes, "node"))
    } else {
        let later = swap.image.unwrap_or("its own image");
        format!(
            "The DaemonSet is not the Go operator's. If the Go operator comes back, its daemon runs {later}."
        )
    };
    if args.json {
        print_json(&Report { swapped: swap.image.is_some(), image })?;
    } else {
        let mut page = Page::new();
        page.line(Style::Plain, message);
        page.print()?;
    }
    Ok(Exit::Success)
}

fn daemon_set_path() -> String {
    Resource::DAEMON_SETS.within(MCO_NAMESPACE).named(DAEMON)
}

impl Swap<'_> {
    fn daemon_set(&self) -> Result<DaemonSet> {
        let found = self.client.get(&daemon_set_path()).context(|| "reading the DaemonSet")?;
        found.ok_or_else(|| Error::new(format!("there is no DaemonSet {MCO_NAMESPACE}/{DAEMON}")))
    }

    fn check(&self, is_forced: bool) -> Result<()> {
        for (feature, kind, resource) in DAEMON_FEATURES.iter().filter(|_| self.image.is_some()) {
            let users = match self.client.list::<Bare>(&resource.everything()) {
                Err(error) if error.is_not_found() => Vec::new(),
                listed => listed.context(|| format!("looking for a {kind}"))?,
            };
            if let Some(Bare { metadata: Meta { name, .. } }) = users.first() {
                return Err(Error::new(format!(
                    "{feature} are not supported, and there is the {kind} {name}; nothing was changed"
                )));
            }
        }
        let nodes: Vec<Node> =
            self.client.list(&Resource::NODES.everything()).context(|| "listing the nodes")?;
        let working = nodes.into_iter().filter(|node| node.state() == State::Working);
        match Vec::from_iter(working.map(|node| node.metadata.name)) {
            names if names.is_empty() || is_forced => Ok(()),
            names => Err(Error::new(format!(
                "an update is under way on {}; wait for it, or pass --force",
                some_of(&names)
            ))),
        }
    }

    fn write_policies(&self) -> Result<()> {
        let version = self.api_version()?;
        let manifest =
            MANIFEST.replace("$VERSION", version).replace("$IMAGE", self.image.unwrap_or_default());
        for object in document::all_to_json(manifest.into()).map_err(Error::new)? {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let [api, kind, name] =
                [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]].map(text);
            let plural = (kind.to_lowercase() + "s").replace("policys", "policies");
            let path = format!("/apis/{api}/{plural}/{name}");
            let written = match self.image {
                Some(_) => {
                    self.client.apply(&path, super::PROGRAM, true, &object).map(|IgnoredAny| ())
                }
                None => self.client.get(&path).and_then(|found| {
                    found.map_or(Ok(()), |it: Bare| self.client.delete(&path, &it.metadata.uid))
                }),
            };
            written.context(|| format!("changing the {kind} {name}"))?;
        }
        Ok(())
    }

    fn api_version(&self) -> Result<&'static str> {
        for version in ["v1", "v1beta1"] {
            let path = format!("/apis/{API}/{version}/mutatingadmissionpolicies?limit=1");
            if self.client.get_raw(&path).context(|| "looking for admission policies")?.is_some() {
                return Ok(version);
            }
        }
        Err(Error::new(
            "this cluster has no MutatingAdmissionPolicies, which are on by default from Kubernetes 1.36; nothing was changed",
        ))
    }

    /// Until a pod that is only tried out comes back with the right image.
    fn await_policy(&self) -> Result<()> {
        const UNCHANGED: &str = "unchanged";
        let container = json!({"name": DAEMON, "image": UNCHANGED, "args": ["--payload-version="]});
        let metadata = json!({"generateName": "swap-", "labels": {"k8s-app": DAEMON}});
        let pod = json!({"metadata": metadata, "spec": {"serviceAccountName": DAEMON, "containers": [container]}});
        let path = format!("{}?dryRun=All", Resource::PODS.within(MCO_NAMESPACE).all());
        let began = Instant::now();
        loop {
            let why = match self.client.post::<Pod>(&path, &pod) {
                Ok(pod) if pod.image() == self.image.unwrap_or(UNCHANGED) => return Ok(()),
                Ok(pod) => format!("a new pod would get the image {}", pod.image()),
                Err(error) => error.to_string(),
            };
            if began.elapsed() > POLICY_TIMEOUT {
                return Err(Error::new(format!("the change of policy has had no effect: {why}")));
            }
            thread::sleep(POLL);
        }
    }

    /// The DaemonSet stops after its first few pods if those do not become ready. Returns how many
    /// pods it has.
    fn roll_out(&self, timeout: Duration) -> Result<usize> {
        let patch =
            json!({"spec": {"template": {"metadata": {"annotations": {SWAPPED: self.image}}}}});
        self.client
            .patch::<IgnoredAny>(&daemon_set_path(), &patch)
            .context(|| "restarting the DaemonSet")?;
        let mut progress = WaitLog::new(timeout);
        loop {
            let awaited = match self.look() {
                Ok(Ok(pods)) => return Ok(pods),
                Ok(Err(awaited)) => awaited,
                Err(error) => error.to_string(),
            };
            if progress.is_overdue() {
                let remedy = if self.image.is_some() {
                    "; to go back, run `mcdctl swap-daemon --undo`"
                } else {
                    ""
                };
                return Err(Error::new(format!(
                    "after {}, {awaited}; the DaemonSet goes on trying{remedy}",
                    span(timeout.as_secs())
                )));
            }
            progress.note(&format!("the DaemonSet ({awaited})"));
            thread::sleep(POLL);
        }
    }

    /// The number of pods, or what is awaited.
    fn look(&self) -> Result<Result<usize, String>> {
        let DaemonSet { metadata, spec, status } = self.daemon_set()?;
        let (all, updated) = (status.desired_number_scheduled, status.updated_number_scheduled);
        let unavailable = status.number_unavailable;
        if status.observed_generation < metadata.generation || updated != all || unavailable > 0 {
            return Ok(Err(format!(
                "{updated} of {all} pods are replaced, and {unavailable} not ready"
            )));
        }
        // One of several API servers may have been late to load the policy.
        let pods = Resource::PODS.within(MCO_NAMESPACE);
        let listed: Vec<Pod> = self
            .client
            .list(&pods.labelled(&format!("k8s-app={DAEMON}")))
            .context(|| "listing the pods")?;
        let wanted = self.image.unwrap_or(spec.template.image());
        let Some(Pod { metadata, .. }) = listed.iter().find(|pod| pod.image() != wanted) else {
            return Ok(Ok(all));
        };
        self.client
            .delete(&pods.named(&metadata.name), &metadata.uid)
            .context(|| "replacing a pod")?;
        Ok(Err(format!("the pod {} has yet to be replaced", metadata.name)))
    }
}
