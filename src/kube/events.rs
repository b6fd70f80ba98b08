//! Events. A `Recorder` sends them in the background, so that none delays the work.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::{ApiResult, Client, MCO_NAMESPACE, Meta, Resource};
use crate::base::error::Result;
use crate::sys::backoff::Backoff;
use crate::sys::logging::printable;
use crate::sys::sync::spawn;

const QUEUE_LENGTH: usize = 128;
const MAX_MESSAGE: usize = 1000;
/// How long events are delayed, so that they do not compete with a quick update for the API server.
const HEAD_START: Duration = Duration::from_millis(100);
const ATTEMPTS: usize = 10;
const RETRIES: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
/// The namespaces to try. Plain Kubernetes has only `default`.
const NAMESPACES: [&str; 2] = [MCO_NAMESPACE, "default"];

#[derive(Clone, Copy, Debug, Serialize)]
pub enum Severity {
    Normal,
    Warning,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl Subject {
    /// A reference to a cluster-scoped object.
    pub fn new(api_version: &str, kind: &str, object: &Meta) -> Self {
        let (name, uid) = (object.name.clone(), object.uid.clone());
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            namespace: String::new(),
            name,
            uid,
        }
    }
}

pub struct Event<'a> {
    pub subject: Subject,
    pub component: &'a str,
    pub host: &'a str,
    pub severity: Severity,
    pub reason: &'a str,
    pub message: &'a str,
    pub time: Timestamp,
    /// The last part of the event's name, after the subject's name and the time.
    pub suffix: &'a str,
}

impl Event<'_> {
    /// Creates the Event. Safe to retry, as its name stays the same.
    pub fn post(&self, client: &Client, namespace: &str) -> ApiResult<()> {
        let Self { subject, component, host, severity, reason, message, time, suffix } = self;
        let (stem, stamp) = (format!("{:.220}", subject.name), format!("{time:.0}"));
        let name =
            format!("{}.{:x}{suffix}", stem.trim_end_matches(['.', '-']), time.as_nanosecond());
        let event = serde_json::json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name},
            "involvedObject": subject,
            "source": {"component": component, "host": host},
            "type": severity,
            "reason": reason,
            "message": format!("{:.MAX_MESSAGE$}", printable(message)),
            "count": 1,
            "firstTimestamp": stamp,
            "lastTimestamp": stamp,
        });
        match client.create(&Resource::EVENTS.within(namespace).all(), &event) {
            // An earlier attempt did arrive.
            Err(error) if error.is_conflict() => Ok(()),
            other => other,
        }
    }
}

#[derive(Clone)]
pub struct Recorder(SyncSender<Message>);

enum Message {
    Event(Occurrence),
    Flush(SyncSender<()>),
}

struct Occurrence {
    subject: Subject,
    severity: Severity,
    reason: &'static str,
    message: String,
    time: Timestamp,
}

impl Recorder {
    pub fn start(client: Client, component: &'static str) -> Result<Self> {
        let (sender, queue) = mpsc::sync_channel(QUEUE_LENGTH);
        spawn("events", move || {
            EventSink { client, component, namespaces: NAMESPACES }.run(&queue)
        })?;
        Ok(Self(sender))
    }

    pub fn record(&self, node: &Meta, severity: Severity, reason: &'static str, message: &str) {
        self.record_about(Subject::new("", "Node", node), severity, reason, message);
    }

    pub fn record_about(
        &self,
        subject: Subject,
        severity: Severity,
        reason: &'static str,
        message: &str,
    ) {
        let occurrence = Occurrence {
            subject,
            severity,
            reason,
            message: message.into(),
            time: Timestamp::now(),
        };
        if self.0.try_send(Message::Event(occurrence)).is_err() {
            log::warn!("dropping the event {reason}, as too many are waiting");
        }
    }

    /// Waits a little for what has been recorded to be sent.
    pub fn flush(&self) {
        let (done, wait) = mpsc::sync_channel(1);
        if self.0.try_send(Message::Flush(done)).is_err()
            || wait.recv_timeout(Duration::from_secs(2)).is_err()
        {
            log::debug!("some events are still unsent");
        }
    }
}

struct EventSink {
    client: Client,
    component: &'static str,
    /// The one that worked last comes first.
    namespaces: [&'static str; 2],
}

impl EventSink {
    fn run(mut self, queue: &Receiver<Message>) {
        for message in queue {
            match message {
                Message::Event(occurrence) => self.deliver(&occurrence),
                Message::Flush(done) => _ = done.send(()),
            }
        }
    }

    fn deliver(&mut self, occurrence: &Occurrence) {
        let age = Timestamp::now().duration_since(occurrence.time).unsigned_abs();
        thread::sleep(HEAD_START.saturating_sub(age));
        let mut retries = RETRIES;
        for attempt in 1.. {
            let mut sent = self.post(occurrence);
            if sent.as_ref().is_err_and(|error| error.is_not_found() || error.is_forbidden()) {
                self.namespaces.reverse();
                sent = self.post(occurrence);
            }
            match sent {
                Ok(()) => return,
                Err(error) if error.is_transient() && attempt < ATTEMPTS => {
                    thread::sleep(retries.delay(error.retry_after()))
                }
                Err(error) => {
                    return log::warn!("sending the event {}: {error}", occurrence.reason);
                }
            }
        }
    }

    fn post(&self, occurrence: &Occurrence) -> ApiResult<()> {
        let Occurrence { ref subject, severity, reason, ref message, time } = *occurrence;
        // `kubectl describe` looks only there. The other kinds are where the Go programs put them.
        let namespace =
            if subject.kind == "MachineConfig" { "default" } else { self.namespaces[0] };
        let component = self.component;
        let host = if subject.kind == "Node" { subject.name.as_str() } else { "" };
        // Outside `default`, the server wants an event in its object's namespace.
        let home = if namespace == MCO_NAMESPACE { namespace } else { "" };
        let subject = Subject { namespace: home.into(), ..subject.clone() };
        let event = Event { subject, component, host, severity, reason, message, time, suffix: "" };
        event.post(&self.client, namespace)
    }
}
