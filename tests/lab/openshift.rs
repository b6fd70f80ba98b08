//! What OpenShift's installer leaves for the operator.

use std::process::Command;

use base64::prelude::*;

use super::{Installation, MCO_API, MCO_NAMESPACE, condition, operand_pods};
use crate::support::static_pod::secret;
use crate::support::*;

pub const CONTROLLER_CONFIG: &str = "controllerconfigs/machine-config-controller";
pub const KUBELET_SETTINGS: &str = "/etc/kubernetes/kubelet.conf";
pub const TRUST_BUNDLE: &str =
    "/etc/pki/ca-trust/source/anchors/openshift-config-user-ca-bundle.crt";
pub const CONFIG_API: &str = "/apis/config.openshift.io/v1";

impl Installation {
    pub(super) fn publish_openshift_inputs(&self) {
        let api = &self.cluster.api;
        for name in [
            "openshift-config",
            "openshift-config-managed",
            "openshift-kube-apiserver-operator",
            "openshift-machine-api",
        ] {
            api.create("/api/v1/namespaces", &json!({"metadata": {"name": name}}));
        }
        let authority = self.cluster.authority.certificate();
        self.publish_map("kube-system", "root-ca", json!({"ca.crt": authority}));
        self.publish_map(
            "openshift-config-managed",
            "kube-apiserver-client-ca",
            json!({"ca-bundle.crt": authority}),
        );
        self.publish_map(MCO_NAMESPACE, "machine-config-osimageurl", json!({}));
        let pull_secret =
            secret("pull-secret", json!({".dockerconfigjson": r#"{"auths": {"a.test": {}}}"#}));
        let pull_secret = with(pull_secret, json!({"type": "kubernetes.io/dockerconfigjson"}));
        api.create("/api/v1/namespaces/openshift-config/secrets", &pull_secret);

        self.set_setting("Network", json!({"serviceNetwork": ["172.30.0.0/16", "fd02::/112"]}));
        self.set_setting("Proxy", json!({}));
        self.set_setting("Infrastructure", json!({}));
        let status = json!({"apiServerInternalURI": "https://api-int.test:6443", "platformStatus": {"type": "None"}});
        self.set_status(&format!("{CONFIG_API}/infrastructures/cluster"), status);
    }

    pub fn publish_map(&self, namespace: &str, name: &str, data: Value) {
        let metadata = json!({"name": name, "namespace": namespace});
        self.apply(
            &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}),
        );
    }

    /// Gives the object `cluster` of this kind that spec.
    pub fn set_setting(&self, kind: &str, spec: Value) {
        self.apply(&setting(kind, "cluster", spec));
    }

    pub fn set_status(&self, path: &str, status: Value) {
        self.cluster.api.patch(&format!("{path}/status"), &json!({"status": status}));
    }

    pub fn publish_release(&self, version: &str) {
        self.apply(&setting(
            "ClusterVersion",
            "version",
            json!({"clusterID": "00000000-0000-4000-8000-000000000000"}),
        ));
        let time = "2026-01-01T00:00:00Z";
        let installed = json!({"state": "Completed", "version": "4.22.0", "image": release_image(), "verified": true, "startedTime": time, "completionTime": time});
        let desired = json!({"version": version, "image": release_image()});
        let status = json!({"desired": desired, "observedGeneration": 1, "versionHash": "", "availableUpdates": [], "history": [installed]});
        self.set_status(&format!("{CONFIG_API}/clusterversions/version"), status);
    }

    /// `rhel-9`, which is the default, and `rhel-10`.
    pub fn publish_streams(&self, annotations: Value) {
        let metadata = json!({"name": "cluster", "annotations": annotations});
        self.apply(&json!({"apiVersion": "machineconfiguration.openshift.io/v1", "kind": "OSImageStream", "metadata": metadata, "spec": {"defaultStream": "rhel-9"}}));
        let streams = ["rhel-9", "rhel-10"].map(|name| {
            json!({"name": name, "osImage": pinned_image(name), "osExtensionsImage": pinned_image(&format!("{name}-extensions"))})
        });
        let status = json!({"defaultStream": "rhel-9", "availableStreams": streams});
        self.set_status(&format!("{MCO_API}/osimagestreams/cluster"), status);
    }

    /// What OpenShift's own registry brings.
    pub fn publish_own_registry(&self) {
        self.apply(&setting("ClusterOperator", "image-registry", json!({})));
        let credentials =
            json!({"image-registry.openshift-image-registry.svc:5000": {"auth": "b3duOnBhc3M="}});
        let namespace = format!("/api/v1/namespaces/{MCO_NAMESPACE}");
        self.cluster.api.create(
            &format!("{namespace}/secrets"),
            &secret("puller-1", json!({".dockercfg": credentials.to_string()})),
        );
        let metadata = json!({"name": "machine-os-puller", "namespace": MCO_NAMESPACE});
        self.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata, "imagePullSecrets": [{"name": "puller-1"}]}));
    }

    /// What the daemons write for OS pulls.
    pub fn registry_secret(&self) -> String {
        let field =
            self.find(CONTROLLER_CONFIG).unwrap()["spec"]["internalRegistryPullSecret"].take();
        String::from_utf8(BASE64_STANDARD.decode(field.as_str().unwrap_or_default()).unwrap())
            .unwrap()
    }

    pub fn merged_registry_cas(&self) -> Value {
        let path = "/api/v1/namespaces/openshift-config-managed/configmaps/merged-trusted-image-registry-ca";
        self.cluster.api.find(path).unwrap_or_default()["data"].clone()
    }

    fn as_administrator(&self, program: &str, command: &str, arguments: &[&str]) -> Ran {
        let mut program = Command::new(program);
        run(program
            .env_clear()
            .env("KUBECONFIG", self.cluster.admin_kubeconfig())
            .arg(command)
            .args(arguments))
    }

    pub fn check_takeover(&self, options: &[&str]) -> Ran {
        self.as_administrator(OPERATOR, "check", options)
    }

    pub fn swap_daemon(&self, arguments: &[&str]) -> Ran {
        self.as_administrator(MCDCTL, "swap-daemon", arguments)
    }

    pub fn daemon_pods(&self) -> Vec<Value> {
        self.cluster
            .api
            .list(&format!("{}?labelSelector=k8s-app=machine-config-daemon", operand_pods()))
    }

    pub fn rotate_pull_secret(&self, registry: &str) {
        let config =
            json!({"auths": {registry: {"auth": "dXNlcjpwYXNz", "email": null}}}).to_string();
        let path = "/api/v1/namespaces/openshift-config/secrets/pull-secret";
        self.cluster.api.patch(path, &json!({"stringData": {".dockerconfigjson": config}}));
    }

    /// Until the ClusterOperator's condition, as `condition` words it, has `text`.
    #[track_caller]
    pub fn wait_for_operator(&self, kind: &str, text: &str) -> Value {
        let find =
            || self.cluster.api.find(&format!("{CONFIG_API}/clusteroperators/machine-config"));
        wait_until(&format!("{kind} has {text:?}"), || {
            find().filter(|it| condition(it, kind).contains(text))
        })
    }
}

pub fn setting(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "config.openshift.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn pinned_image(name: &str) -> String {
    format!("lab.test/{name}@sha256:{}", "a".repeat(64))
}

pub fn release_image() -> String {
    pinned_image("ocp/release")
}
