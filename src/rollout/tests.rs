use serde::Deserialize;
use serde_json::{Value, json};

use super::*;
use crate::api::node::annotation;
use crate::api::pool::{WORKER, condition};
use crate::kube::{Change, Event};

const NOW: &str = "2030-01-01T12:00:00Z";

/// As in `worker a>b Working cordoned`: its pools, its current and desired config, and the rest.
fn node(number: usize, description: &str) -> Node {
    let mut words = description.split(' ');
    let roles = words.next().unwrap().split('+').map(|role| (role, ""));
    let (current, desired) = words.next().unwrap().split_once('>').unwrap();
    let state = if current.is_empty() { "" } else { "Done" };
    let mut node = json!({"metadata": {
        "name": format!("n{number}"),
        "labels": BTreeMap::from_iter(roles),
        "annotations": {annotation::CURRENT_CONFIG: current, annotation::DESIRED_CONFIG: desired, annotation::STATE: state},
    }});
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or((word, "2030-01-01T11:55:00Z"));
        match key {
            "cordoned" => node["spec"]["unschedulable"] = true.into(),
            "NotReady" | "DiskPressure" => {
                let (kind, status) =
                    if key == "NotReady" { ("Ready", "Unknown") } else { (key, "True") };
                node["status"]["conditions"] =
                    json!([{"type": kind, "status": status, "lastTransitionTime": value}]);
            }
            "zone" => node["metadata"]["labels"]["topology.kubernetes.io/zone"] = value.into(),
            "os" => node["metadata"]["labels"]["kubernetes.io/os"] = value.into(),
            "born" => node["metadata"]["creationTimestamp"] = value.into(),
            "turn" => node["metadata"]["annotations"][annotation::TURN] = value.into(),
            "rejected" => node["metadata"]["annotations"][annotation::ROLLED_BACK] = value.into(),
            "reason" => node["metadata"]["annotations"][annotation::REASON] = value.into(),
            state => node["metadata"]["annotations"][annotation::STATE] = state.into(),
        }
    }
    Node::deserialize(node).unwrap()
}

/// A pool with the target `t`, which selects the nodes that have its name as a label.
fn pool(name: &str, mut spec: Value) -> Pool {
    spec["configuration"]["name"] = "t".into();
    spec["nodeSelector"]["matchLabels"][name] = "".into();
    Pool::deserialize(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
}

fn with_fleet<T>(spec: Value, descriptions: &[&str], look: impl FnOnce(Fleet<'_>) -> T) -> T {
    let all = [MASTER, WORKER, ARBITER, "gpu", "infra"].map(|name| pool(name, spec.clone()));
    let pools = Store::of(all.into());
    let mut nodes = Store::of((0..).zip(descriptions).map(|(i, it)| node(i, it)).collect());
    let mut index = NodeIndex::default();
    index.update(&pools, &mut nodes);
    look(Fleet::of(&pools, &nodes, &index, NOW.parse().unwrap()))
}

fn turns(most: impl Into<Value>, nodes: &[&str]) -> String {
    with_fleet(json!({"maxUnavailable": most.into()}), nodes, |fleet| {
        let turns = fleet.rollouts.values().flat_map(|rollout| rollout.candidates("n9", |_| true));
        Vec::from_iter(turns.map(|member| member.name())).join(" ")
    })
}

fn stall(nodes: &[&str]) -> Option<String> {
    with_fleet(json!({}), nodes, |fleet| fleet.rollouts[WORKER].stall())
}

#[test]
fn a_node_is_in_one_pool_at_most() {
    for (description, pool) in [
        ("worker a>a", Some(WORKER)),
        ("worker+master a>a", Some(MASTER)),
        ("worker+gpu a>a", Some("gpu")),
        ("gpu a>a", Some("gpu")),
        ("master+gpu a>a", Some(MASTER)),
        ("worker+gpu+infra a>a", None),
        ("master+gpu+infra a>a", None),
        ("worker a>a os=windows", None),
        ("other a>a", None),
    ] {
        with_fleet(json!({}), &[description], |fleet| {
            let homes =
                fleet.rollouts.iter().filter(|(_, rollout)| rollout.members.count(|_| true) > 0);
            assert_eq!(Vec::from_iter(homes.map(|(name, _)| *name)), Vec::from_iter(pool));
            let status = fleet.rollouts["infra"].status(Default::default(), None);
            assert_eq!(
                status.conditions.is_true(condition::NODE_CONFLICT),
                description.contains("infra")
            );
        });
    }
}

#[test]
fn the_limit_is_at_least_one_and_keeps_the_masters_quorum() {
    let count = |most: Value, description, nodes| {
        turns(most, &vec![description; nodes]).matches('n').count()
    };
    for (most, workers, masters) in [
        (json!(null), 1, 1),
        (json!(0), 1, 1),
        (json!(3), 3, 2),
        (json!("10%"), 1, 1),
        (json!("79%"), 3, 2),
        (json!("100%"), 5, 2),
        (json!(-1), 0, 0),
        (json!("3"), 0, 0),
    ] {
        assert_eq!(
            [count(most.clone(), "worker a>a", 5), count(most, "master a>a", 5)],
            [workers, masters]
        );
    }
    assert_eq!([1, 2, 3, 4].map(|nodes| count(json!(9), "master a>a", nodes)), [1, 1, 1, 1]);
}

#[test]
fn zones_go_in_order_and_then_the_oldest() {
    let mut nodes = vec!["worker t>t"; 10];
    nodes[..4].copy_from_slice(&[
        "worker a>a",
        "worker a>a zone=b",
        "worker a>a zone=a born=2",
        "worker a>a zone=a born=1",
    ]);
    nodes[9] = "worker a>a zone=a";
    assert_eq!(turns(9, &nodes), "n3 n2 n1 n0 n9");
}

#[test]
fn whatever_is_out_takes_one_place() {
    for out in [
        "worker t>t cordoned",
        "worker t>t NotReady",
        "worker a>a cordoned",
        "worker a>a DiskPressure",
        "worker a>t",
        "worker >t",
        "worker a>t Degraded cordoned",
        "worker t>t Degraded",
    ] {
        let nodes = [out, "worker a>a", "worker a>a"];
        assert_eq!([turns(1, &nodes), turns(2, &nodes)], ["", "n1"], "{out}");
    }
    assert_eq!(turns(1, &["worker >", "worker >"]), "n0");
}

#[test]
fn a_node_that_is_out_anyway_is_retargeted_in_spite_of_the_limit() {
    for out in
        ["a>a NotReady", "a>b Unreconcilable", "a>b Degraded cordoned", "a>b Working cordoned"]
    {
        let [worker, master] = [WORKER, MASTER].map(|role| format!("{role} {out}"));
        assert_eq!(turns(1, &["worker a>a", &worker, &worker]), "n1 n2", "{out}");
        assert_eq!(turns(1, &["master a>a", &master, &master]), "n1", "{out}");
        assert_eq!(turns(1, &["master a>t", &master, &master]), "", "{out}");
    }
}

#[test]
fn a_node_that_fails_at_a_withdrawn_config_uses_the_place_that_it_holds() {
    assert_eq!(turns(1, &["worker a>a", "worker b>b Degraded", "worker b>b Degraded"]), "n1");
    assert_eq!(turns(1, &["worker a>t", "worker b>b Degraded"]), "");
}

#[test]
fn a_master_that_is_serving_is_not_rebooted_while_another_member_is_down() {
    for down in ["master t>t NotReady", "arbiter t>t NotReady"] {
        assert_eq!(turns(1, &["master a>b Unreconcilable", "master t>t", down]), "", "{down}");
        assert_eq!(turns(1, &["master t>b Unreconcilable", "master t>t", down]), "n0", "{down}");
    }
    let stray = "master+gpu+infra+node-role.kubernetes.io/master a>a NotReady";
    assert_eq!(turns(1, &["master a>a", "master a>a", stray]), "");
}

#[test]
fn an_arbiter_and_the_masters_take_turns() {
    assert_eq!(turns(1, &["master a>a", "arbiter a>a"]), "n0");
    assert_eq!(turns(1, &["master t>t", "arbiter a>a"]), "n1");
    assert_eq!(turns(1, &["master a>a", "arbiter t>t NotReady"]), "");
}

#[test]
fn a_reboot_is_no_stall_but_a_dead_node_is() {
    for (first, expected) in [
        ("a>a", None),
        ("a>t Working cordoned NotReady turn=2030-01-01T11:50:00Z", None),
        ("a>t Working cordoned NotReady turn=2030-01-01T11:59:00Z", Some("n0 is NotReady")),
        (
            "a>t Working turn=2030-01-01T11:00:00Z",
            Some("n0 has been updating since 2030-01-01T11:00:00Z"),
        ),
        (
            ">t turn=2030-01-01T11:00:00Z",
            Some("n0 has had no answer from a daemon since 2030-01-01T11:00:00Z"),
        ),
        ("a>t Working cordoned reason=budget turn=2030-01-01T11:59:00Z", None),
        (
            "a>t Working cordoned reason=budget turn=2030-01-01T11:00:00Z",
            Some("n0 is held up: budget"),
        ),
        ("t>t NotReady=2030-01-01T11:59:00Z", None),
        ("t>t NotReady=2030-01-01T11:50:00Z", Some("n0 is NotReady")),
        ("a>t Degraded reason=full", Some("n0 is Degraded: full")),
        (
            "t>t Working turn=2030-01-01T11:00:00Z",
            Some("n0 has been updating since 2030-01-01T11:00:00Z"),
        ),
        ("a>a cordoned", Some("n0 is cordoned")),
    ] {
        assert_eq!(
            stall(&[&format!("worker {first}"), "worker a>a"]).as_deref(),
            expected,
            "{first}"
        );
    }
    assert_eq!(stall(&["worker t>t"]), None);
}

#[test]
fn at_most_one_of_the_conditions_of_kstatus_is_true_and_each_has_a_reason() {
    for (spec, node, expected) in [
        (json!({}), "t>t", "Ready AllNodesUpdated"),
        (json!({}), "a>a", "Reconciling RollingOut"),
        (json!({}), "a>t Working cordoned reason=budget turn", "Reconciling RollingOut"),
        (json!({}), "a>t Degraded reason=full", "Stalled NodesBlocked"),
        (json!({"maxUnavailable": "banana"}), "t>t", "Stalled InvalidSpec"),
        (json!({"paused": true}), "a>a", ""),
        (json!({"paused": true}), "t>t", "Ready AllNodesUpdated"),
    ] {
        let status = with_fleet(spec, &[&format!("worker {node}")], |fleet| {
            fleet.rollouts[WORKER].status(Default::default(), None)
        });
        let kinds = [condition::READY, condition::RECONCILING, condition::STALLED];
        let held = kinds.into_iter().filter_map(|kind| status.conditions.if_true(kind));
        assert_eq!(
            String::from_iter(held.map(|it| format!("{} {}", it.r#type, it.reason))),
            expected
        );
        assert!(status.conditions.0.iter().all(|it| !it.reason.is_empty()), "{node}");
    }
}

#[test]
fn a_new_pool_waits_only_if_a_node_has_a_config_that_the_cluster_lacks() {
    for (other, waits) in [(">", false), ("known>known", false), ("t>t", false), ("a>a", true)] {
        with_fleet(json!({}), &["worker >", &format!("worker {other}")], |mut fleet| {
            let rollout = fleet.rollouts.get_mut(WORKER).unwrap();
            rollout.check_adoption(|config| config == "known");
            let found = (rollout.candidates("", |_| true).is_empty(), rollout.stall().is_some());
            assert_eq!(found, (waits, waits), "{other}");
        });
    }
}

#[test]
fn a_pool_is_new_until_it_has_finished_with_a_node() {
    let mut pool = pool(WORKER, json!({}));
    for (nodes, is_new) in [
        (&[][..], true),
        (&["worker a>a"], true),
        (&["worker t>t"], false),
        (&[], false),
        (&["worker a>a"], false),
    ] {
        let pools = Store::of(vec![pool.clone()]);
        let mut store = Store::of(nodes.iter().map(|it| node(0, it)).collect());
        let mut index = NodeIndex::default();
        index.update(&pools, &mut store);
        let fleet = Fleet::of(&pools, &store, &index, NOW.parse().unwrap());
        pool.status = fleet.rollouts[WORKER].status(pool.status.clone(), None);
        assert_eq!(pool.is_new(), is_new, "{nodes:?}");
    }
}

#[test]
fn a_master_that_is_down_counts_against_the_quorum_even_in_no_pool() {
    for (other, turns) in [("a>a", 1), ("a>a NotReady", 0)] {
        let other = format!("{} {other}", crate::api::node::CONTROL_PLANE);
        with_fleet(json!({}), &["master a>a", "master a>a", &other], |fleet| {
            assert_eq!(fleet.rollouts[MASTER].candidates("", |_| true).len(), turns);
        });
    }
}

#[test]
fn the_status_counts_as_the_go_controller_does() {
    let nodes = [
        "worker t>t",
        "worker t>t cordoned",
        "worker a>t Degraded reason=x",
        "worker >",
        "worker a>a",
    ];
    let status = with_fleet(json!({}), &nodes, |fleet| {
        fleet.rollouts[WORKER].status(Default::default(), None)
    });
    let counts = [
        status.machine_count,
        status.updated_machine_count,
        status.ready_machine_count,
        status.unavailable_machine_count,
        status.degraded_machine_count,
    ];
    assert_eq!((counts, &*status.configuration.name), ([5, 2, 1, 2, 1], ""));
    let degraded = status.conditions.if_true(condition::NODE_DEGRADED).unwrap();
    assert_eq!(degraded.message, r#"Node n2 is reporting: "x""#);
    assert!(status.conditions.is_true(condition::DEGRADED));
}

#[test]
fn a_target_that_one_node_has_rolled_back_goes_to_no_other() {
    let after = |first| turns(3, &[first, "worker a>a", "worker a>a"]);
    assert_eq!(after("worker a>t Degraded"), "n1 n2");
    assert_eq!(after("worker a>t Degraded rejected=t"), "");
    assert_eq!(after("worker a>b Degraded rejected=b"), "n0 n1 n2");
    assert_eq!(after("worker a>t Working rejected=t"), "");
    assert_eq!(after("worker t>t rejected=t"), "n1 n2");
    // The node is serving again, so a corrected config respects the limit. A withdrawal need not.
    let beside_one_that_is_down = |first| turns(1, &[first, "worker t>t NotReady"]);
    assert_eq!(beside_one_that_is_down("worker a>b Degraded rejected=b"), "");
    assert_eq!(beside_one_that_is_down("worker t>b Degraded rejected=b"), "n0");
    let stalled = stall(&["worker a>t Degraded rejected=t reason=kubelet", "worker a>a"]);
    assert_eq!(stalled.unwrap(), "n0 is Degraded: kubelet");
}

#[test]
fn a_pass_looks_at_no_more_nodes_in_a_large_pool_than_in_a_small_one() {
    let looked_at = |size| {
        let kinds = ["worker t>t", "worker a>a"].into_iter().cycle().take(size);
        let nodes = Vec::from_iter(kinds.chain(["worker a>t"]));
        with_fleet(json!({"maxUnavailable": 3}), &nodes, |fleet| {
            let (rollout, looks) = (&fleet.rollouts[WORKER], std::cell::Cell::new(0));
            let look = |_: &Member<'_>| looks.replace(looks.get() + 1) < usize::MAX;
            assert_eq!(
                (rollout.candidates("", look).len(), rollout.members.count(look)),
                (2, size + 1)
            );
            looks.get()
        })
    };
    assert_eq!(looked_at(1000), looked_at(10));
}

#[test]
fn an_index_that_has_followed_each_change_agrees_with_the_nodes() {
    const ROLES: [&str; 5] = ["worker", "master", "worker+gpu", "worker+gpu+infra", "other"];
    const STATES: [&str; 7] =
        ["a>a", "t>t", "a>t", ">", "a>a cordoned", "t>t Degraded", "b>b zone=z"];
    let (mut rng, mut index) = (fastrand::Rng::with_seed(9), NodeIndex::default());
    let (mut pools, mut nodes) = (Store::default(), Store::default());
    for _ in 0..1000 {
        let (number, name) =
            (rng.usize(..12), rng.choice([WORKER, MASTER, "gpu", "infra"]).unwrap());
        let any = node(number, &[&ROLES[..], &STATES].map(|it| *rng.choice(it).unwrap()).join(" "));
        match rng.u8(..20) {
            0 => pools.apply(Change::Event(Event::Deleted(name.into())), ""),
            1 | 2 => pools.apply(Change::Event(Event::Put(pool(name, json!({})))), ""),
            3 => {
                nodes.replace(vec![any]);
                true
            }
            4 | 5 => nodes.apply(Change::Event(Event::Deleted(format!("n{number}"))), ""),
            _ => nodes.apply(Change::Event(Event::Put(any)), ""),
        };
        index.update(&pools, &mut nodes);
        let mut copy = Store::of(nodes.all().into_iter().cloned().collect());
        let mut fresh = NodeIndex::default();
        fresh.update(&pools, &mut copy);
        assert!(index.groups == fresh.groups);

        for rollout in Fleet::of(&pools, &nodes, &index, NOW.parse().unwrap()).rollouts.values() {
            let members = &rollout.members;
            for test in [Member::is_waiting, Member::is_unavailable, Member::is_out_of_service] {
                assert_eq!(members.count(test), members.by_name().into_iter().filter(test).count());
            }
        }
    }
}
