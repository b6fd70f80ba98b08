//! Repositories as people lay them out, and the ways to reach one.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, mpsc};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::*;
use crate::lab::Authority;

#[test]
#[ignore = "needs git"]
fn a_branch_and_a_directory_are_read_as_committed() {
    for options in [&[][..], &["--object-format=sha256"]] {
        let repository = Repository::with(options);
        let host = follower(&repository, "web1", "branch: prod\ndirectory: ./fleet/\n");
        repository.push("Main", &key_of("main"));
        host.refuses_pass("it has no branch prod");
        repository.git(&["checkout", "-b", "prod"]);
        let butane =
            "variant: fcos\nversion: 1.5.0\nstorage:\n  trees: [{local: tree, path: /etc/tree}]\n";
        repository.files.write("/common/a.bu", butane).link("/fleet/a.bu", "../common/a.bu");
        repository.files.write("/common/tree/run", "a\nb\n").chmod("/common/tree/run", 0o755);
        repository
            .files
            .write("/common/tree/na\u{ef}ve \"name\"", [0, 255])
            .link("/common/tree/link", "run");
        repository.files.write("/.gitattributes", "run text eol=crlf export-ignore\n");
        repository.commit("Prod");
        repository.git(&["checkout", "main"]);
        assert_eq!(host.pass(), "applied");
        assert_eq!((&*host.read("/etc/tree/run"), host.mode("/etc/tree/run")), ("a\nb\n", 0o755));
        assert_eq!(std::fs::read(host.path("/etc/tree/na\u{ef}ve \"name\"")).unwrap(), [0, 255]);
        assert_eq!(
            (host.target("/etc/tree/link"), host.exists(CORE_KEYS)),
            (Some("run".into()), false)
        );
        host.follow(&["--directory", "flet"]).exits(1).says("flet: it is not in the commit");
    }
}

#[test]
#[ignore = "needs git"]
fn what_is_not_in_the_commit_itself_is_refused_where_it_would_be_used() {
    let repository = Repository::new();
    let host = follower(&repository, "web1", "directory: fleet");
    let pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n";
    repository.files.write("/fleet/a.json", key_of("one").to_string()).write("/other/big", pointer);
    let first = repository.commit("One");
    assert_eq!(host.pass(), "applied");
    repository.files.write("/fleet/big", pointer);
    repository.commit("Large");
    host.refuses_pass("fleet/big is stored in Git LFS");
    std::fs::create_dir(repository.files.remove("/fleet/big").path("/fleet/module")).unwrap();
    repository.git(&[
        "update-index",
        "--add",
        "--cacheinfo",
        &format!("160000,{first},fleet/module"),
    ]);
    repository.commit("Module");
    host.refuses_pass("fleet/module is a submodule");
}

#[test]
#[ignore = "needs git"]
fn a_commit_that_is_small_only_by_repeating_itself_is_refused() {
    for (bytes, copies, message) in [
        (1, [10; 6], "limit of 100000 entries"),
        (1 << 20, [257, 1, 1, 1, 1, 1], "limit of 256 MiB"),
    ] {
        let repository = Repository::new();
        let host = follower(&repository, "web1", "");
        repository.files.write("/file", "x".repeat(bytes));
        let mut entry = format!("100644 blob {}", repository.git(&["hash-object", "-w", "file"]));
        for count in copies {
            let lines = String::from_iter((0..count).map(|i| format!("{entry}\t{i}\n")));
            let mut make_tree = std::process::Command::new("git");
            let listing = std::fs::File::open(repository.files.write("/file", lines).path("/file"));
            make_tree.arg("mktree").current_dir(&repository.files.root).stdin(listing.unwrap());
            let id = String::from_utf8(make_tree.output().unwrap().stdout).unwrap();
            entry = format!("040000 tree {}", id.trim());
        }
        let commit = repository.git(&["commit-tree", "-m", "Huge", &entry[12..]]);
        repository.git(&["update-ref", "HEAD", &commit]);
        host.follow(&["--allow-unsigned"]).exits(1).says(message);
    }
}

#[test]
#[ignore = "needs git"]
fn a_mirror_that_a_crash_has_damaged_is_made_again() {
    const MIRROR: &str = "/var/cache/machine-config-daemon/mirror.git";
    let repository = Repository::new();
    let host = follower(&repository, "web1", "");
    repository.push("One", &key_of("one"));
    host.pass();
    for damaged in
        ["refs/heads/followed.lock", "refs/heads/followed", "HEAD", "../checkout/left.json"]
    {
        host.write(&format!("{MIRROR}/{damaged}"), "");
        repository.push("Next", &key_of(&damaged.replace('/', "-")));
        assert_eq!(host.pass(), "applied", "{damaged}");
    }
}

#[test]
#[ignore = "needs git"]
fn a_web_servers_tag_saves_the_download() {
    let (keys, web) = (Repository::new(), Web::start());
    let host = follower(&keys, "web1", "");
    host.write(FOLLOW_SETTINGS, format!("source: {}\nallowUnsigned: true", web.url("/a.json")));
    // A file that is published again gets a new tag.
    for tag in ["v0", "v1"] {
        let head = format!("200 OK\r\nETag: \"{tag}\"");
        web.answer("/a.json", &head, key_of("one").to_string().as_bytes());
        host.pass();
    }
    web.answer("/a.json", "304 Not Modified", b"");
    web.requests();
    assert_eq!(host.pass(), "unchanged");
    assert!(matches!(&web.requests()[..], [only] if only.contains("if-none-match: \"v1\"")));
}

#[test]
#[ignore = "needs git and openssl"]
fn over_https_an_unchanged_repository_costs_one_request() {
    let repository = Repository::new();
    let host = follower(&repository, "web1", "");
    let authority = Authority::create(host.directory.path());
    let identity = authority.issue("git", "/CN=git", "IP:127.0.0.1");
    let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let tls = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let tls = Arc::new(tls.with_single_cert(chain, key).unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let (top, (sender, requests)) = (repository.files.directory.path().to_owned(), mpsc::channel());
    std::thread::spawn(move || {
        for socket in listener.incoming().map_while(Result::ok) {
            let connection = rustls::ServerConnection::new(tls.clone()).unwrap();
            serve_git(rustls::StreamOwned::new(connection, socket), &top, &sender);
        }
    });

    repository.push("One", &key_of("one"));
    host.write(FOLLOW_SETTINGS, format!("source: https://hunter2@{address}/root"));
    host.follow(&["--verbose"]).exits(1).says("certificate").omits("hunter2");
    let pass = || run(host.command(&["follow"]).env("GIT_SSL_CAINFO", authority.path()));
    pass().ok().says("Applied");
    assert!(requests.try_iter().count() > 1);
    pass().ok();
    assert_eq!(Vec::from_iter(requests.try_iter()), ["/root/info/refs"]);
    host.mcdctl(&["history"]).ok().says(&format!("https://{address}/root")).omits("hunter2");
}

/// Passes one request to git's own server, which is a CGI program.
fn serve_git(
    stream: rustls::StreamOwned<rustls::ServerConnection, TcpStream>,
    top: &std::path::Path,
    requests: &mpsc::Sender<String>,
) -> Option<()> {
    let mut reader = BufReader::new(stream);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    let header = |name| head.iter().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let (method, target) = head.first()?.strip_suffix(" HTTP/1.1")?.split_once(' ')?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    requests.send(path.into()).ok()?;
    let mut body = vec![0; header("Content-Length: ").parse().unwrap_or(0)];
    reader.read_exact(&mut body).ok()?;
    let mut backend = Command::new("git");
    backend.arg("http-backend").env("GIT_PROJECT_ROOT", top).env("GIT_HTTP_EXPORT_ALL", "1");
    backend.envs([("REQUEST_METHOD", method), ("PATH_INFO", path), ("QUERY_STRING", query)]);
    backend.envs([
        ("CONTENT_TYPE", header("Content-Type: ")),
        ("GIT_PROTOCOL", header("Git-Protocol: ")),
    ]);
    let piped = std::process::Stdio::piped;
    let mut child = backend.stdin(piped()).stdout(piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(&body).unwrap();
    let reply = child.wait_with_output().unwrap().stdout;
    let stream = reader.get_mut();
    stream.write_all(&[b"HTTP/1.1 200 OK\r\nConnection: close\r\n", &reply[..]].concat()).ok()?;
    stream.conn.send_close_notify();
    stream.flush().ok()
}
