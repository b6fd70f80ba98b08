//! The steps of one pass, in their order.

use std::sync::Arc;

use serde_json::{Value, json};

use super::args::{Daemon, Options};
use super::inputs::Inputs;
use super::manifests::{self, INFRASTRUCTURES};
use super::objects::{Document, Objects, is_ours_alone};
use super::pointers::Pointer;
use super::waits::{self, ProgressDeadlines, USUAL_LIMIT, WINDOW_LIMIT, Wait};
use super::{openshift, plain, server_ca, server_tls, server_token};
use crate::api::node::{CONTROL_PLANE, MASTER_ROLE};
use crate::api::pool::{MASTER, condition};
use crate::base::error::{Error, Result};
use crate::kube::MCO_NAMESPACE;

const MACHINE_API_NAMESPACE: &str = "openshift-machine-api";

pub struct Steps<'a> {
    pub objects: &'a mut Objects,
    pub options: &'a Options,
    pub deadlines: &'a ProgressDeadlines,
    /// Whether the cluster has yet to be at our version.
    pub is_upgrade: bool,
    /// The one that was begun last.
    pub step: &'static str,
    pub waits: Vec<Wait>,
}

impl Steps<'_> {
    pub fn run(&mut self) -> Result<()> {
        self.step = "RenderConfig";
        let definition = self.definitions()?;
        if !self.waits.is_empty() {
            return Ok(());
        }
        self.objects.follow_pools()?;
        let inputs = match self.objects.is_served(INFRASTRUCTURES, openshift::THE_ONE)? {
            true => openshift::read(self.objects, self.options)?,
            false => plain::read(self.objects)?,
        };
        self.step = "MachineConfigPools";
        self.pools(&inputs)?;
        self.step = "MachineConfigDaemon";
        self.daemon(&inputs)?;
        self.step = "MachineConfigController";
        self.controller(&inputs, &definition)?;
        self.step = "MachineConfigServer";
        self.server(&inputs)?;
        self.step = "RequiredPools";
        self.required_pools()
    }

    /// Returns the ControllerConfig's.
    fn definitions(&mut self) -> Result<Arc<Document>> {
        let mut of_settings = Arc::new(Document(Value::Null));
        for wanted in manifests::DEFINITIONS.objects()? {
            let live = match self.live(&wanted)? {
                Some(theirs) if !is_ours_alone(&theirs.0) => theirs,
                _ => self.objects.apply(&wanted)?,
            };
            self.await_ready(&wanted, &live);
            if wanted["spec"]["names"]["kind"] == "ControllerConfig" {
                of_settings = live;
            }
        }
        Ok(of_settings)
    }

    fn pools(&mut self, inputs: &Inputs) -> Result<()> {
        for mut pool in manifests::POOLS.objects()? {
            if !inputs.is_openshift {
                let operator =
                    if pool["metadata"]["name"] == MASTER { "Exists" } else { "DoesNotExist" };
                pool["spec"]["nodeSelector"] =
                    json!({"matchExpressions": [{"key": CONTROL_PLANE, "operator": operator}]});
            }
            self.install(&pool)?;
        }
        Ok(())
    }

    fn daemon(&mut self, inputs: &Inputs) -> Result<()> {
        let (wanted, unwanted) = match self.options.daemon {
            Daemon::Pod => (manifests::DAEMON_POD, manifests::DAEMON_HOST),
            Daemon::Host => (manifests::DAEMON_HOST, manifests::DAEMON_POD),
        };
        self.withdraw(unwanted)?;
        let options = self.options.daemon_options.iter().map(|option| json!(literal(option)));
        self.install_all(&[wanted], |pod| {
            extend(&mut pod["containers"][0]["args"], options.clone());
            let variables = inputs.spec.proxy.iter().flat_map(|proxy| proxy.variables());
            let variables =
                variables.map(|(name, value)| json!({"name": name, "value": literal(value)}));
            extend(&mut pod["containers"][0]["env"], variables);
        })
    }

    fn controller(&mut self, inputs: &Inputs, definition: &Document) -> Result<()> {
        if inputs.is_openshift {
            self.install_all(&[manifests::PULL_SECRET_ACCESS], |_| {})?;
        }
        self.install_all(&[manifests::CONTROLLER], |pod| match inputs.is_openshift {
            true => pod["nodeSelector"][MASTER_ROLE] = json!(""),
            false => run_as_nobody(pod),
        })?;
        let annotations = server_ca::publish(self.objects, inputs.api_server_ca.as_deref())?;
        self.install_settings(inputs.spec.object(annotations, &definition.0))
    }

    fn server(&mut self, inputs: &Inputs) -> Result<()> {
        if !inputs.is_openshift && !self.options.enables_server {
            return self
                .withdraw(manifests::SERVER)
                .and_then(|()| self.withdraw(manifests::SERVER_ACCESS));
        }
        let url = match self.options.api_server_url.as_ref().or(inputs.api_server_url.as_ref()) {
            Some(url) => url.clone(),
            None if inputs.is_openshift => {
                return Err(Error::new("the Infrastructure has no URL of the API server"));
            }
            None => self.objects.client.server()?,
        };
        let (namespace, authority) = match inputs.is_openshift {
            true => (MACHINE_API_NAMESPACE, inputs.spec.root_ca.0.clone()),
            false => (MCO_NAMESPACE, server_tls::ensure(self.objects, &url)?),
        };
        // It is made even while it is not required, so that pointer configs can take it up first.
        let token = server_token::ensure(self.objects, self.options.token_overlap)?;
        let allows_anonymous = self.options.allows_anonymous;
        self.install_all(&[manifests::SERVER_ACCESS, manifests::SERVER], |pod| {
            let mut arguments = vec![format!("--apiserver-url={}", literal(&url))];
            if inputs.is_openshift {
                pod["nodeSelector"][MASTER_ROLE] = json!("");
            } else {
                pod["nodeSelector"][CONTROL_PLANE] = json!("");
                run_as_nobody(pod);
                arguments.push("--insecure-port=0".into());
            }
            arguments.push(match allows_anonymous {
                true => "--allow-anonymous".into(),
                false => format!("--auth-token-file=/etc/mcs/auth/{}", server_token::ACCEPTED),
            });
            extend(&mut pod["containers"][0]["args"], arguments.into_iter().map(Value::from));
        })?;
        Pointer { namespace, api_server_url: &url, authority: &authority, token: &token }
            .publish(self.objects)
    }

    fn required_pools(&mut self) -> Result<()> {
        let (stores, step) = (&self.objects.stores, self.step);
        let pools = stores.pools.all();
        if !stores.configs.is_filled() || !pools.iter().any(|pool| pool.metadata.name == MASTER) {
            let (name, obstacle) = ("the pools".into(), "they have yet to be listed".into());
            self.waits.push(Wait { step, name, obstacle, progress: 0, limit: USUAL_LIMIT });
            return Ok(());
        }
        let machines: usize = pools
            .iter()
            .filter(|it| waits::is_required(it))
            .map(|it| it.status.machine_count)
            .sum();
        let limit = USUAL_LIMIT * u32::try_from(machines.max(1)).unwrap_or(u32::MAX);
        for pool in pools {
            let Some(obstacle) = waits::pool_obstacle(pool, stores, self.options.version()) else {
                continue;
            };
            let (name, conditions) =
                (format!("pool {}", pool.metadata.name), &pool.status.conditions);
            let is_at_ease =
                !conditions.is_true(condition::UPDATED) && !conditions.is_true(condition::DEGRADED);
            let is_closed = pool.awaits_window();
            match (is_at_ease && (pool.spec.paused || is_closed), self.is_upgrade) {
                // An administrator may pause a pool to look at a change, but not sit out an upgrade.
                (true, true) if pool.spec.paused => {
                    return Err(Error::new(format!("{name} is paused, and {obstacle}")));
                }
                // Under another name, so that the time starts when the window opens.
                (true, true) => {
                    let name = format!("the window of {name}");
                    self.waits.push(Wait { step, name, obstacle, progress: 0, limit: WINDOW_LIMIT })
                }
                (true, false) => {}
                (false, _) => self.waits.push(Wait { step, name, obstacle, progress: 0, limit }),
            }
        }
        Ok(())
    }
}

/// OpenShift picks a user itself, and refuses any other.
fn run_as_nobody(pod: &mut Value) {
    pod["securityContext"] = json!({"runAsNonRoot": true, "runAsUser": 65534, "runAsGroup": 65534});
}

/// The kubelet would expand `$(NAME)` in an argument or a variable.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

fn extend(list: &mut Value, more: impl IntoIterator<Item = Value>) {
    if let Value::Array(items) = list {
        items.extend(more);
    }
}
