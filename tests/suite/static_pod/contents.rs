//! What is written, and what is refused.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::support::static_pod::*;
use crate::support::*;

fn live_pod(host: &Scratch) -> Value {
    serde_json::from_str(&host.read(LIVE)).unwrap()
}

#[test]
fn the_layout_and_modes_hold_under_any_umask() {
    let (host, source) = (Scratch::bare(), Source::new());
    let install = source.command(&host, 1);
    let mut masked = Command::new("sh");
    masked.args(["-c", r#"umask 077 && exec "$@""#, "sh", INSTALLER]).args(install.get_args());
    run(masked.current_dir(host.directory.path()).env("NODE_NAME", NODE)).ok().omits(SECRET);

    let (directories, files): (Vec<_>, Vec<_>) =
        host.everything().0.into_keys().partition(|path| host.metadata(path).is_dir());
    assert!(directories.iter().all(|path| host.mode(path) == 0o755));
    let line = |path: &String| format!("{:o} {}", host.mode(path), path.replace(RESOURCES, "R"));
    assert_eq!(
        Vec::from_iter(files.iter().map(line)),
        [
            "600 /etc/kubernetes/manifests/guard-pod.yaml",
            "600 /etc/kubernetes/manifests/web-pod.yaml",
            "600 R/web-pod-1/configmaps/settings/conf",
            "755 R/web-pod-1/configmaps/settings/start.sh",
            "600 R/web-pod-1/configmaps/web-pod/guard-pod.yaml",
            "600 R/web-pod-1/configmaps/web-pod/pod.yaml",
            "600 R/web-pod-1/configmaps/web-pod/version",
            "600 R/web-pod-1/guard-pod.yaml",
            "600 R/web-pod-1/secrets/keys/password",
            "700 R/web-pod-1/secrets/keys/unlock.sh",
            "600 R/web-pod-1/web-pod.yaml",
            "600 /var/certs/secrets/serving/old",
            "600 /var/certs/secrets/serving/tls.crt",
            "600 /var/certs/secrets/serving/tls.key",
        ]
    );
    assert_eq!(host.read(LIVE), host.read(&format!("{RESOURCES}/web-pod-1/web-pod.yaml")));
}

#[test]
fn values_are_substituted_but_not_keys() {
    let (host, source) = (Scratch::bare(), Source::new());
    let text = "REVISION,REVISION NODE_NAME NODE_ENVVAR_NAME";
    source.publish(configmap("settings-2", json!({"REVISION": text})));
    source.publish(secret("serving", json!({"a": text})));
    source.install(&host, 2, &[]).ok();
    for path in [
        format!("{RESOURCES}/web-pod-2/configmaps/settings/REVISION"),
        format!("{CERTS}/secrets/serving/a"),
    ] {
        assert_eq!(host.read(&path), "2,2 node-1.example node_1_example");
    }
    assert_eq!(live_pod(&host)["spec"]["fieldOfTheFuture"], json!({"node": NODE}));
}

#[test]
fn only_kubelets_before_1_23_get_a_uid() {
    let (host, source) = (Scratch::bare(), Source::new());
    let mut seen = vec![json!("given")];
    for version in ["v1.22.9+abc", "1.9.0", "v1.23.0-rc.1"] {
        source.set_kubelet(version);
        source.install(&host, 1, &[]).ok();
        let uid = live_pod(&host)["metadata"]["uid"].clone();
        assert!(uid.as_str().unwrap().len() == 36 && !seen.contains(&uid), "{version}");
        seen.push(uid);
    }
    for version in ["v1.23.0", "v1.34.1+abc", "nonsense", ""] {
        source.set_kubelet(version);
        source.install(&host, 1, &[]).ok();
        assert_eq!(live_pod(&host)["metadata"].get("uid"), None, "{version}");
    }
}

#[test]
fn an_optional_object_may_be_absent_and_its_old_copy_stays() {
    let (host, source) = (Scratch::bare(), Source::new());
    host.write(&format!("{CERTS}/configmaps/gone/ca"), "old");
    source.publish(configmap("empty-1", Value::Null));
    let options = [
        "--optional-cert-configmaps=gone",
        "--optional-configmaps=empty,absent",
        "--secrets=both",
        "--optional-secrets=both",
    ];
    source.install(&host, 1, &options).ok();
    assert_eq!(host.read(&format!("{CERTS}/configmaps/gone/ca")), "old");
    let exists = |path| host.exists(&format!("{RESOURCES}/web-pod-1/{path}"));
    assert_eq!(
        ["configmaps/empty", "configmaps/absent", "secrets/both"].map(exists),
        [true, false, false]
    );
}

#[test]
fn a_directory_is_replaced_whole_and_only_if_it_differs() {
    let (host, source) = (Scratch::bare(), Source::new());
    let serving = format!("{CERTS}/secrets/serving");
    source.install(&host, 1, &[]).ok();
    let first = host.metadata(&serving).ino();
    source.install(&host, 2, &[]).ok();
    assert_eq!(host.metadata(&serving).ino(), first);

    source.publish(certificate("new"));
    source.install(&host, 2, &[]).ok();
    assert_eq!(host.read(&format!("{serving}/tls.key")), "new");
    assert!(!host.exists(&format!("{serving}/old")));
}

#[test]
fn a_bad_revision_writes_nothing_and_quotes_nothing() {
    let pod = |text: &str| configmap("web-pod-2", json!({"pod.yaml": text}));
    let cases = [
        (secret("serving", json!({"../key": "a"})), r#"secret/serving: the key "../key" is not"#),
        (configmap("settings-2", json!({"..": "a"})), r#"the key ".." is not the name of a file"#),
        (configmap("web-pod-2", json!({"other": POD})), "configmap/web-pod-2: it has no pod.yaml"),
        (pod(&POD.replace("Pod", "Job")), "pod.yaml: it is not a Pod"),
        (pod(SECRET), "pod.yaml: "),
        (pod(&POD.replace("spec:", "other:")), "it has no spec.containers"),
        (pod(&POD.replace("env: [", "env: {a: ").replace("}]}]", "}}}]")), "0.env must be a list"),
        (
            pod(&POD.replace("env:", "ports: [{containerPort: '80'}], env:")),
            "must be a whole number",
        ),
        (
            pod(&POD.replace("env:", "resources: {limits: {memory: 1GB}}, env:")),
            "must be a quantity",
        ),
        (pod(&POD.replace(SECRET, &"9".repeat(25))), "spec.containers.0.env.0.value must be text"),
        (pod(&format!("a: [{SECRET}")), "pod.yaml: "),
        (pod(&format!("a: !!int {SECRET}")), "a: its tag calls for an integer at line 1"),
        (pod(&format!("{SECRET}: 1\n{SECRET}: [")), "pod.yaml: "),
        (pod(&POD.replace("'REVISION'", "REVISION")), "metadata.labels.revision must be text"),
        (
            configmap("web-pod-2", json!({"pod.yaml": POD, "web-pod.yaml": POD})),
            "would have that name",
        ),
    ];
    for (object, message) in cases {
        let (host, source) = (Scratch::bare(), Source::new());
        source.install(&host, 1, &[]).ok();
        let before = host.stamps();
        source.publish(object);
        source.install(&host, 2, &[]).exits(1).says(message).omits(SECRET);
        assert_eq!(host.stamps(), before, "{message}");
        let event = source.0.posted().pop().unwrap();
        assert_eq!(event["reason"], "StaticPodInstallerFailed");
        assert!(event["message"].as_str().unwrap().contains(message), "{event}");
    }
}

#[test]
fn every_missing_object_is_named_at_once() {
    let host = Scratch::bare();
    Source::new().install(&host, 3, &[]).exits(1).says(
        "there is no secret/keys-3; there is no configmap/settings-3; there is no configmap/web-pod-3\n",
    );
    assert!(host.everything().0.is_empty());
}

#[test]
fn a_dry_run_lists_what_would_be_written() {
    let (host, source) = (Scratch::bare(), Source::new());
    source.install(&host, 1, &[]).ok();
    source.publish(certificate("new"));
    let (before, stamps) = (host.everything(), host.stamps());
    let listed = source.install(&host, 2, &["--dry-run"]).ok().omits(SECRET).stdout.clone();
    assert_eq!((host.stamps(), source.0.posted().len()), (stamps, 1));

    source.install(&host, 2, &[]).ok();
    let changed = host.everything().differing_paths(&before).into_iter();
    let changed = changed.filter(|path| !host.path(path).is_dir()).map(|path| {
        let mode = host.exists(&path).then(|| format!("write   {:04o}", host.mode(&path)));
        format!("{:14}{}", mode.unwrap_or("remove".into()), host.path(&path).display())
    });
    let listed = listed.lines().filter(|line| !line.ends_with('/')).map(String::from);
    assert_eq!(std::collections::BTreeSet::from_iter(listed), changed.collect());
}

/// It runs itself again, as the program of an operator that has mutations.
#[test]
fn mutations_run_in_order_and_an_error_writes_nothing() {
    const NAME: &str = "static_pod::contents::mutations_run_in_order_and_an_error_writes_nothing";
    if let Ok(arguments) = std::env::var("MC_INSTALLER_ARGUMENTS") {
        let code = machine_config::StaticPodInstaller::default()
            .with_pod_mutation(|pod| {
                let has_uid = pod["metadata"].get("uid").is_some();
                pod.insert("notes".into(), json!([has_uid]));
                Ok(())
            })
            .with_pod_mutation(|pod| match pod["metadata"]["labels"]["revision"] == "2" {
                true => Err("2 is unlucky".into()),
                false => {
                    pod["notes"].as_array_mut().unwrap().push("second".into());
                    Ok(())
                }
            })
            .run(arguments.lines().map(Into::into));
        std::process::exit((code != std::process::ExitCode::SUCCESS).into());
    }
    let (host, source) = (Scratch::bare(), Source::new());
    let install = |revision| {
        let plain = source.command(&host, revision);
        let arguments = Vec::from_iter(plain.get_args()).join("\n".as_ref());
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "--nocapture", NAME]).current_dir(host.directory.path());
        run(command.env("NODE_NAME", NODE).env("MC_INSTALLER_ARGUMENTS", arguments))
    };
    install(1).ok();
    assert_eq!(live_pod(&host)["notes"], json!([false, "second"]));
    let before = host.stamps();
    install(2).exits(1).says("2 is unlucky");
    assert_eq!(host.stamps(), before);
}
