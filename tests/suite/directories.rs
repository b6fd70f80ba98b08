//! Directories of configs, as people keep them in git.

use crate::support::*;

fn of_role(name: &str, role: &str, contents: &str) -> String {
    let mut config = machine_config(name, json!({"config": noted(contents)}));
    config["metadata"]["labels"] = json!({"machineconfiguration.openshift.io/role": role});
    serde_yaml::to_string(&config).unwrap()
}

#[test]
fn what_is_no_config_is_passed_over() {
    let host = Scratch::coreos();
    let pool = serde_yaml::to_string(&custom_pool("gpu", json!({}))).unwrap();
    host.input("git/a.yaml", format!("{pool}---\n{}", of_role("a", "worker", "a")))
        .input("git/a.yaml.bak", of_role("a", "worker", "earlier"))
        .input("git/class.yaml", "apiVersion: node.k8s.io/v1\nkind: RuntimeClass\nhandler: a\n")
        .input("git/kustomization.yaml", "resources: [a.yaml]\n")
        .input("git/off.yaml", "# kind: MachineConfig\n")
        .input(
            "git/README.md",
            format!("# Configs\n\nFor example:\n\n```\n{}```\n", of_role("b", "worker", "b")),
        )
        .input("git/logo.png", [0x89, b'P', 0]);
    let ran = host.mcdctl(&["apply", "git"]);
    ran.ok().says("it is a MachineConfigPool").says("it is a RuntimeClass").omits("README");
    assert_eq!(host.read(NOTE), "a");
    host.mcdctl(&["apply", "git/class.yaml"]).exits(1).says("hold no MachineConfig");
}

#[test]
fn a_config_that_would_be_lost_is_an_error() {
    let host = Scratch::coreos();
    host.input("git/a.json", empty().to_string());
    let path = |name: &str| host.directory.path().join("git").join(name);
    for (name, contents, message) in [
        ("b.ign", String::new(), "git/b.ign: is empty"),
        ("b.ign", "\u{feff}\r\n".into(), "git/b.ign: is empty"),
        ("b.json", "null\n".into(), "git/b.json: is empty"),
        ("b.ignition", noted("b").to_string(), "git/b.ignition: holds a config"),
        ("b.yaml.txt", of_role("b", "worker", "b"), "git/b.yaml.txt: holds a config"),
        ("b.yaml.bak", of_role("b", "worker", "b"), "git/b.yaml.bak: holds a config"),
    ] {
        host.input(&format!("git/{name}"), contents);
        host.mcdctl(&["apply", "git"]).exits(1).says(message);
        std::fs::remove_file(path(name)).unwrap();
    }
    tool("mkfifo", &[&path("pipe")]);
    host.mcdctl(&["apply", "git"]).ok();
    tool("mkfifo", &[&path("b.yaml")]);
    host.mcdctl(&["apply", "git"]).exits(1).says("git/b.yaml: is not a regular file");
}

#[test]
fn roles_are_kept_apart() {
    let host = Scratch::coreos();
    for (name, role) in [("50-m", "master"), ("50-w", "worker"), ("10-gpu", "gpu")] {
        host.input(&format!("git/{name}.yaml"), of_role(name, role, role));
    }
    host.input("git/all.ign", files([file("/etc/all", "")]).to_string());
    for command in ["render", "plan", "apply", "adopt"] {
        host.mcdctl(&[command, "git"]).exits(1).says("(gpu, master, worker); choose with --role");
    }
    host.once_from("git", &[]).exits(1).says("--role");
    host.mcdctl(&["apply", "--role=wroker", "git"]).exits(1).says("no config has the role");
    host.once_from("git", &["--role=master"]).ok();
    assert_eq!((host.read(NOTE).as_str(), host.exists("/etc/all")), ("master", true));
    host.mcdctl(&["apply", "--role=gpu", "--role=worker", "git"]).ok();
    assert_eq!(host.read(NOTE), "gpu");

    // It clashes with the other roles' file, and then with its own role's.
    let below = |role| of_role("60-below", role, "").replace(NOTE, &format!("{NOTE}/below"));
    host.input("git/below.yaml", below("edge")).mcdctl(&["validate", "git"]).ok();
    host.input("git/below.yaml", below("worker"));
    host.mcdctl(&["validate", "git"]).exits(1).says("lies below").says("1 error");
}

#[test]
fn inputs_without_names_merge_in_the_order_given() {
    let host = Scratch::coreos();
    host.input("common.ign", noted("common").to_string())
        .input("app01.ign", noted("app").to_string());
    host.mcdctl(&["apply", "common.ign", "app01.ign"]).ok();
    assert_eq!(host.read(NOTE), "app");
    host.mcdctl(&["apply", "app01.ign", "common.ign"]).ok();
    assert_eq!(host.read(NOTE), "common");
}
