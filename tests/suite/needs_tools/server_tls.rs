//! The config server's TLS, as OpenSSL sees it.

use std::net::TcpStream;
use std::process::Command;

use crate::lab::*;
use crate::support::*;

/// Asks for a config, and returns all that OpenSSL says.
fn connect(server: &Server, options: &str) -> Ran {
    let mut client = Command::new("openssl");
    client.args([
        "s_client",
        "-ign_eof",
        "-verify_return_error",
        "-connect",
        &server.secure.to_string(),
        "-CAfile",
    ]);
    client.arg(server.files.path("/pki/ca.crt")).args(options.split_whitespace());
    run_with_input(&mut client, "GET /config/master HTTP/1.0\r\n\r\n")
}

fn is_served(server: &Server, options: &str) -> bool {
    connect(server, options).stdout.contains("HTTP/1.1 200 OK")
}

#[test]
#[ignore = "needs openssl"]
fn the_flags_and_the_installers_profile_take_effect() {
    const AES_128: &str = "-tls1_2 -cipher ECDHE-ECDSA-AES128-GCM-SHA256";
    const CHACHA: &str = "-tls1_2 -cipher ECDHE-ECDSA-CHACHA20-POLY1305";
    let mut server = Server::bootstrap(json!({"config": noted("a")}));
    server.use_tls();
    let custom = json!({"type": "Custom", "custom": {"minTLSVersion": "VersionTLS12", "ciphers": ["ECDHE-ECDSA-AES128-GCM-SHA256"]}});
    for (flag, profile, expected) in [
        ("--v=0", None, [true, true, true]),
        ("--tls-min-version=VersionTLS13", None, [false, false, true]),
        ("--tls-min-version=VersionTLS10", None, [true, true, true]),
        (
            "--tls-cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,TLS_RSA_WITH_3DES_EDE_CBC_SHA",
            None,
            [true, false, true],
        ),
        ("--tls-cipher-suites=TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305", None, [false, true, true]),
        ("--tls-cipher-suites=TLS_AES_128_GCM_SHA256", None, [false, false, true]),
        ("--tls-cipher-suites=nonsense", None, [true, true, true]),
        ("--v=0", Some(json!({"type": "Modern"})), [false, false, true]),
        ("--tls-min-version=VersionTLS13", Some(custom), [true, false, true]),
    ] {
        if let Some(profile) = &profile {
            server.save(
                "/api-server/api-server.yaml",
                &json!({"spec": {"tlsSecurityProfile": profile}}),
            );
        }
        server.start(&[flag]);
        assert_eq!(
            [AES_128, CHACHA, "-tls1_3"].map(|client| is_served(&server, client)),
            expected,
            "{flag} {profile:?}"
        );
        assert!(!is_served(&server, "-tls1_2 -cipher ECDHE-ECDSA-AES128-SHA"));
    }
}

#[test]
#[ignore = "needs openssl"]
fn a_new_key_pair_is_used_once_it_is_whole() {
    let mut server = Server::bootstrap(json!({"config": noted("a")}));
    let authority = server.use_tls();
    server.start(&["--insecure-port=0"]);
    assert!(TcpStream::connect(server.plain).is_err());
    // Those that never finish a handshake hold up nobody.
    let _stalled = Vec::from_iter((0..200).map(|_| TcpStream::connect(server.secure).unwrap()));
    connect(&server, "").ok().says("subject=CN = first").says("200 OK");

    let next = authority.issue("next", "/CN=next", &format!("IP:{}", server.secure.ip()));
    server.files.write("/pki/tls.crt", next.certificate);
    connect(&server, "").ok().says("subject=CN = first");
    assert!(server.log().contains("is not the key of"));
    run(&mut server.command(&["--secure-port=22625", "--insecure-port=0"]))
        .exits(1)
        .says("is not the key of");
    server.files.write("/pki/tls.key", next.key);
    connect(&server, "").ok().says("subject=CN = next");
    server.files.remove("/pki/tls.key");
    connect(&server, "").ok().says("subject=CN = next");
}

#[test]
#[ignore = "needs openssl"]
fn with_a_token_file_only_a_bearer_gets_a_config_and_only_over_tls() {
    let mut server = Server::bootstrap(json!({"config": noted("a")}));
    let authority = server.use_tls();
    server.files.write("/secret", "\u{feff}hush\r\n");
    server.start(&["--auth-token-file=secret"]);
    let ask = |target: &str, token: &str| {
        let api =
            Api::new(format!("https://{}", server.secure), &authority.certificate(), token.into());
        api.send("GET", target, None).unwrap()
    };
    for wrong in ["", "hus", "hush2", "Bearer hush"] {
        for target in ["/config/master", "/config/unknown"] {
            let answer = ask(target, wrong);
            assert_eq!(answer.status(), 401, "{wrong}");
            assert_eq!(answer.headers()["WWW-Authenticate"], "Bearer");
        }
    }
    let plain = server.ask("GET", "/config/master", &["Authorization: Bearer hush"]);
    assert_eq!([plain.status, server.get("/readyz").status], [403, 200]);

    let statuses = || ["hush", "next"].map(|token| ask("/config/master", token).status().as_u16());
    assert_eq!(statuses(), [200, 401]);
    for (tokens, expected) in
        [("next\n\nhush\n", [200, 200]), ("next", [401, 200]), ("\n", [500, 500])]
    {
        server.files.write("/secret", tokens);
        assert_eq!(statuses(), expected);
    }
    let readiness = server.get("/readyz");
    assert_eq!((readiness.status, readiness.body.as_str()), (503, ""));
    assert!(!server.log().contains("hush"));
}
