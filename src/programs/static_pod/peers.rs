//! Waits for the other installer pods on this node.

use std::time::{Duration, Instant};

use super::api::Api;
use super::args::Install;
use super::deadline::Deadline;
use super::layout::Revision;
use crate::base::error::{Context, Error, Result};
use crate::kube::pod::Pod;
use crate::kube::{ApiResult, Client, Resource};

const POLL: Duration = Duration::from_secs(1);
const MAX_WAIT: Duration = Duration::from_secs(60);
/// Time for the kubelet to act on an earlier installer's files, and for a newer one to appear.
const DEFAULT_PAUSE: Duration = Duration::from_secs(30);
const LISTING: &str = "listing the installer pods";

pub struct Peers<'a> {
    pub request: &'a Install,
    pub api: &'a Api,
    pub deadline: &'a Deadline,
}

impl Peers<'_> {
    pub fn settle(&self) -> Result<()> {
        let (started, mut logged) = (Instant::now(), String::new());
        let pods = loop {
            let obstacle = match self.list()? {
                Ok(pods) => match self.first_awaited(&pods)? {
                    Some(name) => format!("{name} has not finished"),
                    None => break pods,
                },
                Err(error) => format!("the installer pods cannot be listed: {error}"),
            };
            if started.elapsed() >= MAX_WAIT {
                return Err(Error::new(format!("gave up waiting, as {obstacle}")));
            }
            let waiting = format!("waiting, as {obstacle}");
            if waiting != logged {
                log::info!("{waiting}");
                logged = waiting;
            }
            self.deadline.sleep(POLL, &logged)?;
        };
        let usual = if pods.is_empty() { Duration::ZERO } else { DEFAULT_PAUSE };
        let pause = self.request.pause.unwrap_or(usual);
        if pause.is_zero() {
            return Ok(());
        }
        log::info!("pausing for {pause:?}");
        self.deadline.sleep(pause, "pausing")?;
        self.check()
    }

    /// Fails if a newer revision has an installer.
    pub fn check(&self) -> Result<()> {
        self.first_awaited(&self.list()?.context(|| LISTING)?).map(drop)
    }

    /// As `check` with one request. Returns false if that gets no answer.
    pub fn check_at_once(&self) -> Result<bool> {
        let (list, client) = (self.lister(), self.api.client.clone());
        match self.deadline.await_work(LISTING, move || list(&client))? {
            Ok(pods) => self.first_awaited(&pods).map(|_| true),
            Err(_) => Ok(false),
        }
    }

    fn list(&self) -> Result<ApiResult<Vec<Pod>>> {
        let (list, api) = (self.lister(), self.api.clone());
        self.deadline.await_work(LISTING, move || api.retry(list))
    }

    fn lister(&self) -> impl Fn(&Client) -> ApiResult<Vec<Pod>> + Send + use<> {
        let Install { namespace, node, .. } = self.request;
        let on_node = Resource::PODS.within(namespace).where_field("spec.nodeName", node);
        move |client| {
            let mut pods: Vec<Pod> =
                client.list(&format!("{on_node}&labelSelector=app%3Dinstaller"))?;
            pods.retain(|pod| pod.metadata.name.starts_with("installer-"));
            Ok(pods)
        }
    }

    /// The first installer pod to wait for. Fails if there is a newer one, or ours is missing.
    fn first_awaited<'p>(&self, pods: &'p [Pod]) -> Result<Option<&'p str>> {
        let Install { revision: ours, node, is_standalone, is_dry_run, .. } = self.request;
        if pods.is_empty() && !is_standalone && !is_dry_run {
            return Err(Error::new(format!(
                "{node} has no installer pod, not even this one; outside a pod, pass --standalone"
            )));
        }
        let mut awaited = None;
        for pod in pods {
            let name = pod.metadata.name.as_str();
            let theirs: Revision =
                name.split('-').nth(1).unwrap_or_default().parse().context(|| {
                    format!("reading the revision in the name of the installer pod {name}")
                })?;
            if theirs > *ours {
                return Err(Error::new(format!("{name} is for the newer revision {theirs}")));
            }
            let may_be_ours = theirs == *ours && !is_standalone;
            if !may_be_ours && !pod.has_ended() && !pod.has_only_terminated_containers() {
                awaited = awaited.or(Some(name));
            }
        }
        Ok(awaited)
    }
}
