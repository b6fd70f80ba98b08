//! What OpenShift's installer leaves for the operator.

use super::{Installation, MCO_NAMESPACE};
use crate::support::static_pod::secret;
use crate::support::*;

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
        api.create("/api/v1/namespaces/openshift-config/secrets", &pull_secret);

        self.publish_setting(
            "networks",
            "Network",
            json!({"serviceNetwork": ["172.30.0.0/16", "fd02::/112"]}),
        );
        self.publish_setting("proxies", "Proxy", json!({}));
        self.publish_setting("infrastructures", "Infrastructure", json!({}));
        let status = json!({"apiServerInternalURI": "https://api-int.test:6443", "platformStatus": {"type": "None"}});
        api.patch(
            &format!("{CONFIG_API}/infrastructures/cluster/status"),
            &json!({"status": status}),
        );
    }

    pub fn publish_map(&self, namespace: &str, name: &str, data: Value) {
        let metadata = json!({"name": name, "namespace": namespace});
        self.apply(
            &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}),
        );
    }

    fn publish_setting(&self, plural: &str, kind: &str, spec: Value) {
        let object = json!({"apiVersion": "config.openshift.io/v1", "kind": kind, "metadata": {"name": "cluster"}, "spec": spec});
        self.cluster.api.create(&format!("{CONFIG_API}/{plural}"), &object);
    }
}
