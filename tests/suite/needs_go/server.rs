//! Both servers on the configs that the Go controller has rendered.

use std::collections::BTreeMap;

use crate::lab::*;
use crate::support::*;

/// Each file's contents, as data where it is JSON, and each unit.
fn contents(answer: &Answer) -> BTreeMap<String, Value> {
    let (ignition, mut contents) = (answer.json(), BTreeMap::new());
    let config = machine_config("served", json!({"config": ignition}));
    for file in ignition["storage"]["files"].as_array().unwrap() {
        let path = file["path"].as_str().unwrap();
        let text = file_in(&config, path).unwrap();
        let mut data = serde_json::from_str(&text).unwrap_or(Value::String(text));
        // Two of them are MachineConfigs, which differ in the unset fields that they list.
        if data["spec"].is_object() {
            data = json!([data["metadata"]["name"], data["spec"]["osImageURL"]]);
        }
        contents.insert(path.into(), data);
    }
    let units = ignition["systemd"]["units"].as_array().unwrap().iter();
    contents.extend(
        units.map(|it| {
            (it["name"].to_string(), json!([it["enabled"], it["contents"], it["dropins"]]))
        }),
    );
    contents
}

#[test]
#[ignore = "needs MC_GO"]
fn a_new_machine_gets_the_same_from_either() {
    let (go, mut server) = (GoCluster::running(&[]), Server::bootstrap(json!({})));
    let target = go.target("master");
    for (file, object) in [
        ("controller-config/machine-config-controller", CONTROLLER_CONFIG),
        ("machine-pools/master", "machineconfigpools/master"),
        (&format!("machine-configs/{target}"), &format!("machineconfigs/{target}")),
    ] {
        server.save(&format!("/{file}.yaml"), &go.find(object).unwrap());
    }
    server.use_tls();
    server.start(&[]);
    let ours = contents(&server.config("master", "3.5.0"));
    let gos = server.with_go_in_its_place(|_| contents(&server.config("master", "3.5.0")));
    assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(gos.keys()));
    for (name, ours) in ours {
        assert_eq!(ours, gos[&name], "{name}");
    }
}
