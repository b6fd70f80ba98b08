//! Changes that take effect with no reboot, each judged by its effect on the host.

mod cluster;
mod places;
mod quadlets;
mod units;
mod users;

use crate::lab::LabHost;
use crate::support::*;

const ENABLED: &str = "[Install]\nWantedBy=multi-user.target\n";

fn service(settings: &str) -> String {
    format!("[Service]\nExecStart=sleep infinity\n{settings}\n{ENABLED}")
}

fn enabled(name: &str, contents: &str) -> Value {
    json!({"name": name, "enabled": true, "contents": contents})
}

fn script(path: &str, body: &str) -> Value {
    with(file(path, format!("#!/bin/sh\n{body}\n")), json!({"mode": 0o755}))
}

impl LabHost {
    /// The sysctls of its own network are writable. All others are the machine's, and are not.
    fn boot_with_sysctls() -> Self {
        let host = Self::boot();
        host.sh(
            "mount --bind /proc/sys/net /proc/sys/net && mount -o remount,bind,rw /proc/sys/net",
        );
        host
    }

    #[track_caller]
    fn apply_live(&self, config: &Value) {
        self.applied(config).ok();
    }

    /// It must succeed, and leave no reboot due.
    #[track_caller]
    fn applied(&self, config: &Value) -> Ran {
        let ran = self.apply(&["--yes"], config);
        ran.ok().omits("reboot is due");
        ran
    }

    #[track_caller]
    fn plan(&self, config: &Value) -> Ran {
        let ran = self.run(&["mcdctl", "plan", self.input(config)]);
        ran.ok();
        ran
    }

    #[track_caller]
    fn assert_reboot_for(&self, config: &Value, reason: &str) {
        self.plan(config).says("Needs: reboot").says(reason);
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.run(&["sh", "-c", script]).ok().stdout.trim().into()
    }

    fn property(&self, unit: &str, name: &str) -> String {
        self.run(&["systemctl", "show", "--value", "--property", name, unit])
            .ok()
            .stdout
            .trim()
            .into()
    }

    fn state(&self, unit: &str) -> String {
        self.property(unit, "ActiveState")
    }

    #[track_caller]
    fn pid(&self, unit: &str) -> String {
        let pid = self.property(unit, "MainPID");
        assert_ne!(pid, "0", "{unit} is not running");
        pid
    }

    /// The variable `WORD` of a service's process.
    #[track_caller]
    fn word_of(&self, unit: &str) -> String {
        self.sh(&format!(r"tr '\0' '\n' </proc/{}/environ | sed -n 's/^WORD=//p'", self.pid(unit)))
    }
}
