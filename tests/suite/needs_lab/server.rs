//! The config server under systemd, and a machine's whole way from it into a cluster.

use std::io::{Read, Write};
use std::net::{IpAddr, TcpStream};

use crate::lab::*;
use crate::needs_ignition::pointer;
use crate::support::*;

const UNIT: &str = "machine-config-server.service";

/// Set up as the manual says, for bootstrap mode, and switched off.
fn serving_host() -> LabHost {
    let (host, mut server) = (LabHost::install(), Server::bootstrap(json!({"config": noted("a")})));
    server.use_tls();
    tool("cp", &[&"-rT", &server.files.root, &host.files.path("/srv/mcs")]);
    tool("cp", &[&SERVER, &host.files.path("/usr/local/bin")]);
    let options = "--allow-anonymous --server-basedir=/srv/mcs --bootstrap-kubeconfig=/srv/mcs/kubeconfig --cert=/srv/mcs/pki/tls.crt --key=/srv/mcs/pki/tls.key";
    host.files
        .write(
            "/etc/sysconfig/machine-config-server",
            format!("COMMAND=bootstrap\nOPTIONS={options}\n"),
        )
        .write("/usr/lib/sysusers.d/server.conf", include_str!("../../../packaging/sysusers.conf"))
        .write("/usr/lib/tmpfiles.d/server.conf", "Z /srv/mcs 0750 root machine-config-server\n");
    tool("systemd-sysusers", &[&"--root", &host.files.root]);
    host
}

/// The status line over plain HTTP, and whether the other port shakes hands.
fn probe(host: &LabHost, address: &str) -> (String, bool) {
    let address: IpAddr = address.parse().unwrap();
    host.network.inside(|| {
        let (mut stream, mut answer) =
            (TcpStream::connect((address, 22624)).unwrap(), String::new());
        stream.write_all(b"GET /config/master HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut answer).unwrap();
        let secure = std::net::SocketAddr::new(address, 22623).to_string();
        let handshake =
            run(std::process::Command::new("openssl").args(["s_client", "-connect", &secure]));
        (
            answer.lines().next().unwrap_or_default().into(),
            handshake.stdout.contains("subject=CN = first"),
        )
    })
}

#[test]
#[ignore = "needs the lab"]
fn the_unit_serves_both_families_with_no_privilege_and_can_be_started_by_its_socket() {
    let mut host = serving_host();
    host.reset();
    let has_ipv6 = std::path::Path::new("/proc/net/if_inet6").exists();
    let is_served = |host: &LabHost| {
        for address in ["127.0.0.1", HOST_ADDRESS].into_iter().chain(has_ipv6.then_some("::1")) {
            assert_eq!(probe(host, address), ("HTTP/1.1 200 OK".into(), true), "{address}");
        }
    };
    host.run(&["systemctl", "start", UNIT]).ok();
    is_served(&host);
    let status = r#"cd "/proc/$(systemctl show --value --property=MainPID "$0")" && cat status && stat -c %U ."#;
    let process = host.run(&["sh", "-c", status, UNIT]);
    process
        .says("CapBnd:\t0000000000000000")
        .says("NoNewPrivs:\t1")
        .says("\nmachine-config-server\n");
    // systemd's own scale goes from 0 to 100.
    host.run(&["systemd-analyze", "security", "--threshold=20", UNIT]).ok();

    host.run(&["systemctl", "stop", UNIT]).ok();
    host.run(&["systemctl", "start", "machine-config-server.socket"]).ok();
    host.run(&["systemctl", "is-active", UNIT]).says("inactive");
    is_served(&host);
    host.run(&["systemctl", "show", "--property=NRestarts", UNIT]).says("NRestarts=0");

    let settings = "/etc/sysconfig/machine-config-server";
    host.files.write(settings, host.files.read(settings).replace("--allow-anonymous", ""));
    host.run(&["systemctl", "restart", UNIT]).ok();
    assert_eq!(probe(&host, HOST_ADDRESS).0, "HTTP/1.1 403 Forbidden");
}

#[test]
#[ignore = "needs the lab and Ignition"]
fn a_host_that_ignition_provisions_from_it_goes_through_first_boot_and_joins() {
    let cluster = Cluster::start();
    let mut node = HostNode::blank(cluster.clone());
    node.host.make_image_based();
    node.host.enable("machine-config-daemon-firstboot.service");
    let config = with(
        with(noted("a"), keyed("key")),
        units(json!([{"name": DAEMON_UNIT, "enabled": true}])),
    );
    node.publish_spec(
        "a",
        json!({"config": config, "osImageURL": OS_2, "kernelArguments": ["a=1"]}),
    );
    cluster.put_pool("worker", [&node.config("a"); 2].map(String::as_str), 0);
    cluster.put_controller_config(json!({}));
    let mut server = Server::in_cluster(&cluster, &format!("https://{}", node.link.address));
    let authority = server.use_tls();
    server.start(&[]);

    // No machine ID means a first boot, in which systemd applies Ignition's presets.
    node.host.files.remove("/etc/machine-id");
    node.host.files.write(
        "/usr/lib/systemd/system-preset/80-ours.preset",
        include_str!("../../../packaging/systemd.preset"),
    );
    tool("install", &[&"-d", &"-o", &"1000", &"-g", &"1000", &node.host.files.path("/home/core")]);
    run_ignition(&node.host.files, &pointer(&server, &authority, "worker", json!([])));
    let watch = node.watch();
    node.host.switch_on();
    node.wait_for_done("a");
    assert_eq!(node.story(&watch), ["", "Working", "Done"]);
    assert_eq!((node.host.booted(), node.host.reboots), (Deployment::of(OS_2, "a=1", ""), 1));
    assert_eq!(node.host.files.read("/home/core/.ssh/authorized_keys.d/ignition"), "key\n");
    node.host.run(&["mcdctl", "verify"]).ok().says(&node.config("a"));

    // What it was served is a kubeconfig that kubectl can use, though its token is nobody's.
    let mut kubectl = std::process::Command::new(which("kubectl"));
    kubectl.env_clear().env("HOME", node.host.files.directory.path()).arg("--kubeconfig");
    kubectl.arg(node.host.files.path(SERVED_KUBECONFIG)).args(["get", "--raw=/api"]);
    node.host.network.inside(|| run(&mut kubectl)).exits(1).says("Unauthorized");
}
