//! The command line of `installer`.

use std::process::Command;

use crate::support::static_pod::*;
use crate::support::*;

#[test]
fn each_required_input_is_named() {
    let (host, source) = (Scratch::bare(), Source::new());
    let whole = source.command(&host, 1);
    for flag in ["revision", "namespace", "pod", "configmaps", "resource-dir", "pod-manifest-dir"] {
        let prefix = format!("--{flag}=");
        let others = whole.get_args().filter(|word| !word.to_str().unwrap().starts_with(&prefix));
        let mut command = Command::new(INSTALLER);
        command.current_dir(host.directory.path()).env("NODE_NAME", NODE).args(others);
        run(&mut command).exits(2).says(&format!("--{flag} is required"));
    }
    run(source.command(&host, 1).env("NODE_NAME", "")).exits(2).says("$NODE_NAME is required");
    assert!(host.everything().0.is_empty());
}

#[test]
fn wrong_values_are_refused_before_any_work() {
    let (host, source) = (Scratch::bare(), Source::new());
    for (option, message) in [
        ("--revision=one", "one"),
        ("--revision=2147483648", "too large"),
        ("--revision=-1", "--revision cannot be negative"),
        ("--timeout-duration=0", "cannot be 0"),
        ("--timeout-duration=120", "expected a duration"),
        ("--settle-duration=1d", "expected a duration"),
        ("--secrets=../other", "no object can have the name"),
        ("--cert-secrets=..", "no object can have the name"),
        ("--pod=a/b", "no object can have the name"),
        ("--optional-optional-secrets=a", "invalid option"),
    ] {
        source.install(&host, 1, &[option]).exits(2).says(message);
    }
    assert!(host.everything().0.is_empty() && source.0.posted().is_empty());
}

#[test]
fn lists_and_durations_are_read_as_go_reads_them() {
    let (host, source) = (Scratch::bare(), Source::new());
    for name in ["a", "b", "c"] {
        source.publish(secret(&format!("{name}-1"), json!({"key": name})));
    }
    let options = [
        ["--secrets", r#"a,"b""#],
        ["--secrets=c,a", "--optional-secrets="],
        ["--timeout-duration=1m30.5s", "--logtostderr"],
        ["--cert-dir=", "--cert-configmaps=absent"],
    ];
    source.install(&host, 1, &options.concat()).ok();
    for name in ["a", "b", "c"] {
        assert_eq!(host.read(&format!("{RESOURCES}/web-pod-1/secrets/{name}/key")), name);
    }
    assert!(!host.exists(CERTS));
}
