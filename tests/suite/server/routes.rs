//! Its command line, and the status of each kind of request.

use std::process::Command;

use crate::lab::*;
use crate::support::*;

#[test]
fn each_kind_of_request_has_its_status() {
    let server = Server::of(&noted("a"));
    for (method, target, status) in [
        ("GET", "/healthz", 200),
        ("GET", "/readyz", 200),
        ("POST", "/healthz", 405),
        ("DELETE", "/config/master", 405),
        ("PUT", "/elsewhere", 405),
        ("GET", "/", 404),
        ("GET", "/healthz/more", 404),
        ("GET", "/config", 301),
        ("GET", "/config/", 500),
        ("GET", "/config/worker", 500),
        ("GET", "/config/arbiter", 404),
    ] {
        let answer = server.ask(method, target, &[]);
        assert_eq!(
            (answer.status, answer.header("Content-Length")),
            (status, Some("0")),
            "{method} {target}"
        );
    }
    assert_eq!(server.config("worker", "4.0.0").status, 400);

    let whole = server.get("/config/master");
    assert_eq!(whole.header("Content-Type"), Some("application/json"));
    assert_eq!(whole.header("Content-Length"), Some(whole.body.len().to_string().as_str()));
    for target in
        ["/config/a/master/?query=/worker", "/config/%6Daster", "http://test/config/master"]
    {
        assert_eq!(server.get(target).body, whole.body, "{target}");
    }
    let head = server.ask("HEAD", "/config/master", &[]);
    assert_eq!((head.head, head.body), (whole.head, "".into()));
    let first_line_only = server.ask("GET", "/config/master", &["Accept: */*", &accept("3.2.0")]);
    assert_eq!(first_line_only.json()["ignition"]["version"], "2.2.0");
    assert_eq!(server.metric("mcs_requests_total{code=\"405\"}"), 3);
    assert_eq!(server.metric("mcs_configs_served_total{pool=\"master\",version=\"2.2.0\"}"), 5);
}

#[test]
fn what_is_absent_or_broken_shows_in_the_status_and_in_readiness() {
    let mut server = Server::bootstrap(json!({"config": noted("a")}));
    server.files.write("/registry.crt", "");
    server.start(&["--bootstrap-certs=registry.test=registry.crt"]);
    let invalid =
        machine_config("first", json!({"config": files([file("relative", "hush")])})).to_string();
    for (path, text, status, reason) in [
        ("/machine-pools/master.yaml", None, 404, "there is no ./machine-pools/master.yaml"),
        (
            "/machine-pools/master.yaml",
            Some("status: {configuration: {name: ../kubeconfig}}"),
            404,
            "names no config",
        ),
        ("/machine-pools/master.yaml", Some("status: ["), 500, "master.yaml"),
        ("/machine-configs/first.yaml", None, 404, "first.yaml"),
        ("/machine-configs/first.yaml", Some(&invalid), 500, "the path must be absolute"),
        ("/controller-config/machine-config-controller.yaml", None, 500, "no such file"),
        ("/kubeconfig", Some("clusters: []"), 500, "it lists no cluster"),
        ("/registry.crt", None, 500, "registry.crt"),
    ] {
        let good = server.files.read(path);
        match text {
            Some(text) => server.files.write(path, text),
            None => server.files.remove(path),
        };
        let (answer, readiness) = (server.config("master", "3.2.0"), server.get("/readyz"));
        assert_eq!(
            (answer.status, answer.body.as_str(), readiness.status),
            (status, "", 503),
            "{reason}"
        );
        assert!(
            readiness.body.contains(reason) && server.log().contains(reason),
            "{}",
            readiness.body
        );
        assert_eq!((server.get("/healthz").status, server.metric("mcs_ready")), (200, 0));
        server.files.write(path, good);
        assert_eq!(
            [server.config("master", "3.2.0").status, server.get("/readyz").status],
            [200; 2]
        );
    }
}

#[test]
fn a_pool_name_can_neither_leave_the_directory_nor_forge_a_log_line() {
    let server = Server::of(&noted("a"));
    server.files.write("/outside.yaml", server.files.read("/machine-pools/master.yaml"));
    for name in
        ["..%2Foutside", "../outside", "..", "%00", "a%0Aerror:%20forged", "%1B%5B2J", "%FF"]
    {
        assert_eq!(server.get(&format!("/config/{name}")).status, 500, "{name}");
    }
    server.ask("GET", "/config/master", &["User-Agent: a\tb\u{9b}\" forged"]);
    let log = server.log();
    assert!(
        log.contains(r#""a\nerror: forged""#)
            && !log.contains("\nerror")
            && !log.contains(['\x1b', '\0', '\u{9b}']),
        "{log}"
    );
    assert!(!server.get("/metrics").body.contains("forged"));
}

#[test]
fn it_serves_no_config_until_it_is_told_whom_to_serve() {
    let mut server = Server::bootstrap(json!({"config": noted("a")}));
    server.start(&["--allow-anonymous=false"]);
    let answer = server.config("master", "3.5.0");
    for text in [&answer.body, &server.log()] {
        assert!(
            text.contains("--auth-token-file FILE") && text.contains("--allow-anonymous"),
            "{text}"
        );
    }
    let others = ["/healthz", "/readyz", "/metrics"].map(|target| server.get(target).status);
    assert_eq!((answer.status, others), (403, [200, 503, 200]));
}

#[test]
fn every_config_that_is_served_is_logged() {
    let server = Server::of(&empty());
    let request = "GET /config/master HTTP/1.1\r\nHost: test\r\n\r\n".repeat(20)
        + "GET /healthz HTTP/1.0\r\n\r\n";
    let served: usize = (0..15).map(|_| server.exchange(&request).matches("ETag").count()).sum();
    assert_eq!((served, server.log().matches("served first").count()), (300, 300));
}

#[test]
fn it_takes_the_go_servers_flags_and_explains_what_it_cannot_start_with() {
    let mut server = Server::bootstrap(json!({"config": noted("a")}));
    server.start(&["--payload-version=4.16.0", "--v=2", "--logtostderr", "--tls-cipher-suites="]);
    run(&mut server.command(&[])).exits(1).says("listening at").says("in use");
    server.process = None;
    server.files.write("/secret", "hush");
    run(&mut server.command(&["--auth-token-file=secret", "--allow-anonymous"]))
        .exits(2)
        .says("not both");
    for (option, code, message) in [
        ("--insecure-port=0", 2, "both ports are turned off"),
        ("--insecure-port=65536", 2, "65536"),
        ("--tls-min-version=1.3", 2, "expected VersionTLS12 or VersionTLS13"),
        ("--bind-address=here", 2, "expected an IP address"),
        ("--bootstrap-certs=a=b=c", 2, "expected HOST=FILE"),
        ("--bootstrap-certs=../a=b", 2, "expected HOST=FILE"),
        ("--bootstrap-kubeconfig=none", 1, "none: No such file"),
        ("--auth-token-file=", 1, "--auth-token-file"),
        ("--auth-token-file=kubeconfig", 1, "one token to a line"),
        ("--auth-token-file=secret", 2, "needs the secure port"),
    ] {
        run(&mut server.command(&[option])).exits(code).says(message);
    }
    run(&mut server.command(&["--secure-port=22623", "--cert=none.crt"])).exits(1).says("none.crt");
    let bare = |arguments: &[&str]| run(Command::new(SERVER).env_clear().args(arguments));
    bare(&["version"]).ok().says("MachineConfigServer v");
    bare(&["start"]).exits(2).says("--apiserver-url");
    let address = format!("--bind-address={}", server.plain.ip());
    bare(&["start", "--apiserver-url=https://api.test", &address])
        .exits(1)
        .says("pass --kubeconfig");
}
