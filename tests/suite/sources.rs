//! Files and child configs that are fetched.

use crate::butane::butane;
use crate::support::*;

const FETCHED: &str = "/var/lib/machine-config-daemon/fetched";

pub fn fetching(path: &str, contents: Value) -> Value {
    files([json!({"path": path, "contents": contents})])
}

pub fn merging(child: Value) -> Value {
    json!({"ignition": {"version": "3.4.0", "config": {"merge": [child]}}})
}

#[test]
fn only_apply_needs_the_network() {
    let (host, web) = (Scratch::coreos(), Web::start());
    let child = |version: &str| {
        let (contents, more) = (web.put(&format!("/{version}"), version), web.put("/more", "+"));
        let config = files([json!({"path": "/opt/tool", "contents": contents, "append": [more]})]);
        merging(web.put(&format!("/{version}.ign"), config.to_string()))
    };
    let before = host.stamps();
    host.on(&["plan", "--diff"], &child("first")).ok().says("+first+");
    assert_eq!(host.stamps(), before);
    host.apply(&child("first"));
    host.apply(&child("second"));

    web.remove_all();
    web.requests();
    host.write("/var/opt/tool", "edited").mcdctl(&["verify"]).exits(3);
    host.mcdctl(&["repair"]).ok();
    assert_eq!(host.read("/var/opt/tool"), "second+");
    host.mcdctl(&["diff", "1"]).ok().says("/opt/tool: contents");
    host.mcdctl(&["rollback"]).ok();
    assert_eq!((host.read("/var/opt/tool"), web.requests()), ("first+".into(), vec![]));

    let is_kept = |text| host.exists(&format!("{FETCHED}/{}", hash_of(text)));
    assert!(is_kept("second"));
    host.mcdctl(&["prune", "--yes"]).ok();
    assert_eq!(["first", "second", "+"].map(is_kept), [true, false, true]);
}

#[test]
fn a_damaged_copy_is_never_written_out() {
    let (host, web) = (Scratch::coreos(), Web::start());
    let (config, copy) =
        (fetching("/etc/a", web.put("/a", "a")), format!("{FETCHED}/{}", hash_of("a")));
    host.apply(&config);
    host.write(&copy, "damaged").write("/etc/a", "edited");
    host.mcdctl(&["repair"]).exits(1).says("the host has no copy; apply the config again");
    host.apply(&config);
    assert_eq!([host.read("/etc/a"), host.read(&copy)], ["a", "a"]);
    web.requests();
    host.apply(&config);
    assert_eq!(web.requests(), [""; 0]);
}

#[test]
fn a_source_that_fails_changes_nothing_and_shows_no_secret() {
    let (host, web) = (Scratch::coreos(), Web::start());
    let good = web.put("/a", "a");
    let at = |path: &str| with(good.clone(), json!({"source": web.url(path) + "?token=hush"}));
    web.put("/other", "other");
    web.answer("/short", "200 OK\r\nContent-Length: 9", b"a");
    web.answer("/huge", "200 OK\r\nContent-Length: 2000000000", b"");
    web.answer("/loop", "302 Found\r\nLocation: loop", b"");
    for (resource, message) in [
        (at("/absent"), "/absent: the server answered 404"),
        (at("/other"), "do not match the hash; theirs is sha256-d9298a"),
        (at("/short"), "/short: reading: "),
        (at("/huge"), "larger than the limit of"),
        (at("/loop"), "redirected more than 10 times"),
        (with(at("/a"), json!({"compression": "gzip"})), "/a: reading: "),
        (json!({"source": web.url("/a")}), "use https, or give verification.hash"),
        (json!({"source": "tftp://files.test/a"}), "tftp: sources are not fetched"),
    ] {
        let late = json!({"path": "/etc/z", "contents": resource});
        for config in [files([file("/etc/a", "a"), late]), merging(resource)] {
            host.refuses(&config, &[message]);
            host.on(&["plan"], &config).omits("hush");
        }
    }
}

#[test]
fn headers_go_to_the_named_url_alone_and_the_hash_is_of_the_decompressed_bytes() {
    let (host, web) = (Scratch::coreos(), Web::start());
    web.put("/real", gzip("text"));
    web.answer("/d/a%20%C3%A9", "302 Found\r\nLocation: ../real", b"");
    let headers = json!([{"name": "X-Token", "value": "hush"}, {"name": "Accept", "value": "a/b"}]);
    let contents = json!({"source": web.url("/d/a é"), "compression": "gzip", "httpHeaders": headers, "verification": {"hash": hash_of("text")}});
    host.input("a.json", fetching("/etc/a", contents).to_string()).once_from("a.json", &[]).ok();
    let [first, second] = &web.requests()[..] else { panic!("expected two requests") };
    assert!(
        first.contains("x-token: hush") && first.contains("accept: a/b") && !first.contains("*/*"),
        "{first}"
    );
    assert!(!second.contains("hush"), "{second}");
    assert_eq!(host.read("/etc/a"), "text");
}

#[test]
fn the_configs_proxy_is_used_for_its_children_and_their_files() {
    let (host, proxy) = (Scratch::coreos(), Web::start());
    let behind = |path: &str, body: &str| {
        with(proxy.put(path, body), json!({"source": format!("http://files.test{path}")}))
    };
    let mut config = merging(behind("/child", &fetching("/etc/a", behind("/a", "a")).to_string()));
    config["ignition"]["proxy"] = json!({"httpProxy": proxy.url("")});
    host.apply(&config);
    assert_eq!(host.read("/etc/a"), "a");
    assert_eq!(
        proxy
            .requests()
            .iter()
            .filter(|it| it.starts_with("get") && it.contains("host: files.test"))
            .count(),
        2
    );
}

#[test]
fn a_remote_child_may_be_butane_but_reads_no_local_file() {
    let (host, web) = (Scratch::coreos(), Web::start());
    let child = |contents| {
        merging(web.put(
            "/c",
            butane(&format!("storage: {{files: [{{path: /etc/a, contents: {contents}}}]}}")),
        ))
    };
    host.input("secret", "hush").refuses(&child("{local: secret}"), &["is in no directory"]);
    web.requests();
    host.on(&["validate", "--offline"], &child("{inline: a}")).ok().says("not fetched");
    assert_eq!(web.requests(), [""; 0]);
    host.apply(&child("{inline: a}"));
    assert_eq!(host.read("/etc/a"), "a");
}
