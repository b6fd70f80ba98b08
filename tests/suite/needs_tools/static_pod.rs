//! The static pod installer, killed or failed at each system call that changes the disk.

use crate::support::crash::points;
use crate::support::static_pod::*;
use crate::support::*;

#[test]
#[ignore = "needs strace"]
fn killed_anywhere_each_part_is_whole_and_a_rerun_completes() {
    let upgrade = Upgrade::new();
    let mut sides = [0, 0];
    for point in points(&upgrade.command(&upgrade.start.copy())) {
        let host = upgrade.start.copy();
        point.kill(&upgrade.command(&host));
        sides[usize::from(upgrade.assert_whole(&host, &point))] += 1;
        run(&mut upgrade.command(&host)).ok();
        upgrade.assert_done(&host, &point);
    }
    assert!(sides[0] > 0 && sides[1] > 0, "{sides:?}");
}

#[test]
#[ignore = "needs strace"]
fn out_of_space_anywhere_it_says_so_and_a_rerun_completes() {
    let upgrade = Upgrade::new();
    let points = points(&upgrade.command(&upgrade.start.copy()));
    let first_switch = points.iter().position(|point| point.call.starts_with("rename")).unwrap();
    for (i, point) in points.iter().enumerate() {
        let host = upgrade.start.copy();
        let ran = point.inject(&upgrade.command(&host), "error=ENOSPC", false);
        let is_new = upgrade.assert_whole(&host, point);
        if ran.code == Some(0) {
            assert!(is_new, "{point:?}");
        } else {
            ran.exits(1).says("No space left on device");
            let key = host.read(&format!("{CERTS}/secrets/serving/tls.key"));
            assert!(i > first_switch || key == "old", "{point:?}");
        }
        run(&mut upgrade.command(&host)).ok();
        upgrade.assert_done(&host, point);
    }
}
