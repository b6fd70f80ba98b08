//! What a plan costs.

use crate::support::*;

const REGISTRIES: &str = "/etc/containers/registries.conf";

/// The level, then each action.
fn cost(report: &Value) -> String {
    let disruption = &report["disruption"];
    let actions = disruption["actions"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|action| [&action["verb"], &action["unit"]]);
    let words: Vec<_> =
        [&disruption["level"]].into_iter().chain(actions).filter_map(Value::as_str).collect();
    words.join(" ")
}

#[track_caller]
fn planned(host: &Scratch, options: &[&str], config: &Value) -> String {
    cost(&host.on(&[&["plan", "--json"], options].concat(), config).ok().json())
}

#[test]
fn the_default_policy() {
    let host = Scratch::coreos();
    let crio = "reload reload crio.service";
    let cases: [(&[&str], &str); 15] = [
        (
            &[
                "/var/lib/kubelet/config.json",
                "/etc/kubernetes/kubelet-ca.crt",
                "/etc/nmstate/openshift/a/b",
                POLICY,
            ],
            "none",
        ),
        (&["/etc/containers/policy.json"], crio),
        (&["/etc/machine-config-daemon/no-reboot/containers-gpg.pub"], crio),
        (
            &[
                "/etc/containers/registries.d/a",
                "/etc/crio/policies/b",
                "/var/lib/kubelet/config.json",
            ],
            crio,
        ),
        (&[REGISTRIES], crio),
        (
            &["/etc/pki/ca-trust/source/anchors/iri-root-ca.crt"],
            "reload restart coreos-update-ca-trust.service",
        ),
        (
            &[
                "/etc/pki/ca-trust/source/anchors/openshift-config-user-ca-bundle.crt",
                "/etc/pki/ca-trust/source/anchors/iri-root-ca.crt",
            ],
            "reload restart coreos-update-ca-trust.service restart crio.service",
        ),
        (&["/etc/kubernetes/credential-providers/a"], "reload restart kubelet.service"),
        (
            &[
                "/etc/kubernetes/credential-providers/a",
                "/etc/systemd/system/kubelet.service.d/40-kubelet-crio-image-credential-provider.conf",
            ],
            "reload daemon-reload restart kubelet.service",
        ),
        (&["/etc/iri-registry/a"], "reload restart iri-registry.service"),
        (&["/usr/local/bin/load-registry-image.sh"], "reload restart iri-registry.service"),
        (&["/etc/containers/registries.dx"], "reboot"),
        (&["/etc/containers/registries.conf.d/a.conf"], "reboot"),
        (&["/etc/containers/policy.json", "/etc/other"], "reboot"),
        (&[], "none"),
    ];
    for (paths, expected) in cases {
        assert_eq!(
            planned(&host, &[], &files(paths.iter().map(|path| file(path, "")))),
            expected,
            "{paths:?}"
        );
    }
    let unit = |name: &str| units(json!([{"name": name, "enabled": true, "contents": SERVICE}]));
    assert_eq!(
        planned(&host, &[], &unit("iri-registry.service")),
        "reload daemon-reload restart iri-registry.service"
    );
    assert_eq!(planned(&host, &[], &unit("other.service")), "reboot");
}

#[test]
fn registries_drain_only_when_the_change_is_unsafe() {
    let host = Scratch::coreos();
    let searching =
        |list: &str| files([file(REGISTRIES, format!("unqualified-search-registries = [{list}]"))]);
    host.apply(&searching("'a'"));
    assert_eq!(planned(&host, &[], &searching("'a', 'b'")), "reload reload crio.service");
    assert_eq!(planned(&host, &[], &searching("'b'")), "drain reload crio.service");
    let as_a_cluster_has_it =
        json!({"files": [{"path": REGISTRIES, "actions": [{"type": "Special"}]}]});
    host.input("policy", as_a_cluster_has_it.to_string());
    assert_eq!(
        planned(&host, &["--policy=policy"], &searching("'b'")),
        "drain reload crio.service"
    );
    host.refuses(&searching("'a"), &[REGISTRIES, "not valid TOML at line 1"]);
    host.write(REGISTRIES, "broken by hand");
    assert_eq!(planned(&host, &[], &searching("'a'")), "drain reload crio.service");
}

#[test]
fn a_policy_overlays_the_defaults() {
    let host = Scratch::coreos();
    let policy = "
files:
- {path: /etc/app, actions: [{type: Reload, reload: {serviceName: app}}]}
- {path: /etc/app/quiet/, actions: [{type: None}]}
- {path: /etc/containers/policy.json, actions: [{type: Reboot}]}
units:
- {name: app.service, actions: [{type: Drain}, {type: DaemonReload}, {type: Restart, restart: {serviceName: app.service}}]}
sshkey: {actions: [{type: Restart, restart: {serviceName: sshd.service}}]}
";
    let indented: String = policy.lines().map(|line| format!("    {line}\n")).collect();
    for text in [
        policy.into(),
        format!("kind: MachineConfiguration\nspec:\n  nodeDisruptionPolicy:\n{indented}"),
    ] {
        host.input("policy.yaml", text);
        for (config, expected) in [
            (files([file("/etc/app/a", ""), file("/etc/app/b", "")]), "reload reload app.service"),
            (files([file("/etc/app/quiet/a", "")]), "none"),
            (files([file("/etc/containers/policy.json", "")]), "reboot"),
            (files([file("/etc/crio/policies/a", "")]), "reload reload crio.service"),
            (
                units(
                    json!([{"name": "app.service", "dropins": [{"name": "a.conf", "contents": "#"}]}]),
                ),
                "drain daemon-reload restart app.service",
            ),
            (users(json!([{"name": "core", "passwordHash": "x"}])), "reload restart sshd.service"),
        ] {
            assert_eq!(planned(&host, &["--policy", "policy.yaml"], &config), expected);
        }
    }
}

#[test]
fn the_incoming_policy_governs_and_costs_nothing() {
    let host = Scratch::coreos();
    let config = |unit: &str, contents: &str| {
        files([file(POLICY, restart_policy("/etc/a", unit)), file("/etc/a", contents)])
    };
    host.write(POLICY, restart_policy("/etc/a", "theirs"));
    assert_eq!(planned(&host, &[], &files([file("/etc/a", "1")])), "reload restart theirs.service");
    assert_eq!(cost(&host.apply(&config("one", "1"))), "reload restart one.service");
    assert_eq!(planned(&host, &[], &config("two", "1")), "none");
    assert_eq!(planned(&host, &[], &config("two", "2")), "reload restart two.service");
    host.input("flag.yaml", restart_policy("/etc/a", "flag"));
    assert_eq!(
        planned(&host, &["--policy", "flag.yaml"], &config("two", "2")),
        "reload restart flag.service"
    );
}

#[test]
fn a_bad_policy_is_refused() {
    let host = Scratch::coreos();
    for (actions, message) in [
        ("[{type: Reboot}, {type: Drain}]", "Reboot must be the only action"),
        ("[{type: Restart}]", "restart.serviceName must name a unit"),
        (
            "[{type: Restart, restart: {serviceName: 'a; reboot'}}]",
            "restart.serviceName must name a unit",
        ),
        ("[{type: Stop, start: {serviceName: a}}]", "stop.serviceName must name a unit"),
        ("[{type: Special}]", "unknown type \"Special\""),
        ("[]", "expected 1 to 10 actions"),
    ] {
        let config =
            files([file(POLICY, format!("files: [{{path: /etc/a, actions: {actions}}}]"))]);
        host.refuses(&config, &[POLICY, message]);
        host.on(&["validate"], &config).exits(1).says(message);
    }
}

#[test]
fn restart_stands_in_for_the_reboot_of_its_own_unit_and_files_only() {
    let host = Scratch::coreos();
    let at = |paths: &[&str]| files(paths.iter().map(|path| file(path, "")));
    assert_eq!(
        planned(&host, &["--restart", "a", "--restart", "b.socket"], &at(&["/etc/a", "/etc/b"])),
        "reload restart a.service restart b.socket"
    );
    const QUADLET: &str = "/etc/containers/systemd/app.container";
    let unit = |name: &str| units(json!([{"name": name, "enabled": true, "contents": SERVICE}]));
    let (restart, reload) =
        ("reload restart app.service", "reload daemon-reload restart app.service");
    for (config, expected) in [
        (at(&["/etc/other.conf"]), restart),
        (at(&["/srv/www/a", "/srv/www/b/c"]), restart),
        (at(&["/etc/app.conf", "/etc/sysconfig/app", "/usr/local/bin/app-start"]), restart),
        (at(&[QUADLET]), reload),
        (with(unit("app.service"), at(&["/etc/app/a"])), reload),
        (at(&["/etc/one.conf", "/etc/two.conf"]), "reboot"),
        (at(&["/etc/app.conf", "/etc/apparmor.conf"]), "reboot"),
        (at(&[QUADLET, "/etc/other.conf"]), "reboot"),
        (at(&["/etc/sysctl.d/a.conf"]), "reboot"),
        (at(&["/etc/sysctl.d/99-app.conf"]), "reboot"),
        (at(&["/etc/modprobe.d/app.conf"]), "reboot"),
        (at(&["/etc/containers/systemd/other.container"]), "reboot"),
        (unit("other.service"), "reboot"),
    ] {
        assert_eq!(planned(&host, &["--restart", "app"], &config), expected, "{config}");
    }
    for (unit, path) in
        [("chronyd", "/etc/chrony.conf"), ("systemd-sysctl", "/etc/sysctl.d/a.conf")]
    {
        assert_eq!(
            planned(&host, &["--restart", unit], &at(&[path])),
            format!("reload restart {unit}.service")
        );
    }
    host.on(&["plan", "--restart", "app"], &unit("other.service")).ok().says("--restart: not used");
    host.apply(&unit("app.service"));
    assert_eq!(planned(&host, &["--restart", "app"], &empty()), "reboot");
}

#[test]
fn next_boot_runs_no_action_and_needs_no_reboot_for_a_key() {
    let host = Scratch::coreos();
    assert_eq!(
        planned(&host, &["--next-boot"], &files([file("/etc/containers/policy.json", "")])),
        "reboot"
    );
    assert_eq!(planned(&host, &["--next-boot"], &keyed("a")), "none");
    host.on(&["plan", "--next-boot", "--restart", "a"], &empty()).exits(2).says("either");
}

#[test]
fn the_example_restarts_chronyd_and_does_not_reboot() {
    let report = Scratch::bare().mcdctl(&["apply", "--json", EXAMPLES]).ok().json();
    assert_eq!(
        (cost(&report).as_str(), &report["rebootDue"]),
        ("reload restart chronyd.service", &json!(false))
    );
    assert_eq!(report["disruption"]["because"], json!(["/etc/chrony.conf"]));
    assert_eq!(report["skipped"][0]["reason"], "the root is not the running host");
}

#[test]
fn a_reboot_is_due_until_the_boot_id_changes() {
    let host = Scratch::coreos();
    let is_due = || host.mcdctl(&["status", "--json"]).ok().json()["rebootDue"].clone();
    host.write("/proc/sys/kernel/random/boot_id", "one\n");
    host.on(&["apply", "--reboot"], &files([file("/etc/a", "")])).ok().omits("Rebooting");
    host.apply(&files([file("/etc/a", ""), file("/var/lib/kubelet/config.json", "")]));
    assert_eq!(is_due(), true);
    host.mcdctl(&["status"]).ok().says("due, because of /etc/a");
    host.write("/proc/sys/kernel/random/boot_id", "two\n");
    assert_eq!(is_due(), false);
}

#[test]
fn os_settings_are_shown_but_not_applied_to_another_root() {
    let host = Scratch::coreos();
    let spec = json!({
        "config": files([file("/var/lib/kubelet/config.json", "{}")]), "osImageURL": "image@sha256:1", "kernelArguments": [" a b=\"x y\""],
        "kernelType": "realtime", "extensions": ["usbguard"], "fips": true,
    });
    let config = machine_config("os", spec);
    let ran = host.on(&["apply"], &config);
    ran.ok()
        .says("osImageURL: (none) -> image@sha256:1")
        .says("-> a b=\"x y\"")
        .says("default -> realtime")
        .says("usbguard")
        .says("fips: false -> true");
    ran.says("are not applied: the root is not the running host").says("Needs: nothing");
    assert_eq!(host.read("/var/lib/kubelet/config.json"), "{}");
    host.on(&["apply"], &config).ok().says("are not applied");
}

#[test]
fn two_configs_are_compared_with_no_host() {
    let host = Scratch::bare();
    let owned = |path: &str, user: &str| with(file(path, "same"), json!({"user": {"name": user}}));
    let old = with(
        files([
            file("/etc/gone", "1"),
            file("/etc/kept", "1\n"),
            owned("/etc/owned", "a"),
            owned("/etc/same", "a"),
        ]),
        units(json!([{"name": "v.service", "enabled": true}])),
    );
    let new = with(
        files([file("/etc/kept", "2\n"), owned("/etc/owned", "b"), owned("/etc/same", "a")]),
        users(json!([{"name": "x", "sshAuthorizedKeys": ["k"]}])),
    );
    host.input("old.json", old.to_string()).remove("/");
    let ran = host.on(&["plan", "--from", "old.json", "--diff"], &new);
    ran.ok()
        .says("remove  /etc/gone")
        .says("/etc/owned: owner a:root -> b:root")
        .says("v.service: enabled true -> unset")
        .omits("/etc/same");
    ran.says("add     passwd.users[x].sshAuthorizedKeys").says("-1\n+2\n").says("Needs: reboot");

    assert_eq!(planned(&host, &["--from", "old.json"], &old), "none");
    assert_eq!(
        planned(
            &host,
            &["--from", "old.json"],
            &machine_config("a", json!({"config": old, "kernelArguments": ["a"]}))
        ),
        "reboot"
    );
    host.on(&["plan", "--from", "old.json"], &storage(json!({"disks": [{"device": "/dev/a"}]})))
        .exits(1)
        .says("unreconcilable");
}

#[test]
fn comparing_two_configs_warns_of_what_only_a_host_can_tell() {
    let host = Scratch::bare();
    host.input("old.json", empty().to_string());
    let unmasked = units(json!([{"name": "v.service", "mask": false}]));
    host.input("new.json", unmasked.to_string());
    let compare = |old| {
        offline(
            &["plan", "--from", &host.directory.path().join(old).to_string_lossy()],
            unmasked.to_string(),
        )
    };
    compare("old.json").ok().says("/etc/systemd/system/v.service: on a host with a mask");
    compare("new.json").ok().omits("mask");
}

#[test]
fn validate_refuses_a_registries_file_that_a_plan_would() {
    let config = files([file("/etc/containers/registries.conf", "[[")]);
    offline(&["validate"], config.to_string()).exits(1).says("not valid TOML");
}
