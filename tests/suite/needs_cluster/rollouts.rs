//! The controller giving nodes their turns. The tests play the daemons.

use rustix::process::Signal;

use crate::lab::*;
use crate::support::*;

on_each_platform!(
    nodes_take_turns_and_a_stall_is_reported,
    a_new_leader_goes_on_and_the_old_one_does_not,
    a_stale_cache_does_not_exceed_the_limit,
    a_daemons_request_to_drain_is_served,
);

fn nodes_take_turns_and_a_stall_is_reported(platform: Platform) {
    let lab = Installation::running(platform);
    let (first, nodes) = (lab.target("worker"), lab.add_nodes::<4>("worker"));
    let [master] = lab.add_nodes("master");
    for (node, zone) in nodes.iter().zip(["d", "c", "b", "a"]) {
        node.patch(json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}}));
    }
    lab.patch("machineconfigpools/worker", json!({"spec": {"maxUnavailable": "50%"}}));
    let (witness, watching) = (lab.witness(), lab.launch(&mut lab.pools_command(&["--watch"])));
    let config = lab.retarget("worker", || lab.apply_config("10-note", "worker", &noted("a")));
    for node in &nodes[2..] {
        assert!(!node.wait_for_turn(&config).is_tainted());
    }
    nodes[0].wait_until("it is tainted", Seen::is_tainted);
    watching.wait_for_output(&format!("worker: 0 of 4 at {}, 2 at a time", lab.target("worker")));
    let topology = if platform == Platform::OpenShift { "HighlyAvailable" } else { "" };
    assert_eq!(nodes[0].get().annotation("controlPlaneTopology"), topology);

    // One is merely cordoned, and so keeps its config and takes a place.
    nodes[2].annotate("reason", "the disk is full");
    nodes[2].annotate("state", "Degraded");
    lab.patch("machineconfigpools/worker", json!({"spec": {"paused": true}}));
    nodes[3].finish();
    nodes[1].cordon(true);
    lab.patch("machineconfigpools/worker", json!({"spec": {"paused": false}}));
    let pool = lab.wait_for_pool("worker", "Stalled", &format!("{} is cordoned", nodes[1].name));
    assert!(
        condition(&pool, "Stalled")
            .contains(&format!("{} is Degraded: the disk is full", nodes[2].name))
    );
    assert!(condition(&pool, "NodeDegraded").contains(r#"is reporting: "the disk is full""#));
    let report = run(&mut lab.pools_command(&["--json"])).ok().json();
    assert_eq!(
        report["pools"][1]["blockers"],
        json!([&condition(&pool, "Stalled")["True: ".len()..]])
    );
    watching.wait_for_output("updating, is Degraded: the disk is full");
    let table = lab.cluster.kubectl(&["get", "mcp", "worker"]).ok().stdout.clone();
    let table = Vec::from_iter(table.split_whitespace()).join(" ");
    let heading = "NAME CONFIG UPDATED UPDATING DEGRADED MACHINECOUNT READYMACHINECOUNT UPDATEDMACHINECOUNT DEGRADEDMACHINECOUNT";
    let (more, values) =
        if platform == Platform::Plain { (" PAUSED STALLED", "false True ") } else { ("", "") };
    let expected = format!("{heading}{more} AGE worker {first} False True True 4 1 1 1 {values}");
    assert!(table.starts_with(&expected), "{table}");

    // The failing node needs no place to move on to a corrected config.
    let corrected = lab.retarget("worker", || lab.apply_config("10-note", "worker", &noted("b")));
    nodes[2].wait_for_turn(&corrected);
    assert_eq!(nodes[1].get().annotation("desiredConfig"), first);
    nodes[1].cordon(false);
    for i in [2, 3, 1, 0] {
        nodes[i].wait_for_turn(&corrected);
        nodes[i].finish();
    }
    let pool = lab.wait_for_pool("worker", "Updated", "True");
    assert_eq!(pool["status"]["configuration"], pool["spec"]["configuration"]);
    assert_eq!(witness.most_out(&master), 2);
    assert!(nodes.iter().chain([&master]).all(|node| !node.get().is_tainted()));

    nodes[0].set_ready("Unknown");
    nodes[0].wait_for_turn(&lab.retarget("worker", || lab.delete("machineconfigs/10-note")));
    for name in ["gpu", "infra"] {
        lab.apply(&custom_pool(name, json!({"matchLabels": {ROLE: "worker"}})));
        lab.enrol(&nodes[0], name);
    }
    lab.wait_for_pool(
        "gpu",
        "NodeConflict",
        &format!("True: {} is in no pool, as it matches gpu and infra", nodes[0].name),
    );
}

fn a_new_leader_goes_on_and_the_old_one_does_not(platform: Platform) {
    let mut lab = Installation::running(platform);
    let nodes = lab.add_nodes::<4>("worker");
    let mut first = lab.controller.take().unwrap();
    let second = lab.start_controller(&[SHORT_LEASE]);
    second.wait_for_output("standing by");
    let witness = lab.witness();
    let config = lab.retarget("worker", || lab.apply_config("10-note", "worker", &noted("a")));
    let next =
        || wait_until("a node has its turn", || nodes.iter().find(|node| node.get().is_updating()));
    let finish_next = || next().finish();

    // One that is stopped hands over at once, though its Lease would last a minute.
    finish_next();
    first.signal(Signal::TERM);
    assert!(first.wait().success());
    second.wait_for_output("leading");
    let third = lab.start_controller(&[SHORT_LEASE]);
    third.wait_for_output("standing by");

    // It may be stopped between starting this update and logging that, but it starts no other.
    let last_started = next();
    second.signal(Signal::STOP);
    last_started.finish();
    third.wait_for_output("leading");
    let before = second.output().len();
    second.signal(Signal::CONT);
    wait_until("it knows", || second.output()[before..].contains("standing by, as").then_some(()));
    finish_next();
    let since = second.output().split_off(before);
    for node in nodes.iter().filter(|node| node.name != last_started.name) {
        assert!(!since.contains(&format!("Targeted node {} ", node.name)), "{since}");
    }

    drop(third);
    finish_next();
    lab.wait_for_pool("worker", "Updated", config["metadata"]["name"].as_str().unwrap());
    assert_eq!(witness.most_out(&nodes[0]), 1);
}

fn a_stale_cache_does_not_exceed_the_limit(platform: Platform) {
    let mut lab = Installation::prepare(platform);
    lab.start_operator(&["--daemon=host"]);
    let mut command = lab.command(CONTROLLER, "deployments");
    let proxy = LaggingProxy::start(&lab.cluster, &lab.account("machine-config-controller"));
    lab.files.write("/lagging", proxy.kubeconfig().to_string());
    lab.controller = Some(lab.launch(command.env("KUBECONFIG", "lagging")));
    lab.wait_for_pool("worker", "Updated", "True");
    let [next, other] = lab.add_nodes("worker");
    for node in [&next, &other].into_iter().filter(|_| platform == Platform::OpenShift) {
        node.wait_until("it has its topology", |it| {
            !it.annotation("controlPlaneTopology").is_empty()
        });
    }
    // Once it has heard of these, it has heard of its own patches too.
    for unavailable in [1, 0] {
        other.cordon(unavailable == 1);
        wait_until("both are counted", || {
            let status = &lab.find("machineconfigpools/worker")?["status"];
            (status["machineCount"] == 2 && status["unavailableMachineCount"] == unavailable)
                .then_some(())
        });
    }

    let witness = lab.witness();
    proxy.hold_back("/api/v1/nodes");
    other.cordon(true);
    let config = lab.retarget("worker", || lab.apply_config("10-note", "worker", &noted("a")));
    // It wants to go on, as it has yet to hear of the cordon.
    next.wait_until("the node is marked", |seen| {
        !seen.annotation("machine-config/turn").is_empty()
    });
    proxy.hold_back("");
    lab.wait_for_pool("worker", "Stalled", "is cordoned");

    // Nor does it act on a pool of whose pause it has yet to hear.
    proxy.hold_back(&format!("{MCO_API}/machineconfigpools"));
    lab.patch("machineconfigpools/worker", json!({"spec": {"paused": true}}));
    other.cordon(false);
    let user = format!("system:serviceaccount:{MCO_NAMESPACE}:machine-config-controller");
    let checks = || {
        lab.cluster
            .requests_by(&user)
            .iter()
            .filter(|it| *it == "get machineconfigpools worker")
            .count()
    };
    wait_until("it has checked the pool twice", || (checks() >= 2).then_some(()));
    assert!(!next.get().is_updating() && !other.get().is_updating());

    proxy.hold_back("");
    lab.patch("machineconfigpools/worker", json!({"spec": {"paused": false}}));
    wait_until("one has its turn", || {
        [&next, &other].into_iter().find(|node| node.get().is_updating())
    })
    .wait_for_turn(&config);
    assert_eq!(witness.most_out(&next), 1);
}

fn a_daemons_request_to_drain_is_served(platform: Platform) {
    let lab = Installation::running(platform);
    let [node] = lab.add_nodes("worker");
    node.block_drain("web");
    node.annotate("desiredDrain", "drain-a");
    node.annotate("state", "Working");
    lab.wait_for_event("DrainBlocked", "keep-web");
    let obstacle = "web cannot be evicted: The disruption budget keep-web";
    node.wait_until("the obstacle is named", |seen| {
        seen.annotation("machine-config/drain-obstacle").contains(obstacle)
    });
    // Budgets usually let go by themselves, so it is a stall only once the update is overdue.
    assert_eq!(
        condition(&lab.wait_for_pool("worker", "Reconciling", "True"), "Stalled"),
        "False: "
    );
    node.annotate("machine-config/turn", "2020-01-01T00:00:00Z");
    lab.wait_for_pool("worker", "Stalled", obstacle);
    assert!(node.get().is_cordoned() && node.get().annotation("lastAppliedDrain").is_empty());
    node.cordon(false);
    node.wait_until("it is cordoned again", Seen::is_cordoned);
    node.unprotect("web");
    let seen =
        node.wait_until("it is drained", |seen| seen.annotation("lastAppliedDrain") == "drain-a");
    assert!(seen.is_cordoned() && node.pods().is_empty());
    assert_eq!(seen.annotation("machine-config/drain-obstacle"), "");

    node.annotate("desiredDrain", "reboot-a");
    lab.wait_for_event("UnknownDrainRequest", "reboot-a");
    node.annotate("desiredDrain", "uncordon-a");
    let seen = node
        .wait_until("it is answered", |seen| seen.annotation("lastAppliedDrain") == "uncordon-a");
    assert!(!seen.is_cordoned());
}

#[test]
#[ignore = "needs a cluster"]
fn a_controller_that_has_lost_its_lease_writes_nothing() {
    let mut lab = Installation::prepare(Platform::Plain);
    lab.start_operator(&["--daemon=host"]);
    let controller = lab.start_controller(&[SHORT_LEASE]);
    lab.wait_for_pool("worker", "Updated", "True");
    let ([node], before) = (lab.add_nodes("worker"), controller.output().len());
    let lease = format!(
        "/apis/coordination.k8s.io/v1/namespaces/{MCO_NAMESPACE}/leases/machine-config-controller"
    );
    lab.cluster
        .api
        .patch(&lease, &json!({"spec": {"holderIdentity": "other", "leaseDurationSeconds": 3600}}));
    controller.wait_for_output("standing by, as other leads");

    node.annotate("desiredDrain", "drain-a");
    let user = format!("system:serviceaccount:{MCO_NAMESPACE}:machine-config-controller");
    let polls =
        || lab.cluster.requests_by(&user).iter().filter(|it| it.starts_with("get leases")).count();
    let seen = polls();
    wait_until("it has looked at the Lease twice more", || (polls() >= seen + 2).then_some(()));
    assert!(!node.get().is_cordoned(), "{}", &controller.output()[before..]);
    lab.cluster.api.patch(&lease, &json!({"spec": {"holderIdentity": ""}}));
    node.wait_until("it is cordoned", Seen::is_cordoned);
}

#[test]
#[ignore = "needs a cluster"]
fn a_turn_that_the_api_server_refuses_is_a_stall() {
    let mut lab = Installation::running(Platform::Plain);
    let [node] = lab.add_nodes("worker");
    lab.stop_operator();
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/machine-config-controller";
    lab.cluster.api.patch(
        role,
        &json!([{"op": "replace", "path": "/rules/0/verbs", "value": ["get", "list", "watch"]}]),
    );
    let _controller = lab.controller.take();
    let config = lab.retarget("worker", || lab.apply_config("10-note", "worker", &noted("a")));
    lab.wait_for_pool("worker", "Stalled", "True: a node could not be given its desired config: ");
    lab.start_operator(&["--daemon=host"]);
    node.wait_for_turn(&config);
    lab.wait_for_pool("worker", "Stalled", "False");
}
