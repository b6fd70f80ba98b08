//! Who the daemon is to the API server, and what it asks of it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::mpsc;

use crate::lab::*;
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn it_waits_for_the_kubelets_kubeconfig_and_never_lists() {
    let mut node = ScratchNode::provision(Cluster::shared(), &empty());
    node.files.remove(KUBELET_KUBECONFIG);
    node.start(&[]);
    node.wait_for_log(&format!("waiting for {KUBELET_KUBECONFIG}"));
    node.issue_credentials(&node.files, node.cluster.address);
    node.wait_for_done("a");
    node.roll_out("b", &noted("b"));
    node.reboot_into("b");

    let requests = node.cluster.requests_by(&node.user());
    assert!(requests.contains(&format!("watch nodes {}", node.name)), "{requests:?}");
    assert!(requests.contains(&format!("get machineconfigs {}", node.config("b"))));
    let mut lists = requests.iter().filter(|request| request.starts_with("list"));
    assert!(lists.all(|request| request == "list pods"), "{requests:?}");
}

#[test]
#[ignore = "needs a cluster"]
fn a_rotated_certificate_is_used_without_a_restart() {
    let mut node = ScratchNode::provision(Cluster::shared(), &empty());
    let elsewhere = Scratch::bare();
    let stranger = Authority::create(&elsewhere.root).issue(
        "node",
        &format!("/CN={}", node.user()),
        "DNS:node",
    );
    node.files.write(KUBELET_IDENTITY, stranger.certificate + &stranger.key);
    node.start(&[]);
    node.wait_for_log("waiting for the API server");
    node.issue_credentials(&node.files, node.cluster.address);
    node.wait_for_done("a");
}

#[test]
#[ignore = "needs a cluster"]
fn a_rotated_token_is_used_and_the_kubelet_writes_what_it_may_not() {
    let mut node = ScratchNode::provision(Cluster::shared(), &empty());
    node.files.input("token", node.read_only_account("first"));
    node.start(&[&node.save_kubeconfig(json!({"tokenFile": "token"}))]);
    node.wait_for_done("a");
    node.files.input("token", node.read_only_account("second") + "\n");
    node.roll_out("b", &keyed("key"));
    node.wait_for_done("b");

    let fetch = format!("get machineconfigs {}", node.config("b"));
    let second = node.cluster.requests_by(&format!("system:serviceaccount:{}:second", node.name));
    let kubelet = node.cluster.requests_by(&node.user());
    assert!(second.contains(&fetch) && !kubelet.contains(&fetch));
    assert!(kubelet.contains(&format!("patch nodes {}", node.name)));
}

#[test]
#[ignore = "needs a cluster"]
fn a_proxy_and_a_server_name_are_honoured() {
    let mut node = ScratchNode::provision(Cluster::shared(), &empty());
    let (asked, requests) = mpsc::channel();
    let proxy = Link::greeting(
        listen_on_loopback(),
        node.cluster.address,
        move |mut client: &TcpStream| {
            let head = BufReader::new(client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            _ = asked.send(Vec::from_iter(head).join("\n"));
            _ = client.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
        },
    );
    let mut kubeconfig = node.cluster.kubeconfig(json!({"token": node.cluster.api.token}));
    let cluster = &mut kubeconfig["clusters"][0]["cluster"];
    cluster["server"] = json!("https://unknown.lab.test:6443");
    cluster["proxy-url"] = json!(format!("http://{}", proxy.address));
    node.files.input("kubeconfig", kubeconfig.to_string());
    node.start(&["--kubeconfig=kubeconfig"]);
    node.wait_for_log("not valid for name");
    assert!(requests.recv().unwrap().starts_with("CONNECT unknown.lab.test:6443 "));

    kubeconfig["clusters"][0]["cluster"]["tls-server-name"] = json!(SERVER_NAME);
    node.files.input("kubeconfig", kubeconfig.to_string());
    node.wait_for_done("a");
}

#[test]
#[ignore = "needs a cluster"]
fn the_flags_go_before_the_environment_and_that_before_the_kubelet() {
    let mut node = ScratchNode::provision(Cluster::shared(), &empty());
    node.save_kubeconfig(
        json!({"exec": {"command": "login", "apiVersion": "client.authentication.k8s.io/v1beta1"}}),
    );
    let mut command = node.command();
    command.env("KUBECONFIG", "absent:kubeconfig").env("NODE_NAME", "from-environment");
    run(&mut command).exits(1).says("of the kind \"exec\", which is not supported");

    node.start_as(command.arg("--kubeconfig").arg(node.cluster.admin_kubeconfig()));
    node.wait_for_log("waiting for the Node from-environment");
    node.start_as(command.args(["--node-name", &node.name]));
    node.wait_for_done("a");
}

#[test]
#[ignore = "needs a cluster"]
fn with_no_other_word_the_node_has_the_hosts_name() {
    let mut node = ScratchNode::provision(Cluster::shared(), &empty());
    node.files.remove(KUBELET_KUBECONFIG);
    node.start(&[&node.save_kubeconfig(json!({"token": node.cluster.api.token}))]);
    node.wait_for_log(&format!("waiting for the Node {}", tool("uname", &[&"-n"]).to_lowercase()));
}

#[test]
#[ignore = "needs a cluster"]
fn under_kubeadm_the_kubelets_kubeconfig_is_found_too() {
    let mut node = ScratchNode::provision(Cluster::shared(), &noted("a"));
    let kubeconfig =
        node.files.read(KUBELET_KUBECONFIG).replace(": pki/", ": /var/lib/kubelet/pki/");
    node.files
        .remove(KUBELET_KUBECONFIG)
        .write("/etc/kubernetes/kubelet.conf", "kind: KubeletConfiguration");
    node.start(&[]);
    node.wait_for_log("waiting for /var/lib/kubelet/kubeconfig");
    node.files.write("/new", kubeconfig);
    std::fs::rename(node.files.path("/new"), node.files.path("/etc/kubernetes/kubelet.conf"))
        .unwrap();
    node.wait_for_done("a");
}
