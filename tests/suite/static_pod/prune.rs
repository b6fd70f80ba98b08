//! Removing old revisions.

use std::fs::{self, File};
use std::process::Command;
use std::time::{Duration, SystemTime};

use crate::support::static_pod::*;
use crate::support::*;

fn with_directories(names: &str) -> Scratch {
    let host = Scratch::bare();
    for name in names.split(' ') {
        host.write(&format!("{RESOURCES}/{name}/file"), "");
    }
    host
}

fn prune(host: &Scratch, options: &[&str]) -> Ran {
    let mut command = Command::new(INSTALLER);
    command.args(["prune", "-v=4", "--static-pod-name=web-pod", "--resource-dir"]);
    run(command.arg(host.path(RESOURCES)).args(options))
}

fn left(host: &Scratch) -> String {
    let entries = fs::read_dir(host.path(RESOURCES)).unwrap();
    let mut names =
        Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names.join(" ")
}

#[test]
fn it_removes_the_eligible_and_passes_over_what_it_cannot_parse() {
    let host = with_directories("db-pod-1 web-pod-1 web-pod-1.old web-pod-10 web-pod-2 web-pod-3");
    host.write(&format!("{RESOURCES}/web-pod-4/file"), "")
        .write(&format!("{RESOURCES}/web-pod-5"), "a file")
        .write(&format!("{RESOURCES}/web-pod-guard-web-pod-1/file"), "")
        .link(&format!("{RESOURCES}/web-pod-6"), "db-pod-1");
    let options =
        ["--max-eligible-revision=9", "--protected-revisions=2,7", "--protected-revisions=3"];
    let before = host.stamps();
    let listed = prune(&host, &[&options[..], &["--dry-run"]].concat()).ok().stdout.clone();
    assert_eq!((listed.lines().count(), host.stamps()), (2, before));

    prune(&host, &options).ok().says("web-pod-1.old, whose name holds no revision");
    assert_eq!(
        left(&host),
        "db-pod-1 web-pod-1.old web-pod-10 web-pod-2 web-pod-3 web-pod-5 web-pod-6 web-pod-guard-web-pod-1"
    );
}

#[test]
fn the_revision_that_a_live_manifest_uses_stays() {
    let by_path = format!("spec: {{volumes: [{{hostPath: {{path: {RESOURCES}/web-pod-2}}}}]}}");
    let monitor = format!("{MANIFESTS}/monitor-pod.yaml");
    for (path, manifest) in [
        (LIVE, "metadata: {labels: {revision: '2'}}"),
        (LIVE, &by_path),
        (LIVE, "known only by its copy"),
        (&monitor, &by_path),
    ] {
        let host = with_directories("web-pod-1 web-pod-2 web-pod-22");
        host.write(path, manifest);
        host.write(&format!("{RESOURCES}/web-pod-2/web-pod.yaml"), "known only by its copy");
        prune(&host, &["--max-eligible-revision=30"])
            .ok()
            .says("which a live manifest or a link uses");
        assert_eq!(left(&host), "web-pod-2", "{manifest}");
    }
}

#[test]
fn nothing_goes_if_the_live_manifest_cannot_be_read() {
    let host = with_directories("web-pod-1");
    host.write("/elsewhere/web-pod.yaml/file", "");
    let option = format!("--pod-manifest-dir={}", host.path("/elsewhere").display());
    prune(&host, &["--max-eligible-revision=1", &option]).exits(1).says("web-pod.yaml");
    assert_eq!(left(&host), "web-pod-1");
}

#[test]
fn only_abandoned_temporary_files_leave_the_cert_directory() {
    let host = Scratch::bare();
    let files =
        [("tls.key.tmp123", 31), ("tls.key.tmp456", 29), ("motd.tmpl", 31), ("tls.key", 31)];
    let path = |name| format!("{RESOURCES}/certs/secrets/serving/{name}");
    for (name, minutes) in files {
        let file = File::open(host.write(&path(name), "").path(&path(name))).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(60 * minutes)).unwrap();
    }
    prune(&host, &["--max-eligible-revision=1", "--cert-dir=absent"]).ok();
    prune(&host, &["--max-eligible-revision=1", "--cert-dir=certs"]).ok();
    assert_eq!(files.map(|(name, _)| host.exists(&path(name))), [false, true, true, true]);
}

#[test]
fn wrong_options_remove_nothing() {
    let host = with_directories("web-pod-1");
    for option in [
        "--max-eligible-revision=0",
        "--protected-revisions=1,x",
        "--static-pod-name=",
        "--cert-dir=../..",
    ] {
        prune(&host, &["--max-eligible-revision=1", option]).exits(2);
    }
    assert_eq!(left(&host), "web-pod-1");
}

#[test]
fn the_revision_that_a_startup_monitor_would_fall_back_to_stays() {
    let host = with_directories("web-pod-1 web-pod-2");
    host.link(&format!("{RESOURCES}/web-last-known-good"), &format!("{RESOURCES}/web-pod-2/file"));
    prune(&host, &["--max-eligible-revision=2"]).ok();
    assert_eq!(left(&host), "web-last-known-good web-pod-2");
}
