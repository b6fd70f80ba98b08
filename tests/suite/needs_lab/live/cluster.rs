//! A pool that opts in.

use super::*;
use crate::lab::*;

const POOL: &str = "machineconfigpools/worker";

#[test]
#[ignore = "needs the lab"]
fn a_pool_opts_in_and_its_policy_can_still_drain_for_the_runtime() {
    let lab = Installation::running(Platform::Plain);
    let mut node = HostNode::blank(lab.cluster.clone());
    node.host
        .files
        .write("/usr/lib/systemd/system/crio.service", service("EnvironmentFile=-/etc/crio.env"));
    node.host.enable("crio.service");
    node.host.enable(DAEMON_UNIT);
    node.host.reset();
    lab.enrol(&node, "worker");
    let annotate = |key: &str, value: Value| {
        lab.patch(
            POOL,
            json!({"metadata": {"annotations": {format!("machine-config/{key}"): value}}}),
        )
    };
    let roll_out = |node: &mut HostNode, word: &str, runtime: &str| {
        let app =
            units(json!([enabled("app.service", &service(&format!("Environment=WORD={word}")))]));
        let config = with(app, files([file("/etc/crio.env", format!("WORD={runtime}"))]));
        let rendered = lab.retarget("worker", || lab.apply_config("10-app", "worker", &config));
        let target = lab.target("worker");
        node.wait_until("it is done", |seen| seen.is_done_at(&target));
        assert_eq!(
            [node.host.word_of("app.service"), node.host.word_of("crio.service")],
            [word, runtime]
        );
        rendered["metadata"]["annotations"]["machine-config/disruption"].clone()
    };
    assert_eq!((roll_out(&mut node, "one", "a"), node.host.reboots), (json!("reboot"), 1));

    annotate("live-updates", json!("yes"));
    lab.wait_for_pool("worker", "Stalled", "must be true or false");
    annotate("live-updates", json!("true"));
    // What needs no drain does not wait for the window.
    let later = (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(48)).strftime("%a");
    annotate("window", json!(format!("{later} 02:00-03:00")));
    let drains = node.count_events("Drain");
    assert_eq!(roll_out(&mut node, "two", "a"), "reload");
    annotate("window", Value::Null);
    roll_out(&mut node, "two", "b");
    assert_eq!(node.count_events("Drain"), drains);

    node.host.files.write(POLICY, "units: [{name: crio.service, actions: [{type: Drain}]}]");
    roll_out(&mut node, "two", "c");
    node.wait_for_event("UpdatePlanned", "disruption: drain");
    assert_eq!(node.host.reboots, 1);

    annotate("live-updates", Value::Null);
    roll_out(&mut node, "three", "c");
    assert_eq!(node.host.reboots, 2);
}
