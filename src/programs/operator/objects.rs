//! The operator's object cache. Each object is watched from the first time that a pass reads it, so
//! a pass reruns only when its inputs change, and our RBAC role can list each object by name.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::PROGRAM;
use super::documents::{Document, Kind, ManagedFields, Master, Operand};
use crate::api::node::CONTROL_PLANE;
use crate::api::objects::{Bare, typed};
use crate::api::pool::Pool;
use crate::base::error::{Context, Error, Result};
use crate::config::sha256;
use crate::kube::leader::Alarm;
use crate::kube::{ApiError, Client, InformerSet, LastKnown, Meta, Resource, Store};

/// An annotation with the digest of what we last applied, to detect fields that we have dropped.
const APPLIED: &str = "machine-config/applied";
/// Our field manager name. The Go operator's field manager has the same name as our program.
const MANAGER: &str = "machine-config";
/// Fields that must match exactly, with no additions by others.
const EXACT: [&str; 3] = ["machineConfigSelector", "nodeSelector", "rules"];
/// The ControllerConfig fields that are whole copies of other objects.
const COPIED: [&str; 5] = ["infra", "dns", "network", "proxy", "images"];
/// How long we use the reply to a write while the cache has yet to show that write.
const ECHO_TIME: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Stores {
    /// By selection.
    single: BTreeMap<String, Store<Document>>,
    pub pools: Store<Pool>,
    pub configs: Store<Bare>,
    masters: Store<Master>,
}

struct Reply {
    digest: String,
    /// The cached object at the time of the write.
    before: Option<Arc<Document>>,
    after: Arc<Document>,
    time: Instant,
}

pub struct Objects {
    pub client: Client,
    pub stores: Stores,
    pub alarm: Alarm,
    pub has_transient_error: bool,
    informers: InformerSet<Stores>,
    follows_pools: bool,
    follows_masters: bool,
    replies: BTreeMap<String, Reply>,
}

impl Objects {
    pub fn new(client: Client) -> Self {
        let (informers, (stores, alarm, replies)) =
            (InformerSet::new(client.clone()), Default::default());
        Self {
            client,
            stores,
            alarm,
            has_transient_error: false,
            informers,
            follows_pools: false,
            follows_masters: false,
            replies,
        }
    }

    pub fn catch_up(&mut self) {
        self.has_transient_error = false;
        self.informers.catch_up(&mut self.stores);
    }

    pub fn wait(&mut self, until: Option<Instant>) -> bool {
        self.informers.wait(&mut self.stores, until)
    }

    /// Starts watching pools and MachineConfigs. Call this once their APIs are served.
    pub fn follow_pools(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.follows_pools, true) {
            self.informers.follow(Resource::POOLS.everything(), |it| &mut it.pools)?;
            self.informers.follow(Resource::MACHINE_CONFIGS.everything(), |it| &mut it.configs)?;
        }
        Ok(())
    }

    pub fn masters(&mut self) -> Result<Vec<&Master>> {
        if !std::mem::replace(&mut self.follows_masters, true) {
            let selection = Resource::NODES.labelled(CONTROL_PLANE);
            self.informers.list_and_follow(&mut self.stores, selection, |it| &mut it.masters)?;
            self.alarm.set(Duration::ZERO);
        }
        match self.stores.masters.list_failure() {
            Some(error) => self.check(Err(error), || "listing the control plane".into()),
            None => Ok(self.stores.masters.all()),
        }
    }

    pub fn is_served(&mut self, resource: Resource<'_>, name: &str) -> Result<bool> {
        Ok(self.store(resource.only(name), &resource.named(name))?.is_filled())
    }

    pub fn get(&mut self, resource: Resource<'_>, name: &str) -> Result<Option<Arc<Document>>> {
        Ok(self.store(resource.only(name), &resource.named(name))?.objects.values().next().cloned())
    }

    /// The name of any one object of a kind.
    pub fn first_name(&mut self, resource: Resource<'_>) -> Result<Option<String>> {
        Ok(self.store(resource.everything(), &resource.all())?.objects.keys().next().cloned())
    }

    /// Asks the server, and starts no watch. An API that is not served has no objects.
    pub fn list<T: DeserializeOwned>(&mut self, resource: Resource<'_>) -> Result<Vec<T>> {
        match self.client.list(&resource.everything()) {
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            listed => self.check(listed, || format!("listing {}", resource.all())),
        }
    }

    pub fn read<T: DeserializeOwned>(
        &mut self,
        resource: Resource<'_>,
        name: &str,
    ) -> Result<Option<T>> {
        let found = self.get(resource, name)?.map(|it| typed(&json!(*it)));
        found.transpose().context(|| resource.named(name))
    }

    fn store(&mut self, selection: String, path: &str) -> Result<&Store<Document>> {
        if !self.stores.single.contains_key(&selection) {
            let key = selection.clone();
            self.informers.list_and_follow(&mut self.stores, selection.clone(), move |it| {
                it.single.entry(key.clone()).or_default()
            })?;
            // Requeue, as waiting may have updated objects that this pass has already read.
            self.alarm.set(Duration::ZERO);
        }
        let store = self.stores.single.entry(selection).or_default();
        match (store.last_known, &store.failure) {
            (LastKnown::None | LastKnown::Forbidden, Some(error)) => {
                self.has_transient_error |= error.is_transient();
                Err(Error::new(format!("reading {path}: {error}")))
            }
            _ => Ok(store),
        }
    }

    /// After a write, waits for the cache to show it, so that the write is not repeated.
    pub fn await_change(&mut self, resource: Resource<'_>, name: &str) -> Result<()> {
        let (before, deadline) = (self.get(resource, name)?, Instant::now() + ECHO_TIME);
        while self.get(resource, name)? == before && Instant::now() < deadline {
            self.informers.wait(&mut self.stores, Some(deadline));
        }
        // Requeue, as waiting may have updated objects that this pass has already read.
        self.alarm.set(Duration::ZERO);
        Ok(())
    }

    /// Applies `wanted`, unless the live object already matches it. Returns the resulting object.
    pub fn apply(&mut self, wanted: &Operand) -> Result<Arc<Document>> {
        let (resource, name) = wanted.address();
        let path = resource.named(name);
        let before = self.get(resource, name)?;
        let digest = sha256(json!(wanted).to_string().as_bytes());
        let mut stamped = wanted.clone();
        stamped.annotate(APPLIED, &digest[..32]);
        if let Some(live) =
            before.clone().filter(|live| holds(&json!(**live), &json!(stamped.document)))
            && !(wanted.kind.is_workload() && is_gos(&live))
        {
            return Ok(live);
        }
        if let Some(reply) = self.replies.get(&path).filter(|it| it.digest == digest) {
            // The server may normalise values, so also accept its reply to our last apply.
            if before.as_ref() == Some(&reply.after) {
                return Ok(reply.after.clone());
            }
            if before == reply.before && reply.time.elapsed() < ECHO_TIME {
                self.alarm.set(ECHO_TIME);
                return Ok(reply.after.clone());
            }
        }
        if let Some(patch) =
            before.as_deref().filter(|_| wanted.kind.is_workload()).and_then(take_over_fields)
        {
            let patched = self.client.patch::<IgnoredAny>(&path, &patch);
            self.check(patched, || format!("taking over {wanted}"))?;
        }
        let applied = match before.as_ref().and_then(|live| replacement(live, &stamped)) {
            Some(whole) => self.client.replace(&path, &whole),
            None => self.client.apply(
                &path,
                MANAGER,
                wanted.kind != Kind::CustomResourceDefinition,
                &stamped,
            ),
        };
        let after = Arc::new(self.check(applied, || format!("applying {wanted}"))?);
        if before.as_ref() != Some(&after) {
            log::info!("applied {wanted}");
        }
        self.replies
            .insert(path, Reply { digest, before, after: after.clone(), time: Instant::now() });
        Ok(after)
    }

    /// Deletes the object, but only if we applied it, or it is a workload of the Go operator's.
    pub fn withdraw(&mut self, unwanted: &Operand) -> Result<()> {
        let (resource, name) = unwanted.address();
        let Some(live) = self.get(resource, name)? else { return Ok(()) };
        if (live.metadata.annotations.contains_key(APPLIED)
            || (unwanted.kind.is_workload() && is_gos(&live)))
            && live.metadata.deletion_timestamp.is_none()
        {
            log::info!("deleting {unwanted}, which {PROGRAM} no longer installs");
            let deleted = self.client.delete(&resource.named(name), &live.metadata.uid);
            self.check(deleted, || format!("deleting {unwanted}"))?;
        }
        Ok(())
    }

    pub fn check<T>(
        &mut self,
        outcome: Result<T, ApiError>,
        doing: impl FnOnce() -> String,
    ) -> Result<T> {
        self.has_transient_error |= outcome.as_ref().is_err_and(ApiError::is_transient);
        outcome.context(doing)
    }
}

pub fn was_applied(object: &Meta) -> bool {
    object.annotation(APPLIED).is_some()
}

/// Whether we applied the object, and no other field manager owns any of its spec.
pub fn is_ours_alone(Document { metadata, .. }: &Document) -> bool {
    let mut of_spec =
        metadata.managed_fields.iter().filter(|entry| entry.fields_v1.contains_key("f:spec"));
    metadata.annotations.contains_key(APPLIED) && of_spec.all(|entry| entry.manager == MANAGER)
}

fn is_go_entry(entry: &ManagedFields) -> bool {
    entry.manager == PROGRAM
        && entry.subresource.is_none()
        && entry.fields_v1.contains_key("f:spec")
}

/// Whether the Go operator has written a workload's spec since we last took that over.
pub fn is_gos(workload: &Document) -> bool {
    workload.metadata.managed_fields.iter().any(is_go_entry)
}

/// A patch that takes over the Go operator's fields, so that our apply removes the unwanted ones.
fn take_over_fields(Document { metadata, .. }: &Document) -> Option<Value> {
    let mut managers = metadata.managed_fields.clone();
    // Our entry from before the Go operator came back.
    managers.retain(|entry| entry.manager != MANAGER);
    let theirs = managers.iter_mut().find(|entry| is_go_entry(entry))?;
    theirs.manager = MANAGER.into();
    theirs.operation = "Apply".into();
    Some(
        json!({"metadata": {"resourceVersion": metadata.resource_version, "managedFields": managers}}),
    )
}

/// The object to PUT, if a ConfigMap has too many keys or a `COPIED` field differs. Server-side apply would keep what
/// others added there, and turns an emptied mapping into a null, which the schema refuses.
fn replacement(
    live: &Document,
    Operand { kind, document: wanted, .. }: &Operand,
) -> Option<Document> {
    if *kind == Kind::ConfigMap {
        let data = wanted
            .rest
            .get("data")
            .filter(|it| live.rest.get("data").is_some_and(|live| !holds(it, live)))?;
        let mut whole = live.clone();
        whole.rest.insert("data".into(), data.clone());
        whole.metadata.annotations.extend(wanted.metadata.annotations.clone());
        return Some(whole);
    }
    let differs = |key: &&str| !holds(&wanted.spec[key], &live.spec[key]);
    if *kind != Kind::ControllerConfig || !COPIED.iter().any(differs) {
        return None;
    }
    let mut whole = live.clone();
    whole.spec.as_object_mut()?.extend(wanted.spec.as_object()?.clone());
    whole.metadata.annotations.extend(wanted.metadata.annotations.clone());
    Some(whole)
}

fn holds_at(live: &Value, key: &str, wanted: &Value) -> bool {
    if EXACT.contains(&key) { live[key] == *wanted } else { holds(&live[key], wanted) }
}

/// Whether `live` has all that `wanted` has, allowing for server defaults and omitted empty values.
fn holds(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (Value::Object(_) | Value::Null, Value::Object(members)) => {
            members.iter().all(|(key, value)| holds_at(live, key, value))
        }
        // Others may add containers, variables and volumes.
        (Value::Array(found), Value::Array(items))
            if items.first().is_some_and(|it| it["name"].is_string() && it["kind"].is_null()) =>
        {
            items.iter().all(|item| found.iter().any(|found| holds(found, item)))
        }
        (Value::Array(found), Value::Array(items)) => {
            found.len() == items.len()
                && found.iter().zip(items).all(|(found, item)| holds(found, item))
        }
        (Value::Null, Value::Array(items)) => items.is_empty(),
        _ => live == wanted,
    }
}
