//! `hosts/HOSTNAME/` in a directory of inputs.

use crate::support::*;

fn named(name: &str) -> Scratch {
    let host = Scratch::coreos();
    host.write("/etc/hostname", name);
    host
}

fn put(
    host: &Scratch,
    name: &str,
    entries: impl IntoIterator<Item = (&'static str, &'static str)>,
) {
    host.input(name, files(entries.into_iter().map(|(path, text)| file(path, text))).to_string());
}

#[test]
fn a_hosts_own_folder_is_merged_last_and_other_folders_are_not_read() {
    for name in ["web1\n", "# A comment\r\n\r\n WEB1.example.com\r\n", "\u{feff}web1"] {
        let host = named(name);
        let late = machine_config("99-late", json!({"config": files([file("/etc/a", "late")])}));
        let own = machine_config("00-own", json!({"config": files([file("/etc/a", "own")])}));
        host.input("one/late.json", late.to_string())
            .input("one/hosts/web1/own.json", own.to_string());
        put(&host, "one/hosts/web1/more.json", [("/etc/b", "own")]);
        put(&host, "two/common.json", [("/etc/b", "common"), ("/etc/c", "common")]);
        host.input("one/hosts/web2/broken.json", "{").input("one/hosts/README.md", "Hosts");
        host.mcdctl(&["apply", "one", "two"])
            .ok()
            .says("from one/hosts/web1/own.json")
            .omits("warning");
        assert_eq!(
            ["/etc/a", "/etc/b", "/etc/c"].map(|it| host.read(it)),
            ["own", "own", "common"]
        );
    }
}

#[test]
fn the_kernels_name_counts_where_there_is_no_file() {
    let host = Scratch::coreos();
    let name = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    put(&host, &format!("in/hosts/{name}/a.json"), [("/etc/a", "own")]);
    host.once_from("in", &["--skip-reboot"]).ok();
    assert_eq!(host.read("/etc/a"), "own");
}

#[test]
fn a_host_with_no_folder_gets_the_common_configs_unless_that_may_be_a_slip() {
    let host = named("web3");
    put(&host, "in/a.json", [("/etc/a", "common")]);
    put(&host, "in/hosts/web1.example.com/a.json", [("/etc/a", "own")]);
    host.mcdctl(&["apply", "in"]).ok().says("has no folder for web3");
    assert_eq!(host.read("/etc/a"), "common");
    for (name, message) in
        [("web1", "may be meant for this host"), ("localhost", "has no name yet")]
    {
        host.write("/etc/hostname", name).mcdctl(&["apply", "in"]).exits(1).says(message);
    }
    put(&host, "in/hosts/web3.json", [("/etc/a", "own")]);
    host.write("/etc/hostname", "web3");
    host.mcdctl(&["apply", "in"]).exits(1).says("move it into in/hosts/web3/");
}

#[test]
fn a_rename_that_would_cost_a_host_its_folder_is_refused() {
    let host = named("old");
    put(&host, "in/hosts/old/a.json", [("/etc/hostname", "new\n")]);
    for command in ["validate", "apply"] {
        host.mcdctl(&[command, "in"]).exits(1).says("add hosts/new");
    }
    std::os::unix::fs::symlink("old", host.directory.path().join("in/hosts/new")).unwrap();
    host.mcdctl(&["apply", "in"]).ok();
    host.mcdctl(&["apply", "in"]).ok().says("Nothing to change");
}

#[test]
fn butanes_local_files_called_hosts_stay_local_files() {
    let butane = |storage: &str| format!("variant: fcos\nversion: 1.5.0\nstorage:\n  {storage}\n");
    let host = named("web1");
    host.input("file/a.bu", butane("files: [{path: /etc/hosts, contents: {local: hosts}}]"));
    host.input("file/hosts", "a file");
    host.input("tree/b.bu", butane("trees: [{path: /etc/inventory, local: hosts}]"));
    host.input("tree/hosts/web1/facts.json", "{}");
    host.input(
        "both/c.bu",
        butane("files: [{path: /etc/c, contents: {local: hosts/web1/c.json}}]"),
    );
    host.input("both/hosts/web1/c.json", "[]");
    host.input("both/hosts/web1/d.bu", butane("files: [{path: /etc/d, contents: {local: d}}]"));
    host.input("both/hosts/web1/d", "own");
    host.mcdctl(&["apply", "file", "tree", "both"]).ok().omits("warning");
    let paths = ["/etc/hosts", "/etc/inventory/web1/facts.json", "/etc/c", "/etc/d"];
    assert_eq!(paths.map(|path| host.read(path)), ["a file", "{}", "[]", "own"]);
}

#[test]
fn validate_checks_the_result_for_every_host() {
    let host = Scratch::bare();
    put(&host, "in/a.json", [("/etc/a/b", "common")]);
    put(&host, "in/hosts/good/a.json", [("/etc/c", "own")]);
    host.mcdctl(&["validate", "in"]).ok().says("Valid: 0 errors, 0 warnings, for 1 host");
    put(&host, "in/hosts/clash/a.json", [("/etc/a", "own")]);
    host.input("in/hosts/broken/a.json", "{");
    let report = host.mcdctl(&["validate", "--json", "in"]).exits(1).json();
    assert_eq!(report["hosts"], json!(["broken", "clash", "good"]));
    let problems = report["problems"].as_array().unwrap();
    assert_eq!(problems.len(), 2, "{problems:?}");
    assert!(problems[0].to_string().contains("in/hosts/broken/a.json"), "{problems:?}");
    assert!(problems[1].to_string().contains("(for the host clash)"), "{problems:?}");
    host.mcdctl(&["validate", "--host", "good", "in"]).ok();
    host.mcdctl(&["render", "--host", "good", "in"]).ok().says("/etc/c");
    // What all hosts have wrong is said once.
    let ran = host.input("in/b.json", "[").mcdctl(&["validate", "in"]);
    assert_eq!(ran.exits(1).stderr.matches("in/b.json").count(), 1);
}

#[test]
fn plan_from_shows_the_effect_on_each_host() {
    let host = Scratch::bare();
    for side in ["old", "new"] {
        put(&host, &format!("{side}/a.json"), [("/etc/a", side)]);
        put(&host, &format!("{side}/hosts/pinned/a.json"), [("/etc/a", "pinned")]);
        put(&host, &format!("{side}/hosts/plain/a.json"), [("/etc/b", "own")]);
    }
    put(&host, "old/hosts/gone/a.json", [("/etc/c", "own")]);
    put(&host, "new/hosts/added/a.json", [("/etc/d", "own")]);
    let report = host.mcdctl(&["plan", "--json", "--from", "old", "new"]).ok().json();
    let hosts = report["hosts"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(hosts.map(|it| format!(
            "{} {:?}",
            it["host"].as_str().unwrap(),
            changed_paths(it)
        ))),
        [
            r#"added ["/etc/a", "/etc/d"]"#,
            r#"gone ["/etc/a", "/etc/c"]"#,
            "pinned []",
            r#"plain ["/etc/a"]"#
        ]
    );
    assert_eq!(changed_paths(&report), ["/etc/a"]);
    let text = host.mcdctl(&["plan", "--diff", "--from", "old", "new"]);
    text.ok().says("Host added:").says("+own").says("Nothing changes for pinned.");
    let one =
        host.mcdctl(&["plan", "--json", "--host", "gone", "--from", "old", "new"]).ok().json();
    assert_eq!((changed_paths(&one), &one["hosts"]), (vec!["/etc/a", "/etc/c"], &Value::Null));

    host.input("new/hosts/plain/b.json", "{");
    host.mcdctl(&["plan", "--from", "old", "new"]).exits(1).says("new/hosts/plain/b.json");
}
