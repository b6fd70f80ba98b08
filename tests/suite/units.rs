//! Unit files, drop-ins, masks and enablement over successive configs.

use crate::support::*;

const UNIT: &str = "/etc/systemd/system/a.service";
const DROPIN: &str = "/etc/systemd/system/a.service.d/x.conf";

fn unit(fields: Value) -> Value {
    units(json!([with(json!({"name": "a.service"}), fields)]))
}

fn link(host: &Scratch, name: &str) -> Option<String> {
    host.target(&format!("{WANTS}/{name}"))
}

#[test]
fn a_mask_wins_over_contents_and_goes_when_it_is_not_asked_for() {
    for unmasked in [json!({"mask": false}), json!({})] {
        let host = Scratch::coreos();
        host.write("/usr/lib/systemd/system/a.service", SERVICE);
        host.apply(&unit(json!({"mask": true, "contents": SERVICE})));
        assert_eq!(host.target(UNIT).as_deref(), Some("/dev/null"));
        host.apply(&unit(unmasked));
        assert!(!host.exists(UNIT));
    }
}

#[test]
fn unmasking_lifts_the_administrators_mask_but_spares_their_unit() {
    let host = Scratch::coreos();
    host.link(UNIT, "/dev/null").write("/etc/systemd/system/b.service", SERVICE);
    let original = host.tree();
    host.apply(&units(
        json!([{"name": "a.service", "mask": false}, {"name": "b.service", "mask": false}]),
    ));
    assert_eq!(Vec::from_iter(host.tree().differing_paths(&original)), [UNIT]);
    host.apply(&empty());
    host.tree().assert_same(&original, "after letting go");
}

#[test]
fn an_emptied_dropin_stops_applying() {
    let host = Scratch::coreos();
    host.apply(&unit(json!({"dropins": [{"name": "x.conf", "contents": "[Unit]\n"}]})));
    assert_eq!(host.read(DROPIN), "[Unit]\n");
    host.apply(&unit(json!({"dropins": [{"name": "x.conf", "contents": ""}]})));
    assert_eq!(host.read(DROPIN), "");
    host.apply(&unit(json!({"dropins": [{"name": "x.conf", "contents": "[Unit]\n"}]})));
    host.apply(&unit(json!({"dropins": [{"name": "x.conf"}]})));
    assert!(!host.exists(DROPIN));
    host.write(DROPIN, "").mcdctl(&["verify"]).ok();
    host.write(DROPIN, "[Unit]\n").mcdctl(&["verify"]).exits(3).says(DROPIN);
}

#[test]
fn a_file_at_the_path_of_an_empty_dropin_is_the_configs_own() {
    let host = Scratch::coreos();
    host.apply(&with(files([file(DROPIN, "#")]), unit(json!({"dropins": [{"name": "x.conf"}]}))));
    assert_eq!(host.read(DROPIN), "#");
    assert_eq!(host.apply(&empty())["displaced"], json!([]));
}

#[test]
fn the_administrators_unit_outlives_our_dropins() {
    let host = Scratch::coreos();
    host.write(UNIT, SERVICE).link(&format!("{WANTS}/a.service"), UNIT);
    let original = host.tree();
    host.apply(&unit(json!({"dropins": [{"name": "x.conf", "contents": "[Unit]\n"}]})));
    host.apply(&empty());
    host.tree().assert_same(&original, "after letting go");
}

#[test]
fn a_departing_unit_leaves_no_dangling_link() {
    let host = Scratch::coreos();
    host.apply(&units(json!([{"name": "a.timer", "enabled": true, "contents": "[Install]\nWantedBy=timers.target\n"}])));
    assert_eq!(
        host.target("/etc/systemd/system/timers.target.wants/a.timer").as_deref(),
        Some("/etc/systemd/system/a.timer")
    );
    host.link(&format!("{WANTS}/a.timer"), "/etc/systemd/system/a.timer");
    host.mcdctl(&["verify"]).ok();
    host.apply(&empty());
    assert_eq!(host.tree().0.into_keys().find(|path| path.contains("timer")), None);
}

#[test]
fn a_missing_unit_warns_when_enabled_and_is_fine_when_disabled() {
    let host = Scratch::coreos();
    host.write("/usr/lib/systemd/system/vendor.service", SERVICE);
    let config = units(
        json!([{"name": "missing.service", "enabled": true}, {"name": "vendor.service", "enabled": true}, {"name": "absent.service", "enabled": false}]),
    );
    host.on(&["apply"], &config)
        .ok()
        .says("missing.service: not enabled, as the host has no such unit")
        .omits("absent.service");
    assert_eq!(
        link(&host, "vendor.service").as_deref(),
        Some("/usr/lib/systemd/system/vendor.service")
    );
    host.mcdctl(&["verify"]).ok();
}

#[test]
fn without_enabled_a_known_unit_has_its_earlier_links_and_a_new_one_its_preset() {
    let host = Scratch::coreos();
    let names = ["was-on.service", "preset-was-off.service", "preset-new.service", "new.service"];
    host.write("/usr/lib/systemd/system/was-on.service", SERVICE)
        .write("/usr/lib/systemd/system/preset-was-off.service", SERVICE);
    host.link(&format!("{WANTS}/was-on.service"), "/usr/lib/systemd/system/was-on.service");
    let original = host.tree();
    let undecided = [true, false, true, false];
    for (enabled, expected) in [
        (None, undecided),
        (Some(true), [true; 4]),
        (None, undecided),
        (Some(false), [false; 4]),
        (None, undecided),
    ] {
        host.apply(&units(json!(
            names.map(|name| json!({"name": name, "enabled": enabled, "contents": SERVICE}))
        )));
        assert_eq!(names.map(|name| link(&host, name).is_some()), expected, "{enabled:?}");
    }
    host.apply(&empty());
    host.tree().assert_same(&original, "after letting go");
}

#[test]
fn a_link_that_was_there_before_its_unit_outlives_it() {
    let host = Scratch::coreos();
    host.link(&format!("{WANTS}/a.service"), UNIT);
    let original = host.tree();
    for contents in [SERVICE, "[Unit]\n"] {
        host.apply(&unit(json!({"contents": contents})));
    }
    host.apply(&empty());
    host.tree().assert_same(&original, "after letting go");
}

#[test]
fn rewriting_an_enabled_unit_leaves_its_link_alone() {
    let host = Scratch::coreos();
    host.apply(&unit(json!({"enabled": true, "contents": SERVICE})));
    assert_eq!(
        changed_paths(
            &host.apply(&unit(json!({"enabled": true, "contents": format!("# new\n{SERVICE}")})))
        ),
        [UNIT]
    );
}

#[test]
fn links_follow_the_install_section() {
    let host = Scratch::coreos();
    host.apply(&unit(json!({"enabled": true, "contents": SERVICE})));
    host.apply(&unit(json!({"enabled": true, "contents": "[Install]\nRequiredBy=b.target\n"})));
    assert_eq!(
        (link(&host, "a.service"), host.exists("/etc/systemd/system/b.target.requires/a.service")),
        (None, true)
    );
}

#[test]
fn what_the_config_says_of_a_unit_outranks_also() {
    for enabled in [true, false] {
        let host = Scratch::coreos();
        host.apply(&units(json!([
            {"name": "a.service", "enabled": !enabled, "contents": format!("{SERVICE}Also=b.service\n")},
            {"name": "b.service", "enabled": enabled, "contents": SERVICE},
        ])));
        assert_eq!(link(&host, "b.service").is_some(), enabled);
    }
}

#[test]
fn upheld_by_counts_only_where_systemd_knows_it() {
    for (version, expected) in [("252", false), ("257.3-1.el10", true)] {
        let host = Scratch::coreos();
        host.write(&format!("/usr/lib64/systemd/libsystemd-shared-{version}.so"), "");
        host.apply(&unit(json!({"enabled": true, "contents": "[Install]\nUpheldBy=b.target\n"})));
        assert_eq!(host.exists("/etc/systemd/system/b.target.upholds/a.service"), expected);
    }
}

#[test]
fn what_systemctl_would_fail_at_is_refused() {
    let host = Scratch::coreos();
    host.write("/etc/systemd/system/taken.service", SERVICE);
    host.refuses(
        &unit(json!({"enabled": true, "contents": "[Install]\nAlias=taken.service\n"})),
        &["taken.service exists"],
    );
}

#[test]
fn enabling_a_bare_template_warns() {
    let config = units(json!([{"name": "t@.service", "enabled": true, "contents": SERVICE}]));
    Scratch::coreos().on(&["plan"], &config).ok().says("enable an instance").omits(WANTS);
}

#[test]
fn a_mask_on_a_unit_that_we_enabled_is_drift() {
    const MASK: &str = "/etc/systemd/system/v.service";
    let host = Scratch::coreos();
    host.write("/usr/lib/systemd/system/v.service", SERVICE);
    host.apply(&units(json!([{"name": "v.service", "enabled": true}])));
    let enabled = host.tree();
    let report = host.link(MASK, "/dev/null").mcdctl(&["verify", "--json"]).exits(3).json();
    assert_eq!(changed_paths(&report), [MASK]);
    host.mcdctl(&["repair"]).ok();
    host.tree().assert_same(&enabled, "after the repair");
}
