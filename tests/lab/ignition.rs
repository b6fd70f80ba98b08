//! The real Ignition, as Debian builds it. `tests/lab/prepare` unpacks it.

use std::path::PathBuf;
use std::process::Command;

use crate::support::*;

fn program(path: &str) -> Command {
    let tree = PathBuf::from(std::env::var_os("MC_IGNITION").expect("see tests/lab/prepare"));
    let mut command = Command::new(tree.join(path));
    command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    command
}

pub fn ignition_validate(config: &str) -> Ran {
    run_with_input(program("usr/bin/ignition-validate").arg("-"), config)
}

/// Has it fetch what `pointer` refers to, and write that into `host`.
#[track_caller]
pub fn run_ignition(host: &Scratch, pointer: &Value) {
    let work = host.directory.path();
    // It writes SSH keys as their owner, who has to get as far as the root.
    tool("chmod", &[&"go+x", &work]);
    host.input("pointer.ign", pointer.to_string());
    let stage = |name: &str| {
        let mut command = program("usr/lib/dracut/modules.d/30ignition/ignition");
        command.current_dir(work).env("IGNITION_CONFIG_FILE", work.join("pointer.ign"));
        command.args([
            "-platform",
            "file",
            "-log-to-stdout",
            "-fetch-timeout",
            "1m",
            "-stage",
            name,
        ]);
        for (option, file) in
            [("-config-cache", "cache.ign"), ("-state-file", "state"), ("-neednet", "neednet")]
        {
            command.arg(option).arg(work.join(file));
        }
        run(command.arg("-root").arg(&host.root))
    };
    stage("fetch").ok();
    // Relabelling comes last, and needs SELinux.
    stage("files").exits(1).says("failed to handle relabeling");
}
