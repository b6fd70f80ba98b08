//! What our controller makes of each setting, against what the Go controller makes of it.

use std::collections::BTreeMap;

use crate::lab::*;
use crate::support::*;

/// The takeover check passes only if our render means what Go's does, so it is the comparison.
#[test]
#[ignore = "needs MC_GO"]
fn registry_settings_and_streams_mean_what_they_do_to_go() {
    let go = GoCluster::running(&[]);
    go.check_takeover(&[]).ok();
    for object in registry_settings() {
        go.retarget("worker", || go.apply(&object));
        go.wait_until_takeover_is_clear(&object);
    }
    go.apply(&custom_pool("infra", json!({"matchExpressions": [{"key": ROLE, "operator": "In", "values": ["worker", "infra"]}]})));
    let choice = json!({"spec": {"osImageStream": {"name": "rhel-10"}}});
    go.retarget("worker", || go.patch("machineconfigpools/worker", choice.clone()));
    wait_until("the custom pool inherits it", || {
        let target = go.find(&format!("machineconfigs/{}", go.target("infra")))?;
        (target["spec"]["osImageURL"] == pinned_image("rhel-10")).then_some(())
    });
    go.wait_until_takeover_is_clear(&choice);
    let default = json!({"spec": {"defaultStream": "rhel-10"}});
    go.retarget("master", || go.patch("osimagestreams/cluster", default.clone()));
    go.wait_until_takeover_is_clear(&default);
}

fn files_of(go: &GoCluster, pool: &str) -> BTreeMap<String, String> {
    let config = go.find(&format!("machineconfigs/{}", go.target(pool))).unwrap();
    let files = config["spec"]["config"]["storage"]["files"].as_array().unwrap().iter();
    let paths = files.map(|file| file["path"].as_str().unwrap());
    paths.map(|path| (path.into(), file_in(&config, path).unwrap())).collect()
}

/// Returns the workers' files as we have rendered them, and then as Go does.
fn ours_and_gos(
    go: &mut GoCluster,
    is_rendered: impl Fn(&BTreeMap<String, String>) -> bool,
) -> [BTreeMap<String, String>; 2] {
    let ours =
        wait_until("we have rendered it all", || Some(files_of(go, "worker")).filter(&is_rendered));
    go.start_go();
    [ours, files_of(go, "worker")]
}

#[test]
#[ignore = "needs MC_GO"]
fn the_tls_profile_ca_bundle_and_proxy_give_gos_own_bytes() {
    let mut go = GoCluster::running(&[]);
    // On premises, a script has the proxy too.
    let addresses = json!({"apiServerInternalIPs": ["192.0.2.5"], "ingressIPs": ["192.0.2.6"]});
    let platform = json!({"platformStatus": {"type": "BareMetal", "baremetal": addresses}});
    go.set_status(&format!("{CONFIG_API}/infrastructures/cluster"), platform);
    go.set_status(&format!("{CONFIG_API}/proxies/cluster"), json!({"noProxy": "first"}));
    wait_until("Go has rendered both", || {
        files_of(&go, "worker")
            .remove("/usr/local/bin/resolv-prepender.sh")
            .filter(|it| it.contains("=first"))
    });
    go.wait_until_takeover_is_clear(&json!("a proxy"));
    let bundle = go.cluster.authority.certificate();
    let custom = json!({"minTLSVersion": "VersionTLS11", "ciphers": ["ECDHE-RSA-AES128-SHA", "DHE-RSA-AES128-GCM-SHA256", "TLS_AES_128_GCM_SHA256"]});
    for (profile, version) in [
        (json!({"type": "Modern", "modern": {}}), "VersionTLS13"),
        (json!({"type": "Old", "old": {}}), "VersionTLS10"),
        (json!({"type": "Custom", "custom": custom}), "VersionTLS11"),
    ] {
        go.take_over();
        let bundle = bundle.repeat(profile["type"].as_str().unwrap().len() % 2 + 1);
        go.publish_map("openshift-config", "user-ca-bundle", json!({"ca-bundle.crt": bundle}));
        go.set_status(&format!("{CONFIG_API}/proxies/cluster"), json!({"noProxy": version}));
        go.set_setting("APIServer", json!({"tlsSecurityProfile": profile}));
        let [ours, gos] = ours_and_gos(&mut go, |files| {
            [KUBELET_SETTINGS, "/etc/mco/proxy.env"]
                .iter()
                .all(|path| files[*path].contains(version))
                && files[TRUST_BUNDLE] == bundle
        });
        assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(gos.keys()));
        for (path, text) in ours {
            assert_eq!(text, gos[&path], "{path} under {version}");
        }
    }

    go.take_over();
    go.cluster.api.delete("/api/v1/namespaces/openshift-config/configmaps/user-ca-bundle");
    let [ours, gos] = ours_and_gos(&mut go, |files| files[TRUST_BUNDLE].is_empty());
    assert!(ours == gos);
}

/// Whether `whole` has all that `part` has. They differ in which unset keys they write.
fn includes(whole: &Value, part: &Value) -> bool {
    match part.as_object() {
        Some(members) => members.iter().all(|(key, value)| includes(&whole[key], value)),
        None => whole == part || (whole.is_null() && part == ""),
    }
}

#[test]
#[ignore = "needs MC_GO"]
fn gos_examples_are_generated_as_go_generates_them() {
    let mut go = GoCluster::running(&[]);
    go.take_over();
    let labels = json!({"custom-crio": "config-log-and-pid", "custom-kubelet": "small-pods"});
    go.patch("machineconfigpools/worker", json!({"metadata": {"labels": labels}}));
    for kind in ["containerruntimeconfig", "kubeletconfig"] {
        let example = go_path(&format!("examples/{kind}.crd.yaml"));
        go.cluster.kubectl(&["apply", "-f", example.to_str().unwrap()]).ok();
    }
    let overrides = json!({"reservedSystemCPUs": "0-1", "cgroupDriver": "", "maxPods": 100});
    go.wait_for("kubeletconfigs/set-max-pods", "Success", "True");
    go.patch(
        "kubeletconfigs/set-max-pods",
        json!({"spec": {"logLevel": 0, "kubeletConfig": overrides}}),
    );
    let stores = "/etc/crio/crio.conf.d/01-ctrcfg-additionalArtifactStores";
    let [ours, gos] = ours_and_gos(&mut go, |files| {
        files.contains_key(stores) && files[KUBELET_SETTINGS].contains("reservedSystemCPUs")
    });
    assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(gos.keys()));
    for (path, text) in ours.iter().filter(|(path, text)| **text != gos[*path]) {
        let [ours, gos]: [Value; 2] =
            [text, &gos[path]].map(|text| match path == KUBELET_SETTINGS {
                true => serde_yaml::from_str(text).unwrap(),
                false => toml::from_str(text).expect(path),
            });
        assert!(includes(&gos, &ours), "{path}: ours is {ours}, and Go's {gos}");
        assert_eq!(ours["systemReservedCgroup"], gos["systemReservedCgroup"]);
    }
}
