//! The programs of release 0.1.0 and ours take turns on one host, as across an update of its OS.

use std::path::Path;

use super::health::{image_based, on_image};
use super::trial::host_with_reader;
use crate::lab::*;
use crate::support::*;

const OLD: &str = "/usr/local/bin/old-mcdctl";

fn install_release(host: &LabHost) {
    let directory = std::env::var("MC_RELEASE").unwrap();
    tool("cp", &[&Path::new(&directory).join("mcdctl"), &host.files.path(OLD)]);
}

fn old_apply(host: &LabHost, options: &[&str], config: &Value) -> Ran {
    host.run(&[&[OLD, "apply", host.input(config)], options].concat())
}

#[test]
#[ignore = "needs the lab and MC_RELEASE"]
fn its_trial_goes_on_and_ours_ends_although_it_cannot_see_it() {
    let mut host = host_with_reader();
    install_release(&host);
    old_apply(&host, &["--try=5s"], &noted("b")).ok();
    host.run(&["mcdctl", "status"]).ok().says("unless `mcdctl confirm`");
    host.run(&["mcdctl", "recover"]).ok();
    assert!(!host.files.exists(&format!("{STATE}/probation.json")));
    host.wait_for_verdict();
    assert_eq!(host.files.read(NOTE), "a");

    host.apply(&["--try=3s"], &noted("c")).ok();
    host.run(&[OLD, "status"]).ok().says("Drift:      none");
    host.wait_for_verdict();
    old_apply(&host, &[], &noted("c")).exits(1).says("mcdctl retry");

    host.apply(&["--try=3s"], &noted("d")).ok();
    old_apply(&host, &["--health-timeout=0"], &noted("e")).ok();
    host.wait_for_verdict();
    assert_eq!(host.files.read(NOTE), "e");
    host.run(&[OLD, "history"]).ok().says("superseded");
}

#[test]
#[ignore = "needs the lab and MC_RELEASE"]
fn an_image_that_it_has_staged_is_checked_and_rolled_back_by_us() {
    let mut host = image_based();
    install_release(&host);
    host.enable("machine-config-recover.service");
    host.add_health_check("image", &is_booted(OS_1));
    old_apply(&host, &["--health-timeout=0"], &on_image(OS_1, noted("a"))).ok();
    old_apply(&host, &["--health-timeout=8s"], &on_image(OS_2, noted("b"))).ok();
    host.run(&["mcdctl", "status"]).ok().says("due, because of osImageURL, /etc/");
    _ = host.run(&["systemctl", "reboot"]);
    host.await_reboot();
    host.wait_for_verdict();
    assert_eq!((host.files.read(NOTE), host.booted().image), ("a".into(), OS_1.into()));
    for program in [OLD, "mcdctl"] {
        host.run(&[program, "status"]).ok().says("Rejected:   os").says("Drift:      none");
    }
}
