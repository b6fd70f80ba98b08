//! The token that the operator makes for the server, and the pointer configs that carry it.

use base64::prelude::*;

use crate::lab::*;
use crate::support::*;

const TOKEN: &str = "machine-config-server-auth-token";

fn secret_path(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/secrets/{name}")
}

fn read(lab: &Installation, namespace: &str, name: &str, key: &str) -> String {
    let secret = wait_until(name, || lab.cluster.api.find(&secret_path(namespace, name)));
    let encoded = secret["data"][key].as_str().unwrap_or_default();
    String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

fn rotate(lab: &Installation) {
    let words = ["annotate", "-n", MCO_NAMESPACE, "secret", TOKEN, "machine-config/rotate-token="];
    lab.cluster.kubectl(&words).ok();
}

#[test]
#[ignore = "needs a cluster and Ignition"]
fn ignition_is_served_with_the_pointer_config_before_and_after_a_rotation() {
    let mut lab = Installation::running(Platform::Plain);
    let address = loopback_address(22623).ip();
    let url = format!("--apiserver-url=https://{address}:6443");
    lab.apply_config("50-note", "worker", &noted("a"));
    lab.start_operator(&["--daemon=host", "--enable-server", &url]);
    let pointer = |lab: &Installation| -> Value {
        serde_json::from_str(&read(lab, MCO_NAMESPACE, "worker-user-data-managed", "userData"))
            .unwrap()
    };
    let accepted = |lab: &Installation| read(lab, MCO_NAMESPACE, TOKEN, "accepted-tokens");
    let first = pointer(&lab);
    for key in ["tls.crt", "tls.key"] {
        lab.files
            .write(&format!("/{key}"), read(&lab, MCO_NAMESPACE, "machine-config-server-tls", key));
    }
    lab.files
        .write("/tokens", accepted(&lab))
        .write("/token", "bootstrap")
        .write("/ca.crt", "authority");
    let mut command = lab.command(SERVER, "daemonsets");
    command.args([
        "--cert=tls.crt",
        "--key=tls.key",
        "--auth-token-file=tokens",
        "--bootstrap-token-dir=.",
    ]);
    let server = lab.launch(command.arg(format!("--bind-address={address}")));
    server.wait_for_output("listening at https");
    let provision = |pointer: &Value| {
        let host = Scratch::coreos();
        run_ignition(&host, pointer);
        assert!(host.exists(SERVED_KUBECONFIG));
    };
    provision(&first);

    // The server has yet to see the changed Secret.
    rotate(&lab);
    let second =
        wait_until("the pointer changes", || Some(pointer(&lab)).filter(|it| *it != first));
    provision(&second);
    lab.files.write("/tokens", accepted(&lab));
    provision(&first);
    provision(&second);

    lab.start_operator(&["--daemon=host", "--enable-server", &url, "--token-overlap=2s"]);
    let earlier = read(&lab, MCO_NAMESPACE, TOKEN, "token");
    rotate(&lab);
    wait_until("the earlier token expires", || (!accepted(&lab).contains(&earlier)).then_some(()));
    assert_eq!(accepted(&lab).lines().count(), 2);

    let leaked = accepted(&lab);
    lab.cluster.api.delete(&secret_path(MCO_NAMESPACE, TOKEN));
    assert!(accepted(&lab).lines().all(|token| !leaked.contains(token)));
}

#[test]
#[ignore = "needs a cluster and MC_CORPUS"]
fn needs_corpus_on_openshift_the_token_is_required_unless_told_otherwise() {
    let mut lab = Installation::running(Platform::OpenShift);
    let pointer = read(&lab, "openshift-machine-api", "master-user-data-managed", "userData");
    assert!(pointer.contains("https://api-int.test:22623/config/master"));
    assert!(pointer.contains(&format!("Bearer {}", read(&lab, MCO_NAMESPACE, TOKEN, "token"))));
    let arguments = |lab: &Installation| {
        let server = lab.cluster.api.get(&workload("daemonsets/machine-config-server"));
        server["spec"]["template"]["spec"]["containers"][0]["args"].to_string()
    };
    assert!(arguments(&lab).contains("--auth-token-file=/etc/mcs/auth/accepted-tokens"));
    lab.start_operator(&["--daemon=host", "--allow-anonymous"]);
    let open = wait_until("it is opened", || {
        Some(arguments(&lab)).filter(|it| it.contains("--allow-anonymous"))
    });
    assert!(!open.contains("--auth-token-file"));
}
