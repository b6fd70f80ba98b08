//! Revisions of the static pod `web`, and the command that installs them.

use std::fmt::Debug;
use std::path::Path;
use std::process::Command;

use base64::prelude::*;

use super::*;

pub const RESOURCES: &str = "/etc/kubernetes/static-pod-resources";
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";
pub const LIVE: &str = "/etc/kubernetes/manifests/web-pod.yaml";
pub const CERTS: &str = "/var/certs";
pub const SECRET: &str = "hunter2";
pub const NODE: &str = "node-1.example";

pub const POD: &str = "apiVersion: v1
kind: Pod
metadata: {name: web, uid: given, labels: {revision: 'REVISION'}}
spec:
  containers: [{name: web, image: none, env: [{name: PASSWORD, value: hunter2}]}]
  fieldOfTheFuture: {node: NODE_NAME}
";

pub fn configmap(name: &str, data: Value) -> Value {
    json!({"kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

pub fn secret(name: &str, mut data: Value) -> Value {
    for value in data.as_object_mut().unwrap().values_mut() {
        *value = BASE64_STANDARD.encode(value.as_str().unwrap()).into();
    }
    json!({"kind": "Secret", "metadata": {"name": name}, "data": data})
}

pub fn plural_of(object: &Value) -> String {
    format!("{}s", object["kind"].as_str().unwrap().to_lowercase())
}

/// What `arguments` asks for, but for the certificate.
pub fn revision(number: u32) -> [Value; 3] {
    let pods = json!({"pod.yaml": POD, "guard-pod.yaml": POD, "version": "1"});
    [
        configmap(&format!("web-pod-{number}"), pods),
        configmap(&format!("settings-{number}"), json!({"conf": "REVISION", "start.sh": "true"})),
        secret(&format!("keys-{number}"), json!({"password": SECRET, "unlock.sh": "true"})),
    ]
}

pub fn certificate(generation: &str) -> Value {
    secret("serving", json!({"tls.crt": generation, "tls.key": generation, generation: "extra"}))
}

/// As an operator passes them, for the host at `root`.
pub fn arguments(root: &Path, namespace: &str, revision: u32) -> Vec<String> {
    let root = root.to_str().unwrap().trim_end_matches('/');
    vec![
        "installer".into(),
        "-v=2".into(),
        format!("--revision={revision}"),
        format!("--namespace={namespace}"),
        "--pod=web-pod".into(),
        format!("--resource-dir={root}{RESOURCES}"),
        format!("--pod-manifest-dir={root}{MANIFESTS}"),
        "--configmaps=web-pod,settings".into(),
        "--secrets=keys".into(),
        format!("--cert-dir={root}{CERTS}"),
        "--cert-secrets=serving".into(),
    ]
}

/// The revision that the live manifest is labelled with.
pub fn live_revision(host: &Scratch) -> Option<u32> {
    let pod: Value = serde_json::from_slice(&std::fs::read(host.path(LIVE)).ok()?).unwrap();
    pod["metadata"]["labels"]["revision"].as_str()?.parse().ok()
}

/// Revisions 1 and 2 on a scripted API server.
pub struct Source(pub ScriptedApi);

impl Source {
    pub fn new() -> Self {
        let source = Self(ScriptedApi::start());
        source.0.put("/api/v1/namespaces/web/pods", json!({"metadata": {}, "items": []}));
        source.set_kubelet("v1.34.0");
        for object in [revision(1), revision(2)].concat().into_iter().chain([certificate("old")]) {
            source.publish(object);
        }
        source
    }

    pub fn set_kubelet(&self, version: &str) {
        let node = json!({"status": {"nodeInfo": {"kubeletVersion": version}}});
        self.0.put(&format!("/api/v1/nodes/{NODE}"), node);
    }

    pub fn publish(&self, object: Value) {
        let (plural, name) = (plural_of(&object), object["metadata"]["name"].as_str().unwrap());
        self.0.put(&format!("/api/v1/namespaces/web/{plural}/{name}"), object);
    }

    pub fn command(&self, host: &Scratch, revision: u32) -> Command {
        host.input("kubeconfig", self.0.kubeconfig().to_string());
        let mut command = Command::new(INSTALLER);
        command.current_dir(host.directory.path()).env("NODE_NAME", NODE);
        command.args(arguments(&host.root, "web", revision));
        command.args(["--kubeconfig=kubeconfig", "--standalone"]);
        command
    }

    pub fn install(&self, host: &Scratch, revision: u32, options: &[&str]) -> Ran {
        run(self.command(host, revision).args(options))
    }
}

/// From revision 1 to revision 2, with a certificate that was rotated in between.
pub struct Upgrade {
    pub start: Scratch,
    source: Source,
    old: Snapshot,
    new: Snapshot,
}

fn contents(host: &Scratch) -> Snapshot {
    host.everything().without(&["/etc/lost+found"])
}

impl Upgrade {
    pub fn new() -> Self {
        let (start, source) = (Scratch::bare(), Source::new());
        source.install(&start, 1, &[]).ok();
        source.publish(certificate("new"));
        let end = start.copy();
        source.install(&end, 2, &[]).ok();
        Self { old: contents(&start), new: contents(&end), start, source }
    }

    pub fn command(&self, host: &Scratch) -> Command {
        self.source.command(host, 2)
    }

    /// Each manifest and each object's directory is old or new. Returns whether the pod is new, and
    /// then all of them must be.
    #[track_caller]
    pub fn assert_whole(&self, host: &Scratch, context: &dyn Debug) -> bool {
        let found = contents(host);
        let is_new = found.0.get(LIVE) == self.new.0.get(LIVE);
        let is_unit = |path: &&String| {
            let parent = Path::new(path).parent().unwrap();
            ["secrets", "configmaps", "manifests"].iter().any(|name| parent.ends_with(name))
                || parent.ends_with("web-pod-2") && path.ends_with(".yaml")
        };
        for unit in self.new.0.keys().filter(is_unit) {
            let [found, old, new] = [&found, &self.old, &self.new].map(|all| {
                Vec::from_iter(all.0.iter().filter(|(path, _)| Path::new(path).starts_with(unit)))
            });
            assert!(found == new || found == old && !is_new, "{context:?}: {unit} is {found:?}");
        }
        let is_read = |path: &&String| {
            path.strip_prefix(MANIFESTS).is_some_and(|name| !name.starts_with("/."))
        };
        assert!(
            found.0.keys().filter(is_read).eq(self.new.0.keys().filter(is_read)),
            "{context:?}"
        );
        is_new
    }

    #[track_caller]
    pub fn assert_done(&self, host: &Scratch, context: &dyn Debug) {
        contents(host).assert_same(&self.new, format_args!("{context:?}"));
    }
}
