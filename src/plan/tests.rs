//! The rules for live changes that depend only on what the files say.

use serde_json::json;

use crate::config::{MachineConfig, data_url, read_record};
use crate::plan::{Activation, Options, Policy, compare};

fn config(path: &str, text: &str) -> MachineConfig {
    let file = json!({"path": path, "contents": {"source": data_url(text.as_bytes())}});
    let ignition = json!({"ignition": {"version": "3.2.0"}, "storage": {"files": [file]}});
    let object = json!({
        "apiVersion": "machineconfiguration.openshift.io/v1",
        "kind": "MachineConfig",
        "spec": {"config": ignition},
    });
    read_record("test", object.to_string().into()).unwrap()
}

/// The level, then each action.
fn needs(path: &str, [before, after]: [&str; 2], policy: &str) -> String {
    let policy = Some(Policy::parse("policy", policy.into()).unwrap().0);
    let options = Options { activation: Activation::Live, policy, ..Options::default() };
    let plan = compare(&config(path, before), &config(path, after), &options).unwrap();
    let needs = plan.disruption.needs;
    let actions = needs.actions.iter().map(|action| format!(", {}", action.command));
    needs.level.name().to_owned() + &String::from_iter(actions)
}

#[test]
fn each_place_is_live_only_where_that_is_sure() {
    let (udev, audit) = ("/etc/udev/rules.d/a.rules", "/etc/audit/rules.d/a.rules");
    let (tmpfiles, sysctl) = ("/etc/tmpfiles.d/a.conf", "/etc/sysctl.d/a.conf");
    let mode = r#"KERNEL=="sda", MODE="0660""#;
    let rules = "reload, apply the udev rules";
    for (path, texts, expected) in [
        (udev, [mode, r#"KERNEL=="sda",MODE="0600""#], rules),
        (udev, [mode, r#"KERNEL=="sdb", MODE="0660""#], "reboot"),
        (udev, [mode, "# Hello.\nKERNEL==\"sda\", \\\n MODE=\"0660\""], "none"),
        (udev, ["", r#"ACTION=="add|change", ATTR{queue/scheduler}="none""#], rules),
        (udev, ["", r#"ACTION=="add", ATTR{queue/scheduler}="none""#], "reboot"),
        (udev, ["", r#"ATTR{address}=="02:00", NAME="lan""#], "reboot"),
        (audit, ["-D", "-D\n-w /etc"], "reload, load the audit rules"),
        (audit, ["", "-w /etc"], "reboot"),
        (audit, ["-D\n-b 320", "-D"], "reboot"),
        (audit, ["-D\n-a task,never", "-D"], "reboot"),
        (audit, ["-D", "-D\n-e  2"], "reboot"),
        (tmpfiles, ["d /run/a 0700", "d /run/a 0755"], "reload, run systemd-tmpfiles on a.conf"),
        (tmpfiles, ["d /var/a", ""], "none"),
        (tmpfiles, ["d /run/a", ""], "reboot"),
        (tmpfiles, ["f+ /var/a", "f+ /var/a\nd /var/b"], "reboot"),
        (
            sysctl,
            ["", "-net.ipv4.conf.eth0/5.rp_filter = 2"],
            "reload, set net.ipv4.conf.eth0/5.rp_filter",
        ),
        (sysctl, ["a.b=1", "a.b=2\na/b = 1"], "none"),
        (sysctl, ["", "kernel.yama.ptrace_scope=3"], "reboot"),
        (sysctl, ["", "-net.ipv4.conf.all.rp_filter"], "reboot"),
        (sysctl, ["", "net.ipv4.ip_forward=1\nnet.ipv4.conf.all.accept_redirects=0"], "reboot"),
        ("/etc/sysctl.d/a", ["", "a.b=1"], "reboot"),
        ("/etc/hostname", ["a", ""], "reboot"),
    ] {
        assert_eq!(needs(path, texts, "{}"), expected, "{path}: {texts:?}");
    }
}

#[test]
fn a_units_rule_covers_its_quadlet() {
    let texts = ["[Container]\nImage=a", "[Container]\nImage=b"];
    for (actions, expected) in [
        ("{type: Drain}", "drain, reload systemd, restart app.service"),
        ("{type: None}", "reload, reload systemd"),
        (
            "{type: Reload, reload: {serviceName: app}}",
            "reload, reload systemd, reload app.service",
        ),
        ("{type: Reboot}", "reboot"),
    ] {
        let policy = format!("units: [{{name: app.service, actions: [{actions}]}}]");
        assert_eq!(needs("/etc/containers/systemd/app.container", texts, &policy), expected);
    }
}
