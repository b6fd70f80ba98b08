//! The one event that says how an installation ended.

use std::time::Duration;

use jiff::Timestamp;

use super::PROGRAM;
use super::api::Api;
use super::args::Install;
use super::deadline::Deadline;
use crate::api::objects::Bare;
use crate::base::error::{Context, Result};
use crate::config::sha256;
use crate::kube::events::{Event, Severity, Subject};
use crate::kube::{ApiResult, Client, Meta, Resource, is_object_name};

/// Added to the run's timeout, so that a run that has timed out can still report it.
const TIME_TO_REPORT: Duration = Duration::from_secs(5);
const TIME_AFTER_A_SIGNAL: Duration = Duration::from_secs(1);

/// Finds the Event's subject. Call it first, as installing a revision may stop the API server.
pub fn subject(request: &Install, api: &Api, deadline: &Deadline) -> Subject {
    let (api, namespace, own_pod) =
        (api.sparing(), request.namespace.clone(), request.own_pod.clone());
    let find = move || {
        api.retry(|client| Finder { client, namespace: &namespace }.subject(own_pod.as_deref()))
    };
    let finding = "finding the event's subject";
    let found = match request.is_standalone {
        true => Ok(None),
        false => deadline.await_work(finding, find).and_then(|found| found.context(|| finding)),
    };
    found.inspect_err(|error| log::warn!("{error}")).ok().flatten().unwrap_or_else(|| Subject {
        api_version: "v1".into(),
        kind: "Namespace".into(),
        name: request.namespace.clone(),
        namespace: request.namespace.clone(),
        uid: String::new(),
    })
}

/// Posts the Event. A failure to post it is only logged.
pub fn report(
    request: &Install,
    subject: Subject,
    outcome: &Result<()>,
    client: &Client,
    deadline: &mut Deadline,
) {
    let revision = request.revision;
    let (severity, reason, message) = match outcome {
        Ok(()) => (
            Severity::Normal,
            "StaticPodInstallerCompleted",
            format!("Successfully installed revision {revision}"),
        ),
        Err(error) => (
            Severity::Warning,
            "StaticPodInstallerFailed",
            format!("Installing revision {revision}: {error}"),
        ),
    };
    deadline.renew(|is_stopping| if is_stopping { TIME_AFTER_A_SIGNAL } else { TIME_TO_REPORT });
    let api = Api { client: client.clone(), deadline: deadline.deadline };
    let (namespace, time) = (request.namespace.clone(), Timestamp::now());
    let send = move || {
        let digest = sha256(format!("{severity:?}{reason}{message}").as_bytes());
        let suffix = format!(".{}", &digest[digest.len() - 8..]);
        let event = Event {
            subject,
            component: PROGRAM,
            host: "",
            severity,
            reason,
            message: &message,
            time,
            suffix: &suffix,
        };
        api.retry(|client| event.post(client, &namespace))
    };
    let sending = "sending the event";
    if let Err(error) = deadline.await_work(sending, send).and_then(|sent| sent.context(|| sending))
    {
        log::warn!("{error}");
    }
}

struct Finder<'a> {
    client: &'a Client,
    namespace: &'a str,
}

impl Finder<'_> {
    /// Our pod's controller, or else our pod. If our pod's name is unknown, any pod's controller.
    fn subject(&self, own_pod: Option<&str>) -> ApiResult<Option<Subject>> {
        let pods = Resource::PODS.within(self.namespace);
        let pod = match own_pod {
            Some(name) if is_object_name(name) => self.client.get(&pods.named(name))?,
            Some(_) => None,
            None => {
                let mut all = self.client.list::<Bare>(&pods.everything())?.into_iter();
                all.find(|pod| pod.metadata.controller().is_some())
            }
        };
        let Some(Bare { metadata: pod }) = pod else { return Ok(None) };
        let Some(owner) = self.controller_of(&pod) else {
            let (api_version, kind, namespace) = ("v1".into(), "Pod".into(), self.namespace.into());
            return Ok(Some(Subject {
                api_version,
                kind,
                namespace,
                name: pod.name,
                uid: pod.uid,
            }));
        };
        if owner.kind != "ReplicaSet" {
            return Ok(Some(owner));
        }
        let path = Resource::REPLICA_SETS.within(self.namespace).named(&owner.name);
        let set = self.client.get::<Bare>(&path)?;
        Ok(set.map(|set| self.controller_of(&set.metadata).unwrap_or(owner)))
    }

    fn controller_of(&self, object: &Meta) -> Option<Subject> {
        let owner = object.controller()?.clone();
        let (api_version, namespace) = (owner.api_version, self.namespace.into());
        Some(Subject { api_version, kind: owner.kind, namespace, name: owner.name, uid: owner.uid })
    }
}
