//! OpenShift's registry settings, in an order in which each changes what is rendered.

use base64::prelude::*;

use super::setting;
use crate::support::*;

pub fn pem_data(label: &str) -> String {
    BASE64_STANDARD.encode(format!(
        "-----BEGIN {label}-----\nMFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE\n-----END {label}-----"
    ))
}

pub fn image_setting(sources: Value) -> Value {
    setting("Image", "cluster", json!({"registrySources": sources}))
}

pub fn mirror_set(kind: &str, name: &str, rules: Value) -> Value {
    let field = if kind == "ImageTagMirrorSet" { "imageTagMirrors" } else { "imageDigestMirrors" };
    setting(kind, name, json!({field: rules}))
}

pub fn signature_policy(name: &str, scopes: &[&str], root: Value, identity: Value) -> Value {
    let policy = json!({"rootOfTrust": root, "signedIdentity": identity});
    setting("ClusterImagePolicy", name, json!({"scopes": scopes, "policy": policy}))
}

pub fn registry_settings() -> Vec<Value> {
    let (key, certificate) = (pem_data("PUBLIC KEY"), pem_data("CERTIFICATE"));
    let fulcio = json!({"fulcioCAData": certificate, "rekorKeyData": key, "fulcioSubject": {"oidcIssuer": "https://id.test", "signedEmail": "a@id.test"}});
    let old_style = json!({"repositoryDigestMirrors": [{"source": "quay.test/team", "mirrors": ["c.test/team", "a.test/team"]}]});
    vec![
        // The release has no mirror yet, so its registry is not blocked.
        image_setting(
            json!({"blockedRegistries": ["bad.test", "lab.test", "*.worse.test"], "insecureRegistries": ["a.test", "*.plain.test"]}),
        ),
        mirror_set(
            "ImageDigestMirrorSet",
            "a",
            json!([
                {"source": "lab.test/ocp", "mirrors": ["b.test/ocp", "a.test/ocp"]},
                {"source": "quay.test/team", "mirrors": ["a.test/team", "x.plain.test:5000/team"]},
                {"source": "bad.test/deep/er", "mirrors": ["bad.test/deep/er", "b.test/deep"]},
            ]),
        ),
        mirror_set(
            "ImageTagMirrorSet",
            "a",
            json!([
                {"source": "docker.test", "mirrors": ["b.test/docker"], "mirrorSourcePolicy": "NeverContactSource"},
                {"source": "quay.test/team", "mirrors": ["b.test/tags"]},
                {"source": "*.any.test", "mirrors": ["b.test/any"]},
            ]),
        ),
        with(
            setting("ImageContentSourcePolicy", "a", old_style),
            json!({"apiVersion": "operator.openshift.io/v1alpha1"}),
        ),
        image_setting(
            json!({"blockedRegistries": ["lab.test/ocp/release", "quay.test/team/old"], "insecureRegistries": ["docker.test/library"]}),
        ),
        image_setting(
            json!({"allowedRegistries": ["lab.test", "quay.test", "*.any.test", "a.test/b/c/d"], "containerRuntimeSearchRegistries": ["quay.test", "a.test"]}),
        ),
        signature_policy(
            "openshift",
            &["lab.test/ocp/release"],
            json!({"policyType": "PublicKey", "publicKey": {"keyData": key}}),
            Value::Null,
        ),
        signature_policy(
            "team",
            &["quay.test", "quay.test/team/web:1", "*.any.test"],
            json!({"policyType": "FulcioCAWithRekor", "fulcioCAWithRekor": fulcio}),
            json!({"matchPolicy": "RemapIdentity", "remapIdentity": {"prefix": "a.test/team", "signedPrefix": "quay.test/team"}}),
        ),
        signature_policy(
            "web",
            &["quay.test/team/web:1"],
            json!({"policyType": "PKI", "pki": {"caRootsData": certificate, "pkiCertificateSubject": {"hostname": "web.test"}}}),
            json!({"matchPolicy": "ExactRepository", "exactRepository": {"repository": "quay.test/team/web"}}),
        ),
    ]
}
