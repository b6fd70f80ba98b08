//! The shipped image and manifests on a kubeadm cluster of one control-plane node and two workers.
//!
//! The scenarios share one cluster, which takes minutes to make, so they are the steps of one test.
//! Each leaves every pool updated. `MC_SCENARIO` picks those whose names hold one of its words.

mod administrator;
mod faults;
mod installation;
mod updates;
mod workload;

use std::time::Instant;

use crate::lab::Kubeadm;

macro_rules! named {
    ($($scenario:path),* $(,)?) => { [$((stringify!($scenario), $scenario as fn(&Kubeadm))),*] };
}

#[test]
#[ignore = "needs a kubeadm cluster"]
fn a_cluster_from_its_install_to_a_reinstall() {
    let scenarios = named![
        installation::the_tutorial_installs_and_rolls_out,
        updates::a_drain_waits_for_a_budget_and_then_each_worker_reboots_in_turn,
        updates::a_change_that_needs_only_a_restart_leaves_the_pods_running,
        updates::a_hold_from_the_daemons_pod_holds_its_node,
        faults::a_config_that_kills_the_kubelet_is_rolled_back,
        faults::a_config_that_breaks_the_cni_is_rolled_back,
        faults::a_config_that_breaks_forwarding_is_rolled_back_if_a_daemonset_fails,
        faults::a_config_that_breaks_forwarding_unnoticed_can_be_withdrawn,
        updates::the_control_plane_reboots_and_comes_back,
        installation::the_operands_follow_the_operator_to_a_new_image,
        installation::an_uninstall_and_a_reinstall_change_no_host,
    ];
    let filter = std::env::var("MC_SCENARIO").unwrap_or_default();
    let is_chosen = |name: &str| filter.split(' ').any(|word| name.contains(word));
    assert!(scenarios.iter().any(|(name, _)| is_chosen(name)), "no scenario matches {filter:?}");

    let started = Instant::now();
    let cluster = Kubeadm::start();
    for (name, scenario) in scenarios.into_iter().filter(|(name, _)| is_chosen(name)) {
        eprintln!("At {} s: {name}", started.elapsed().as_secs());
        scenario(&cluster);
    }
}
