//! Text that is appended to a file.

use crate::support::*;

const HOSTS: &str = "/etc/hosts";

fn appending(parts: &[&str]) -> Value {
    let append = Vec::from_iter(parts.iter().map(|part| json!({"source": data_url(part)})));
    files([json!({"path": HOSTS, "append": append})])
}

#[test]
fn it_is_applied_once_and_comes_off_again() {
    for original in [Some("own\n"), Some("no line break"), Some(""), Some("#a\nb\n"), None] {
        let host = Scratch::coreos();
        original.map(|text| host.write(HOSTS, text).chmod(HOSTS, 0o640));
        let before = host.tree();
        host.apply(&appending(&["a\n", "b\n"]));
        let stamps = host.stamps();
        host.apply(&appending(&["a\n", "b\n"]));
        assert_eq!(host.stamps(), stamps);
        assert_eq!(host.read(HOSTS), format!("{}a\nb\n", original.unwrap_or_default()));
        host.apply(&appending(&["c\n"]));
        assert_eq!(host.read(HOSTS), format!("{}c\n", original.unwrap_or_default()));
        assert_eq!(host.apply(&empty())["displaced"], json!([]));
        host.tree().assert_same(&before, format!("{original:?}"));
    }
}

#[test]
fn the_rest_of_the_file_stays_the_hosts() {
    let host = Scratch::coreos();
    host.write(HOSTS, "own\n").apply(&appending(&["ours\n"]));
    host.write(HOSTS, "first\nours\nlast\n").mcdctl(&["verify"]).ok();
    host.write(HOSTS, "first\n#ours\n").mcdctl(&["verify"]).exits(3).says(HOSTS);
    host.mcdctl(&["repair"]).ok();
    host.write(HOSTS, host.read(HOSTS) + "last\n").apply(&empty());
    assert_eq!(host.read(HOSTS), "first\n#ours\nlast\n");
    host.mcdctl(&["rollback"]).ok();
    assert_eq!(host.read(HOSTS), "first\n#ours\nlast\nours\n");
}

#[test]
fn lines_that_the_file_has_already_are_neither_added_nor_removed() {
    let host = Scratch::coreos();
    host.write(HOSTS, "a\nb\n");
    for config in [appending(&["a\n"]), appending(&["a\n"]), empty()] {
        host.apply(&config);
        assert_eq!(host.read(HOSTS), "a\nb\n");
    }
}

#[test]
fn with_contents_the_whole_file_is_managed() {
    let host = Scratch::coreos();
    host.write(HOSTS, "own\n");
    let whole = files([with(file(HOSTS, "new\n"), json!({"append": [{"source": "data:,b"}]}))]);
    for (config, text) in [
        (appending(&["a\n"]), "own\na\n"),
        (whole.clone(), "new\nb"),
        (appending(&["a\n"]), "own\na\n"),
        (whole, "new\nb"),
        (empty(), "own\n"),
    ] {
        host.apply(&config);
        assert_eq!(host.read(HOSTS), text);
    }
    host.remove(HOSTS)
        .link(HOSTS, "other")
        .refuses(&appending(&["a"]), &["the host has a link here"]);
}

#[test]
fn text_that_was_edited_still_comes_off_and_is_not_doubled_by_a_repair() {
    for (repairs, edited, left) in [
        (false, "end\nalice\n# note\nbob\nend\n", "end\n# note\n"),
        (true, "end\nalice\n# note\nbob\nend\n", "end\n# note\n"),
        (false, "end\nbob\n", "end\n"),
    ] {
        let host = Scratch::coreos();
        host.write(HOSTS, "end\n").apply(&appending(&["alice\n", "bob\nend\n"]));
        host.write(HOSTS, edited).mcdctl(&["verify"]).exits(3);
        if repairs {
            host.mcdctl(&["repair"]).ok();
            assert_eq!(host.read(HOSTS), format!("{left}alice\nbob\nend\n"));
        }
        host.apply(&empty());
        assert_eq!(host.read(HOSTS), left);
    }
}

#[test]
fn a_user_cannot_block_updates_by_making_the_file_huge() {
    const PROFILE: &str = "/var/home/ops/.profile";
    let host = Scratch::coreos();
    let profile = json!({"path": PROFILE, "append": [{"source": "data:,ours%0A"}]});
    host.apply(&files([profile.clone()]));
    let opened = std::fs::File::options().write(true).open(host.path(PROFILE));
    opened.unwrap().set_len(200 << 20).unwrap();
    for config in [files([profile, file("/etc/a", "a")]), empty()] {
        host.on(&["apply"], &config).ok().says("warning");
        assert_eq!(host.metadata(PROFILE).len(), 200 << 20);
    }
}
