//! A real kubelet and containerd on a lab host, with one image that holds BusyBox.

use std::fs;
use std::net::TcpStream;

use sha2::{Digest, Sha256};

use super::{HOST_ADDRESS, HostNode, KUBELET_KUBECONFIG};
use crate::support::*;

pub const IMAGE: &str = "lab.test/busybox:1";
pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";

const CONTAINERD_CONFIG: &str = r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "lab.test/busybox:1"
restrict_oom_score_adj = true
disable_apparmor = true
disable_cgroup = true
"#;

/// The kubelet insists on these settings of the kernel, which are the whole machine's. So it is
/// shown private files that have them already.
const BEFORE_KUBELET: &str = r#"#!/bin/sh -e
ln -sf /dev/null /dev/kmsg
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done
ctr --namespace k8s.io images import /srv/image.tar
"#;

impl HostNode {
    /// For a host that has yet to boot.
    pub fn install_kubelet(&mut self) {
        let (name, host) = (self.name.clone(), &mut self.host);
        for program in
            ["containerd", "containerd-shim-runc-v2", "ctr", "runc", "kubelet"].map(which)
        {
            let name = program.file_name().unwrap().display();
            host.options.push(format!("--bind-ro={}:/usr/local/bin/{name}", program.display()));
        }
        // An overlay does not stack on another.
        let storage = host.files.directory.path().join("containerd");
        fs::create_dir(&storage).unwrap();
        host.options.push(format!("--bind={}:/var/lib/containerd", storage.display()));
        host.options
            .extend(["--capability=all", "--system-call-filter=@keyring bpf"].map(String::from));

        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "cgroupsPerQOS": false,
            "enforceNodeAllocatable": [],
            "failSwapOn": false,
            "makeIPTablesUtilChains": false,
            "localStorageCapacityIsolation": false,
            "evictionHard": {"memory.available": "1Mi"},
            "imageGCHighThresholdPercent": 100,
            "staticPodPath": "/etc/kubernetes/manifests",
            "featureGates": {"KubeletInUserNamespace": true},
        });
        let network = json!({"cniVersion": "0.3.1", "name": "none", "type": "loopback"});
        let wanted = "[Install]\nWantedBy=multi-user.target\n";
        host.files
            .write("/etc/hosts", "127.0.0.1 localhost\n")
            .write("/etc/resolv.conf", "")
            // A container's first process may ignore SIGTERM, and the shutdown waits this long for it.
            .write("/etc/systemd/system.conf.d/lab.conf", "[Manager]\nDefaultTimeoutStopSec=5\n")
            .write("/etc/cni/net.d/none.conf", network.to_string())
            .write("/etc/containerd/config.toml", CONTAINERD_CONFIG)
            .write(KUBELET_CONFIG, config.to_string())
            .write("/srv/image.tar", image())
            .write("/srv/before-kubelet", BEFORE_KUBELET)
            .chmod("/srv/before-kubelet", 0o755)
            .write(
                "/usr/lib/systemd/system/containerd.service",
                "[Service]\nType=notify\nDelegate=yes\nExecStart=containerd\nTimeoutStopSec=2\n",
            )
            .write(
                "/usr/lib/systemd/system/kubelet.service",
                format!(
                    "[Unit]\nRequires=containerd.service\nAfter=containerd.service\n[Service]\nExecStartPre=/srv/before-kubelet\n\
                    ExecStart=kubelet --config={KUBELET_CONFIG} --kubeconfig={KUBELET_KUBECONFIG} \
                    --hostname-override={name} --node-ip={HOST_ADDRESS}\n{wanted}"
                ),
            );
        host.enable("kubelet.service");
    }

    /// Starts a pod of one container, and waits until it is ready.
    pub fn run_pod(&mut self, name: &str, container: Value, spec: Value) {
        self.run_pod_as(name, json!({}), container, spec);
    }

    /// As a DaemonSet's, under an account that may only read.
    pub fn run_daemon_pod(&mut self, options: &[&str]) {
        self.read_only_account("daemon");

        let variable = |name, value: String| json!({"name": name, "value": value});
        let container = json!({
            "command": ["/usr/local/bin/machine-config-daemon", "start", "--root-mount=/rootfs"],
            "args": options,
            "env": [
                variable("NODE_NAME", self.name.clone()),
                variable("PATH", "/usr/sbin:/usr/bin".into()),
                variable("KUBERNETES_SERVICE_HOST", self.link.address.ip().to_string()),
                variable("KUBERNETES_SERVICE_PORT", self.link.address.port().to_string()),
            ],
            "securityContext": {"privileged": true},
            // Only the program and its libraries, so that a host command cannot run in the pod's root.
            "volumeMounts": [
                {"name": "root", "mountPath": "/rootfs"},
                {"name": "root", "mountPath": "/usr/local/bin", "subPath": "usr/local/bin"},
                {"name": "root", "mountPath": "/usr/lib", "subPath": "usr/lib"},
                {"name": "root", "mountPath": "/usr/lib64", "subPath": "usr/lib64"},
            ],
        });
        let spec = json!({
            "serviceAccountName": "daemon",
            "automountServiceAccountToken": true,
            "hostPID": true,
            "volumes": [{"name": "root", "hostPath": {"path": "/"}}],
        });
        self.run_pod_as("daemon", self.daemon_set("daemon"), container, spec);
    }

    #[track_caller]
    pub fn wait_for_kubelet(&mut self) {
        self.host.wait_until("the kubelet is healthy", |host| {
            let probe = || TcpStream::connect("127.0.0.1:10248").ok();
            host.network.inside(probe).map(drop)
        });
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self) {
        let (cluster, path) = (self.cluster.clone(), format!("/api/v1/nodes/{}", self.name));
        self.host.wait_until("the Node is Ready in this boot", |host| {
            let status = cluster.api.get(&path)["status"].take();
            let is_ready = status["conditions"]
                .as_array()?
                .iter()
                .any(|it| it["type"] == "Ready" && it["status"] == "True");
            (is_ready && status["nodeInfo"]["bootID"] == host.boot_id().trim()).then_some(())
        });
    }

    pub fn run_pod_as(&mut self, name: &str, metadata: Value, container: Value, spec: Value) {
        let container =
            with(json!({"name": "main", "image": IMAGE, "imagePullPolicy": "Never"}), container);
        let spec = with(
            json!({"containers": [container], "hostNetwork": true, "enableServiceLinks": false}),
            spec,
        );
        self.create_pod(name, metadata, spec);
        let (cluster, path) = (self.cluster.clone(), self.pod_path(name));
        self.host.wait_until("the pod is ready", |_| {
            (cluster.api.get(&path)["status"]["containerStatuses"][0]["ready"] == true)
                .then_some(())
        });
    }
}

/// As `docker save` would write it.
fn image() -> Vec<u8> {
    let work = Scratch::bare();
    work.write("/layer/bin/busybox", fs::read(which("busybox")).unwrap())
        .chmod("/layer/bin/busybox", 0o755);
    for library in ["lib", "lib64"] {
        work.link(&format!("/layer/{library}"), &format!("usr/{library}"));
    }
    tool("tar", &[&"-C", &work.path("/layer"), &"-cf", &work.path("/layer.tar"), &"."]);
    let digest = Sha256::digest(fs::read(work.path("/layer.tar")).unwrap());
    let config = json!({
        "os": "linux",
        "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "config": {"Entrypoint": ["/bin/busybox", "sleep", "2147483647"]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest:x}")]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]);
    work.write("/config.json", config.to_string()).write("/manifest.json", manifest.to_string());
    let archive = work.path("/image.tar");
    tool(
        "tar",
        &[&"-C", &work.root, &"-cf", &archive, &"manifest.json", &"config.json", &"layer.tar"],
    );
    fs::read(archive).unwrap()
}
