//! The control plane, with the Node authorizer, NodeRestriction and our shipped RBAC.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use base64::prelude::*;

use super::{Api, Authority, loopback_address};
use crate::support::*;

/// A name in the server's certificate that resolves to nothing.
pub const SERVER_NAME: &str = "api.lab.test";
const CONTROLLERS: &str = "disruption,serviceaccount,root-ca-cert-publisher";

pub struct Cluster {
    pub api: Api,
    pub address: SocketAddr,
    pub authority: Authority,
    api_server: Mutex<Option<Process>>,
    options: &'static str,
    others: Vec<Process>,
    files: Scratch,
}

impl Cluster {
    /// One that other tests may be using.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let cluster = shared.upgrade().unwrap_or_else(Self::start_as_shipped);
        *shared = Arc::downgrade(&cluster);
        cluster
    }

    /// One of the caller's own, to break or to give cluster-wide settings.
    pub fn start() -> Arc<Self> {
        // By default, and on Debian's etcd, a watch cannot begin with bookmarks. This way it can.
        Self::start_with("--feature-gates=WatchList=false").with_apis()
    }

    /// As `start`, with the API server's own defaults.
    pub fn start_as_shipped() -> Arc<Self> {
        Self::start_empty().with_apis()
    }

    /// Without our APIs.
    pub fn start_empty() -> Arc<Self> {
        Self::start_with("")
    }

    /// As `start_empty`. DaemonSets get pods, and admission policies may change objects.
    pub fn start_with_daemon_sets() -> Arc<Self> {
        let options = "--feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1";
        Self::start_with_controllers(options, &format!("{CONTROLLERS},daemonset"))
    }

    fn start_with(options: &'static str) -> Arc<Self> {
        Self::start_with_controllers(options, CONTROLLERS)
    }

    fn start_with_controllers(options: &'static str, controllers: &str) -> Arc<Self> {
        let (files, address) = (Scratch::bare(), loopback_address(16443));
        let authority = Authority::create(&files.root);
        let names = format!("IP:{},IP:127.0.0.1,DNS:{SERVER_NAME}", address.ip());
        authority.issue("server", "/CN=kube-apiserver", &names);
        let token = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(32));
        files.write("/tokens", format!("{token},admin,admin,system:masters\n"));
        let rule =
            json!({"level": "Metadata", "userGroups": ["system:nodes", "system:serviceaccounts"]});
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]});
        files.write("/audit-policy", policy.to_string());

        let api = Api::new(format!("https://{address}"), &authority.certificate(), token);
        let (api_server, others) = (Mutex::default(), Vec::new());
        let mut cluster = Self { api, address, authority, api_server, options, others, files };
        let admin = cluster.kubeconfig(json!({"token": cluster.api.token}));
        cluster.files.write("/kubeconfig", admin.to_string());

        let ip = address.ip();
        let etcd = format!(
            "--data-dir=etcd --quota-backend-bytes=8000000000 --listen-client-urls=http://{ip}:12379 --advertise-client-urls=http://{ip}:12379 --listen-peer-urls=http://{ip}:12380"
        );
        cluster.others.push(cluster.run(which("etcd"), &etcd));
        cluster.start_api_server();
        let manager = format!(
            "--kubeconfig=kubeconfig --controllers={controllers} --leader-elect=false --secure-port=0"
        );
        cluster.others.push(cluster.run(which("kube-controller-manager"), &manager));
        Arc::new(cluster)
    }

    fn run(&self, program: PathBuf, arguments: &str) -> Process {
        let log = self.files.root.join(program.file_name().unwrap()).with_extension("log");
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        Process::start(
            command.current_dir(&self.files.root).args(arguments.split_whitespace()),
            log,
        )
    }

    pub fn kill_api_server(&self) {
        *self.api_server.lock().unwrap() = None;
    }

    /// Returns once it is ready.
    pub fn start_api_server(&self) {
        let (ip, port, options) = (self.address.ip(), self.address.port(), self.options);
        let arguments = format!(
            "--etcd-servers=http://{ip}:12379 --bind-address={ip} --advertise-address={ip} --secure-port={port}
            --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24 --allow-privileged
            --tls-cert-file=server.crt --tls-private-key-file=server.key --client-ca-file=ca.crt --token-auth-file=tokens
            --service-account-key-file=server.crt --service-account-signing-key-file=server.key --service-account-issuer=lab
            --authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction
            --audit-policy-file=audit-policy --audit-log-path=audit --audit-log-maxsize=100000 {options}"
        );
        let mut slot = self.api_server.lock().unwrap();
        let server = slot.insert(self.run(which("kube-apiserver"), &arguments));
        wait_until("the API server is ready", || {
            assert!(server.status().is_none(), "{}", server.output());
            self.api.is_ready().then_some(())
        });
    }

    /// With no schema.
    pub fn install_api(&self, group: &str, kind: &str, scope: &str) {
        const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
        let plural = format!("{}s", kind.to_lowercase());
        let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": anything}, "subresources": {"status": {}}});
        let spec = json!({"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]});
        self.api.create(
            DEFINITIONS,
            &json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec}),
        );
        wait_until("the API is served", || self.api.find(&format!("/apis/{group}/v1/{plural}")));
    }

    fn with_apis(self: Arc<Self>) -> Arc<Self> {
        for kind in ["MachineConfig", "MachineConfigPool", "ControllerConfig"] {
            self.install_api("machineconfiguration.openshift.io", kind, "Cluster");
        }
        self.install_api("operator.openshift.io", "MachineConfiguration", "Cluster");
        self.kubectl(&[
            "apply",
            "-f",
            &format!("{PROJECT}/packaging/manifests/daemon-node-rbac.yaml"),
        ])
        .ok();
        self
    }

    /// For `user`, with the authority inline.
    pub fn kubeconfig(&self, user: Value) -> Value {
        let authority = BASE64_STANDARD.encode(self.authority.certificate());
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "clusters": [{"name": "lab", "cluster": {"server": self.api.server, "certificate-authority-data": authority}}],
            "users": [{"name": "lab", "user": user}],
        })
    }

    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.files.path("/kubeconfig")
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Ran {
        let mut command = Command::new(which("kubectl"));
        command
            .env_clear()
            .env("HOME", &self.files.root)
            .env("KUBECONFIG", self.admin_kubeconfig());
        run(command.args(arguments))
    }

    /// What `user` has asked so far, each as in `watch nodes NAME`.
    pub fn requests_by(&self, user: &str) -> Vec<String> {
        let audit = fs::read_to_string(self.files.path("/audit")).unwrap_or_default();
        let entries = audit.lines().filter(|line| line.contains(user));
        entries
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            .filter(|entry| {
                entry["stage"] == "RequestReceived" && entry["user"]["username"] == user
            })
            .map(|entry| {
                let object = &entry["objectRef"];
                let words =
                    [&entry["verb"], &object["resource"], &object["name"], &object["subresource"]];
                Vec::from_iter(words.into_iter().filter_map(Value::as_str)).join(" ")
            })
            .collect()
    }
}
