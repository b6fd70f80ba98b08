//! The config server's rate over TLS, beside nginx serving the same bytes from a file.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use crate::lab::*;
use crate::score::{Score, median, megabytes};
use crate::support::*;

const RENDERED_CONFIGS: usize = 50;
const ROUNDS: usize = 5;
const VERSION: &str = "3.4.0";
const TOKEN: &str = "Jq3dL0w8VnXc5RkB2mTzY7uHfG4aEs9P";

pub fn measure(score: &mut Score, typical: &Path) {
    let typical: Value = serde_json::from_slice(&fs::read(typical).unwrap()).unwrap();
    let cluster = Cluster::start();
    for number in 0..RENDERED_CONFIGS {
        cluster.put(
            "MachineConfig",
            &format!("rendered-{number}"),
            typical["spec"].clone(),
            Value::Null,
        );
    }
    cluster.put_pool("worker", ["rendered-0", "rendered-1"], 0);
    cluster.put_pool("master", ["rendered-2", "rendered-2"], 3);
    cluster.put_controller_config(json!({}));
    let mut server = Server::in_cluster(&cluster, "https://api.test:6443");
    server.use_tls();
    // The tests' client has no TLS, and with a token the plain port serves no config.
    server.start(&[]);
    let body = server.wait_for("worker", |answer| answer.status == 200).body;
    server.files.write("/site/config/worker", server.config("worker", VERSION).body);
    server.files.write("/tokens", format!("{TOKEN}\n"));
    server.start(&["--auth-token-file=tokens"]);
    wait_until("it is ready", || (server.get("/readyz").status == 200).then_some(()));
    let (mut nginx, address) = start_nginx(&server);

    for (work, options, least) in [
        ("Configs over TLS", &[][..], Some(1.3)),
        ("The same, a connection for each", &["-H", "Connection: close"], None),
    ] {
        let rates = |address| rate(address, "worker", options);
        let rounds = Vec::from_iter((0..ROUNDS).map(|_| (rates(server.secure), rates(address))));
        let worst = rounds.iter().map(|(ours, theirs)| ours / theirs).fold(f64::MAX, f64::min);
        let (ours, theirs): (Vec<_>, Vec<_>) = rounds.into_iter().unzip();
        let (ours, theirs) = (median(ours), median(theirs));
        let target =
            least.map_or("no target".into(), |least| format!("at least {least} x in each"));
        let figures = format!(
            "{ours:.0}/s of {} kB, {:.2} x nginx ({theirs:.0}/s), {worst:.2} x in the worst round; {target}",
            body.len() / 1000,
            ours / theirs
        );
        score.report(work, figures, least.is_none_or(|least| worst >= least));
    }
    nginx.signal(Signal::TERM);
    nginx.wait();

    let peak =
        megabytes(&format!("/proc/{}/status", server.process.as_ref().unwrap().id()), "VmHWM:");
    score.report("The server's peak memory", format!("{peak:.1} MB; at most 25 MB"), peak <= 25.0);
}

fn start_nginx(server: &Server) -> (Process, SocketAddr) {
    let (root, address) = (server.files.root.display(), SocketAddr::new(server.secure.ip(), 22625));
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {root};"));
    let config = format!(
        "daemon off; {} worker_processes auto; pid {root}/nginx.pid; events {{}}
        http {{ access_log off; keepalive_requests 1000000; {} server {{
            listen {address} ssl; root {root}/site; ssl_protocols TLSv1.2 TLSv1.3;
            ssl_session_tickets off; ssl_certificate {root}/pki/tls.crt; ssl_certificate_key {root}/pki/tls.key;
        }} }}",
        if is_root() { "user root;" } else { "" },
        temporary.concat()
    );
    server.files.write("/nginx.conf", config);
    let mut nginx = Command::new("nginx");
    nginx.args(["-e", "stderr", "-c"]).arg(server.files.path("/nginx.conf"));
    let mut process = Process::start(&mut nginx, server.files.path("/nginx.log"));
    wait_until("nginx listens", || {
        assert!(process.status().is_none(), "{}", process.output());
        TcpStream::connect(address).ok()
    });
    (process, address)
}

fn authorization() -> String {
    format!("Authorization: Bearer {TOKEN}")
}

/// Requests in a second.
pub fn rate(address: SocketAddr, pool: &str, options: &[&str]) -> f64 {
    let mut wrk = Command::new("wrk");
    wrk.args(["--threads=2", "--connections=32", "--duration=4s", "-H", &accept(VERSION)])
        .args(["-H", &authorization(), "--timeout=30s"])
        .args(options);
    let ran = run(wrk.arg(format!("https://{address}/config/{pool}")));
    ran.ok().omits("Non-2xx").omits("Socket errors");
    ran.stdout
        .lines()
        .find_map(|line| line.strip_prefix("Requests/sec:"))
        .unwrap()
        .trim()
        .parse()
        .unwrap()
}
