//! What is really on a node of the kubeadm cluster, whatever the API server says.

use std::fs;
use std::path::{Path, PathBuf};

use super::kubeadm_script;
use crate::support::*;

pub struct KubeadmNode {
    pub name: &'static str,
    cluster: PathBuf,
}

impl KubeadmNode {
    pub(super) fn new(cluster: &Path, name: &'static str) -> Self {
        Self { name, cluster: cluster.into() }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.cluster.join(self.name).join(path.strip_prefix('/').unwrap())
    }

    pub fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.path(path)).ok()
    }

    pub fn run(&self, words: &[&str]) -> Ran {
        run(kubeadm_script("enter").arg(&self.cluster).arg(self.name).args(words))
    }

    /// How often it has booted, by its journal.
    #[track_caller]
    pub fn boots(&self) -> usize {
        let boots = self.run(&["journalctl", "--list-boots", "--output=json"]).ok().json();
        boots.as_array().unwrap().len()
    }

    /// An ID that changes whenever the unit, which must be active, is started.
    #[track_caller]
    pub fn invocation(&self, unit: &str) -> String {
        self.run(&["systemctl", "is-active", unit]).ok();
        self.run(&["systemctl", "show", "--property=InvocationID", unit]).ok().stdout.clone()
    }
}
