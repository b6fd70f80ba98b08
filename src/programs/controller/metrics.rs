//! Prometheus metrics, under the Go controller's names where it has them.

use super::cluster::Cluster;
use super::drains::Drains;
use crate::api::pool::{annotation, condition};
use crate::http::metrics::Exposition;
use crate::rollout::{Fleet, Rollout};

pub fn of_pools(fleet: &Fleet<'_>, cluster: &Cluster) -> Exposition {
    let mut page = Exposition::default();
    let mut gauge = |name, help, value: &dyn Fn(&Rollout<'_>) -> usize| {
        page.metric(name, "gauge", help);
        for (pool, rollout) in &fleet.rollouts {
            page.sample(&[("pool", pool)], value(rollout) as u64);
        }
    };
    gauge("mco_machine_count", "The pool's nodes.", &|it| it.pool.status.machine_count);
    gauge("mco_updated_machine_count", "Those at its target.", &|it| {
        it.pool.status.updated_machine_count
    });
    gauge("mco_degraded_machine_count", "Those that are degraded.", &|it| {
        it.pool.status.degraded_machine_count
    });
    gauge("mco_unavailable_machine_count", "Those that are unavailable.", &|it| {
        it.pool.status.unavailable_machine_count
    });
    gauge("mcc_rolled_back_machine_count", "Those that rolled its target back.", &|it| {
        it.members.count(|member| member.has_rejected_target())
    });
    gauge("mcc_pool_stalled", "Whether the pool needs a person to act.", &|it| {
        it.pool.status.conditions.is_true(condition::STALLED).into()
    });
    gauge("os_image_url_override", "Whether a config replaces the cluster's OS image.", &|it| {
        let target = cluster.configs.objects.get(it.pool.target());
        let flag = target.and_then(|it| it.metadata.annotation(annotation::IMAGE_OVERRIDDEN));
        (flag == Some("true")).into()
    });

    page.metric("mcc_pool_alert", "gauge", "Whether several custom pools match the node.");
    fleet.conflicting_nodes().for_each(|node| page.sample(&[("node", node)], 1));

    page.metric("mco_state", "gauge", "When each of a pool's true conditions became so.");
    for (pool, rollout) in &fleet.rollouts {
        for held in rollout.pool.status.conditions.0.iter().filter(|it| it.is_true()) {
            let since = held.last_transition_time.as_ref().and_then(|it| it.parse().ok());
            let seconds = since.map_or(0, jiff::Timestamp::as_second).unsigned_abs();
            page.sample(&[("pool", pool), ("state", &held.r#type)], seconds);
        }
    }
    page
}

pub fn add_drains(page: &mut Exposition, drains: &Drains) {
    page.metric("mcc_drain_err", "gauge", "Whether a drain that a daemon asked for is overdue.");
    drains.open().for_each(|(node, has_failed)| page.sample(&[("node", node)], has_failed.into()));
}
