//! Where configs come from, and the forms that they are saved in.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use sha2::{Digest, Sha256};

use crate::support::*;

pub const CLEAN: &str = "\
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: sample
spec:
  fips: false
  config:
    ignition:
      version: 3.2.0
    storage:
      files:
        - path: /etc/a
          mode: 420
          overwrite: true
          contents:
            source: data:,a
    systemd:
      units:
        - name: a.service
          enabled: true
          contents: |
            [Unit]
            Description=Grüße 😀
            [Install]
            WantedBy=multi-user.target
";

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect()
}

#[test]
fn saved_forms_mean_the_same_as_a_clean_file() {
    let clean = offline(&["render"], CLEAN).ok().json();
    assert_eq!(clean["spec"]["config"]["storage"]["files"][0]["mode"], 420);
    let indented: String = CLEAN.lines().map(|line| format!("  {line}\n")).collect();
    let anchored = CLEAN
        .replace(
            "  name: sample\n",
            "  name: sample\n  annotations:\n    base: &base {mode: 420, overwrite: false}\n",
        )
        .replace("mode: 420\n", "<<: *base\n");
    let forms: Vec<Vec<u8>> = vec![
        format!("\u{feff}{CLEAN}").into(),
        CLEAN.replace('\n', "\r\n").into(),
        utf16(&CLEAN.replace('\n', "\r\n"), u16::to_le_bytes),
        utf16(CLEAN, u16::to_be_bytes),
        format!("---\n{CLEAN}---\n# nothing\n---\n").into(),
        format!("# a comment\n---\n{CLEAN}...\n").into(),
        CLEAN
            .replace(
                "  name: sample\n",
                "  name: first\n  annotations: {a: b, a: c}\n  name: sample\n",
            )
            .into(),
        format!("# Grüße\n{}", CLEAN.replace("420", "!!int 0644")).into(),
        CLEAN.replace("420", "!!int 420").into(),
        anchored.into(),
        CLEAN.replace(": true", ": yes").replace(": false", ": no").into(),
        CLEAN.replace(": true", ": On").replace(": false", ": OFF").into(),
        CLEAN.replace("420", "0644").into(),
        CLEAN.replace("420", "0o644").into(),
        CLEAN.replace("420", "\"0644\"").into(),
        CLEAN
            .replace("fips: false", "kernelArguments: null\n  osImageURL: \"\"\n  kernelType: \"\"")
            .into(),
        CLEAN
            .replace(
                "  name: sample\n",
                "  name: sample\n  uid: 1\n  creationTimestamp: null\nstatus: {}\n",
            )
            .into(),
        format!(
            "apiVersion: v1\nitems:\n-\n{indented}kind: List\nmetadata:\n  resourceVersion: \"\"\n"
        )
        .into(),
        clean.to_string().into(),
        clean.to_string().replace('😀', "\\ud83d\\ude00").into(),
        utf16(&clean.to_string(), u16::to_le_bytes),
        format!("{clean}\n---\n").into(),
    ];
    for form in forms {
        let ran = offline(&["render"], &form);
        assert_eq!(
            (ran.ok().json(), ran.stderr.as_str()),
            (clean.clone(), ""),
            "{}",
            String::from_utf8_lossy(&form)
        );
    }
}

#[test]
fn every_supported_version_is_read() {
    for version in
        ["2.0.0", "2.1.0", "2.2.0", "3.0.0", "3.1.0", "3.2.0", "3.3.0", "3.4.0", "3.5.0", "3.6.0"]
    {
        let entry = if version < "3" {
            with(file("/etc/a", "a"), json!({"filesystem": "root"}))
        } else {
            file("/etc/a", "a")
        };
        let host = Scratch::bare();
        host.apply(&with(files([entry]), json!({"ignition": {"version": version}})));
        assert_eq!(host.read("/etc/a"), "a", "{version}");
    }
    for version in [
        json!("3.2"),
        json!(3.2),
        json!("3.2.1"),
        json!("2.3.0"),
        json!("3.7.0"),
        json!("3.6.0-experimental"),
        json!(null),
    ] {
        offline(&["validate"], json!({"ignition": {"version": version}}).to_string())
            .exits(1)
            .says("ignition.version")
            .says("such as 3.2.0");
    }
}

#[test]
fn a_butane_key_in_a_machine_config_is_explained() {
    offline(&["validate"], CLEAN.replace("source: data:,a", "inline: a"))
        .exits(1)
        .says("contents.inline: this is a Butane key");
}

#[test]
fn every_error_is_listed_with_its_line() {
    let broken = CLEAN
        .replace("/etc/a", "etc/a")
        .replace("420", "rw")
        .replace("enabled: true", "enabled: \"true\"")
        .replace("a.service", "a");
    let report = offline(&["validate", "--json"], broken).exits(1).json();
    let mut found: Vec<_> = report["problems"]
        .as_array()
        .unwrap()
        .iter()
        .map(|p| (p["line"].as_u64().unwrap(), p["place"].as_str().unwrap()))
        .collect();
    found.sort();
    let expected = [
        (12, "spec.config.storage.files[0].path"),
        (13, "spec.config.storage.files[0].mode"),
        (19, "spec.config.systemd.units[0].name"),
        (20, "spec.config.systemd.units[0].enabled"),
    ];
    assert_eq!((found.as_slice(), &report["valid"]), (&expected[..], &json!(false)));
}

#[test]
fn unreadable_text_is_placed() {
    let unmarked: Vec<u8> = CLEAN.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, message) in [
        (&b"kind: MachineConfig\nspec: [\n  a: b: c"[..], "line 3"),
        (b"spec:\n\tconfig: {}\n", "found '\\t', which cannot start any token at line 2"),
        (b"{\"ignition\": {\n\"version\": ", "line 2"),
        (b"spec: {}\nspec: {}\n", "duplicate key \"spec\""),
        (b"# ok\n# caf\xe9\n", "line 2 is not UTF-8"),
        (b"kind: ConfigMap\n", "passed over, as it is a ConfigMap"),
        (b"```yaml\nspec: {}\n```\n", "found '`', which cannot start"),
        (b"kind:\xc2\xa0MachineConfig\nspec: {}\n", "line 2"),
        (b"\xff\xfea\0\n\0b", "line 2 is not UTF-16LE"),
        (b"@spec: {}", "at line 1"),
        (b"just words", "expected a MachineConfig"),
        (b"spec: !thing {}", "no !tags"),
        (&unmarked, "save the file as plain UTF-8 text"),
        (&gzip(CLEAN), "line 1 is not UTF-8"),
    ] {
        offline(&["validate"], bytes).exits(1).says("<stdin>").says(message);
    }
}

#[test]
fn inputs_without_a_document_are_refused() {
    let host = Scratch::coreos();
    host.apply(&files([file("/etc/a", "a")]));
    host.input("good.json", empty().to_string()).input("other/README", "");
    for text in ["", "# a comment\n", "---\n---\n", "kind: List\nitems: []\n"] {
        host.input("blank.yaml", text);
        host.mcdctl(&["apply", "good.json", "blank.yaml"])
            .exits(1)
            .says("blank.yaml: holds no document");
    }
    host.mcdctl(&["apply", "other"]).exits(1).says("other: holds no document");
    host.mcdctl(&["apply", "missing.yaml"]).exits(1).says("missing.yaml: opening: No such file");
    host.mcdctl(&["apply"]).exits(1).says("the current config came from");
    Scratch::bare().mcdctl(&["apply"]).exits(1).says("/etc/machine-config.d: No such file");
    assert_eq!(host.read("/etc/a"), "a");
}

#[test]
fn a_directory_gives_its_config_files() {
    let host = Scratch::coreos();
    let only = |path: &str| files([file(path, "")]).to_string();
    host.write("/etc/machine-config.d/a.yaml", only("/etc/a"))
        .write("/etc/machine-config.d/b.ign", only("/etc/b"));
    host.write("/usr/share/c.json", only("/etc/c"))
        .link("/etc/machine-config.d/c.json", "/usr/share/c.json");
    host.write("/etc/machine-config.d/a.yaml~", only("/etc/backup"))
        .write("/etc/machine-config.d/.hidden.yaml", only("/etc/hidden"));
    let ran = host.mcdctl(&["apply", "--json"]);
    assert_eq!(changed_paths(&ran.ok().omits("a.yaml~").json()), ["/etc/a", "/etc/b", "/etc/c"]);
}

/// Answers one request on loopback, and returns its URL and, later, the request's head.
pub fn serve_once(status: &'static str, body: String) -> (String, std::thread::JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/config/worker", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let head: Vec<_> = BufReader::new(&stream)
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty())
            .collect();
        write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        head.join("\n")
    });
    (url, server)
}

#[test]
fn a_url_is_fetched_and_its_secrets_are_not_kept() {
    let host = Scratch::bare();
    let (url, server) = serve_once("200 OK", files([file("/etc/a", "a")]).to_string());
    host.mcdctl(&["apply", &format!("{}?token=hush", url.replace("//", "//user:hush@"))])
        .ok()
        .says(&format!("from {url}"))
        .omits("hush");
    assert!(server.join().unwrap().contains("application/vnd.coreos.ignition+json;version=3.5.0"));
    assert_eq!(host.read("/etc/a"), "a");
    assert!(!host.read(&format!("{STATE}/ledger.json")).contains("hush"));

    let (url, _server) = serve_once("404 Not Found", empty().to_string());
    host.mcdctl(&["apply", &url]).exits(1).says("404");
    assert!(host.exists("/etc/a"));
}

#[test]
fn plain_http_beyond_loopback_needs_a_hash() {
    let host = Scratch::bare();
    // Nothing is sent to it: the refusal comes first.
    let remote = "http://config.invalid/a.json";
    host.mcdctl(&["apply", remote]).exits(1).says("use https, or end the URL with #sha256-HEX");
    host.once_from(remote, &[]).exits(1).says("use https");

    let body = files([file("/etc/a", "a")]).to_string();
    let through_proxy = |digest: &str| {
        let (url, _server) = serve_tunnelled(body.clone());
        let mut command = host.command(&["apply", &format!("{remote}#sha256-{digest}")]);
        run(command.env_clear().env("HTTP_PROXY", url))
    };
    through_proxy(&"0".repeat(64)).exits(1).says("do not match the hash");
    assert!(!host.exists("/etc/a"));
    through_proxy(&format!("{:x}", Sha256::digest(&body))).ok();
    assert_eq!(host.read("/etc/a"), "a");
}

/// A proxy on loopback, which answers the one request that is sent through it by itself.
fn serve_tunnelled(body: String) -> (String, std::thread::JoinHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        let (stream, _) = listener.accept().unwrap();
        let mut lines = BufReader::new(&stream).lines().map(Result::unwrap);
        while !lines.next().unwrap().starts_with("GET") {
            lines.find(String::is_empty);
            write!(&stream, "HTTP/1.1 200 OK\r\n\r\n").unwrap();
        }
        lines.find(String::is_empty);
        write!(&stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    });
    (url, server)
}
