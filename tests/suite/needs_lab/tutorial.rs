//! The host tutorial and the README's transcript, typed over SSH into a terminal on a lab host.

use crate::lab::*;
use crate::support::*;

/// Each step is a new login, which goes on in the directory where the last one ended.
fn follow(remote: &Remote, step: &Step) {
    let resume = "stty cols 80; export NO_COLOR=1 IMAGE=localhost/busybox\n\
        cd \"$(cat /root/cwd 2>/dev/null || echo /root)\"; trap 'pwd >/root/cwd' EXIT";
    remote.host.files.write("/root/step", format!("{resume}\n{}", step.script));
    let terminal = "echo y | sudo -n script --echo never -qec 'bash -e /root/step' /dev/null";
    let ran = remote.ssh_with("admin", &[terminal]);
    println!("# {}\n{}", step.script, ran.stdout);
    step.check(&ran);
}

#[test]
#[ignore = "needs the lab"]
fn the_host_tutorial() {
    let remote = Remote::boot_from(LabHost::install_with_podman());
    let host = &remote.host;
    host.import_busybox();
    let butane = format!(
        "variant: fcos\nversion: 1.6.0\npasswd:\n  users:\n    - name: core\n      ssh_authorized_keys: [{}]\n",
        remote.key("admin")
    );
    host.files.write("/root/host.bu", butane);
    // As Ignition would have left it.
    host.run(&["mcdctl", "apply", "/root/host.bu"]).ok();
    host.run(&["rm", "-r", STATE, SHARED]).ok();

    let greeting =
        || host.run(&["podman", "exec", "systemd-hello", "sh", "-c", "echo $GREETING"]).stdout;
    let alice = || remote.ssh_as("alice", "alice", &["id", "--groups", "--name"]);
    let steps = steps_of("man/machine-config-host-tutorial.7.md");
    let mut checked = 0;
    for section in steps.chunk_by(|a, b| a.section == b.section) {
        let heading = section[0].section.as_str();
        if heading == "ADD A COLLEAGUE" {
            host.files.write("/etc/machine-config.d/alice.pub", remote.key("alice"));
        }
        section.iter().for_each(|step| follow(&remote, step));
        match heading {
            "ADOPT THE BUTANE FILE" => _ = host.run(&["mcdctl", "verify"]).ok(),
            "RUN A CONTAINER" | "ADD A HEALTH CHECK" => assert_eq!(greeting(), "bonjour\n"),
            "ADD A COLLEAGUE" => _ = alice().ok().says("sudo"),
            "REVOKE THE COLLEAGUE" => _ = alice().exits(255),
            "CHANGE SSHD SAFELY" => _ = host.run(&["sshd", "-T"]).says("allowusers core"),
            "FOLLOW A GIT REPOSITORY" => {
                assert_eq!(greeting(), "hola\n");
                host.run(&["systemctl", "is-active", "machine-config-follow.timer"]).ok();
            }
            other => panic!("nothing checks {other}"),
        }
        checked += 1;
    }
    assert_eq!((checked, &host.status()["rebootDue"]), (7, &json!(false)));
}

#[test]
#[ignore = "needs the lab"]
fn the_readmes_transcript() {
    let remote = Remote::boot();
    let unit = "[Service]\\nExecStart=busybox httpd -f -p 8000\\n[Install]\\nWantedBy=multi-user.target\\n";
    let butane = format!(
        "variant: fcos\nversion: 1.6.0\nsystemd:\n  units:\n    - {{name: web.service, enabled: true, contents: \"{unit}\"}}\n"
    );
    remote.host.files.write("/root/web.bu", butane);
    remote.sudo(&["mcdctl", "apply", "/root/web.bu"]).ok();
    let mut steps = steps_of("README.md");
    steps.retain(|step| step.section == "What it looks like");
    assert!(!steps.is_empty());
    steps.iter().for_each(|step| follow(&remote, step));
    remote.host.network.inside(|| std::net::TcpStream::connect("127.0.0.1:8080")).unwrap();
}
