//! The real program, killed or failed at each system call that changes the disk.

use crate::support::crash::{Point, Rescue, Scenario, commit_point, points, settled};
use crate::support::*;

fn update_points(scenario: &Scenario) -> Vec<Point> {
    let host = scenario.start.copy();
    points(&scenario.update(&host))
}

#[test]
#[ignore = "needs strace"]
fn killed_anywhere_an_update_recovers_to_one_side() {
    kill_anywhere(Scenario::of_everything());
}

#[test]
#[ignore = "needs strace"]
fn killed_anywhere_a_change_of_accounts_recovers_to_one_side() {
    let host = crate::accounts::host();
    host.write("/etc/hosts", "own\n").apply(&empty());
    // No user is added, as that line has the date, which may change during the test.
    let accounts =
        json!([{"name": "ops", "shouldExist": false}, {"name": "core", "groups": ["dev"]}]);
    let hosts = json!({"path": "/etc/hosts", "append": [{"source": "data:,more"}]});
    let config = with(crate::accounts::passwd(accounts, json!([{"name": "dev"}])), files([hosts]));
    kill_anywhere(Scenario::new(host, &config));
}

#[test]
#[ignore = "needs strace"]
fn killed_anywhere_a_rollback_recovers_to_one_side() {
    kill_anywhere(Scenario::of_rollback());
}

#[test]
#[ignore = "needs strace"]
fn killed_anywhere_the_rescue_still_rolls_back() {
    let rescue = Rescue::new();
    for point in points(&rescue.start.copy().command(&["rescue"])) {
        let host = rescue.start.copy();
        point.kill(&host.command(&["rescue"]));
        rescue.assert_finishes(&host, &point);
    }
}

fn kill_anywhere(scenario: Scenario) {
    let points = update_points(&scenario);
    let mut is_committed = false;
    for point in &points {
        let host = scenario.start.copy();
        point.kill(&scenario.update(&host));
        scenario.assert_nothing_torn(&host, point);
        assert_eq!(scenario.recover(&host, point), is_committed, "{point:?}");
        is_committed |= std::ptr::eq(point, commit_point(&points));
    }
}

#[test]
#[ignore = "needs strace"]
fn out_of_space_anywhere_the_exit_status_tells_the_side() {
    let scenario = Scenario::of_everything();
    for point in update_points(&scenario) {
        // Once, and then for every later call too, which also breaks the way back.
        for onwards in [false, true] {
            let host = scenario.start.copy();
            let ran = point.inject(&scenario.update(&host), "error=ENOSPC", onwards);
            scenario.assert_nothing_torn(&host, &point);
            let before_recovery = host.tree();
            let is_new = scenario.recover(&host, &point);
            if ran.code == Some(0) {
                assert!(is_new, "{point:?}");
                continue;
            }
            ran.exits(1);
            if !onwards {
                ran.says("No space left on device");
                assert!(!is_new, "{point:?}");
                before_recovery
                    .assert_same(&host.tree(), format_args!("{point:?} needed recovery"));
            }
        }
    }
}

#[test]
#[ignore = "needs strace"]
fn recovery_can_itself_be_killed_anywhere() {
    let scenario = Scenario::of_everything();
    let switched = scenario.start.copy();
    commit_point(&update_points(&scenario)).kill(&scenario.update(&switched));
    for point in points(&switched.copy().command(&["recover"])) {
        let host = switched.copy();
        point.kill(&host.command(&["recover"]));
        scenario.assert_nothing_torn(&host, &point);
        assert!(!scenario.recover(&host, &point), "{point:?}");
    }
}

#[test]
#[ignore = "needs strace"]
fn a_first_apply_killed_anywhere_can_be_run_again() {
    let scenario = Scenario::new(Scratch::bare(), &files([file("/etc/a", "a")]));
    for point in update_points(&scenario) {
        let host = Scratch::bare();
        point.kill(&scenario.update(&host));
        run(&mut scenario.update(&host)).ok();
        settled(&host).assert_same(&scenario.new, format_args!("{point:?}"));
    }
}

#[test]
#[ignore = "needs strace"]
fn an_interrupted_update_is_reported_until_it_is_recovered() {
    let scenario = Scenario::of_everything();
    let host = scenario.start.copy();
    commit_point(&update_points(&scenario)).kill(&scenario.update(&host));
    let status = host.mcdctl(&["status", "--json"]).ok().json();
    assert_eq!(
        status["unfinishedUpdate"],
        json!({"config": "config", "phase": "switching", "runningIn": null})
    );
    host.mcdctl(&["verify"]).exits(1).says("was interrupted; run `mcdctl recover`");
    host.mcdctl(&["recover"]).ok().says("was undone");
    host.mcdctl(&["status"])
        .ok()
        .says("ago, applying config: the interrupted update to config was undone");
    run(&mut scenario.update(&host)).ok();
    host.mcdctl(&["status"]).ok().says("Last error: none");
}

#[test]
#[ignore = "needs strace"]
fn sigterm_waits_for_the_end_and_is_then_obeyed() {
    let scenario = Scenario::of_everything();
    let points = update_points(&scenario);
    let first_switch = points
        .iter()
        .find(|point| point.call.starts_with("rename") && point.line.contains(".new"))
        .unwrap();
    let host = scenario.start.copy();
    let ran = first_switch.inject(&scenario.update(&host), "signal=TERM", false);
    assert_eq!(ran.says("Applied config").code, None);
    settled(&host).assert_same(&scenario.new, "with no recovery");
}

#[test]
#[ignore = "needs strace"]
fn a_small_update_syncs_only_its_own_files() {
    let calls: Vec<_> =
        update_points(&Scenario::of_everything()).into_iter().map(|point| point.call).collect();
    assert!(calls.contains(&"fsync".into()) && !calls.contains(&"syncfs".into()));
}
