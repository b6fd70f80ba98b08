//! Public MachineConfigs, from the directory that `MC_CORPUS` names.

use sha2::{Digest, Sha256};

use crate::support::*;

#[test]
#[ignore = "needs MC_CORPUS"]
fn every_config_gives_the_files_that_the_go_daemon_wrote() {
    let expected: Value =
        serde_json::from_slice(&std::fs::read(corpus("expected.json")).unwrap()).unwrap();
    let inputs: Vec<_> =
        corpus("machineconfigs").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(inputs.len(), expected.as_object().unwrap().len());
    for input in inputs {
        let (by_ctl, by_daemon) = (Scratch::coreos(), Scratch::coreos());
        by_ctl.mcdctl(&["apply", input.to_str().unwrap()]).ok();
        by_daemon.once_from(input.to_str().unwrap(), &["--skip-reboot"]).ok();
        by_daemon.tree().assert_same(&by_ctl.tree(), input.display());
        by_ctl.mcdctl(&["verify"]).ok();
        for (path, file) in
            expected[input.file_name().unwrap().to_str().unwrap()].as_object().unwrap()
        {
            let digest = Sha256::digest(std::fs::read(by_ctl.path(path)).unwrap());
            assert_eq!(
                json!({"mode": format!("{:04o}", by_ctl.mode(path)), "sha256": format!("{digest:x}")}),
                *file,
                "{input:?}: {path}"
            );
        }
    }
}

#[test]
#[ignore = "needs MC_CORPUS"]
fn the_typical_worker_config_applies_verifies_and_lets_go() {
    let host = Scratch::coreos();
    host.write("/etc/containers/storage.conf", "theirs")
        .write("/usr/lib/systemd/system/openvswitch.service", SERVICE);
    host.link(
        &format!("{WANTS}/openvswitch.service"),
        "/usr/lib/systemd/system/openvswitch.service",
    );
    let original = host.tree();
    let config =
        serde_json::from_slice(&std::fs::read(corpus("rendered-worker-typical.json")).unwrap())
            .unwrap();
    host.apply(&config);
    assert!(
        host.exists(&format!("{WANTS}/kubelet.service"))
            && !host.exists(&format!("{WANTS}/openvswitch.service"))
    );

    let stamps = host.stamps();
    assert_eq!(host.apply(&config)["disruption"]["level"], "none");
    assert_eq!(host.stamps(), stamps);
    host.apply(&empty());
    host.tree().assert_same(&original, "after letting go");
}

/// Decodes `data:` URLs, and drops what is empty or is only a matter of spelling.
fn meaning(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(meaning).collect(),
        Value::Object(_) if value["source"].as_str().is_some_and(|it| it.starts_with("data:")) => {
            let config =
                json!({"spec": {"config": files([json!({"path": "", "contents": value})])}});
            json!(file_in(&config, "").unwrap())
        }
        Value::Object(members) => {
            let is_default = |key: &str, it: &Value| {
                key == "version"
                    || (key, it) == ("overwrite", &json!(true)) && value["contents"].is_object()
            };
            let members = members.iter().filter(|(key, it)| !is_default(key, it));
            let members = members.map(|(key, it)| (key.clone(), meaning(it)));
            members.filter(|(_, it)| ![json!({}), json!([]), json!("")].contains(it)).collect()
        }
        _ => value.clone(),
    }
}

#[test]
#[ignore = "needs MC_CORPUS"]
fn every_butane_config_means_what_butane_makes_of_it() {
    let mut count = 0;
    for folder in corpus("butane").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let Some(expected) = ["expected.json", "expected.yaml"]
            .iter()
            .find_map(|it| std::fs::read(folder.join(it)).ok())
        else {
            continue;
        };
        let expected: Value = serde_yaml::from_slice(&expected).unwrap();
        let source = folder.join("config.bu");
        let ours =
            Scratch::bare().mcdctl(&["render", "--offline", source.to_str().unwrap()]).ok().json();
        let theirs =
            if expected["spec"].is_null() { &expected } else { &expected["spec"]["config"] };
        assert_eq!(meaning(&ours["spec"]["config"]), meaning(theirs), "{source:?}");
        if !expected["spec"].is_null() {
            assert_eq!(ours["metadata"], expected["metadata"]);
        }
        count += 1;
    }
    assert_eq!(count, 15);
}
