//! Holds a host's daemon still in a phase that is otherwise over in an instant. A gate is a program
//! that the daemon runs in that phase, and that waits for as long as a file exists.

use super::HostNode;

const CLOSED: &str = "/srv/gates";

/// Takes its own name, and the phase that must have been saved if that is another.
const GATE: &str = r#"#!/bin/sh
grep -q "\"name\":\"${2:-$1}\"" /var/lib/machine-config-daemon/progress.json || exit 0
[ -e "/srv/gates/$1" ] || exit 0
echo reached >"/srv/gates/$1"
while [ -e "/srv/gates/$1" ]; do sleep 0.05; done
"#;

impl HostNode {
    /// For a host that has yet to boot.
    pub fn install_gates(&self) {
        for (name, script) in [
            ("gate", GATE),
            // It runs once the files are in place, and before the transaction commits.
            ("restorecon", "#!/bin/sh\n! grep -z currentconfig >/dev/null || gate applying\n"),
            ("logger", "#!/bin/sh\ngate rebooting\nexec /usr/bin/logger \"$@\"\n"),
            // It runs in the first step after the reboot.
            (
                "journalctl",
                "#!/bin/sh\n[ \"$2\" = --output=json ] && gate completing rebooting\nexec /usr/bin/journalctl \"$@\"\n",
            ),
        ] {
            let path = format!("/srv/bin/{name}");
            self.host.files.write(&path, script).chmod(&path, 0o755);
        }
        self.host.files.write("/srv/selinux/selinux/enforce", "");
        self.drop_in("gates", "BindPaths=/srv/bin:/usr/local/sbin /srv/selinux:/sys/fs");
    }

    pub fn close_gate(&self, phase: &str) {
        self.host.files.write(&format!("{CLOSED}/{phase}"), "");
    }

    #[track_caller]
    pub fn wait_at_gate(&mut self, phase: &str) {
        self.host.wait_until(&format!("the daemon is {phase}"), |host| {
            (!host.files.read(&format!("{CLOSED}/{phase}")).is_empty()).then_some(())
        });
    }

    pub fn open_gates(&self) {
        _ = std::fs::remove_dir_all(self.host.files.path(CLOSED));
    }
}
