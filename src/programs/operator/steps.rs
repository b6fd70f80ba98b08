//! The steps of one pass, in their order.

use std::sync::Arc;

use serde_json::json;

use super::args::{Daemon, Options};
use super::documents::Document;
use super::image::Image;
use super::inputs::Inputs;
use super::manifests;
use super::objects::{Objects, is_ours_alone};
use super::pointers::Pointer;
use super::unsupported::{self, FROZEN_SETTINGS, FrozenSettings};
use super::waits::{self, ProgressDeadlines, USUAL_LIMIT, WINDOW_LIMIT, Wait};
use super::{openshift, plain, server_ca, server_tls, server_token, takeover};
use crate::api::node::{CONTROL_PLANE, MASTER_ROLE};
use crate::api::pool::{MASTER, condition};
use crate::base::error::{Error, Result};
use crate::kube::MCO_NAMESPACE;

const RENDER_CONFIG: &str = "RenderConfig";
pub const UNINSTALL: &str = "Uninstall";
/// The last step that can wait. All those before it install something.
pub const REQUIRED_POOLS: &str = "RequiredPools";
pub const UNSUPPORTED: &str = "UnsupportedSettings";
const MACHINE_API_NAMESPACE: &str = "openshift-machine-api";

pub struct Steps<'a> {
    pub objects: &'a mut Objects,
    pub options: &'a Options,
    /// Known from the first step on.
    pub image: Image,
    pub deadlines: &'a ProgressDeadlines,
    /// Whether the cluster has yet to be at our version.
    pub is_upgrade: bool,
    /// The step that was started last.
    pub step: &'static str,
    pub waits: Vec<Wait>,
}

impl Steps<'_> {
    pub fn run(&mut self) -> Result<()> {
        self.step = RENDER_CONFIG;
        if self.is_to_uninstall()? {
            self.step = UNINSTALL;
            return self.uninstall();
        }
        self.image = Image::find(self.objects, self.options)?;
        let (mut of_openshift, mut frozen) = (None, None);
        if openshift::is_served(self.objects)? {
            let inputs = of_openshift.insert(openshift::read(self.objects, self.options)?);
            self.step = "Takeover";
            self.check_takeover(inputs)?;
            self.step = RENDER_CONFIG;
            let has_go_controller = takeover::has_go_controller(self.objects)?;
            frozen = Some(FrozenSettings::read(self.objects, inputs, has_go_controller)?);
        }
        let definition = self.definitions()?;
        if !self.waits.is_empty() {
            return Ok(());
        }
        self.objects.follow_pools()?;
        let inputs = of_openshift.map_or_else(|| plain::read(self.objects), Ok)?;
        self.step = "MachineConfigPools";
        self.pools(&inputs)?;
        self.step = "MachineConfigDaemon";
        self.daemon(&inputs)?;
        self.step = "MachineConfigController";
        self.controller(&inputs, &definition, frozen.as_ref())?;
        self.step = "MachineConfigServer";
        self.server(&inputs)?;
        self.step = REQUIRED_POOLS;
        self.required_pools()?;
        frozen.map_or(Ok(()), |frozen| self.report_unsupported(&inputs, frozen))
    }

    fn check_takeover(&mut self, inputs: &Inputs) -> Result<()> {
        if self.options.forces_takeover || !takeover::is_pending(self.objects)? {
            return Ok(());
        }
        match takeover::obstacles(self.objects, self.options, inputs)?.join("; ") {
            obstacles if obstacles.is_empty() => Ok(()),
            obstacles => Err(Error::new(format!(
                "nothing is taken over from the Go operator, as {obstacles}"
            ))),
        }
    }

    /// It degrades the operator at once, and holds up no other work.
    fn report_unsupported(&mut self, inputs: &Inputs, frozen: FrozenSettings) -> Result<()> {
        let mut unsupported = unsupported::features(self.objects, inputs)?;
        unsupported.extend(frozen.changes);
        if unsupported.is_empty() {
            return Ok(());
        }
        self.step = UNSUPPORTED;
        Err(Error::new(unsupported.join("; ")))
    }

    /// Applies the CRDs, and returns the ControllerConfig's CRD.
    fn definitions(&mut self) -> Result<Arc<Document>> {
        let mut definition = Arc::default();
        for wanted in manifests::DEFINITIONS.objects()? {
            let live = match self.live(&wanted)? {
                Some(theirs) if !is_ours_alone(&theirs) => theirs,
                _ => self.objects.apply(&wanted)?,
            };
            self.await_ready(&wanted, &live);
            if wanted.document.spec["names"]["kind"] == "ControllerConfig" {
                definition = live;
            }
        }
        Ok(definition)
    }

    fn pools(&mut self, inputs: &Inputs) -> Result<()> {
        for mut pool in manifests::POOLS.objects()? {
            if !inputs.is_openshift {
                let operator =
                    if pool.document.metadata.name == MASTER { "Exists" } else { "DoesNotExist" };
                pool.document.spec["nodeSelector"] =
                    json!({"matchExpressions": [{"key": CONTROL_PLANE, "operator": operator}]});
            }
            // A node with no daemon would never finish its update, and so would stop the pool.
            for (key, value) in &self.options.node_selector {
                pool.document.spec["nodeSelector"]["matchLabels"][key] = json!(value);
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
        let options = self.options;
        self.install_all(&[wanted], |template| {
            if inputs.is_openshift {
                template.serve_metrics_to_openshift("proxy-tls");
            }
            let pod = &mut template.spec;
            inputs.tls_profile.iter().for_each(|profile| pod.set_tls_profile(profile));
            pod.node_selector.extend(options.node_selector.clone());
            options.daemon_options.iter().for_each(|option| pod.add_argument(option));
            for (name, value) in inputs.spec.proxy.iter().flat_map(|proxy| proxy.variables()) {
                pod.add_variable(name, value);
            }
        })
    }

    fn controller(
        &mut self,
        inputs: &Inputs,
        definition: &Document,
        frozen: Option<&FrozenSettings>,
    ) -> Result<()> {
        if inputs.is_openshift {
            self.install_all(&[manifests::CONTROLLER_ON_OPENSHIFT], |_| {})?;
            self.objects.apply(&openshift::merged_registry_cas(&inputs.spec))?;
        }
        self.install_all(&[manifests::CONTROLLER], |template| {
            if !inputs.is_openshift {
                return template.spec.run_as_nobody();
            }
            template.serve_metrics_to_openshift("mcc-proxy-tls");
            // On the host's network, the daemon has that port.
            template.spec.host_network = false;
            template.spec.run_on(MASTER_ROLE);
            inputs.tls_profile.iter().for_each(|profile| template.spec.set_tls_profile(profile));
        })?;
        let mut annotations = server_ca::publish(self.objects, inputs.api_server_ca.as_deref())?;
        annotations.extend(frozen.map(|it| (FROZEN_SETTINGS.into(), it.record.clone())));
        self.install_controller_config(inputs.spec.object(annotations, definition))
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
        // Create the token even if it is not yet required, so pointer configs can get it first.
        let token = server_token::ensure(self.objects, self.options.token_overlap)?;
        let allows_anonymous = self.options.allows_anonymous;
        self.install_all(&[manifests::SERVER_ACCESS, manifests::SERVER], |template| {
            let pod = &mut template.spec;
            inputs.tls_profile.iter().for_each(|profile| pod.set_tls_profile(profile));
            pod.add_argument(&format!("--apiserver-url={url}"));
            if inputs.is_openshift {
                pod.run_on(MASTER_ROLE);
            } else {
                pod.run_on(CONTROL_PLANE);
                pod.run_as_nobody();
                pod.add_argument("--insecure-port=0");
            }
            pod.add_argument(&match allows_anonymous {
                true => "--allow-anonymous".into(),
                false => format!("--auth-token-file=/etc/mcs/auth/{}", server_token::ACCEPTED),
            });
        })?;
        let address = inputs.server_address.filter(|_| self.options.api_server_url.is_none());
        Pointer { namespace, api_server_url: &url, address, authority: &authority, token: &token }
            .publish(self.objects, inputs.is_openshift)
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
            let is_updating =
                !conditions.is_true(condition::UPDATED) && !conditions.is_true(condition::DEGRADED);
            let is_closed = pool.awaits_window();
            match (is_updating && (pool.spec.paused || is_closed), self.is_upgrade) {
                // A paused pool is allowed, except that it must not block an upgrade.
                (true, true) if pool.spec.paused => {
                    return Err(Error::new(format!("{name} is paused, and {obstacle}")));
                }
                // Use a separate wait, so that the pool's own timeout starts when the window opens.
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
