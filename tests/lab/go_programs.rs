//! The Go daemon on a lab host, and the Go server on a server's files.

use super::*;
use crate::support::*;

pub const GO_UNIT: &str = "go-daemon.service";
/// Its path on the host.
pub const GO_DAEMON: &str = "/opt/go/machine-config-daemon";

impl LabHost {
    /// At `GO_DAEMON`, from the next boot on.
    pub fn add_go_daemon(&mut self) {
        self.options
            .push(format!("--bind-ro={}:{GO_DAEMON}", go_path("machine-config-daemon").display()));
    }
}

impl GoCluster {
    /// Booted at the config `a`. Neither `GO_UNIT` nor `DAEMON_UNIT` is started.
    pub fn host_with_both_daemons(&self, ignition: &Value) -> HostNode {
        let mut node = HostNode::provision(self.cluster.clone(), ignition);
        node.patch(json!({"metadata": {"labels": {"kubernetes.io/os": "linux"}}}));
        // As a kubelet would. The Go daemon needs some annotation to be there.
        node.annotate("volumes.kubernetes.io/controller-managed-attach-detach", "true");
        let pod = wait_until("it has a pod", || {
            self.daemon_pods().into_iter().find(|it| it["spec"]["nodeName"] == node.name)
        });
        let mut kubeconfig = self.cluster.kubeconfig(json!({"token": self.token_of(&pod)}));
        kubeconfig["clusters"][0]["cluster"]["server"] =
            json!(format!("https://{}", node.link.address));
        let options = format!(
            "--root-mount=/ --kubeconfig=/etc/kubernetes/kubeconfig --node-name={} --kubelet-healthz-enabled=false",
            node.name
        );
        node.host.add_go_daemon();
        node.host.files.write("/etc/kubernetes/kubeconfig", kubeconfig.to_string()).write(
            &format!("/usr/lib/systemd/system/{GO_UNIT}"),
            format!("[Service]\nPrivateMounts=yes\nExecStart={GO_DAEMON} start {options}\n"),
        );
        for (path, line) in
            [("/etc/group", "core:x:1000:\n"), ("/etc/shadow", "core:*:20000::::::\n")]
        {
            node.host.files.write(path, node.host.files.read(path) + line);
        }
        node.drop_in(
            "options",
            &format!("ExecStart=\nExecStart=machine-config-daemon start {options}"),
        );
        node.host.reset();
        node
    }
}

impl Server {
    /// Runs `work` while the Go server serves this one's bootstrap files at its addresses.
    pub fn with_go_in_its_place<T: Send>(&self, work: impl FnOnce(&Process) -> T + Send) -> T {
        let mut command = go_command("machine-config-server", &self.files);
        command.args([
            "bootstrap",
            "--server-basedir=.",
            "--bootstrap-kubeconfig=kubeconfig",
            "--cert=pki/tls.crt",
            "--key=pki/tls.key",
        ]);
        // It listens at every address, so it gets a network of its own.
        Network::new().inside(|| {
            let process =
                Process::start_until(&mut command, &self.files, "Launching server on :22624");
            for address in [self.plain, self.secure] {
                wait_until("it listens", || std::net::TcpStream::connect(address).ok());
            }
            work(&process)
        })
    }
}
