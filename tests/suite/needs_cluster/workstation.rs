//! Steering rollouts with `mcdctl` from a workstation. The tests play the daemons.

use std::process::Command;

use crate::lab::*;
use crate::support::*;

impl Installation {
    fn workstation(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(MCDCTL);
        command.env_clear().env("KUBECONFIG", self.cluster.admin_kubeconfig());
        command.current_dir(&self.files.root).args(arguments);
        command
    }

    fn mcdctl(&self, arguments: &[&str]) -> Ran {
        run(&mut self.workstation(arguments))
    }

    fn start_waiting(&self) -> Process {
        self.launch(&mut self.workstation(&["wait", "--timeout=0"]))
    }
}

fn for_role(name: &str, role: &str, ignition: &Value) -> Value {
    let mut config = machine_config(name, json!({"config": ignition}));
    config["metadata"]["labels"] = json!({ROLE: role});
    config
}

#[test]
#[ignore = "needs a cluster"]
fn a_preview_names_the_config_that_is_then_rendered_and_counts_each_nodes_disruption() {
    let lab = Installation::running(Platform::Plain);
    let ([ahead, _, _], [_]) = (lab.add_nodes("worker"), lab.add_nodes("master"));
    lab.mcdctl(&["pause", "worker"]).ok().says("Paused worker");
    lab.retarget("worker", || lab.apply_config("10-note", "worker", &noted("old\n")));
    ahead.annotate("desiredConfig", &lab.target("worker"));
    ahead.finish();

    let keys = for_role("20-keys", "worker", &keyed(&ssh_key("a")));
    lab.files.write("/keys/keys.json", keys.to_string()).write("/keys/README.md", "# Keys");
    lab.files.write("/keys/typo.json", for_role("30-typo", "wroker", &noted("")).to_string());
    let report = lab.mcdctl(&["plan", "--cluster", "keys", "--json"]).ok().json();
    let counts = |pool: usize| {
        ["unchanged", "none", "reboot"].map(|key| report["pools"][pool]["nodes"][key].clone())
    };
    assert_eq!(json!([counts(0), counts(1)]), json!([[1, 0, 0], [0, 1, 2]]));
    assert_eq!(report["unselected"], json!(["30-typo"]));

    // The policy in the directory counts, and the mode is octal to us as it is to kubectl.
    let note = serde_yaml::to_string(&for_role(
        "10-note",
        "worker",
        &files([with(file(NOTE, "new\n"), json!({"mode": 1}))]),
    ));
    lab.files.write("/note/note.yaml", note.unwrap().replace("mode: 1", "mode: 0664"));
    let policy: Value = serde_json::from_str(&restart_policy(NOTE, "app.service")).unwrap();
    let policy = json!({"apiVersion": "operator.openshift.io/v1", "kind": "MachineConfiguration", "metadata": {"name": "cluster"}, "spec": {"nodeDisruptionPolicy": policy}});
    lab.files.write("/policy.json", policy.to_string());
    let before = lab.target("worker");
    let preview = lab.mcdctl(&["plan", "--cluster=note"]);
    preview.ok().says("Pool master: no new config; 1 node unchanged").says("-old\n+new\n");
    preview.says("Pool worker (paused): 3 nodes would drain and reboot");
    lab.mcdctl(&["plan", "--cluster", "note", "policy.json"]).ok().says("3 nodes would reload");
    let worker = |spec: Value| json!({"apiVersion": "machineconfiguration.openshift.io/v1", "kind": "MachineConfigPool", "metadata": {"name": "worker"}, "spec": spec});
    for spec in [json!({"maxUnavailable": 2}), json!({"nodeSelector": {"matchLabels": {"a": ""}}})]
    {
        lab.files.write("/pool.json", worker(spec).to_string());
        let preview = lab.mcdctl(&["plan", "--cluster", "note", "pool.json"]);
        preview.ok().says("Pool worker (paused): 3 nodes would drain and reboot");
    }
    let directory = lab.files.path("/note");
    lab.retarget("worker", || {
        lab.cluster.kubectl(&["apply", "-f", directory.to_str().unwrap()]).ok();
    });
    preview.says(&format!("From {before} to {}", lab.target("worker")));

    let disks = storage(json!({"disks": [{"device": "/dev/sdb"}]}));
    for (manifest, message) in [
        (for_role("a", "worker", &files([file("relative", "")])), "refused: a: "),
        (for_role("a", "worker", &disks), "disks"),
        (for_role("A", "worker", &empty()), "lower-case"),
        (tuning("KubeletConfig", "a", json!({})), "cannot be previewed"),
        (worker(json!({"maxUnavailable": "banana"})), "refused: maxUnavailable"),
        (empty(), "needs a kind"),
    ] {
        let mut command = lab.workstation(&["plan", "--cluster", "-"]);
        run_with_input(&mut command, manifest.to_string()).exits(1).says(message);
    }
}

#[test]
#[ignore = "needs a cluster"]
fn wait_follows_what_was_just_applied_or_deleted_to_its_end() {
    let lab = Installation::running(Platform::Plain);
    let (first, nodes) = (lab.target("worker"), lab.add_nodes::<2>("worker"));
    lab.mcdctl(&["wait", "worker"]).ok().says("2 of 2").omits("master");
    lab.mcdctl(&["wait", "wroker"]).exits(1).says("the cluster has master, worker");

    let changes: [&dyn Fn(); 4] = [
        &|| lab.apply_config("10-note", "worker", &noted("a")),
        &|| lab.apply_config("10-note", "worker", &noted("b")),
        &|| lab.delete("machineconfigs/10-note"),
        &|| {
            let settings = json!({"containerRuntimeConfig": {"pidsLimit": 2048}});
            lab.apply(&tuning("ContainerRuntimeConfig", "pids", settings));
        },
    ];
    for change in changes {
        let mut waiting = None;
        let config = lab.retarget("worker", || {
            change();
            waiting = Some(lab.start_waiting());
        });
        let mut waiting = waiting.unwrap();
        for node in &nodes {
            node.wait_for_turn(&config);
            node.annotate("state", "Working");
            node.annotate("reason", "a budget allows no eviction");
            waiting.wait_for_output(&format!("{} is held up: a budget", node.name));
            node.finish();
        }
        assert!(waiting.wait().success(), "{}", waiting.output());
        let finished = format!("worker: 2 of 2 at {}, finished", lab.target("worker"));
        assert!(waiting.output().ends_with(&format!("{finished}\n")), "{}", waiting.output());
    }
    assert_ne!(lab.target("worker"), first);
}

#[test]
#[ignore = "needs a cluster"]
fn wait_fails_with_the_rollout_but_not_with_one_that_has_been_corrected() {
    let lab = Installation::running(Platform::Plain);
    let [node] = lab.add_nodes("worker");
    lab.apply_config("10-note", "worker", &storage(json!({"disks": [{"device": "/dev/sdb"}]})));
    lab.mcdctl(&["wait"]).exits(1).says("worker: refused").says("has failed in worker");

    let mut waiting = None;
    node.wait_for_turn(&lab.retarget("worker", || {
        lab.apply_config("10-note", "worker", &noted("bad"));
        waiting = Some(lab.start_waiting());
    }));
    let mut waiting = waiting.unwrap();
    waiting.wait_for_output(&format!("{} is updating", node.name));
    node.annotate("machine-config/rolled-back", &lab.target("worker"));
    node.annotate("reason", "it was rolled back");
    node.annotate("state", "Degraded");
    assert_eq!(waiting.wait().code(), Some(1));
    assert!(waiting.output().contains("is Degraded: it was rolled back"));
    let shown = lab.mcdctl(&["node", &node.name]);
    shown.ok().says("updating, in pool worker").says("Reason:         it was rolled back");
    let report = lab.mcdctl(&["node", &node.name, "--json"]).ok().json();
    assert_eq!([&report["rolledBack"], &report["target"]], [&json!(lab.target("worker")); 2]);

    lab.mcdctl(&["pause", "worker"]).ok();
    let corrected =
        lab.retarget("worker", || lab.apply_config("10-note", "worker", &noted("good")));
    let late = lab.mcdctl(&["wait", "worker", "--timeout=7s", "--json"]);
    late.exits(1).says("did not finish in 7 seconds").says("it is paused");
    assert_eq!(late.json()["pools"][0]["outcome"], "unfinished");
    lab.mcdctl(&["resume", "worker"]).ok().says(&lab.target("worker"));
    node.wait_for_turn(&corrected);
    node.finish();
    lab.mcdctl(&["wait"]).ok();
    lab.mcdctl(&["resume", "wroker"]).exits(1).says("there is no pool");
    lab.mcdctl(&["node", "../a"]).exits(1).says("there is no Node");
}

#[test]
#[ignore = "needs a cluster"]
fn pools_says_when_nobody_leads_and_which_configs_have_no_pool() {
    let mut lab = Installation::running(Platform::Plain);
    lab.mcdctl(&["pools", "worker"]).ok().says("worker: ").omits("master").omits("leads");
    lab.mcdctl(&["pools", "wroker"]).exits(1).says("there is no pool");
    lab.apply_config("10-typo", "wroker", &noted("a"));
    assert_eq!(lab.mcdctl(&["pools", "--json"]).ok().json()["unselected"], json!(["10-typo"]));

    lab.controller = None;
    let lease = format!(
        "/apis/coordination.k8s.io/v1/namespaces/{MCO_NAMESPACE}/leases/machine-config-controller"
    );
    lab.cluster.api.patch(&lease, &json!({"spec": {"renewTime": "2001-01-01T00:00:00.000000Z"}}));
    lab.mcdctl(&["pools"]).ok().says("no controller leads").says("last renewed at 2001-");
    lab.cluster.api.delete(&lease);
    lab.apply_config("10-note", "worker", &noted("a"));
    let late = lab.mcdctl(&["wait", "--timeout=1s"]);
    late.exits(1).says("to render it; no controller leads").says("MachineConfig 10-typo");

    lab.files.link("/bin/kubectl-mcd", MCDCTL);
    let mut kubectl = Command::new(which("kubectl"));
    kubectl.env_clear().env("PATH", lab.files.path("/bin")).env("HOME", &lab.files.root);
    kubectl.args(["mcd", "pools", "--kubeconfig"]).arg(lab.cluster.admin_kubeconfig());
    run(&mut kubectl).ok().says("does not exist").says("No pool selects the MachineConfig 10-typo");

    let host = Scratch::bare();
    let mut plugin = Command::new(lab.files.path("/bin/kubectl-mcd"));
    run(plugin.args(["hold", "worker-1", "--root"]).arg(&host.root)).exits(2).says("--node NODE");
}
