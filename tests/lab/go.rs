//! A cluster that the Go operator and controller keep. `MC_GO` names a directory with the four Go
//! programs, their `templates`, `install` and `examples`, and in `crds` the definitions they need.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use super::*;
use crate::support::*;

pub const GO_RELEASE: &str = "0.0.1-snapshot";
/// Those that the Go programs ask about, and that a default cluster has.
const DEFAULT_GATES: [&str; 7] = [
    "AdditionalStorageConfig",
    "BootImageSkewEnforcement",
    "CRIOCredentialProviderConfig",
    "IrreconcilableMachineConfig",
    "ManagedBootImagesCPMS",
    "OSStreams",
    "SigstoreImageVerification",
];

const IMAGES: &str = "machine-config-operator-images";

pub struct GoCluster {
    pub go_operator: Option<Process>,
    pub go_controller: Option<Process>,
    _kubelets: PlayedKubelets,
    lab: Installation,
}

pub fn go_path(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("MC_GO").expect("see tests/run")).join(name)
}

/// With a `/dev` of its own, where it leaves a message when it fails.
pub fn go_command(program: &str, files: &Scratch) -> Command {
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", r#"mount -t tmpfs tmpfs /dev && exec "$@""#, "sh"]);
    command.env_clear().env("PATH", "/usr/bin:/bin").env("RELEASE_VERSION", GO_RELEASE);
    command.env("TMPDIR", &files.root).current_dir(&files.root).arg(go_path(program));
    command
}

/// The commit that the programs were built from, as they state it.
fn go_commit(files: &Scratch) -> String {
    let version = run(go_command("machine-config-controller", files).arg("version"));
    version.ok().stdout.trim().rsplit('-').next().unwrap().into()
}

impl GoCluster {
    /// As an installer leaves it, with these feature gates beside the default ones.
    fn prepare(gates: &[&str]) -> Self {
        let lab = Installation::empty(Cluster::start_with_daemon_sets(), Platform::OpenShift);
        lab.install_definitions(&[go_path("crds")]);
        for name in
            ["00_namespace", "00_rbac", "00_service", "02_images.configmap", "04_deployment"]
        {
            let path = go_path(&format!("install/0000_80_machine-config_{name}.yaml"));
            lab.cluster.kubectl(&["create", "-f", path.to_str().unwrap()]).ok();
        }
        lab.publish_openshift_inputs();
        lab.publish_map("kube-system", "bootstrap", json!({"status": "complete"}));
        let bundle = json!({"ca-bundle.crt": lab.cluster.authority.certificate()});
        lab.publish_map("openshift-config-managed", "kube-apiserver-server-ca", bundle);
        for kind in ["APIServer", "Image", "Node", "Scheduler", "FeatureGate"] {
            lab.set_setting(kind, json!({}));
        }
        lab.set_setting("DNS", json!({"baseDomain": "lab.test"}));
        let enabled =
            Vec::from_iter(DEFAULT_GATES.iter().chain(gates).map(|it| json!({"name": it})));
        let status = json!({"featureGates": [{"version": GO_RELEASE, "enabled": enabled}]});
        lab.set_status(&format!("{CONFIG_API}/featuregates/cluster"), status);
        lab.publish_release(GO_RELEASE);
        // With these, the Go controller does not ask a registry what the streams are.
        let annotations = json!({
            annotation_key("release-image-version"): go_commit(&lab.files),
            annotation_key("release-payload-image"): release_image(),
        });
        lab.publish_streams(annotations);
        let _kubelets = PlayedKubelets::start(lab.cluster.clone());
        Self { go_operator: None, go_controller: None, _kubelets, lab }
    }

    /// With both pools rendered, and one master.
    pub fn running(gates: &[&str]) -> Self {
        let mut go = Self::prepare(gates);
        go.start_go();
        let [_master] = go.add_nodes("master");
        go.wait_for_operator("Degraded", "False");
        go
    }

    /// Also the way back: as the cluster version operator would, it ends our operator first.
    pub fn start_go(&mut self) {
        self.lab.stop_operator();
        self.start_go_operator();
        let path = workload("deployments/machine-config-controller");
        let is_gos = |it: &Value| it.to_string().contains(r#""--payload-version="#);
        let deployment =
            wait_until("Go's controller is next", || self.cluster.api.find(&path).filter(is_gos));
        stop(self.lab.controller.take());
        let arguments = &deployment["spec"]["template"]["spec"]["containers"][0]["args"];
        let mut controller = self.go_command_as("machine-config-controller");
        controller.args(arguments.as_array().unwrap().iter().map(|it| it.as_str().unwrap()));
        controller.args(["--streams-cache=.", "--templates"]).arg(go_path("templates"));
        controller.arg(format!("--metrics-listen-address={}", loopback_address(18797)));
        self.go_controller = Some(self.launch(&mut controller));
        self.wait_for_go_render();
    }

    fn start_go_operator(&mut self) {
        self.files.write("/images.json", self.images_json());
        let mut operator = self.go_command_as("machine-config-operator");
        self.go_operator = Some(self.launch(operator.args(["start", "--images-json=images.json"])));
    }

    pub fn stop_go_operator(&mut self) {
        stop(self.go_operator.take());
    }

    fn images_json(&self) -> String {
        let path = format!("/api/v1/namespaces/{MCO_NAMESPACE}/configmaps/{IMAGES}");
        self.cluster.api.get(&path)["data"]["images.json"].as_str().unwrap().into()
    }

    /// As an upgrade does, it restarts the operator with a list of other images.
    pub fn upgrade_images(&mut self, repository: &str) {
        self.stop_go_operator();
        let images = self
            .images_json()
            .replace("placeholder.url.oc.will.replace.this.org/placeholdernamespace", repository);
        self.publish_map(MCO_NAMESPACE, IMAGES, json!({"images.json": images}));
        self.start_go_operator();
    }

    /// The Go controller may need several renders for one change, and the check fails until the last.
    #[track_caller]
    pub fn wait_until_takeover_is_clear(&self, after: &Value) {
        let mut last = String::new();
        wait_until(&format!("we would render as Go has, after {after}"), || {
            let checked = self.check_takeover(&[]);
            if checked.stdout != last {
                eprint!("{}{}", checked.stdout, checked.stderr);
            }
            last = checked.stdout;
            (checked.code == Some(0)).then_some(())
        });
    }

    /// Until each pool's target is by Go, from all that Go generates.
    pub fn wait_for_go_render(&self) {
        let commit = go_commit(&self.files);
        for pool in ["master", "worker"] {
            wait_until(&format!("Go has rendered {pool}"), || {
                let configuration =
                    self.find(&format!("machineconfigpools/{pool}"))?["spec"]["configuration"]
                        .take();
                let target =
                    self.find(&format!("machineconfigs/{}", configuration["name"].as_str()?))?;
                let key = annotation_key("generated-by-controller-version");
                let is_gos = |it: &Value| it["metadata"]["annotations"][&key] == commit;
                let names = Vec::from_iter(
                    configuration["source"].as_array()?.iter().filter_map(|it| it["name"].as_str()),
                );
                let sources = names.iter().filter(|name| name.contains("-generated-"));
                let mut sources = sources.map(|name| self.find(&format!("machineconfigs/{name}")));
                let has_all = ["97", "98", "99"]
                    .iter()
                    .all(|it| names.iter().any(|name| name.starts_with(it)));
                (has_all && is_gos(&target) && sources.all(|it| it.is_some_and(|it| is_gos(&it))))
                    .then_some(())
            });
        }
    }

    fn go_command_as(&self, program: &str) -> Command {
        let kubeconfig = self.cluster.kubeconfig(self.account(program));
        self.files.write(&format!("/go-{program}"), kubeconfig.to_string());
        let mut command = go_command(program, &self.files);
        command.env("KUBECONFIG", format!("go-{program}"));
        command
    }

    /// Puts our operator in the place of Go's, as the manual says. Go's controller runs on.
    pub fn replace_operator(&mut self) {
        self.stop_go_operator();
        self.apply_manifests(&["openshift-rbac.yaml", "admission.yaml", "operator.yaml"]);
        let mut operator = self.command(OPERATOR, "deployments");
        // Applying our manifest over Go's Deployment keeps this.
        let deployment = self.cluster.api.get(&workload("deployments/machine-config-operator"));
        let variables =
            deployment["spec"]["template"]["spec"]["containers"][0]["env"].as_array().unwrap();
        let release = variables.iter().find(|it| it["name"] == "RELEASE_VERSION").unwrap();
        operator.env("RELEASE_VERSION", release["value"].as_str().unwrap());
        self.lab.operator = Some(self.launch(&mut operator));
    }

    /// Returns once our operator has replaced all of Go's programs, and is content.
    pub fn take_over(&mut self) {
        self.replace_operator();
        self.finish_takeover();
    }

    pub fn finish_takeover(&mut self) {
        let path = workload("deployments/machine-config-controller");
        let is_ours = |it: &Value| it["spec"]["template"]["spec"]["containers"][1].is_null();
        wait_until("our controller is next", || self.cluster.api.find(&path).filter(is_ours));
        // It does not give up its Lease, which would take minutes to run out.
        self.go_controller = None;
        let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{MCO_NAMESPACE}/leases");
        self.cluster.api.delete(&format!("{leases}/machine-config-controller"));
        self.lab.controller = Some(self.start_controller(&[]));
        self.operator.as_ref().unwrap().wait_for_output("the cluster has deployed");
    }
}

/// What the Go daemon compares of two configs, and reboots for. It does not decode the contents.
fn as_the_go_daemon_compares(config: &Value) -> BTreeMap<String, Value> {
    fn without_empty(value: &Value) -> Value {
        let Some(members) = value.as_object() else { return value.clone() };
        let members = members.iter().map(|(key, value)| (key.clone(), without_empty(value)));
        members.filter(|(_, value)| *value != json!({})).collect()
    }
    let ignition = &config["spec"]["config"];
    let lists = [(&ignition["storage"]["files"], "path"), (&ignition["systemd"]["units"], "name")];
    let entries = lists.into_iter().flat_map(|(list, key)| {
        list.as_array()
            .unwrap()
            .iter()
            .map(move |it| (it[key].as_str().unwrap().into(), without_empty(it)))
    });
    entries.collect()
}

#[track_caller]
pub fn assert_same_to_the_go_daemon(ours: &Value, gos: &Value) {
    let [ours, gos] = [ours, gos].map(as_the_go_daemon_compares);
    let names = BTreeSet::from_iter(ours.keys().chain(gos.keys()));
    for name in names {
        assert_eq!(ours.get(name), gos.get(name), "{name}");
    }
}

/// It gives up its Lease.
fn stop(process: Option<Process>) {
    if let Some(mut process) = process {
        process.signal(rustix::process::Signal::TERM);
        process.wait();
    }
}

impl Deref for GoCluster {
    type Target = Installation;

    fn deref(&self) -> &Installation {
        &self.lab
    }
}

impl DerefMut for GoCluster {
    fn deref_mut(&mut self) -> &mut Installation {
        &mut self.lab
    }
}

impl Drop for GoCluster {
    fn drop(&mut self) {
        let running = [&self.go_operator, &self.go_controller].into_iter().flatten();
        for process in running.filter(|_| std::thread::panicking()) {
            let log = process.output();
            let last =
                Vec::from_iter(log.lines().rev().take(40).map(|line| format!("{line:.400}\n")));
            eprintln!("The end of a Go log:\n{}", String::from_iter(last.into_iter().rev()));
        }
    }
}
