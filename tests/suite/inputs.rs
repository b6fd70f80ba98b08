//! Where configs come from, and the forms that they are saved in.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::support::*;

const CLEAN: &str = "\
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
        format!("# first file\n\u{feff}---\n{CLEAN}...\n").into(),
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
fn likely_slips_warn_and_say_what_was_meant() {
    let warns = |from: &str, to: &str, message: &str| {
        _ = offline(&["validate"], CLEAN.replace(from, to)).ok().says(message)
    };
    warns(
        "420",
        "644",
        "<stdin>:13 (sample): spec.config.storage.files[0].mode: /etc/a: mode 644 is decimal, and means 01204 in octal; did you mean 0644",
    );
    warns(
        "overwrite",
        "overwite",
        ":14 (sample): spec.config.storage.files[0].overwite: unknown key, ignored; the nearest known key is \"overwrite\"",
    );
    warns("fips: false", "kernelArgs: []", "the nearest known key is \"kernelArguments\"");
    warns("enabled", "Enabled", "read as \"enabled\"");
    warns(
        "    storage:",
        "    kernelArguments: {shouldExist: [a]}\n    storage:",
        "unknown key in Ignition 3.2.0, ignored; it needs 3.3.0",
    );
    warns("WantedBy", "#WantedBy", "has no [Install] section");
}

#[test]
fn butane_is_explained() {
    offline(&["validate"], "variant: fcos\nversion: 1.5.0\n")
        .exits(1)
        .says("`butane FILE | mcdctl apply -`");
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
        (b"spec:\n\tconfig: {}\n", "not tabs"),
        (b"{\"ignition\": {\n\"version\": ", "line 2"),
        (b"spec: {}\nspec: {}\n", "duplicate key \"spec\""),
        (b"# ok\n# caf\xe9\n", "line 2 is not UTF-8"),
        (b"kind: ConfigMap\n", "expected MachineConfig, found \"ConfigMap\""),
        (b"```yaml\nspec: {}\n```\n", "line 1 is a Markdown fence"),
        (b"kind:\xc2\xa0MachineConfig\nspec: {}\n", "line 1 has a no-break space"),
        (b"// note\n{\n  \"spec\": {}\n}\n", "line 1 is a // comment"),
        (b"@spec: {}", "at line 1"),
        (b"just words", "expected a MachineConfig"),
        (b"spec: !thing {}", "no !tags"),
        (&unmarked, "save the file as UTF-8"),
        (&gzip(CLEAN), "decompress it first"),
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
    host.mcdctl(&["apply"]).exits(1).says("/etc/machine-config.d: No such file");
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
    assert_eq!(
        changed_paths(&ran.ok().says("a.yaml~: skipped").json()),
        ["/etc/a", "/etc/b", "/etc/c"]
    );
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
