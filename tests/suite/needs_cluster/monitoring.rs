//! Probes and metrics.

use std::net::SocketAddr;

use ureq::tls::TlsConfig;

use crate::lab::*;
use crate::support::*;

/// The status and the body, or None if nobody is listening yet.
fn get(address: SocketAddr, path: &str, token: &str) -> Option<(u16, String)> {
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let tls = TlsConfig::builder().disable_verification(true);
    let config = ureq::Agent::config_builder()
        .tls_config(tls.unversioned_rustls_crypto_provider(provider).build())
        .proxy(None)
        .http_status_as_error(false);
    let mut request = ureq::Agent::from(config.build()).get(format!("https://{address}{path}"));
    if !token.is_empty() {
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    let mut response = request.call().ok()?;
    Some((response.status().as_u16(), response.body_mut().read_to_string().ok()?))
}

#[track_caller]
fn wait_for(address: SocketAddr, path: &str, token: &str, (status, text): (u16, &str)) -> String {
    let is_it = |reply: &(u16, String)| reply.0 == status && reply.1.contains(text);
    wait_until(&format!("{path} is {status} {text}"), || get(address, path, token).filter(is_it)).1
}

/// The token of an account that has the role for reading metrics.
fn reader(lab: &Installation) -> String {
    let run =
        |words: &str| lab.cluster.kubectl(&Vec::from_iter(words.split(' '))).ok().stdout.clone();
    run("create serviceaccount reader");
    run(
        "create clusterrolebinding reader --clusterrole=machine-config-metrics-reader --serviceaccount=default:reader",
    );
    run("create token reader").trim().into()
}

#[test]
#[ignore = "needs a cluster"]
fn metrics_need_the_readers_role_and_come_from_the_leader() {
    let mut lab = Installation::prepare(Platform::Plain);
    let [operator, leader, standby] = [19012, 19011, 19011].map(loopback_address);
    lab.start_operator(&["--daemon=host", &listen_at(operator)]);
    lab.controller = Some(lab.start_controller(&[&listen_at(leader)]));
    wait_for(leader, "/readyz", "", (200, ""));

    // The operator is ready once its operands run.
    lab.wait_for_pool("worker", "Ready", "True");
    wait_for(operator, "/healthz", "", (200, ""));
    assert_eq!(get(operator, "/readyz", "").unwrap().0, 503);
    lab.report_pods("deployments/machine-config-controller", 0);
    wait_for(operator, "/readyz", "", (200, ""));

    let (token, stranger) = (reader(&lab), lab.account("machine-config-controller"));
    for (token, status) in [("", 401), ("wrong", 401), (stranger["token"].as_str().unwrap(), 403)] {
        assert_eq!(get(leader, "/metrics", token).unwrap(), (status, String::new()));
    }
    wait_for(operator, "/metrics", &token, (200, "_status{name=\"machine-config\"} 1\n"));
    let [node, _other] = lab.add_nodes("worker");
    node.annotate("machine-config/rolled-back", &lab.target("worker"));
    node.annotate("state", "Degraded");
    let page = wait_for(leader, "/metrics", &token, (200, "mcc_pool_stalled{pool=\"worker\"} 1\n"));
    for line in [
        "mco_machine_count{pool=\"worker\"} 2",
        "mco_updated_machine_count{pool=\"worker\"} 1",
        "mco_degraded_machine_count{pool=\"worker\"} 1",
        "mcc_rolled_back_machine_count{pool=\"worker\"} 1",
        "mcc_pool_stalled{pool=\"master\"} 0",
        "os_image_url_override{pool=\"worker\"} 0",
        "leader_election_master_status{name=\"machine-config-controller\"} 1",
    ] {
        assert!(page.lines().any(|it| it == line), "{line} in {page}");
    }
    node.block_drain("web");
    node.annotate("desiredDrain", "drain-a");
    wait_for(
        leader,
        "/metrics",
        &token,
        (200, &format!("mcc_drain_err{{node=\"{}\"}} 0", node.name)),
    );

    let _second = lab.start_controller(&[&listen_at(standby)]);
    wait_for(standby, "/readyz", "", (200, ""));
    let page = wait_for(standby, "/metrics", &token, (200, "-controller\"} 0\n"));
    assert!(!page.contains("pool="), "{page}");

    // Its Deployment would be Available while the operands still ran another's image.
    let waiting = loopback_address(19012);
    let second = lab.launch(lab.command(OPERATOR, "deployments").arg(listen_at(waiting)));
    second.wait_for_output("standing by, as");
    wait_for(waiting, "/healthz", "", (200, ""));
    assert_eq!(get(waiting, "/readyz", "").unwrap().0, 503);
}

#[test]
#[ignore = "needs a cluster"]
fn a_daemons_pod_serves_its_metrics_to_readers_alone() {
    let mut lab = Installation::prepare(Platform::Plain);
    lab.start_operator(&[]);
    let (node, host) = (Node::register(lab.cluster.clone()), Scratch::coreos());
    let address = loopback_address(19001);
    let mut command = lab.command(DAEMON, "daemonsets");
    command.env("NODE_NAME", &node.name).arg("--root-mount").arg(&host.root);
    command.arg(format!("--metrics-url={}", loopback_address(18797))).arg(listen_at(address));
    let _daemon = lab.launch(command.arg("--kubelet-healthz-enabled=false"));
    wait_for(address, "/metrics", "", (401, ""));
    let page = wait_for(address, "/metrics", &reader(&lab), (200, "\nmcd_drain_err 0\n"));
    for name in ["mcd_config_drift", "mcd_reboots_failed_total"] {
        assert!(page.contains(&format!("\n{name} 0\n")), "{page}");
    }
}
