//! An operator's part in installing a static pod, in the namespace that is named after the node.

use std::process::Command;

use super::Node;
use crate::support::static_pod::*;
use crate::support::*;

impl Node {
    pub fn publish_objects(&self, objects: impl IntoIterator<Item = Value>) {
        for object in objects {
            self.cluster.api.create(&self.namespaced(&plural_of(&object)), &object);
        }
    }

    /// One that no kubelet runs. Returns its name.
    pub fn installer_pod(&self, revision: &str, metadata: Value) -> String {
        let name = format!("installer-{revision}-{}", self.name);
        self.pretend_pod(&name, with(json!({"labels": {"app": "installer"}}), metadata));
        name
    }

    /// With no pause.
    pub fn installer(&self, host: &Scratch, revision: u32) -> Command {
        let mut command = Command::new(INSTALLER);
        command.env("NODE_NAME", &self.name).env_remove("POD_NAME");
        command.args(arguments(&host.root, &self.name, revision)).arg("--settle-duration=0");
        command.arg("--kubeconfig").arg(self.cluster.admin_kubeconfig());
        command
    }

    /// Oldest first.
    pub fn installer_events(&self) -> Vec<Value> {
        let path = self.namespaced("events?fieldSelector=source=static-pod-installer");
        let mut events = self.cluster.api.list(&path);
        let name = |event: &Value| event["metadata"]["name"].as_str().unwrap().to_owned();
        events.sort_by_key(|event| name(event).rsplit('.').nth(1).map(String::from));
        events
    }
}
