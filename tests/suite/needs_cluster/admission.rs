//! What the API server refuses, with the manifests as shipped.

use crate::lab::*;
use crate::support::*;

fn dry_run(lab: &Installation, object: &Value) -> Ran {
    lab.files.write("/tried.json", object.to_string());
    let path = lab.files.path("/tried.json");
    lab.cluster.kubectl(&["apply", "--dry-run=server", "-f", path.to_str().unwrap()])
}

fn pool(spec: Value, window: &str) -> Value {
    let metadata = json!({"name": "infra", "annotations": {"machine-config/window": window}});
    with(custom_pool("infra", json!({})), json!({"metadata": metadata, "spec": spec}))
}

#[test]
#[ignore = "needs a cluster"]
fn mistakes_are_refused_at_apply_time_and_valid_objects_are_not() {
    let lab = Installation::prepare_by(Method::Kustomize, Platform::Plain);
    let version = |it: Value| machine_config("a", json!({"config": {"ignition": {"version": it}}}));
    let limit = |it: Value| pool(json!({"maxUnavailable": it}), "");
    let window = |text| pool(json!({}), text);
    for (object, field) in [
        (version("9.9.9".into()), "spec.config.ignition.version: write"),
        (version(3.2.into()), "spec.config.ignition.version: write"),
        (machine_config("a", json!({"config": {"storage": {}}})), "spec.config.ignition.version"),
        (machine_config("a", json!({"kernelType": "banana"})), "spec.kernelType: expected"),
        (limit("banana".into()), "spec.maxUnavailable: write"),
        (limit("2".into()), "spec.maxUnavailable: write"),
        (limit((-1).into()), "spec.maxUnavailable: write"),
        (window("Caturday 02:00-05:00"), "machine-config/window: write"),
        (window("Sat 02:00-25:00"), "machine-config/window: write"),
        (window("Sat 02:00-05:00; Sun"), "machine-config/window: write"),
    ] {
        // A new policy takes a moment to hold.
        wait_until(&format!("{object} is refused"), || {
            dry_run(&lab, &object).stderr.contains(field).then_some(())
        });
    }
    for object in [
        version("2.2.0".into()),
        version("3.6.0".into()),
        machine_config("a", json!({"kernelType": "64k-pages"})),
        machine_config("a", json!({"config": {}, "kernelArguments": ["a"]})),
        limit(0.into()),
        limit("10%".into()),
        window("Sat,Sun 02:00-05:00 Europe/Berlin; Mon-Fri 23:00-01:00"),
        window("monday .. Thurs 2:00 - 5:00, 13:00-14:00 Etc/GMT+1\n00:00-24:00 UTC;\n"),
    ] {
        dry_run(&lab, &object).ok();
    }
}

#[test]
#[ignore = "needs a cluster"]
fn a_daemons_token_reaches_only_its_own_node() {
    let mut lab = Installation::prepare_by(Method::Kustomize, Platform::Plain);
    lab.start_operator(&[]);
    let [own, other] = [(); 2].map(|()| Node::register(lab.cluster.clone()));
    other.pretend_pod("web", json!({}));
    let (server, authority) = (lab.cluster.api.server.clone(), lab.cluster.authority.certificate());
    let daemon = Api::new(server, &authority, lab.daemon_token(&own.name));
    let status = |method, path: String, body: Value| {
        daemon.send(method, &path, Some(&body)).unwrap().status().as_u16()
    };
    let patch = |node: &Node, part: &str| {
        status("PATCH", format!("{NODES}/{}", node.name), json!({"metadata": {part: {"a": "b"}}}))
    };
    wait_until("the role and the policy hold", || {
        ([patch(&own, "annotations"), patch(&other, "annotations")] == [200, 403]).then_some(())
    });
    assert_eq!(patch(&own, "labels"), 403);
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "web"}});
    assert_eq!(status("POST", format!("{}/eviction", other.pod_path("web")), eviction), 403);
}

#[test]
#[ignore = "needs a cluster"]
fn the_operator_cannot_widen_a_role_or_read_other_config_maps() {
    let lab = Installation::prepare(Platform::Plain);
    let user = format!("--as=system:serviceaccount:{MCO_NAMESPACE}:machine-config-operator");
    let may = |words: &[&str]| {
        lab.cluster.kubectl(&[&["auth", "can-i", &user], words].concat()).stdout.starts_with("yes")
    };
    wait_until("its role holds", || {
        may(&["list", "configmaps", "-n", MCO_NAMESPACE]).then_some(())
    });
    assert!(!may(&["list", "configmaps", "-n", "kube-system"]));
    assert!(!may(&["escalate", "clusterroles/machine-config-daemon"]));
    assert!(!may(&["bind", "clusterroles/machine-config-daemon"]));
}
