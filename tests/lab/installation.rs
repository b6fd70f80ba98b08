//! An empty cluster, and what its operator installs. The test plays the workload controllers and
//! the kubelets: it runs each program with its pod's arguments, under its pod's account.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use super::{Cluster, MCO_API, MCO_NAMESPACE, loopback_address};
use crate::support::*;

pub const ROLE: &str = "machineconfiguration.openshift.io/role";
pub const SHORT_LEASE: &str = "--leader-elect-lease-duration=6s";

#[derive(Clone, Copy, PartialEq)]
pub enum Platform {
    Plain,
    /// With the corpus's definitions of our APIs.
    PlainWithRealApis,
    /// With all of the corpus's definitions, and the inputs that an installer leaves.
    OpenShift,
}

pub enum Method {
    /// With the definitions and the admission policies.
    Kustomize,
    OperatorAlone,
}

pub struct Installation {
    pub operator: Option<Process>,
    pub controller: Option<Process>,
    pub platform: Platform,
    pub files: Scratch,
    pub cluster: Arc<Cluster>,
}

/// The path of a workload, as in `deployments/machine-config-controller`.
pub fn workload(name: &str) -> String {
    format!("/apis/apps/v1/namespaces/{MCO_NAMESPACE}/{name}")
}

pub fn listen_at(address: std::net::SocketAddr) -> String {
    format!("--secure-listen-address={address}")
}

/// As in `True: the message`, or nothing if the object has no such condition.
pub fn condition(object: &Value, kind: &str) -> String {
    let mut all = object["status"]["conditions"].as_array().into_iter().flatten();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let found = all.find(|condition| condition["type"] == kind);
    found.map(|it| format!("{}: {}", text(&it["status"]), text(&it["message"]))).unwrap_or_default()
}

impl Installation {
    /// The operator's manifest is applied, and nothing runs.
    pub fn prepare(platform: Platform) -> Self {
        Self::prepare_by(Method::OperatorAlone, platform)
    }

    pub fn prepare_by(method: Method, platform: Platform) -> Self {
        let installation = Self::empty(Cluster::start_empty(), platform);
        match method {
            Method::Kustomize => {
                let manifests = format!("{PROJECT}/packaging/manifests");
                installation.cluster.kubectl(&["apply", "-k", &manifests]).ok();
            }
            Method::OperatorAlone => installation.apply_manifests(&["operator.yaml"]),
        }
        match platform {
            Platform::Plain => {}
            Platform::PlainWithRealApis => installation.install_definitions(&[corpus("crds")]),
            Platform::OpenShift => {
                let extra = [
                    "apiservers",
                    "images",
                    "imagedigestmirrorsets",
                    "imagetagmirrorsets",
                    "machineconfignodes",
                ]
                .map(|name| corpus(&format!("crds-openshift-extra/{name}.yaml")));
                installation.install_definitions(
                    &[&["crds", "crds-openshift"].map(corpus)[..], &extra].concat(),
                );
                installation.publish_openshift_inputs();
                installation.apply_manifests(&["openshift-rbac.yaml"]);
            }
        }
        installation
    }

    pub fn empty(cluster: Arc<Cluster>, platform: Platform) -> Self {
        Self { operator: None, controller: None, platform, files: Scratch::bare(), cluster }
    }

    pub fn apply_manifests(&self, names: &[&str]) {
        for name in names {
            self.cluster
                .kubectl(&["apply", "-f", &format!("{PROJECT}/packaging/manifests/{name}")])
                .ok();
        }
    }

    /// From these files and directories. Returns once the APIs are served.
    pub fn install_definitions(&self, paths: &[PathBuf]) {
        let files = paths.iter().flat_map(|path| ["-f", path.to_str().unwrap()]);
        self.cluster.kubectl(&Vec::from_iter(["create"].into_iter().chain(files))).ok();
        let is_established = |it: &Value| condition(it, "Established").starts_with("True");
        let path = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        wait_until("the APIs are served", || {
            self.cluster.api.list(path).iter().all(is_established).then_some(())
        });
    }

    /// With the daemon left to the hosts, and both pools rendered.
    pub fn running(platform: Platform) -> Self {
        let mut installation = Self::prepare(platform);
        installation.start_operator(&["--daemon=host"]);
        installation.controller = Some(installation.start_controller(&[]));
        for pool in ["master", "worker"] {
            installation.wait_for_pool(pool, "Updated", "True");
        }
        installation
    }

    pub fn start_operator(&mut self, options: &[&str]) {
        self.stop_operator();
        self.operator = Some(self.launch(self.command(OPERATOR, "deployments").args(options)));
    }

    pub fn stop_operator(&mut self) {
        if let Some(mut operator) = self.operator.take() {
            operator.signal(rustix::process::Signal::TERM);
            assert!(operator.wait().success());
            assert_never_forbidden(&operator);
        }
    }

    pub fn start_controller(&self, options: &[&str]) -> Process {
        self.launch(self.command(CONTROLLER, "deployments").args(options))
    }

    pub fn launch(&self, command: &mut Command) -> Process {
        Process::start_until(command, &self.files, "")
    }

    /// Waits until the workload of the program's name is there.
    pub fn command(&self, program: &str, plural: &str) -> Command {
        let name = program.rsplit('/').next().unwrap();
        let object =
            wait_until(name, || self.cluster.api.find(&workload(&format!("{plural}/{name}"))));
        let pod = &object["spec"]["template"]["spec"];
        assert_eq!(pod["containers"][0]["command"], json!([format!("/usr/bin/{name}")]));
        let kubeconfig =
            self.cluster.kubeconfig(self.account(pod["serviceAccountName"].as_str().unwrap()));
        self.files.write(&format!("/{name}"), kubeconfig.to_string());
        let mut command = Command::new(program);
        command.env_clear().current_dir(&self.files.root).env("KUBECONFIG", name);
        for argument in pod["containers"][0]["args"].as_array().unwrap() {
            // A pod listens at all of its node's addresses.
            match argument.as_str().unwrap().strip_prefix("--secure-listen-address=:") {
                Some(port) => command.arg(listen_at(loopback_address(port.parse().unwrap()))),
                None => command.arg(argument.as_str().unwrap().replace("=/etc/tls/private/", "=")),
            };
        }
        if program == OPERATOR {
            command.env("POD_NAME", self.create_pod(pod)["metadata"]["name"].as_str().unwrap());
        }
        command
    }

    pub fn create_pod(&self, spec: &Value) -> Value {
        let pod = json!({"metadata": {"generateName": "pod-"}, "spec": spec});
        self.cluster.api.create(&format!("/api/v1/namespaces/{MCO_NAMESPACE}/pods"), &pod)
    }

    /// The token that a daemon's pod on this node would have.
    pub fn daemon_token(&self, node: &str) -> String {
        let name = "machine-config-daemon";
        let set =
            wait_until(name, || self.cluster.api.find(&workload(&format!("daemonsets/{name}"))));
        let spec = with(set["spec"]["template"]["spec"].clone(), json!({"nodeName": node}));
        self.token_of(&self.create_pod(&spec))
    }

    pub fn token_of(&self, pod: &Value) -> String {
        let name = pod["spec"]["serviceAccountName"].as_str().unwrap();
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"]});
        let path = format!("/api/v1/namespaces/{MCO_NAMESPACE}/serviceaccounts/{name}/token");
        let request = self.cluster.api.create(&path, &json!({"spec": {"boundObjectRef": bound}}));
        request["status"]["token"].as_str().unwrap().into()
    }

    /// As the user in a kubeconfig.
    pub fn account(&self, name: &str) -> Value {
        let path = format!("/api/v1/namespaces/{MCO_NAMESPACE}/serviceaccounts/{name}/token");
        json!({"token": self.cluster.api.create(&path, &json!({}))["status"]["token"]})
    }

    /// What a program has asked for, but for reading and for its Lease.
    pub fn writes_by(&self, program: &str) -> Vec<String> {
        let mut requests =
            self.cluster.requests_by(&format!("system:serviceaccount:{MCO_NAMESPACE}:{program}"));
        requests.retain(|it| {
            !["get ", "list ", "watch "].iter().any(|verb| it.starts_with(verb))
                && !it.contains(" leases")
        });
        requests
    }

    /// Says that a workload has this many pods unavailable, out of two.
    pub fn report_pods(&self, name: &str, unavailable: u32) {
        let object = wait_until(name, || self.cluster.api.find(&workload(name)));
        let counts = match name.starts_with("daemonsets/") {
            true => {
                json!({"desiredNumberScheduled": 2, "updatedNumberScheduled": 2, "numberUnavailable": unavailable})
            }
            false => {
                json!({"replicas": 2, "updatedReplicas": 2, "unavailableReplicas": unavailable})
            }
        };
        let status = with(counts, json!({"observedGeneration": object["metadata"]["generation"]}));
        self.cluster.api.patch(&workload(&format!("{name}/status")), &json!({"status": status}));
    }

    pub fn apply(&self, object: &Value) {
        self.files.write("/manifest.json", object.to_string());
        self.cluster
            .kubectl(&["apply", "-f", self.files.path("/manifest.json").to_str().unwrap()])
            .ok();
    }

    pub fn apply_config(&self, name: &str, role: &str, ignition: &Value) {
        let mut config = machine_config(name, json!({"config": ignition}));
        config["metadata"]["labels"] = json!({ROLE: role});
        self.apply(&config);
    }

    /// An object of our APIs, as in `machineconfigs/NAME`.
    pub fn find(&self, path: &str) -> Option<Value> {
        self.cluster.api.find(&format!("{MCO_API}/{path}"))
    }

    pub fn patch(&self, path: &str, patch: Value) {
        self.cluster.api.patch(&format!("{MCO_API}/{path}"), &patch);
    }

    pub fn delete(&self, path: &str) {
        self.cluster.api.delete(&format!("{MCO_API}/{path}"));
    }

    /// Until the condition, as `condition` words it, has `text`.
    #[track_caller]
    pub fn wait_for(&self, path: &str, kind: &str, text: &str) -> Value {
        let is_so = |it: &Value| {
            condition(it, kind).contains(text)
                && it["status"]["observedGeneration"] == it["metadata"]["generation"]
        };
        wait_until(&format!("{kind} of {path} has {text:?}"), || self.find(path).filter(is_so))
    }

    /// As `wait_for`, whatever generation the status is of.
    #[track_caller]
    pub fn wait_for_condition(&self, path: &str, kind: &str, text: &str) -> Value {
        wait_until(&format!("{kind} of {path} has {text:?}"), || {
            self.find(path).filter(|it| condition(it, kind).contains(text))
        })
    }

    #[track_caller]
    pub fn wait_for_pool(&self, pool: &str, kind: &str, text: &str) -> Value {
        self.wait_for(&format!("machineconfigpools/{pool}"), kind, text)
    }

    pub fn target(&self, pool: &str) -> String {
        let pool = self.find(&format!("machineconfigpools/{pool}")).unwrap();
        pool["spec"]["configuration"]["name"].as_str().unwrap_or_default().into()
    }

    /// Returns the rendered config that `change` leads to.
    #[track_caller]
    pub fn retarget(&self, pool: &str, change: impl FnOnce()) -> Value {
        let before = self.target(pool);
        change();
        let name = wait_until("the pool has another target", || {
            Some(self.target(pool)).filter(|it| *it != before)
        });
        self.find(&format!("machineconfigs/{name}")).unwrap()
    }

    #[track_caller]
    pub fn wait_for_event(&self, reason: &str, message: &str) -> Value {
        let events =
            || self.cluster.api.list(&format!("/api/v1/events?fieldSelector=reason={reason}"));
        let is_it = |event: &Value| event["message"].as_str().unwrap().contains(message);
        wait_until(&format!("there is an event {reason}: {message}"), || {
            events().into_iter().find(is_it)
        })
    }

    pub fn pools_command(&self, options: &[&str]) -> Command {
        let mut command = Command::new(MCDCTL);
        command
            .env_clear()
            .env("KUBECONFIG", self.cluster.admin_kubeconfig())
            .arg("pools")
            .args(options);
        command
    }
}

/// A role that has just been bound may take a moment to hold for a watch.
pub fn assert_never_forbidden(process: &Process) {
    let log = process.output();
    assert!(log.lines().all(|it| !it.contains("(status 403)") || it.contains("watching")), "{log}");
}

impl Drop for Installation {
    fn drop(&mut self) {
        for process in [&self.operator, &self.controller].into_iter().flatten() {
            match std::thread::panicking() {
                true => eprintln!("A log:\n{}", process.output()),
                false => assert_never_forbidden(process),
            }
        }
    }
}
