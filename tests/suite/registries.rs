//! What OpenShift's registry settings are rendered to. `needs_go` compares the same with Go's.

use crate::bootstrap::rendered_with;
use crate::lab::*;
use crate::support::*;

const CONF: &str = "/etc/containers/registries.conf";
const POLICY: &str = "/etc/containers/policy.json";

fn render(mut objects: Vec<Value>) -> [Value; 2] {
    let version = setting("ClusterVersion", "version", json!({}));
    objects.push(with(version, json!({"status": {"desired": {"image": release_image()}}})));
    let config = rendered_with(objects);
    let text = |path| file_in(&config, path);
    [
        text(CONF)
            .map_or(Value::Null, |it| toml::from_str::<Value>(&it).unwrap()["registry"].take()),
        text(POLICY).map_or(Value::Null, |it| serde_json::from_str(&it).unwrap()),
    ]
}

#[test]
fn an_entry_gets_what_is_said_of_the_scopes_around_it() {
    let [conf, policy] = render(vec![
        image_setting(
            json!({"blockedRegistries": ["a.test/team/old"], "insecureRegistries": ["*.plain.test"]}),
        ),
        mirror_set(
            "ImageDigestMirrorSet",
            "a",
            json!([{"source": "a.test/team", "mirrors": ["m.plain.test/team"]}]),
        ),
        mirror_set(
            "ImageTagMirrorSet",
            "a",
            json!([{"source": "b.test", "mirrors": ["m.test/b"], "mirrorSourcePolicy": "NeverContactSource"}]),
        ),
    ]);
    let mirror = |location| json!([{"location": location, "insecure": true, "pull-from-mirror": "digest-only"}]);
    let expected = json!([
        {"location": "a.test/team", "mirror": mirror("m.plain.test/team")},
        {"location": "b.test", "blocked": true, "mirror": [{"location": "m.test/b", "pull-from-mirror": "tag-only"}]},
        {"location": "a.test/team/old", "blocked": true, "mirror": mirror("m.plain.test/team/old")},
        {"prefix": "*.plain.test", "insecure": true},
    ]);
    assert_eq!(conf, expected);
    assert_eq!(policy["transports"]["docker"], json!({"a.test/team/old": [{"type": "reject"}]}));
}

#[test]
fn the_releases_registry_is_blocked_only_if_it_has_a_mirror() {
    let blocking = image_setting(json!({"blockedRegistries": ["lab.test"]}));
    assert_eq!(render(vec![blocking.clone()]), [Value::Null, Value::Null]);
    let mirrors = mirror_set(
        "ImageDigestMirrorSet",
        "a",
        json!([{"source": "lab.test/ocp", "mirrors": ["m.test"]}]),
    );
    let [conf, policy] = render(vec![blocking, mirrors]);
    assert!(conf.as_array().unwrap().iter().all(|it| it["blocked"] == true));
    let expected = json!({"lab.test": [{"type": "reject"}], "lab.test/ocp/release": [{"type": "insecureAcceptAnything"}]});
    assert_eq!(policy["transports"]["docker"], expected);
}

#[test]
fn only_allowed_images_run_and_signed_ones_need_their_signature() {
    let key = pem_data("PUBLIC KEY");
    let signed = signature_policy(
        "a",
        &["a.test"],
        json!({"policyType": "PublicKey", "publicKey": {"keyData": key}}),
        Value::Null,
    );
    let [_, policy] = render(vec![
        image_setting(json!({"allowedRegistries": ["a.test", "b.test/c/d/e"]})),
        signed,
    ]);
    let requirement = json!([{"type": "sigstoreSigned", "keyData": key, "signedIdentity": {"type": "matchRepoDigestOrExact"}}]);
    let docker =
        json!({"a.test": requirement, "b.test/c/d/e": [{"type": "insecureAcceptAnything"}]});
    assert_eq!(
        policy,
        json!({"default": [{"type": "reject"}], "transports": {"docker": docker, "atomic": {"a.test": requirement}}})
    );
}
