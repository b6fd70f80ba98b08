//! Takes the operands out of a cluster, and leaves the hosts' files as they are.
//!
//! Each pass looks at what is left, so a restart of the operator does no harm.

use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::json;

use super::PROGRAM;
use super::documents::DEPLOYMENTS;
use super::steps::Steps;
use super::waits::{USUAL_LIMIT, Wait};
use super::{manifests, openshift};
use crate::api::node::{Node, Patch, UPDATE_TAINT, annotation};
use crate::api::objects::Bare;
use crate::api::pool::Pool;
use crate::api::request::{self, Action, Request};
use crate::base::error::{Error, Result};
use crate::base::text::truncate_list;
use crate::kube::{MCO_NAMESPACE, Resource};

/// An annotation of the operator's Deployment. We advance its value as we go.
const UNINSTALL: &str = "machine-config/uninstall";
/// The daemons have all answered, so their annotations may go.
const CLEANING: &str = "cleaning";
const DONE: &str = "done";
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_LISTED: usize = 10;

impl Steps<'_> {
    pub fn is_to_uninstall(&mut self) -> Result<bool> {
        Ok(self.stage()?.is_some())
    }

    pub fn uninstall(&mut self) -> Result<()> {
        if openshift::is_served(self.objects)? {
            let why = "OpenShift needs these objects; put the Go operator back instead";
            return Err(Error::new(format!("{why}, or remove the annotation {UNINSTALL}")));
        }
        match self.stage()?.as_deref() {
            None | Some(DONE) => Ok(()),
            Some(CLEANING) => self.clean(),
            Some(_) => self.stop_daemons(),
        }
    }

    fn stage(&mut self) -> Result<Option<String>> {
        let own: Option<Bare> = self.objects.read(DEPLOYMENTS.within(MCO_NAMESPACE), PROGRAM)?;
        // Our pod outlives its Deployment for a moment, and must not install everything again.
        if self.options.pod.is_some() && own.is_none() {
            return Err(Error::new(format!("the Deployment {PROGRAM} has been deleted")));
        }
        Ok(own.and_then(|it| it.metadata.annotations.get(UNINSTALL).map(String::from)))
    }

    fn advance(&mut self, stage: &str) -> Result<()> {
        let deployments = DEPLOYMENTS.within(MCO_NAMESPACE);
        let patch = json!({"metadata": {"annotations": {UNINSTALL: stage}}});
        let patched = self.objects.client.patch::<IgnoredAny>(&deployments.named(PROGRAM), &patch);
        self.objects.check(patched, || format!("setting {UNINSTALL}"))?;
        self.objects.await_change(deployments, PROGRAM)?;
        self.uninstall()
    }

    /// The controller stays meanwhile, as an update that is under way may need it to finish.
    fn stop_daemons(&mut self) -> Result<()> {
        self.pause_pools()?;
        let mut awaited = Vec::new();
        for mut node in self.nodes()? {
            // No daemon has ever run there.
            if node.annotation(annotation::STATE).is_none() || request::is_uninstalled(&node) {
                continue;
            }
            let open = Request::read(&node).and_then(Result::ok);
            let open = open.filter(|it| it.action == Action::Uninstall);
            let response = open.as_ref().and_then(|it| it.response(&node));
            if open.is_none() || response.is_some() {
                let request = Request::new(Action::Uninstall);
                self.amend(&mut node, |_| request.patch().conditional())?;
            }
            let labels = &node.metadata.labels;
            let missing = self.options.node_selector.iter().find(|(k, v)| labels.get(k) != Some(v));
            let why = match (response, missing) {
                (Some(response), _) => response.message,
                (None, Some((key, value))) => format!("it has no daemon; label it {key}={value}"),
                (None, None) => "its daemon has yet to answer".into(),
            };
            awaited.push(format!("{}: {why}", node.metadata.name));
        }
        if awaited.is_empty() {
            return self.advance(CLEANING);
        }
        self.objects.alarm.set(POLL_INTERVAL);
        self.waits.push(Wait {
            step: self.step,
            name: "the daemons to stop".into(),
            progress: -i64::try_from(awaited.len()).unwrap_or(i64::MAX),
            obstacle: truncate_list(awaited.into_iter(), MAX_LISTED).join("; "),
            limit: USUAL_LIMIT,
        });
        Ok(())
    }

    fn pause_pools(&mut self) -> Result<()> {
        let pools = self.objects.client.list::<Pool>(&Resource::POOLS.everything());
        for pool in self.objects.check(pools, || "listing the pools".into())? {
            if !pool.spec.paused {
                let path = Resource::POOLS.named(&pool.metadata.name);
                let patch = json!({"spec": {"paused": true}});
                let patched = self.objects.client.patch::<IgnoredAny>(&path, &patch);
                self.objects.check(patched, || format!("pausing pool {}", pool.metadata.name))?;
            }
        }
        Ok(())
    }

    fn clean(&mut self) -> Result<()> {
        use manifests::{CONTROLLER, DAEMON_HOST, DAEMON_POD, SERVER, SERVER_ACCESS};
        for manifest in [CONTROLLER, DAEMON_POD, DAEMON_HOST, SERVER, SERVER_ACCESS] {
            self.withdraw(manifest)?;
        }
        for mut node in self.nodes()? {
            self.amend(&mut node, without_our_metadata)?;
        }
        self.advance(DONE)
    }

    fn nodes(&mut self) -> Result<Vec<Node>> {
        let nodes = self.objects.client.list(&Resource::NODES.everything());
        self.objects.check(nodes, || "listing the nodes".into())
    }

    fn amend(&mut self, node: &mut Node, edit: impl Fn(&Node) -> Patch) -> Result<()> {
        let amended = node.amend(&self.objects.client, edit);
        self.objects.check(amended, || format!("patching node {}", node.metadata.name))
    }
}

fn without_our_metadata(node: &Node) -> Patch {
    let ours = node.metadata.annotations.iter();
    let patch = Patch::default().without_taint(node, UPDATE_TAINT);
    ours.fold(patch, |patch, (key, _)| patch.set_or_remove(key, None))
}
