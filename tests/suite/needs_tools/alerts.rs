//! The shipped alert rules and scrape config, as Prometheus reads them.

use std::process::Command;

use crate::support::*;

fn promtool(words: &[&str]) -> Ran {
    run(Command::new(which("promtool")).args(words))
}

#[test]
#[ignore = "needs promtool"]
fn the_scrape_config_is_valid() {
    // Debian builds Prometheus without discovery in Kubernetes, so that part is left out.
    let text = include_str!("../../../packaging/monitoring/prometheus.yaml");
    let mut config: Value = serde_yaml::from_str(text).unwrap();
    config["scrape_configs"][0].as_object_mut().unwrap().remove("kubernetes_sd_configs").unwrap();
    let files = Scratch::bare();
    files.write("/config.yaml", config.to_string());
    promtool(&["check", "config", "--syntax-only", files.path("/config.yaml").to_str().unwrap()])
        .ok();
}

#[test]
#[ignore = "needs promtool"]
fn each_alert_fires_for_its_cause_and_none_for_a_healthy_cluster() {
    let leader = |lease: &str| format!("leader_election_master_status{{name=\"{lease}\"}}");
    // Each series, with its values in a healthy cluster.
    let healthy = [
        ("mcc_pool_stalled{pool=\"worker\"}".into(), "0x20 1x5 0x5"),
        ("mcc_drain_err{node=\"a\"}".into(), "0x32"),
        ("mcd_drain_err{node=\"b\"}".into(), "0x32"),
        ("mcd_reboots_failed_total{node=\"b\"}".into(), "0x32"),
        ("mcc_rolled_back_machine_count{pool=\"worker\"}".into(), "0x32"),
        ("mcd_config_drift{node=\"b\"}".into(), "0x32"),
        (leader("machine-config-controller"), "1x22 0x3 1x5"),
        (leader("machine-config"), "1x32"),
    ];
    let (pool, controller) = ("pool=\"worker\"", "name=\"machine-config-controller\"");
    // The series that is changed, its values, and the alert that is then to fire.
    let faults = [
        (0, "1x32", "PoolStalled", pool, "warning"),
        (1, "1x32", "DrainFailed", "node=\"a\"", "warning"),
        (2, "1x32", "DrainFailed", "node=\"b\"", "warning"),
        (3, "1x32", "RebootFailed", "node=\"b\"", "critical"),
        (4, "1x32", "RolledBack", pool, "warning"),
        (5, "1900000000x32", "Drift", "node=\"b\"", "warning"),
        (6, "0x32", "NoLeader", controller, "critical"),
        (6, "1x5 stale", "NoLeader", controller, "critical"),
        (7, "1x5 stale", "NoLeader", "name=\"machine-config\"", "critical"),
    ];
    let tests = faults.map(Some).into_iter().chain([None]).map(|fault| {
        let series = healthy.iter().enumerate().map(|(i, (series, values))| {
            let changed = fault.filter(|it| it.0 == i).map(|it| it.1);
            json!({"series": series, "values": changed.unwrap_or(values)})
        });
        let firing = fault.map(|(_, _, name, label, severity)| {
            let labels = format!("alertname=\"MachineConfig{name}\", {label}, severity=\"{severity}\"");
            json!({"labels": format!("ALERTS{{alertstate=\"firing\", {labels}}}"), "value": 1})
        });
        let check = json!({"expr": "ALERTS{alertstate=\"firing\"}", "eval_time": "26m", "exp_samples": Vec::from_iter(firing)});
        json!({"interval": "1m", "input_series": Vec::from_iter(series), "promql_expr_test": [check]})
    });
    let (files, rules) = (Scratch::bare(), format!("{PROJECT}/packaging/monitoring/alerts.yaml"));
    files.write(
        "/tests.yaml",
        json!({"rule_files": [rules], "tests": Vec::from_iter(tests)}).to_string(),
    );
    promtool(&["test", "rules", files.path("/tests.yaml").to_str().unwrap()]).ok().says("SUCCESS");
}
