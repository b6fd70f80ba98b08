//! The health gate's side of a lab host.

use super::LabHost;
use crate::support::*;

pub const HEALTH_CHECKS: &str = "/etc/machine-config-daemon/health.d";
pub const RESCUE_UNIT: &str = "/etc/systemd/system/machine-config-rescue.service";

/// A command for the shell.
pub fn is_booted(image: &str) -> String {
    format!("grep -qx {image} /sysroot/lab/deployments/$(cat /sysroot/lab/booted)/image")
}

impl LabHost {
    pub fn add_health_check(&self, name: &str, script: &str) {
        let path = format!("{HEALTH_CHECKS}/{name}");
        self.files.write(&path, format!("#!/bin/sh\n{script}\n")).chmod(&path, 0o755);
    }

    /// Until the host is up, with no update left unproven and the rescue at rest.
    #[track_caller]
    pub fn wait_for_verdict(&mut self) {
        self.wait_until("nothing is left to check", |host| {
            let ask = |words: &[&str]| Some(run(&mut host.enter(words)?).stdout);
            let is_over = host.files.pending()["verification"].is_null()
                && ask(&["systemctl", "is-active", "machine-config-rescue"])? == "inactive\n"
                && matches!(
                    &*ask(&["systemctl", "is-system-running"])?,
                    "running\n" | "degraded\n"
                );
            is_over.then_some(())
        });
    }
}
