//! Configs that are large enough to be decoded in pieces, or staged by several threads.

use crate::support::*;

/// More than two threads' shares of files, each with a hard link to another.
fn many(text: &str) -> Value {
    let files = (0..600).map(|i| file(&format!("/etc/many/{}/{i}", i % 7), format!("{text}{i}")));
    let links = [0, 599].map(|i| {
        json!({"path": format!("/etc/twin-{i}"), "target": format!("/etc/many/{}/{i}", i % 7), "hard": true})
    });
    storage(json!({"files": Vec::from_iter(files), "links": links}))
}

#[test]
fn many_files_are_added_replaced_and_removed() {
    let host = Scratch::coreos();
    host.apply(&empty());
    let before = host.tree();
    for text in ["first", "second"] {
        host.apply(&many(text));
        for i in 0..600 {
            assert_eq!(host.read(&format!("/etc/many/{}/{i}", i % 7)), format!("{text}{i}"));
        }
        assert_eq!(host.read("/etc/twin-599"), format!("{text}599"));
        host.mcdctl(&["verify"]).ok();
    }
    host.apply(&empty());
    assert_eq!(host.tree(), before);
}

#[test]
fn a_difference_anywhere_in_a_large_file_is_drift() {
    let (host, text) = (Scratch::coreos(), "0123456789\n".repeat(20_000));
    host.apply(&files([file("/etc/large", &text)]));
    host.mcdctl(&["verify"]).ok();
    for at in [0, 1 << 16, text.len() - 1] {
        host.write("/etc/large", format!("{}x{}", &text[..at], &text[at + 1..]));
        host.mcdctl(&["verify"]).exits(3).says("contents differ");
    }
    host.mcdctl(&["repair"]).ok();
    assert_eq!(host.read("/etc/large"), text);
}

#[test]
fn a_diff_of_any_length_is_shown_to_its_last_line() {
    for count in [1, 20_000] {
        let (host, lines) = (Scratch::coreos(), Vec::from_iter(0..count));
        let text = |mark| String::from_iter(lines.iter().map(|it| format!("{mark}line {it}\n")));
        host.apply(&files([file("/etc/large", "")]));
        let config = files([file("/etc/large", text("") + "last\r")]);
        let body = text("+") + "+last";
        let shown = host.on(&["plan", "--diff"], &config);
        assert!(shown.ok().stdout.ends_with(&format!("{body}\\r\n")));
        let report = host.on(&["plan", "--diff", "--json"], &config).ok().json();
        assert!(report["diffs"][0]["unified"].as_str().unwrap().ends_with(&format!("{body}\r")));
    }
}

#[test]
fn a_path_may_be_very_deep() {
    let (host, path) = (Scratch::coreos(), format!("/etc{}/file", "/d".repeat(1900)));
    host.apply(&files([file(&path, "deep")]));
    assert_eq!(host.read(&path), "deep");
    host.apply(&empty());
    assert!(!host.exists("/etc/d"));
    let too_deep = format!("/etc{}/file", "/d".repeat(100_000));
    host.on(&["apply"], &files([file(&too_deep, "")])).exits(1).says("the path is too long");
}

#[test]
fn a_list_of_errors_that_is_cut_short_says_so() {
    for (count, is_cut_short) in [(1000, false), (1001, true)] {
        let config = files((0..count).map(|i| file(&format!("relative/{i}"), "")));
        let said = Scratch::coreos().on(&["plan"], &config).exits(1).stderr.clone();
        assert_eq!(said.matches("relative/").count(), 1000);
        assert_eq!(said.contains("it has more problems"), is_cut_short);
    }
}
