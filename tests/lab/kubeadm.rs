//! A kubeadm cluster whose nodes really reboot, as an administrator's workstation sees it.
//! The scripts in `tests/lab/kubeadm` make it.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sched::{CloneFlags, setns};
use tempfile::TempDir;

use super::{Api, KubeadmNode};
use crate::support::*;

pub const MASTER_ADDRESS: &str = "192.0.2.11";
pub const FIRST_IMAGE: &str = "lab.test/machine-config:1";
pub const SECOND_IMAGE: &str = "lab.test/machine-config:2";
/// A file that only the second image has.
pub const SECOND_IMAGE_MARK: &str = "/usr/share/lab-upgrade";

/// One wait may span several boots, on a busy machine.
const WAIT_TIMEOUT: Duration = Duration::from_secs(8 * 60);
/// With cold caches, two Debian trees and the images are built first.
const START_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub fn kubeadm_script(name: &str) -> Command {
    Command::new(Path::new(PROJECT).join("tests/lab/kubeadm").join(name))
}

fn build_directory() -> &'static Path {
    Path::new(MCDCTL).parent().unwrap()
}

/// The script `up`, and the filesystem that holds the nodes.
struct Running {
    up: Child,
    disk: Mounted,
    _directory: TempDir,
}

impl Running {
    fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let disk = Mounted::new("tmpfs", "size=8g", "tmpfs", directory.path().join("cluster"));
        let log_path = directory.path().join("log");
        let log = File::create(&log_path).unwrap();
        let mut command = kubeadm_script("up");
        command.arg(build_directory()).arg(&disk.0);
        command.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
        let mut running = Self { up: command.spawn().unwrap(), disk, _directory: directory };
        wait_up_to(START_TIMEOUT, "the cluster is up", || {
            let has_ended = running.up.try_wait().unwrap().is_some();
            assert!(!has_ended, "{}", fs::read_to_string(&log_path).unwrap());
            running.disk.0.join("ready").exists().then_some(())
        });
        running
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // This closes its input first, which is what ends it.
        _ = self.up.wait();
    }
}

/// While it lives, this thread and what that starts are in the cluster's network.
struct InNetwork {
    before: File,
}

impl InNetwork {
    fn enter(directory: &Path) -> Self {
        let before = File::open("/proc/thread-self/ns/net").unwrap();
        let pid = fs::read_to_string(directory.join("pid")).unwrap();
        let network = File::open(format!("/proc/{}/ns/net", pid.trim())).unwrap();
        setns(network, CloneFlags::CLONE_NEWNET).unwrap();
        Self { before }
    }
}

impl Drop for InNetwork {
    fn drop(&mut self) {
        setns(&self.before, CloneFlags::CLONE_NEWNET).unwrap();
    }
}

pub struct Kubeadm {
    pub api: Api,
    pub master: KubeadmNode,
    pub workers: [KubeadmNode; 2],
    /// Where commands run. It has a copy of the project's `packaging`.
    pub workstation: PathBuf,
    directory: PathBuf,
    _network: InNetwork,
    _running: Option<Running>,
}

impl Kubeadm {
    /// A new one, unless `MC_KUBEADM` names the directory of one that is up.
    pub fn start() -> Self {
        let (directory, running) = match env::var_os("MC_KUBEADM") {
            Some(directory) => (PathBuf::from(directory), None),
            None => {
                let running = Running::start();
                (running.disk.0.clone(), Some(running))
            }
        };
        let workstation = directory.join("workstation");
        fs::create_dir_all(&workstation).unwrap();
        tool("cp", &[&"-r", &Path::new(PROJECT).join("packaging"), &workstation]);
        let read = |name| fs::read_to_string(directory.join(name)).unwrap();
        let authority = read("master/etc/kubernetes/pki/ca.crt");
        Self {
            api: Api::new(
                format!("https://{MASTER_ADDRESS}:6443"),
                &authority,
                read("token").trim().into(),
            ),
            master: KubeadmNode::new(&directory, "master"),
            workers: ["worker-1", "worker-2"].map(|name| KubeadmNode::new(&directory, name)),
            workstation,
            _network: InNetwork::enter(&directory),
            _running: running,
            directory,
        }
    }

    pub fn nodes(&self) -> [&KubeadmNode; 3] {
        [&self.master, &self.workers[0], &self.workers[1]]
    }

    /// A command on the workstation, with `$KUBECONFIG` and `$IMAGE` set.
    pub fn command(&self, program: &str) -> Command {
        let path = format!("{}:{}", build_directory().display(), env::var("PATH").unwrap());
        let mut command = Command::new(program);
        command.env_clear().env("PATH", path).env("HOME", &self.workstation);
        command.env("KUBECONFIG", self.directory.join("kubeconfig")).env("IMAGE", FIRST_IMAGE);
        command.current_dir(&self.workstation);
        command
    }

    /// Runs a script that must succeed in each of its commands, and returns what it printed.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        self.try_shell(script).ok().stdout.clone()
    }

    /// It ends at the first command that fails.
    pub fn try_shell(&self, script: &str) -> Ran {
        let seconds = WAIT_TIMEOUT.as_secs().to_string();
        run(self.command("timeout").args([&seconds, "sh", "-eux", "-c", script]))
    }

    /// Has `kubectl apply` take the object, which must succeed.
    #[track_caller]
    pub fn apply(&self, object: &Value) {
        run_with_input(self.command("kubectl").args(["apply", "-f", "-"]), object.to_string()).ok();
    }

    #[track_caller]
    pub fn wait_until<T>(&self, what: &str, condition: impl FnMut() -> Option<T>) -> T {
        wait_up_to(WAIT_TIMEOUT, what, condition)
    }
}

impl Drop for Kubeadm {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let described = run(kubeadm_script("describe").arg(&self.directory));
            eprintln!("{}{}", described.stdout, described.stderr);
        }
    }
}
