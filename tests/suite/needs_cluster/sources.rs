//! Fetched files, accounts and appends in a cluster.

use crate::accounts::{line, passwd};
use crate::lab::*;
use crate::sources::{fetching, merging};
use crate::support::*;

#[test]
#[ignore = "needs a cluster"]
fn the_controller_needs_hashes_and_merges_children_itself() {
    let (lab, web) = (Installation::running(Platform::Plain), Web::start());
    let unhashed = json!({"source": web.url("/a").replace("http:", "https:")});
    for (config, place) in
        [(fetching("/etc/a", unhashed.clone()), "/etc/a"), (merging(unhashed), "merge[0].source")]
    {
        lab.apply_config("50-a", "worker", &config);
        lab.wait_for_pool(
            "worker",
            "RenderDegraded",
            &format!("{place}: in a cluster a fetched source needs"),
        );
    }
    let child =
        with(fetching("/etc/a", web.put("/a", "a")), users(json!([{"name": "alice"}]))).to_string();
    let config = merging(web.put("/child", &child));
    web.remove_all();
    lab.apply_config("50-a", "worker", &config);
    lab.wait_for_pool("worker", "RenderDegraded", "answered 404");
    let rendered = lab.retarget("worker", || _ = web.put("/child", &child));
    let config = &rendered["spec"]["config"];
    assert!(
        config["storage"].to_string().contains(&hash_of("a"))
            && config["ignition"]["config"].is_null()
    );
    assert!(web.requests().iter().all(|head| head.starts_with("get /child")));
}

#[test]
#[ignore = "needs a cluster"]
fn a_node_fetches_once_and_before_its_drain() {
    let (mut node, web) = (ScratchNode::join(&keyed("a")), Web::start());
    let config = with(fetching("/etc/a", web.put("/a", "a")), users(json!([{"name": "alice"}])));
    web.remove_all();
    node.pretend_pod("web", json!({}));
    node.roll_out("b", &config);
    assert!(!node.wait_for("Degraded", "answered 404").is_cordoned());
    assert_eq!((node.pods().len(), line(&node.files, "passwd", "alice")), (1, String::new()));

    web.put("/a", "a");
    node.roll_out("c", &config);
    node.wait_for_event("Drain", &node.config("c"));
    web.remove_all();
    node.reboot_into("c");
    assert_eq!(node.files.read("/etc/a"), "a");
    assert!(line(&node.files, "passwd", "alice").starts_with("alice:x:1002:"));
}

#[test]
#[ignore = "needs a cluster"]
fn under_the_go_controller_what_go_refuses_stays_refused() {
    let (node, web) = (ScratchNode::join(&keyed("a")), Web::start());
    let before = node.files.tree();
    let core = |fields| users(json!([with(json!({"name": "core"}), fields)]));
    let version =
        json!({"machineconfiguration.openshift.io/generated-by-controller-version": "go"});
    let cases = [
        (users(json!([{"name": "alice"}])), "passwd.users[alice]"),
        (core(json!({"groups": ["ops"]})), "passwd.users[core].groups"),
        (core(json!({"shouldExist": false})), "passwd.users[core].shouldExist"),
        (passwd(json!([]), json!([{"name": "dev"}])), "passwd.groups[dev]"),
        (
            files([json!({"path": "/etc/a", "append": [{"source": "data:,a"}]})]),
            "storage.files[/etc/a].append",
        ),
        (fetching("/etc/a", web.put("/a", "a")), "storage.files[/etc/a].contents.source"),
        (ignition(json!({"kernelArguments": {"shouldExist": ["a"]}})), "kernelArguments"),
    ];
    for (i, (config, field)) in cases.into_iter().enumerate() {
        let label = format!("go-{i}");
        node.publish(&label, &config);
        node.cluster
            .api
            .patch(&node.config_path(&label), &json!({"metadata": {"annotations": version}}));
        node.desire(&label);
        let seen = node.wait_for("Unreconcilable", &format!("{field}: unreconcilable"));
        assert!(seen.annotation("reason").contains("under the Go controller"));
    }
    node.files.tree().assert_same(&before, "after the refusals");
    assert_eq!(web.requests(), [""; 0]);
}
