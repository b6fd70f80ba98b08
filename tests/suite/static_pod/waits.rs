//! Retries, locks, deadlines and signals.

use std::collections::HashSet;
use std::fs::File;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier, Mutex};

use rustix::process::Signal;

use crate::support::static_pod::*;
use crate::support::*;

fn start(source: &Source, host: &Scratch, revision: u32, options: &[&str], says: &str) -> Process {
    Process::start_until(source.command(host, revision).args(options), host, says)
}

fn locked(host: &Scratch) -> File {
    let file = File::create(host.directory.path().join("lock")).unwrap();
    file.lock().unwrap();
    file
}

const LOCKING: &str = "--pod-manifests-lock-file=lock";

#[test]
fn every_object_is_asked_for_at_once() {
    let (host, source) = (Scratch::bare(), Source::new());
    let (all_four, asked) = (Barrier::new(4), Mutex::new(HashSet::new()));
    source.0.script(move |path| {
        let is_object = path.contains("/secrets/") || path.contains("/configmaps/");
        if is_object && asked.lock().unwrap().insert(path.to_owned()) {
            all_four.wait();
        }
        None
    });
    source.install(&host, 1, &[]).ok().omits("trying again");
}

#[test]
fn what_can_pass_is_retried_well_past_four_times() {
    let (host, source) = (Scratch::bare(), Source::new());
    let codes = Mutex::new([500, 429, 503, 502, 429, 504].into_iter());
    source.0.script(move |path| path.ends_with("/keys-1").then(|| codes.lock().unwrap().next())?);
    source.install(&host, 1, &[]).ok();
    assert_eq!(live_revision(&host), Some(1));
}

#[test]
fn an_optional_object_that_never_comes_is_not_taken_as_absent() {
    let (host, source) = (Scratch::bare(), Source::new());
    source.0.script(|path| path.ends_with("/extra-1").then_some(500));
    source.install(&host, 1, &["--optional-secrets=extra", "--timeout-duration=1s"]).exits(1);
    assert!(host.everything().0.is_empty());
    assert_eq!(source.0.posted()[0]["reason"], "StaticPodInstallerFailed");
}

#[test]
fn a_denial_counts_only_from_a_server_that_is_ready() {
    let (host, source) = (Scratch::bare(), Source::new());
    source.0.put("/readyz", json!("ok"));
    let asked = Arc::new(AtomicUsize::new(0));
    let count = asked.clone();
    source.0.script(move |path| match path {
        "/readyz" => (count.load(Ordering::Relaxed) < 3).then_some(500),
        _ if path.ends_with("/keys-1") => Some(403).inspect(|_| {
            count.fetch_add(1, Ordering::Relaxed);
        }),
        _ => None,
    });
    source.install(&host, 1, &[]).exits(1).says("secret/keys-1");
    assert_eq!(asked.load(Ordering::Relaxed), 4);
}

#[test]
fn a_failure_to_read_the_node_or_send_the_event_only_warns() {
    let (host, source) = (Scratch::bare(), Source::new());
    source.0.script(|path| (path.contains("/nodes/") || path.ends_with("/events")).then_some(400));
    source.install(&host, 1, &[]).ok().says("1.23 or later").says("sending the event");
    assert_eq!(live_revision(&host), Some(1));
}

#[test]
fn nothing_is_written_until_the_lock_is_free() {
    let (host, source) = (Scratch::bare(), Source::new());
    let lock = locked(&host);
    source.install(&host, 1, &[LOCKING, "--timeout-duration=1s"]).exits(1).says("ran out of time");
    let mut installer = start(&source, &host, 1, &[LOCKING], "to unlock lock");
    assert!(host.everything().0.is_empty());
    lock.unlock().unwrap();
    assert!(installer.wait().success());
    assert_eq!(live_revision(&host), Some(1));
}

#[test]
fn an_older_installer_that_stalled_does_not_overwrite_a_newer_one() {
    let (host, source) = (Scratch::bare(), Source::new());
    let lock = locked(&host);
    let mut older = start(&source, &host, 1, &[LOCKING], "to unlock lock");
    source.publish(certificate("new"));
    source.install(&host, 2, &[]).ok();
    let newer = host.stamps();
    lock.unlock().unwrap();
    assert_eq!(older.wait().code(), Some(1));
    assert!(older.output().contains("is at the newer revision 2"), "{}", older.output());
    assert_eq!(host.stamps(), newer);
}

#[test]
fn a_manifest_that_names_no_revision_is_known_by_its_copy() {
    let (host, source) = (Scratch::bare(), Source::new());
    let unlabelled = POD.replace("revision:", "other:");
    source.publish(configmap("web-pod-2", json!({"pod.yaml": unlabelled})));
    source.install(&host, 2, &[]).ok();
    source.install(&host, 1, &[]).exits(1).says("is at the newer revision 2");
}

#[test]
fn a_signal_ends_each_wait_and_is_reported() {
    let stop = |mut installer: Process, source: &Source, signal, doing: &str| {
        installer.signal(signal);
        assert_eq!(installer.wait().code(), Some(1));
        let message = source.0.posted().pop().unwrap()["message"].to_string();
        assert!(message.contains(&format!("stopped by a signal while {doing}")), "{message}");
    };
    let (host, source, patient) = (Scratch::bare(), Source::new(), "--timeout-duration=2h");
    let pausing = start(&source, &host, 1, &[patient, "--settle-duration=1h"], "pausing");
    stop(pausing, &source, Signal::TERM, "pausing");

    let _lock = locked(&host);
    let locking = start(&source, &host, 1, &[patient, LOCKING], "to unlock");
    stop(locking, &source, Signal::INT, "waiting for");

    source.0.script(|path| path.ends_with("/keys-1").then_some(503));
    let retrying = start(&source, &host, 1, &[patient], "trying again");
    stop(retrying, &source, Signal::TERM, "fetching");
    assert!(host.everything().0.is_empty());
}

#[test]
fn a_certificate_that_is_rotated_during_the_wait_for_a_lock_is_not_put_back() {
    let (host, source) = (Scratch::bare(), Source::new());
    let directory = File::open(host.write(&format!("{RESOURCES}/other"), "").path(RESOURCES));
    directory.as_ref().unwrap().lock().unwrap();
    let mut installer = start(&source, &host, 1, &[], "to unlock");
    source.publish(certificate("new"));
    directory.unwrap().unlock().unwrap();
    assert!(installer.wait().success());
    assert_eq!(host.read(&format!("{CERTS}/secrets/serving/tls.key")), "new");
}

#[test]
fn the_label_outranks_text_that_looks_like_a_revision() {
    let (host, source) = (Scratch::bare(), Source::new());
    let pod = POD.replace("none", "example.com/web-pod-2024:1");
    source.publish(configmap("web-pod-1", json!({"pod.yaml": pod})));
    source.install(&host, 1, &[]).ok();
    source.install(&host, 2, &[]).ok();
}

#[test]
fn under_nohup_it_outlasts_a_hangup() {
    let (host, source) = (Scratch::bare(), Source::new());
    let (lock, install) = (locked(&host), source.command(&host, 1));
    let mut nohup = Command::new("nohup");
    nohup.arg(INSTALLER).args(install.get_args()).arg(LOCKING).env("NODE_NAME", NODE);
    let mut installer =
        Process::start_until(nohup.current_dir(host.directory.path()), &host, "to unlock");
    installer.signal(Signal::HUP);
    lock.unlock().unwrap();
    assert!(installer.wait().success(), "{}", installer.output());
}

#[test]
fn after_other_installers_it_pauses_for_30_seconds() {
    let (host, source) = (Scratch::bare(), Source::new());
    let ended = json!({"metadata": {"name": "installer-1-n"}, "status": {"phase": "Succeeded"}});
    source.0.put("/api/v1/namespaces/web/pods", json!({"metadata": {}, "items": [ended]}));
    let _pausing = start(&source, &host, 2, &[], "pausing for 30s");
    assert!(host.everything().0.is_empty());
}
