//! Reads the render inputs from watch caches. A request never waits for the API server, except
//! while the caches first sync.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow::{Break, Continue};
use std::sync::{Arc, Condvar, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::args::Args;
use super::built_images::{BuiltImages, REGISTRY_NAMESPACE};
use super::inputs::{RenderInputs, Rendered};
use super::kubeconfig::Kubeconfig;
use super::replies::{Refusal, Replies};
use super::routes::ConfigSource;
use crate::api::objects::{ConfigMap, ControllerConfig};
use crate::api::pool::Pool;
use crate::base::error::{Context, Error, Result};
use crate::http::Status;
use crate::kube::{self, Change, Client, LastKnown, MCO_NAMESPACE, Object, Resource, Store};
use crate::sys::heap;
use crate::sys::sync::{Shared, spawn};

/// How long a request waits for the caches to sync: half of Ignition's response header timeout.
const FIRST_ANSWER: Duration = Duration::from_secs(5);

pub struct Cluster {
    client: Client,
    kubeconfig: Kubeconfig,
    replies: Arc<Replies>,
    state: Shared<State>,
    has_changed: Condvar,
}

#[derive(Default)]
struct State {
    pools: Store<Pool>,
    controller: Store<ControllerConfig>,
    server_ca: Store<ConfigMap>,
    built_images: BuiltImages,
    /// The configs that the pools refer to, each with the number of its watch.
    configs: BTreeMap<String, (u64, Store<Stored>)>,
    watches: u64,
    /// The config served for each pool. If it is deleted, it stays until the pool has another.
    served: BTreeMap<String, Arc<Rendered>>,
}

#[derive(PartialEq, Deserialize)]
#[serde(from = "Value")]
struct Stored(Arc<Rendered>);

impl From<Value> for Stored {
    fn from(mut object: Value) -> Self {
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.remove("managedFields");
        }
        let name = object["metadata"]["name"].as_str().unwrap_or_default().into();
        Self(Arc::new(Rendered {
            name,
            text: object.to_string().into_bytes().into_boxed_slice().into(),
        }))
    }
}

impl Object for Stored {
    fn name(&self) -> &str {
        &self.0.name
    }
}

/// The config for new machines: the target once one node has it, and until then the last one.
fn chosen(pool: &Pool) -> &str {
    let [target, last] = pool.configs();
    if pool.status.updated_machine_count > 0 { target } else { last }
}

impl Cluster {
    pub fn watch(args: &Args, replies: Arc<Replies>) -> Result<Arc<Self>> {
        let client = Client::new(kube::Origin::own(args.kubeconfig.clone())?);
        client.check_credentials()?;
        let (kubeconfig, state) = (Kubeconfig::new(args), Shared::default());
        let cluster =
            Arc::new(Self { client, kubeconfig, replies, state, has_changed: Condvar::new() });
        let in_namespace = Resource::CONFIG_MAPS.within(MCO_NAMESPACE);
        cluster.follow(Resource::POOLS.everything(), |state| Some(&mut state.pools))?;
        cluster.follow(Resource::CONTROLLER_CONFIGS.only(ControllerConfig::NAME), |state| {
            Some(&mut state.controller)
        })?;
        cluster.follow(in_namespace.only(ConfigMap::SERVER_CA.0), |state| {
            Some(&mut state.server_ca)
        })?;
        cluster.follow(Resource::OS_CONFIGS.everything(), |state| {
            Some(&mut state.built_images.configs)
        })?;
        cluster.follow(Resource::OS_BUILDS.everything(), |state| {
            Some(&mut state.built_images.builds)
        })?;
        let routes = Resource::ROUTES.within(REGISTRY_NAMESPACE);
        cluster.follow(routes.everything(), |state| Some(&mut state.built_images.routes))?;
        Ok(cluster)
    }

    /// Keeps a cache current. The watch ends when `find` returns None.
    fn follow<T: Object>(
        self: &Arc<Self>,
        selection: String,
        find: impl Fn(&mut State) -> Option<&mut Store<T>> + Send + 'static,
    ) -> Result<()> {
        let cluster = self.clone();
        spawn("watch", move || {
            kube::follow_all(&cluster.client, &selection, |change| {
                let mut state = cluster.state.lock();
                let Some(store) = find(&mut state) else { return Break(()) };
                // Nothing is served from a list until it is whole.
                let is_partial = matches!(change, Change::ListStarted | Change::Page(_));
                store.apply(change, &selection);
                if is_partial {
                    return Continue(());
                }
                cluster.follow_pools(&mut state);
                drop(state);
                cluster.has_changed.notify_all();
                heap::release();
                Continue(())
            })
        })
    }

    /// Brings the configs that are watched, served and built into line with the pools.
    fn follow_pools(self: &Arc<Self>, State { pools, configs, watches, served, .. }: &mut State) {
        let named = pools.objects.values().flat_map(|pool| pool.configs().map(String::from));
        let wanted = BTreeSet::from_iter(named.filter(|name| kube::is_object_name(name)));
        configs.retain(|name, _| wanted.contains(name));
        for name in Vec::from_iter(wanted.into_iter().filter(|name| !configs.contains_key(name))) {
            *watches += 1;
            let (number, key) = (*watches, name.clone());
            let started = self.follow(Resource::MACHINE_CONFIGS.only(&name), move |state| {
                state
                    .configs
                    .get_mut(&key)
                    .filter(|(watch, _)| *watch == number)
                    .map(|(_, store)| store)
            });
            match started {
                Ok(()) => _ = configs.insert(name, (number, Store::default())),
                Err(error) => log::warn!("{error}"),
            }
        }

        served
            .retain(|pool, _| pools.objects.get(pool).is_some_and(|pool| !chosen(pool).is_empty()));
        for (name, pool) in &pools.objects {
            let find = |name: &str| Some(&configs.get(name)?.1.objects.values().next()?.0);
            let is_gone = configs.get(chosen(pool)).is_some_and(|(_, store)| store.is_filled());
            // If the chosen config was deleted before we started, serve the pool's other one.
            let other = || pool.configs().into_iter().find_map(find);
            let config = match find(chosen(pool)) {
                None if is_gone && !served.contains_key(name) => other(),
                found => found,
            };
            let Some(config) = config else { continue };
            if served.insert(name.clone(), config.clone()).is_none_or(|old| old.name != config.name)
            {
                log::info!("the pool {name} is served {}", config.name);
            }
        }
        self.replies.retain(|pool, config| served.get(pool) == Some(config));
    }

    /// Locks the state, first waiting up to `FIRST_ANSWER` for the pool's caches to sync.
    fn settled(&self, pool: &str) -> MutexGuard<'_, State> {
        let is_starting = |state: &mut State| {
            let config =
                state.pools.objects.get(pool).and_then(|pool| state.configs.get(chosen(pool)));
            state.is_starting()
                || config.is_some_and(|(_, store)| {
                    store.is_starting() && !state.served.contains_key(pool)
                })
        };
        let waited =
            self.has_changed.wait_timeout_while(self.state.lock(), FIRST_ANSWER, is_starting);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

impl State {
    fn is_starting(&self) -> bool {
        self.pools.is_starting()
            || self.controller.is_starting()
            || self.server_ca.is_starting()
            || self.built_images.is_starting()
    }

    /// The CA ConfigMap is optional and may be forbidden, but we need a definite answer about it.
    /// Otherwise a machine could get a CA that has been rotated out.
    fn is_filled(&self) -> bool {
        self.pools.is_filled()
            && self.controller.is_filled()
            && self.server_ca.last_known != LastKnown::None
    }
}

impl ConfigSource for Cluster {
    fn inputs(&self, name: &str) -> Result<RenderInputs, Refusal> {
        let state = self.settled(name);
        let unavailable = |why: &str| Refusal::new(Status::UNAVAILABLE, why);
        if !state.is_filled() {
            return Err(unavailable("the API server has yet to answer"));
        }
        let pool =
            state.pools.objects.get(name).ok_or_else(|| unavailable("there is no such pool"))?;
        let config = state
            .served
            .get(name)
            .ok_or_else(|| match chosen(pool) {
                "" => unavailable("the pool has no rendered config"),
                name => unavailable(&format!("there is no {name}")),
            })?
            .clone();
        let controller = state.controller.objects.values().next();
        let controller = controller.ok_or_else(|| {
            Error::new(format!("there is no ControllerConfig {}", ControllerConfig::NAME))
        })?;
        let authorities = (&controller.spec).into();
        let image = state
            .built_images
            .image_for(name, &config.name)
            .filter(|_| pool.status.updated_machine_count > 0);
        let server_ca = state.server_ca.objects.values().next().cloned();
        drop(state);

        let (config_map, key) = ConfigMap::SERVER_CA;
        let bundle =
            server_ca.map(|found| found.binary(key)).transpose().context(|| config_map)?.flatten();
        let kubeconfig =
            Arc::new(self.kubeconfig.render(bundle.filter(|bundle| !bundle.is_empty()))?);
        Ok(RenderInputs {
            config,
            authorities,
            kubeconfig,
            registry_authorities: Vec::new(),
            image,
            is_bootstrap: false,
        })
    }

    /// Leaves out pools that the controller has not rendered yet.
    fn pools(&self) -> Vec<String> {
        let state = self.state.lock();
        let rendered = state.pools.objects.iter().filter(|(_, pool)| !chosen(pool).is_empty());
        rendered.map(|(name, _)| name.clone()).collect()
    }

    fn troubles(&self) -> Vec<String> {
        let state = self.state.lock();
        let failures = [
            state.pools.failure.as_ref(),
            state.controller.failure.as_ref(),
            state.server_ca.failure_if_optional(),
            state.built_images.failure(),
        ];
        let mut failures = failures
            .into_iter()
            .chain(state.configs.values().map(|(_, store)| store.failure.as_ref()))
            .flatten();
        if let Some(error) = failures.next() {
            return vec![format!("the API server cannot be watched: {error}")];
        }
        if !state.is_filled() {
            return vec!["the API server has yet to answer".into()];
        }
        let stale = state.served.iter().filter_map(|(pool, served)| {
            let name = chosen(state.pools.objects.get(pool)?);
            let is_gone = state
                .configs
                .get(name)
                .is_none_or(|(_, store)| store.is_filled() && store.objects.is_empty());
            is_gone.then(|| {
                format!("{pool}: there is no {name}, so a copy of {} is served", served.name)
            })
        });
        stale.collect()
    }
}
