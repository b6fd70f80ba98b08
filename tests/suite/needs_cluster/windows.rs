//! A pool's window. The tests play the daemons.

use jiff::{RoundMode, SignedDuration, Timestamp, TimestampRound, Unit};

use crate::lab::*;
use crate::support::*;

const POOL: &str = "machineconfigpools/worker";
const OUTSIDE_WINDOW: &str = "machine-config/outside-window";

on_each_platform!(only_disruptive_updates_wait_for_it);

/// It opens at `start`, each week, for an hour.
fn set_window(lab: &Installation, start: Timestamp) -> String {
    let [start, end] = [start, start + SignedDuration::from_hours(1)]
        .map(|time| time.in_tz("Asia/Kolkata").unwrap());
    annotate(
        lab,
        json!(format!("{}-{} Asia/Kolkata", start.strftime("%a %R"), end.strftime("%R"))),
    );
    start.strftime("False: the next window opens on %a %FT%R:00+05:30").to_string()
}

fn annotate(lab: &Installation, window: Value) {
    lab.patch(POOL, json!({"metadata": {"annotations": {"machine-config/window": window}}}));
}

fn in_two_days() -> Timestamp {
    Timestamp::now() + SignedDuration::from_hours(48)
}

fn only_disruptive_updates_wait_for_it(platform: Platform) {
    let lab = Installation::running(platform);
    let nodes = lab.add_nodes::<2>("worker");
    let desired = || nodes.each_ref().map(|node| node.get().annotation("desiredConfig").to_owned());
    let closed = set_window(&lab, in_two_days());
    lab.wait_for_pool("worker", "WindowOpen", &closed);
    lab.patch(POOL, json!({"spec": {"maxUnavailable": 2}}));
    let keys = lab.retarget("worker", || lab.apply_config("10-keys", "worker", &keyed("a")));
    for node in &nodes {
        assert_eq!(node.wait_for_turn(&keys).annotation(OUTSIDE_WINDOW), lab.target("worker"));
        node.finish();
    }
    let first = lab.target("worker");
    lab.wait_for_pool("worker", "Updated", &first);

    lab.patch(POOL, json!({"spec": {"maxUnavailable": 1}}));
    let note = lab.retarget("worker", || lab.apply_config("20-note", "worker", &noted("a")));
    let second = lab.target("worker");
    let pool = lab.wait_for_pool("worker", "Updating", &second);
    assert!(condition(&pool, "Stalled").starts_with("False"));
    nodes.iter().for_each(|node| _ = node.wait_until("it is tainted", Seen::is_tainted));
    run(&mut lab.pools_command(&[])).ok().says(&closed["False: ".len()..]);

    annotate(&lab, json!("Caturday 02:00-05:00"));
    lab.wait_for_pool("worker", "Stalled", "\"Caturday\" is not a day");
    lab.wait_for_pool("worker", "WindowOpen", "False: the window cannot be read");
    assert_eq!(desired(), [&*first; 2]);

    // Nothing but the time tells the controller that it has opened.
    let next_minute = TimestampRound::new().smallest(Unit::Minute).mode(RoundMode::Ceil);
    let opening = match platform {
        Platform::Plain => Timestamp::now().round(next_minute).unwrap(),
        _ => Timestamp::now() - SignedDuration::from_mins(1),
    };
    set_window(&lab, opening);
    let turn = wait_until("one has its turn", || desired().iter().position(|it| *it == second));
    assert!(Timestamp::now() >= opening);
    lab.wait_for_pool("worker", "WindowOpen", "True: the window is open until");
    lab.wait_for_pool("worker", "WindowOpen", &set_window(&lab, in_two_days()));
    let (ahead, behind) = (&nodes[turn], &nodes[1 - turn]);
    ahead.wait_for_turn(&note);
    ahead.finish();

    // What is only a key for the node that stayed behind is a reboot for the other.
    lab.patch(POOL, json!({"spec": {"maxUnavailable": 2}}));
    lab.retarget("worker", || lab.delete("machineconfigs/20-note"));
    let keys = lab.retarget("worker", || lab.apply_config("10-keys", "worker", &keyed("b")));
    behind.wait_for_turn(&keys);
    behind.finish();
    wait_until("that is counted", || {
        (lab.find(POOL)?["status"]["updatedMachineCount"] == 1).then_some(())
    });
    assert_eq!(ahead.get().annotation("desiredConfig"), second);

    annotate(&lab, Value::Null);
    ahead.wait_for_turn(&keys);
    behind.wait_until("it is free to drain", |seen| seen.annotation(OUTSIDE_WINDOW).is_empty());
    wait_until("it is gone", || condition(&lab.find(POOL)?, "WindowOpen").is_empty().then_some(()));
}

#[test]
#[ignore = "needs a cluster"]
fn a_daemon_that_finds_a_drain_where_the_controller_saw_none_waits() {
    let node = ScratchNode::join(&noted("a"));
    node.annotate(OUTSIDE_WINDOW, &node.config("b"));
    node.roll_out("b", &with(noted("a"), keyed("key")));
    node.wait_for_done("b");

    node.annotate(OUTSIDE_WINDOW, &node.config("c"));
    node.roll_out("c", &noted("c"));
    assert!(!node.wait_for("Working", "waiting for the pool's window").is_cordoned());
    assert_eq!(node.files.read(NOTE), "a");
    node.annotate(OUTSIDE_WINDOW, "");
    node.wait_for_due_reboot("c");
}

#[test]
#[ignore = "needs a cluster"]
fn a_node_that_has_yet_to_begin_a_replaced_config_is_called_back() {
    let lab = Installation::running(Platform::Plain);
    let ([node], first) = (lab.add_nodes("worker"), lab.target("worker"));
    let bad = lab.retarget("worker", || lab.apply_config("20-note", "worker", &noted("bad")));
    assert_eq!(node.wait_for_turn(&bad).annotation(OUTSIDE_WINDOW), "");
    lab.wait_for_pool("worker", "WindowOpen", &set_window(&lab, in_two_days()));
    lab.retarget("worker", || lab.apply_config("20-note", "worker", &noted("good")));
    node.wait_until("it is called back", |seen| seen.annotation("desiredConfig") == first);
}

#[test]
#[ignore = "needs a cluster"]
fn the_operator_does_not_wait_for_masters_that_wait_for_it() {
    let mut lab = Installation::running(Platform::Plain);
    lab.report_pods("deployments/machine-config-controller", 0);
    lab.operator.as_ref().unwrap().wait_for_output("the cluster has deployed");
    let [_master] = lab.add_nodes("master");
    let closed = format!("{} 00:00-01:00", in_two_days().strftime("%a"));
    let annotate = |lab: &Installation, window| {
        let patch = json!({"metadata": {"annotations": {"machine-config/window": window}}});
        lab.patch("machineconfigpools/master", patch)
    };
    annotate(&lab, json!(closed));
    lab.retarget("master", || lab.apply_config("20-note", "master", &noted("a")));
    lab.wait_for_pool("master", "Updated", "False");

    lab.start_operator(&["--daemon=host"]);
    lab.operator.as_ref().unwrap().wait_for_output("the cluster has deployed");
    annotate(&lab, Value::Null);
    lab.operator.as_ref().unwrap().wait_for_output("waiting for pool master");
}
