//! Each case is a record and an observation, in words, and the action that must follow.

use serde_json::json;

use super::*;
use crate::base::state_file::{decode, sample};
use crate::lifecycle::pending::{NewUpdate, RollbackTarget, Trial};

pub const TIMEOUT: Duration = Duration::from_secs(900);

pub fn boot(number: u32) -> BootId {
    Some(number.to_string())
}

pub fn os_update(boot_id: BootId) -> OsUpdate {
    let mut os = decode::<PendingUpdate>(&sample("1/update.pending")).unwrap().os.unwrap();
    (os.boot_id, os.attempts, os.failures) = (boot_id, 1, Vec::new());
    os
}

/// An update was made in boot 1, and its checks began at once. It is `@SECONDS` later.
fn decide(words: &str) -> String {
    let has = |word| words.split(' ').any(|it| it == word);
    let number =
        |prefix| words.split(' ').find_map(|it| it.strip_prefix(prefix)?.parse::<u32>().ok());
    let now = boot(1 + number("boots=").unwrap_or(0));
    let checks = json!({
        "cluster": has("cluster").then(|| json!({"awaitsDaemon": true, "servesApi": has("single")})),
        "worked": Vec::from_iter(has("ready").then(|| json!({"kind": "node"}))),
        "unawaited": Vec::from_iter(has("during-boot").then(|| json!({"kind": "boot"}))),
        "excused": Vec::from_iter(has("in-emergency").then(|| json!({"kind": "boot"}))),
        "booted": Vec::from_iter(has("on-booted").then(|| json!({"kind": "boot"}))),
        "probeTime": Duration::from_secs(number("probes=").unwrap_or(0).into()),
    });
    let checks = serde_json::from_value(checks).unwrap();
    let timeout = number("timeout=").map_or(TIMEOUT, |seconds| Duration::from_secs(seconds.into()));
    let gate = Gate { timeout, boot_id: boot(1), follows_reboot: has("at-boot"), checks };
    let mut verification = Verification {
        generation: 2,
        target: RollbackTarget {
            boot_id: boot(1),
            is_read_at_boot: has("at-boot"),
            deployment: has("image").then(|| "old".into()),
            image: has("image").then(|| "os:1".into()),
            is_control_plane: has("control-plane"),
            jobs: Vec::from_iter(has("restarted").then(|| {
                serde_json::from_value(json!({"verb": "daemon-reload", "wasActive": true})).unwrap()
            })),
            ..RollbackTarget::default()
        },
        trial: has("trial").then(|| Trial { length: Duration::from_secs(300), ..Trial::default() }),
        gate: Some(gate).filter(|_| !has("ungated")),
        clock: None,
        stage: Stage::Testing,
        deferred: None,
    };
    let kind = if has("outage") { CauseKind::Unreachable } else { CauseKind::Unhealthy };
    let cause = Cause { message: "bad".into(), kind };
    if has("decided") {
        verification.decide_rollback(cause.clone());
    }
    let mut pending =
        PendingUpdate { verification: Some(verification), ..PendingUpdate::default() };
    if has("restored") {
        pending.restore_files(cause, &now, false);
    }
    let last_started = number("boots=").unwrap_or(0) + u32::from(!has("unclocked"));
    for number in 1..=last_started {
        pending.verification.as_mut().unwrap().start_clock(&boot(number), Duration::ZERO);
    }
    let first_pass = number("passed=").map(|seconds| Duration::from_secs(seconds.into()));
    pending.verification.as_mut().unwrap().set_first_pass(first_pass);
    pending.os = has("image").then(|| os_update(boot(1)));
    if let Some(os) = &mut pending.os {
        os.attempts = number("attempts=").unwrap_or(1);
        os.repeats = number("repeats=").unwrap_or(0);
        os.failures = vec!["no route".into(); number("failures=").unwrap_or(0) as usize];
    }
    let sshd = || Check::Unit("sshd.service".into());
    let failures = [
        ("failed", sshd(), CheckStatus::Failed("x".into())),
        ("failing", sshd(), CheckStatus::Failing("x".into())),
        ("starting", sshd(), CheckStatus::Starting("x".into())),
        ("booting", Check::Boot, CheckStatus::Starting("x".into())),
        ("not-ready", Check::Node, CheckStatus::Failing("x".into())),
        ("kubelet-down", Check::Kubelet, CheckStatus::Failing("x".into())),
        ("api-down", Check::Api, CheckStatus::Failing("x".into())),
    ];
    let failures = failures.into_iter().filter(|(word, ..)| has(word));
    let deployed = [
        ("staged", Deployed::Staged),
        ("lost", Deployed::Lost("x".into(), None)),
        ("diverged", Deployed::Diverged("x".into())),
    ];
    let observed = Observed {
        boot_id: now,
        uptime: Duration::from_secs(number("@").unwrap_or(0).into()),
        is_held: has("held"),
        is_image_based: true,
        is_updater_alive: Some(has("alive")),
        is_overtaken: has("overtaken"),
        inconclusive_rollbacks: number("outages=").unwrap_or(0) as usize,
        system: Some(System {
            is_shutting_down: has("stopping"),
            reached_basic_target: !has("early"),
        }),
        os: Some(Ok(deployed
            .into_iter()
            .find(|(word, _)| has(word))
            .map_or(Deployed::Booted, |(_, it)| it))),
        checks: Some(CheckResults {
            failures: failures.map(|(_, check, status)| CheckFailure { check, status }).collect(),
            has_unconfirmed_pods: has("unconfirmed"),
        }),
        api_failure: Some(has("api-down").then(|| CheckFailure::failing(Check::Api, "x"))),
        is_taken_over: Some(has("go")),
        switch: Some(Ok(has("switched"))),
        os_failure: has("unstageable").then(|| "x".into()),
    };
    let role = match () {
        () if has("follower") => {
            Role::OsFollower { is_wanted: !has("unwanted"), rebooter: Rebooter::Daemon }
        }
        () if has("daemon") => Role::Daemon { is_connected: true },
        () => Role::Rescue,
    };
    match next(&pending, role, &observed).unwrap() {
        Action::Wait(Status::Checking(Wait { may_need_pods: true, .. })) => "uncordon".into(),
        Action::Wait(status) => format!("{status:?}").split('(').next().unwrap().into(),
        Action::Save(saved) => match saved.verification.unwrap() {
            Verification { stage: Stage::RollbackPending { cause }, .. } if !has("decided") => {
                format!("{:?}", cause.kind)
            }
            Verification { gate: None, .. } if !has("ungated") => "pass".into(),
            it if it.since_first_pass(&observed.boot_id, observed.uptime).is_some() => {
                "passed".into()
            }
            _ => "clock".into(),
        },
        Action::End(outcome) => format!("{outcome:?}"),
        Action::RestoreFiles(_, os) => format!("restore {os:?}").split(" {").next().unwrap().into(),
        Action::RevertServices => "revert".into(),
        Action::Reboot => "reboot".into(),
        Action::Restage => "restage".into(),
        Action::ForgetOsUpdate(_) => "forget".into(),
        Action::AbandonOsUpdate(why) => {
            format!("abandon{}", if why.contains("falls back") { ", unexplained" } else { "" })
        }
    }
}

#[track_caller]
fn check(cases: &[(&str, &str)]) {
    let decided = Vec::from_iter(cases.iter().map(|(words, _)| (*words, decide(words))));
    let wrong = decided.iter().zip(cases).filter(|((_, action), (_, expected))| action != expected);
    assert_eq!(Vec::from_iter(wrong), []);
}

#[test]
fn the_gate_rolls_back_what_has_failed_and_nothing_else() {
    check(&[
        ("unclocked", "Healthy"),
        ("failed", "Unhealthy"),
        ("failed booting", "Checking"),
        ("failed booting @900", "Unhealthy"),
        ("failing unclocked", "clock"),
        ("failing @899", "Checking"),
        ("failing @900", "Unhealthy"),
        ("starting @899", "Checking"),
        ("starting booting @900", "Healthy"),
        ("failed stopping", "Rebooting"),
        ("stopping", "Rebooting"),
        ("failed overtaken", "Superseded"),
        ("failed at-boot", "AwaitsReboot"),
        ("at-boot boots=1 unclocked", "clock"),
        ("at-boot boots=3", "Healthy"),
        ("at-boot boots=4", "Unhealthy"),
        ("at-boot image boots=1 lost", "Checking"),
        ("at-boot image boots=1 lost @900", "Unhealthy"),
        ("at-boot image boots=1 diverged", "Healthy"),
        ("failed alive @1019", "Delegated"),
        ("failed alive @1020", "Unhealthy"),
    ]);
}

#[test]
fn an_update_that_was_made_during_a_boot_waits_only_for_the_next_and_not_for_long() {
    check(&[
        ("during-boot booting", "Healthy"),
        ("during-boot booting failed", "Unhealthy"),
        ("during-boot booting at-boot boots=1 @179", "Checking"),
        ("during-boot booting at-boot boots=1 failed @179", "Checking"),
        ("during-boot booting at-boot boots=1 @180", "Healthy"),
        ("during-boot booting at-boot boots=1 failed @180", "Unhealthy"),
        ("during-boot at-boot boots=1", "Healthy"),
        ("during-boot on-booted booting @179", "Checking"),
        ("during-boot on-booted booting @180", "Healthy"),
        ("in-emergency booting", "Healthy"),
        ("in-emergency booting at-boot boots=1 @179", "Checking"),
        ("in-emergency booting at-boot boots=1 @180", "Healthy"),
        ("booting at-boot boots=1 @180", "Checking"),
    ]);
}

#[test]
fn a_node_needs_its_daemon_and_its_cluster() {
    check(&[
        ("cluster daemon", "Healthy"),
        ("cluster @899", "Checking"),
        ("cluster @900", "Unhealthy"),
        ("cluster go", "Healthy"),
        ("cluster alive @1020", "Unhealthy"),
        ("cluster daemon api-down @900", "Unreachable"),
        ("cluster held failed", "clock"),
        ("cluster held failed unclocked @9999", "Checking"),
        ("cluster at-boot alive @9999", "Checking"),
        ("cluster at-boot alive api-down @900", "Unreachable"),
        ("cluster at-boot @900", "Unhealthy"),
    ]);
}

#[test]
fn a_node_gets_its_pods_back_at_half_the_timeout_if_all_else_is_well() {
    check(&[
        ("cluster daemon not-ready @449", "Checking"),
        ("cluster daemon not-ready @450", "uncordon"),
        ("cluster daemon not-ready failing @450", "Checking"),
        ("cluster daemon not-ready booting at-boot boots=1 @450", "Checking"),
        ("cluster daemon not-ready booting during-boot at-boot boots=1 timeout=60 @30", "uncordon"),
    ]);
}

#[test]
fn the_kubelet_has_time_to_report_however_late_the_checks_first_pass() {
    check(&[
        ("cluster daemon ready unclocked", "clock"),
        ("cluster daemon ready", "passed"),
        ("cluster daemon ready passed=0 @19", "Checking"),
        ("cluster daemon ready passed=0 @20", "Healthy"),
        ("cluster daemon ready probes=4 passed=0 @19", "Checking"),
        ("cluster daemon ready probes=31 passed=0 @33", "Checking"),
        ("cluster daemon ready probes=31 passed=0 @34", "Healthy"),
        ("cluster daemon ready probes=31 at-boot boots=1 unconfirmed passed=0 @20", "Healthy"),
        ("cluster daemon ready @60", "passed"),
        ("cluster daemon ready failing @60", "Checking"),
        ("cluster daemon ready failing passed=0 @10", "Checking"),
        ("cluster daemon ready kubelet-down passed=0 @10", "clock"),
        ("cluster daemon ready api-down passed=0 @10", "clock"),
        ("cluster daemon ready kubelet-down @10", "Checking"),
        ("cluster daemon ready at-boot boots=1", "Healthy"),
        ("cluster daemon ready at-boot boots=1 unconfirmed @60", "passed"),
        ("cluster daemon ready at-boot boots=1 unconfirmed passed=60 @79", "Checking"),
        ("cluster daemon ready at-boot boots=1 unconfirmed passed=60 @80", "Healthy"),
        ("cluster daemon ready at-boot boots=1 passed=60 @61", "Healthy"),
        ("cluster daemon ready at-boot boots=1 unconfirmed passed=899 @900", "Healthy"),
        ("cluster daemon ready at-boot boots=1 unconfirmed failed", "Unhealthy"),
        ("cluster daemon ready at-boot boots=2 unclocked unconfirmed passed=0 @80", "clock"),
    ]);
}

#[test]
fn a_trial_ends_with_its_time() {
    check(&[
        ("trial ungated unclocked", "clock"),
        ("trial ungated @1", "OnTrial"),
        ("trial ungated @15", "clock"),
        ("trial ungated @300", "Unconfirmed"),
        ("trial at-boot @300", "Unconfirmed"),
        ("trial", "pass"),
        ("trial failed", "Unhealthy"),
        ("trial ungated held @300", "Unconfirmed"),
    ]);
}

#[test]
fn a_rollback_takes_back_files_services_and_the_os() {
    check(&[
        ("decided", "restore Untouched"),
        ("decided stopping", "Rebooting"),
        ("decided image", "restore Back"),
        ("decided image control-plane", "restore ArgumentsOnly"),
        ("decided image unstageable", "restore Forgotten"),
        ("decided image early", "reboot"),
        ("decided image early switched", "restore Forgotten"),
        ("decided image early boots=2", "restore Forgotten"),
        ("restored", "RolledBack"),
        ("restored restarted", "revert"),
        ("restored at-boot", "RolledBack"),
        ("restored at-boot boots=1", "reboot"),
        ("restored image staged", "reboot"),
        ("restored image lost", "restage"),
        ("restored image lost failures=3", "forget"),
        ("restored outage", "RolledBack"),
        ("restored outage api-down @179", "RollingBack"),
        ("restored outage api-down @180", "Inconclusive"),
        ("restored outage api-down @180 outages=2", "RolledBack"),
        ("restored outage cluster control-plane api-down @180", "Inconclusive"),
        ("restored outage cluster single api-down @899", "RollingBack"),
        ("restored outage cluster single api-down @900", "Inconclusive"),
        ("restored outage cluster single api-down held", "RolledBack"),
        ("restored outage cluster single held", "RolledBack"),
    ]);
}

#[test]
fn a_lost_deployment_is_staged_again_a_few_times() {
    check(&[
        ("follower", "Idle"),
        ("follower image", "forget"),
        ("follower image staged", "AwaitsReboot"),
        ("follower image diverged", "Diverged"),
        ("follower image lost", "restage"),
        ("follower image lost unwanted", "Idle"),
        ("follower image lost decided", "Idle"),
        ("follower image lost repeats=3", "abandon"),
        ("follower image lost failures=2", "restage"),
        ("follower image lost failures=3", "abandon"),
        ("follower image lost boots=1", "restage"),
        ("follower image lost boots=1 attempts=2", "abandon, unexplained"),
    ]);
}

/// Each letter is an update in one boot: it needs a `r`eboot or is `l`ive, and in capitals it is on trial.
fn after_updates(updates: &str) -> PendingUpdate {
    let mut verification = None;
    for (generation, letter) in (2..).zip(updates.chars()) {
        let follows_reboot = letter.eq_ignore_ascii_case(&'r');
        let target = RollbackTarget {
            generation: Some(generation - 1),
            is_read_at_boot: follows_reboot,
            ..RollbackTarget::default()
        };
        let gate = Some(Gate {
            timeout: TIMEOUT,
            boot_id: boot(1),
            follows_reboot,
            checks: Default::default(),
        });
        let trial = letter.is_uppercase().then_some(TIMEOUT);
        verification = NewUpdate { generation, target, trial, gate, has_live_effect: true }
            .verification(verification, &boot(1));
    }
    PendingUpdate { verification, ..PendingUpdate::default() }
}

#[test]
fn each_rollback_has_its_target_and_the_generation_whose_credentials_stay() {
    let targets = |pending: &PendingUpdate| {
        let all = std::iter::successors(pending.verification.as_ref(), |it| it.deferred.as_deref());
        Vec::from_iter(all.map(|it| (it.target.generation.unwrap(), it.target.credentials_from)))
    };
    for (updates, expected) in [
        ("r", &[(1, None)][..]),
        ("rr", &[(1, Some(3))]),
        ("ll", &[(1, Some(3))]),
        ("rl", &[(2, None), (1, Some(3))]),
        ("LL", &[(1, None)]),
        ("rL", &[(2, None), (1, Some(2))]),
        ("rLR", &[(1, Some(2))]),
    ] {
        assert_eq!(targets(&after_updates(updates)), expected, "{updates}");
    }
    for (updates, to, expected) in
        [("rl", 2, &[(1, Some(9))][..]), ("rr", 2, &[(1, Some(9))]), ("rl", 1, &[]), ("ll", 2, &[])]
    {
        let mut pending = after_updates(updates);
        pending.roll_back_by_hand(Some(to), 9, &boot(1));
        assert_eq!(targets(&pending), expected, "{updates} to {to}");
    }
}

#[test]
fn a_slow_boot_is_checked_at_least_once_a_second() {
    let pause =
        |seconds| Wait::new(String::new(), Duration::from_secs(seconds)).pause().as_millis();
    assert_eq!([0, 5, 40, 179, 180, 900].map(pause), [200, 500, 1000, 1000, 5000, 5000]);
}
