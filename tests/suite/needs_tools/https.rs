//! Inputs over TLS, from OpenSSL's server on loopback.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::sources::fetching;
use crate::support::*;

#[test]
#[ignore = "needs openssl"]
fn a_server_is_trusted_only_through_the_hosts_authorities_or_the_configs() {
    let host = Scratch::bare();
    host.input("a.json", files([file("/etc/a", "a")]).to_string());
    let openssl = |arguments: &str| {
        let mut command = Command::new("openssl");
        command.current_dir(host.directory.path()).args(arguments.split_whitespace());
        command
    };
    let issue = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256";
    run(&mut openssl(&format!("{issue} -subj /CN=ca -keyout ca.key -out ca.crt"))).ok();
    run(&mut openssl(&format!("{issue} -subj /CN=other -keyout other.key -out other.crt"))).ok();
    let leaf = "-CA ca.crt -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    run(&mut openssl(&format!("{issue} {leaf} -subj /CN=leaf -keyout leaf.key -out leaf.crt")))
        .ok();

    let mut serve = openssl("s_server -WWW -accept 127.0.0.1:0 -cert leaf.crt -key leaf.key");
    let mut server =
        serve.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let address =
        lines.find_map(|line| Some(line.ok()?.strip_prefix("ACCEPT ")?.to_owned())).unwrap();
    let [untrusted, trusted] = ["other.crt", "ca.crt"].map(|authority| {
        run(host
            .command(&["apply", &format!("https://{address}/a.json")])
            .env("SSL_CERT_FILE", authority)
            .env_remove("SSL_CERT_DIR"))
    });
    // With no hash, a file is fetched at each apply.
    let read = |name: &str| std::fs::read(host.directory.path().join(name)).unwrap();
    let fetched = [("other.crt", "other.crt"), ("ca.crt", "other.crt"), ("other.crt", "ca.crt")]
        .map(|(own, hosts)| {
            let mut config = fetching("/etc/b", json!({"source": format!("https://{address}/b")}));
            let authorities = json!([{"source": data_url(read(own))}]);
            config["ignition"]["security"] =
                json!({"tls": {"certificateAuthorities": authorities}});
            host.input("b", hosts).input("b.json", config.to_string());
            let ran = run(host
                .command(&["apply", "a.json", "b.json"])
                .env("SSL_CERT_FILE", hosts)
                .env_remove("SSL_CERT_DIR"));
            if ran.code == Some(0) { host.read("/etc/b") } else { ran.stderr }
        });
    server.kill().unwrap();
    server.wait().unwrap();
    untrusted.exits(1).says("UnknownIssuer");
    trusted.ok();
    assert_eq!(host.read("/etc/a"), "a");
    assert!(fetched[0].contains("UnknownIssuer"), "{fetched:?}");
    assert_eq!(fetched[1..], ["other.crt", "ca.crt"]);
    host.remove("/etc/b").mcdctl(&["repair"]).ok();
    host.mcdctl(&["rollback"]).ok();
    assert_eq!(host.read("/etc/b"), "other.crt");
}
