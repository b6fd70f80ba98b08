//! What the config server serves, in the hands of the real Ignition.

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
