//! Slips in a cluster's MachineConfigs.

use crate::lab::*;
use crate::support::*;

fn with_key(path: &str, key: &str, value: Value) -> Value {
    files([with(file(path, ""), json!({key: value}))])
}

#[test]
#[ignore = "needs a cluster"]
fn a_slip_degrades_the_pool_unless_it_was_there_before_the_controller() {
    let mut lab = Installation::running(Platform::Plain);
    let first = lab.retarget("worker", || lab.apply_config("50-old", "worker", &noted("a")));
    let first = first["metadata"]["name"].as_str().unwrap();

    // As another controller leaves it: rendered from that source, and with no record of checks.
    let mut controller = lab.controller.take().unwrap();
    controller.signal(rustix::process::Signal::TERM);
    controller.wait();
    lab.apply_config("50-old", "worker", &with_key(NOTE, "mdoe", json!(384)));
    let unchecked = json!({"metadata": {"annotations": {"machine-config/tolerated": null}}});
    lab.patch(&format!("machineconfigs/{first}"), unchecked);
    lab.controller = Some(lab.start_controller(&[]));
    lab.wait_for_pool(
        "worker",
        "RenderWarnings",
        "True: 50-old: spec.config.storage.files[0].mdoe",
    );
    lab.retarget("worker", || {
        lab.apply_config("60-new", "worker", &with_key("/etc/a", "comment", json!("a")))
    });
    lab.wait_for_pool("worker", "RenderWarnings", "60-new: spec.config.storage.files[0].comment");

    let target = lab.target("worker");
    for (name, config, fault) in [
        (
            "60-new",
            with_key("/etc/a", "mdoe", json!(384)),
            "60-new: spec.config.storage.files[0].mdoe",
        ),
        ("60-new", with_key("/etc/a", "mode", json!(755)), "mode 755 is decimal"),
        ("50-old", with_key(NOTE, "mode", json!(600)), "50-old: spec.config.storage.files[0].mode"),
    ] {
        lab.apply_config(name, "worker", &config);
        lab.wait_for_pool("worker", "RenderDegraded", fault);
    }
    assert_eq!(lab.target("worker"), target);
    ["50-old", "60-new"].iter().for_each(|name| lab.delete(&format!("machineconfigs/{name}")));
    let pool = lab.wait_for_pool("worker", "RenderDegraded", "False");
    assert!(!pool["status"]["conditions"].to_string().contains("RenderWarnings"));
}

#[test]
#[ignore = "needs a cluster"]
fn the_daemon_refuses_a_new_slip_and_escapes_its_reason() {
    let node = ScratchNode::join(&keyed("a"));
    node.roll_out("b", &with_key("/etc/a\u{1b}\u{7}\nb", "mode", json!(400)));
    let escaped = r"/etc/a\u{1b}\u{7}\nb: mode 400 is decimal";
    node.wait_for("Unreconcilable", escaped);
    node.wait_for_event("FailedToReconcile", escaped);
    node.wait_for_metric("\nmcd_state{state=\"Unreconcilable\"} ");
    assert!(!node.metrics().contains("/etc/a"));
}
