//! What the config server serves, in the hands of the real Ignition.

use crate::accounts;
use crate::butane::butane;
use crate::lab::*;
use crate::server::versions::portable;
use crate::support::*;

/// What a machine is given to find the server by.
pub fn pointer(server: &Server, authority: &Authority, pool: &str, headers: Value) -> Value {
    let merged = json!({"source": format!("https://{}/config/{pool}", server.secure), "httpHeaders": headers});
    let security =
        json!({"tls": {"certificateAuthorities": [{"source": data_url(authority.certificate())}]}});
    json!({"ignition": {"version": "3.2.0", "config": {"merge": [merged]}, "security": security}})
}

#[test]
#[ignore = "needs Ignition"]
fn its_validator_accepts_each_version_that_it_knows() {
    let mut config = portable();
    config["kernelArguments"] = json!({"shouldExist": ["a"]});
    let folded = json!({"path": "/etc/folded", "contents": {"source": "data:;base64,aG\nk=\n"}});
    config["storage"]["files"].as_array_mut().unwrap().push(folded);
    let server = Server::of(&config);
    for version in ["3.0.0", "3.1.0", "3.2.0", "3.3.0"] {
        let ran = ignition_validate(&server.config("master", version).body);
        ran.ok().omits("unused key").omits("error");
    }
    ignition_validate(&server.config("master", "3.5.0").body)
        .exits(1)
        .says("unsupported config version");
}

#[test]
#[ignore = "needs Ignition and root"]
fn it_fetches_over_tls_with_a_token_and_writes_a_tree_that_verifies() {
    let bytes = Vec::from_iter(0..=255);
    let config = with(
        files([file("/etc/binary", &bytes)]),
        units(json!([{"name": "a.service", "contents": SERVICE}])),
    );
    let mut server = Server::bootstrap(json!({"config": config}));
    let authority = server.use_tls();
    server.files.write("/secret", "hush\n");
    server.start(&["--auth-token-file=secret", "--insecure-port=0"]);

    let host = Scratch::coreos();
    let headers = json!([{"name": "Authorization", "value": "Bearer hush"}]);
    run_ignition(&host, &pointer(&server, &authority, "master", headers));
    assert_eq!(std::fs::read(host.path("/etc/binary")).unwrap(), bytes);
    assert_eq!(host.read(SERVED_KUBECONFIG), BOOTSTRAP_KUBECONFIG);
    assert_eq!(
        [SERVED_KUBECONFIG, SERVED_CONFIG, ENCAPSULATED_CONFIG].map(|path| host.mode(path)),
        [0o600; 3]
    );
    host.mcdctl(&["verify"]).ok().says("matches first");
    assert!(server.log().contains("served first as 3.3.0"), "{}", server.log());
}

#[test]
#[ignore = "needs Ignition and root"]
fn as_root_it_makes_the_accounts_and_files_that_we_make_and_we_take_them_over() {
    let source = butane(
        "passwd:
  groups: [{name: dev, password_hash: a}, {name: daemons, system: true, gid: 300, password_hash: b}]
  users:
  - {name: alice, groups: [wheel, dev], password_hash: $6$a, ssh_authorized_keys: [key], gecos: Alice}
  - {name: app, system: true, no_create_home: true, home_dir: /var/app, shell: /bin/sh}
  - {name: bob, uid: 2000, primary_group: dev}
  - {name: ops, shell: /bin/bash}
storage:
  files:
  - {path: /etc/hosts, append: [{inline: more}]}
  - {path: /var/home/alice/a, user: {name: alice}, contents: {inline: a}, append: [{inline: b}]}",
    );
    let [provisioned, applied] = [(); 2].map(|()| accounts::host());
    for host in [&provisioned, &applied] {
        // Ignition's lookups do not read `/usr/lib`.
        host.write("/etc/hosts", "own\n").remove("/usr/lib/passwd").remove("/usr/lib/group");
        // With no `/proc` in the root, `useradd` cannot copy a directory of the skeleton.
        host.remove("/etc/skel/.config").input("host.bu", &source);
    }
    run_ignition(&provisioned, &applied.mcdctl(&["render", "--ignition", "host.bu"]).ok().json());
    applied.mcdctl(&["apply", "host.bu"]).ok();
    let leftovers = [
        "passwd-",
        "shadow-",
        "group-",
        "gshadow-",
        "subuid-",
        "subgid-",
        ".pwd.lock",
        ".ignition-result.json",
    ];
    let leftovers = leftovers.map(|name| format!("/etc/{name}"));
    let leftovers = Vec::from_iter(leftovers.iter().map(String::as_str));
    provisioned.tree().without(&leftovers).assert_same(&applied.tree(), "by Ignition, and by us");

    // Here only the times of the files tell that Ignition wrote them.
    let edited = provisioned.copy();
    edited.input("host.bu", source.replace("inline: a}", "inline: edited}"));
    edited.mcdctl(&["apply", "host.bu"]).ok().says("1 change");
    provisioned.mcdctl(&["apply", "host.bu"]).ok().says("0 changes");
    for host in [&provisioned, &edited, &applied] {
        host.apply(&empty());
        assert!(host.read("/etc/hosts") == "own\n" && !host.exists("/var/home/alice/a"));
    }
    for (file, name) in [("passwd", "alice"), ("shadow", "alice"), ("group", "wheel")] {
        assert_eq!(accounts::line(&provisioned, file, name), accounts::line(&applied, file, name));
    }
}
