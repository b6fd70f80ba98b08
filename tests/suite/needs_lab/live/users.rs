//! The units of a user's own service manager.

use super::*;

const DIRECTORY: &str = "/home/core/.config/systemd/user";

#[test]
#[ignore = "needs the lab"]
fn a_users_service_follows_its_files_and_is_checked_by_the_gate() {
    let host = LabHost::boot();
    host.files.write("/etc/shadow", host.files.read("/etc/shadow") + "core:*:::::::\n");
    host.sh("groupadd -g 1000 core && install -d -o core -g core /home/core");
    let owned =
        |entry: Value| with(entry, json!({"user": {"name": "core"}, "group": {"name": "core"}}));
    let linger = file("/var/lib/systemd/linger/core", "");
    let config = |command: &str, word: &str| {
        let unit = format!("[Service]\nEnvironmentFile=%h/app.env\nExecStart={command}\n");
        let link = json!({"path": format!("{DIRECTORY}/default.target.wants/app.service"), "target": "../app.service"});
        let texts = [
            owned(file(&format!("{DIRECTORY}/app.service"), unit)),
            owned(file("/home/core/app.env", format!("WORD={word}"))),
            linger.clone(),
        ];
        storage(json!({"files": texts, "links": [owned(link)]}))
    };
    let running = || {
        host.sh(r"for p in $(cat /sys/fs/cgroup/user.slice/*/user@1000.service/app.slice/app.service/cgroup.procs 2>/dev/null); do tr '\0' '\n' </proc/$p/environ | grep ^WORD=; tr '\0' ' ' </proc/$p/cmdline; done")
    };

    host.applied(&config("sleep 1000", "one")).says("Done: start user@1000.service");
    assert_eq!(running(), "WORD=one\nsleep 1000");
    host.applied(&config("sleep 2000", "one")).says("Done: restart core's app.service");
    assert_eq!(running(), "WORD=one\nsleep 2000");
    host.apply_live(&config("sleep 2000", "two"));
    assert_eq!(running(), "WORD=two\nsleep 2000");
    host.apply(&[], &config("false", "two"))
        .exits(1)
        .says("core's app.service")
        .says("rolled back");
    assert_eq!(running(), "WORD=two\nsleep 2000");
    host.apply_live(&files([linger.clone()]));
    assert_eq!(running(), "");
    host.apply_live(&config("sleep 3000", "three"));
    assert_eq!(running(), "WORD=three\nsleep 3000");
}
