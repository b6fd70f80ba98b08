//! Butane as an input.

use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::*;

const SAMPLE: &str = include_str!("../samples/host.bu");
const OPENSHIFT: &str = "variant: openshift\nversion: 4.18.0\nmetadata:\n  name: 50-a\n  labels:\n    machineconfiguration.openshift.io/role: worker\n";

pub fn butane(body: &str) -> String {
    format!("variant: fcos\nversion: 1.7.0\n{body}\n")
}

fn with_local(path: &str) -> String {
    butane(&format!("storage:\n  files:\n  - path: /etc/a\n    contents:\n      local: {path}"))
}

fn each<'v>(list: &'v Value, key: &str) -> Vec<&'v Value> {
    list.as_array().unwrap().iter().map(|item| &item[key]).collect()
}

#[test]
fn its_own_sections_expand_and_the_configs_entries_override_them() {
    let config = offline(&["render", "--ignition"], SAMPLE).ok().json();
    let Value::Object(storage) = &config["storage"] else { panic!("{config}") };
    let partitions = &storage["disks"][1]["partitions"];
    assert_eq!(each(partitions, "label"), ["bios-2", "esp-2", "boot-2", "root-2"]);
    assert_eq!(each(partitions, "sizeMiB"), [1, 127, 384, 9000]);
    assert_eq!(storage["raid"][1]["devices"][1], "/dev/disk/by-partlabel/root-2");
    assert_eq!(storage["luks"][0]["device"], "/dev/md/md-root");
    assert_eq!(each(&storage["filesystems"], "device")[4], "/dev/mapper/root");
    assert_eq!(each(&storage["files"], "path"), ["/boot/grub2/user.cfg", "/etc/a"]);
    let rendered = machine_config("a", json!({"config": config}));
    assert_eq!(file_in(&rendered, "/etc/a").unwrap(), "1.10");
    assert_eq!(storage["files"][1]["mode"], 0o600);

    let units = &config["systemd"]["units"];
    assert_eq!(each(units, "name"), [r"var-my\x2ddata.mount", "dev-vdc.swap"]);
    assert_eq!(each(units, "enabled"), [false, true]);
    let mount = units[0]["contents"].as_str().unwrap();
    assert!(mount.contains(r"Requires=systemd-fsck@dev-disk-by\x2dlabel-my\x2ddata.service"));
    assert!(mount.ends_with("Type=xfs\nOptions=noatime\n\n[Install]\nRequiredBy=local-fs.target"));
    assert_eq!(config["passwd"]["users"][0]["noCreateHome"], true);
    assert_eq!(config["kernelArguments"]["shouldExist"], json!(["a=1", "3"]));

    let saved_on_windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    assert_eq!(offline(&["render", "--ignition"], saved_on_windows).ok().json(), config);
}

#[test]
fn every_stable_version_is_read_by_each_program() {
    let versions = (0..=7).map(|it| ("fcos", 1, it)).chain((0..=1).map(|it| ("flatcar", 1, it)));
    for (variant, major, minor) in versions.chain((8..=22).map(|it| ("openshift", 4, it))) {
        let head = OPENSHIFT.replace("openshift\n", &format!("{variant}\n"));
        let head = head.replace("4.18", &format!("{major}.{minor}"));
        let host = Scratch::bare();
        host.input("a.bu", head + "storage: {files: [{path: /etc/a, contents: {inline: a}}]}");
        match minor % 2 {
            0 => host.mcdctl(&["apply", "a.bu"]).ok().omits("warning"),
            _ => host.once_from("a.bu", &[]).ok().omits("warning"),
        };
        assert_eq!(host.read("/etc/a"), "a", "{variant} {minor}");
    }
}

#[test]
fn the_openshift_variant_renders_to_a_manifest() {
    let text = format!("{OPENSHIFT}openshift:\n  kernel_arguments: [a]\n  kernel_type: realtime\n");
    let manifest = offline(&["render"], text).ok().json();
    let labels = json!({"machineconfiguration.openshift.io/role": "worker"});
    assert_eq!(manifest["metadata"], json!({"name": "50-a", "labels": labels}));
    assert_eq!(manifest["spec"]["kernelArguments"], json!(["a"]));
    assert_eq!(manifest["spec"]["kernelType"], "realtime");
}

#[test]
fn an_error_has_the_files_own_line_and_key() {
    let sample = |old: &str, new: &str| SAMPLE.replace(old, new);
    for (text, message) in [
        (sample("fcos", "r4e"), ":2: variant: \"r4e\" is not supported; write fcos,"),
        (sample("1.6.0", "1.6"), ":3: version: it is not supported; write one of 1.0.0 to 1.7.0"),
        (sample("1.6.0", "1.4.0"), ":10: grub: version 1.4.0 has no such key; write version 1.5.0"),
        (sample("fcos\nversion: 1.6", "flatcar\nversion: 1.1"), ":4: boot_device: the flatcar"),
        (sample("x86_64", "x86"), ":5: boot_device.layout: expected one of x86_64,"),
        (sample("/dev/vda, ", ""), ":9: boot_device.mirror.devices: a mirror needs two"),
        (sample("[/dev/vda,", "[vda,"), ":4: boot_device: expected an absolute path"),
        (sample("[a=1,", "['a=\"',"), ":15: kernel_arguments.should_exist[0]: "),
        (sample("ssh_authorized_keys", "sshAuthorizedKeys"), "write \"ssh_authorized_keys\""),
        (sample("yes", "maybe"), ":20: passwd.users[0].no_create_home: expected true or false"),
        (sample("9000", "large"), ":26: storage.disks[0].partitions[0].size_mib: expected a"),
        (sample("/var/my-data", "/data"), ":29: storage.filesystems[0].path: with_mount_unit"),
        (sample("format: xfs", "format: zfs"), ":30: storage.filesystems[0].format: "),
        (sample("path: /etc/a", "path: etc/a"), ":37: storage.files[0].path: etc/a: the path must"),
        (sample("0600", "644"), ":38: storage.files[0].mode: /etc/a: mode 644 is decimal"),
        (sample("inline: 1.10", "inlin: a"), ":40: storage.files[0].contents.inlin: unknown key"),
        (sample("inline: 1.10", "{inline: a, source: 'data:,'}"), "inline: give only one of"),
        (
            sample("inline: 1.10", "{inline: a, compression: gzip}"),
            ":40: storage.files[0].contents.inline: ",
        ),
        (sample("inline: 1.10", "source: s3://a/b"), "s3: sources are not fetched"),
        (
            sample("inline: 1.10", "local: a"),
            ":40: storage.files[0].contents.local: this config is in no directory",
        ),
        (
            format!("{OPENSHIFT}storage:\n  links:\n  - {{path: /a, target: b}}"),
            ":9: storage.links[0]: the openshift variant does not allow this",
        ),
        (format!("{OPENSHIFT}openshift:\n  extensions: [--x]"), ":8: openshift.extensions[0]: "),
        (OPENSHIFT.replace("  name: 50-a\n", ""), "metadata.name: the openshift variant needs"),
    ] {
        let ran = offline(&["validate"], &text);
        assert!(ran.exits(1).stderr.replace(" (50-a)", "").contains(message), "{message}\n{ran:?}");
    }
}

#[test]
fn local_files_are_relative_to_the_config_or_to_the_files_dir() {
    let host = Scratch::coreos();
    let text = butane(
        "passwd: {users: [{name: core, ssh_authorized_keys: [own], ssh_authorized_keys_local: [keys]}]}
systemd: {units: [{name: a.service, contents_local: unit, dropins: [{name: a.conf, contents_local: unit}]}]}
ignition: {config: {merge: [{local: child.ign}, {local: child.bu}]}}
storage:
  trees: [{local: tree, path: /etc/app/, dir_mode: 0750}]
  files: [{path: /etc/app/secret, mode: 0600}, {path: /etc/binary, contents: {local: /binary}}]",
    );
    host.input("site/host.bu", text)
        .input("site/keys", "\u{feff}first\r\n\r\nsecond\n")
        .input("site/unit", SERVICE)
        .input("site/binary", [0, 255, 10])
        .input("site/child.ign", files([file("/etc/child", "c")]).to_string())
        .input("site/child.bu", with_local("tree/secret"))
        .input("site/tree/secret", "hush")
        .input("site/tree/bin/run", "#!/bin/sh\n");
    let tree = host.directory.path().join("site/tree");
    std::fs::set_permissions(tree.join("bin/run"), PermissionsExt::from_mode(0o700)).unwrap();
    symlink("/etc/passwd", tree.join("link")).unwrap();

    host.mcdctl(&["apply", "site/host.bu"]).ok().omits("warning");
    assert_eq!(host.read(CORE_KEYS), "own\nfirst\nsecond\n");
    assert_eq!(host.read("/etc/systemd/system/a.service.d/a.conf"), SERVICE);
    assert_eq!(std::fs::read(host.path("/etc/binary")).unwrap(), [0, 255, 10]);
    assert_eq!(
        ["/etc/child", "/etc/a", "/etc/app/secret"].map(|it| host.read(it)),
        ["c", "hush", "hush"]
    );
    let paths = ["/etc/app", "/etc/app/bin", "/etc/app/bin/run", "/etc/app/secret"];
    assert_eq!(paths.map(|path| host.mode(path)), [0o750, 0o750, 0o755, 0o600]);
    assert_eq!(host.target("/etc/app/link").unwrap(), "/etc/passwd");

    // In a directory, the files that a config names are not inputs themselves.
    host.mcdctl(&["apply", "site"]).ok().says("host: 0 changes").omits("warning");
    let text = std::fs::read(tree.with_file_name("host.bu")).unwrap();
    run_with_input(&mut host.command(&["apply", "-d", "site", "-"]), text).ok().says("0 changes");
    host.input("site/host.ign", empty().to_string());
    host.mcdctl(&["apply", "site"]).exits(1).says("host.ign: may be made from site/host.bu");
}

#[test]
fn a_local_path_cannot_leave_the_directory() {
    let host = Scratch::coreos();
    host.input("outside/secret", "hush")
        .input("site/id", "-----BEGIN OPENSSH PRIVATE KEY-----\nhush");
    let site = host.directory.path().join("site");
    symlink("../outside", site.join("link")).unwrap();
    tool("mkfifo", &[&site.join("pipe")]);
    std::fs::File::create(site.join("huge")).unwrap().set_len(65 << 20).unwrap();
    let tree = |path: &str| butane(&format!("storage: {{trees: [{{local: {path}}}]}}"));
    let keys = butane("passwd: {users: [{name: core, ssh_authorized_keys_local: [id]}]}");
    for (text, message) in [
        (
            with_local("../outside/secret"),
            "a.bu:7: storage.files[0].contents.local: ../outside/secret leads out of",
        ),
        (with_local("link/secret"), "link/secret leads out of"),
        (tree("link"), "storage.trees[0].local: link leads out of"),
        (tree("id"), "is not a directory"),
        (with_local("absent"), "site/absent: No such file"),
        (with_local("pipe"), "is not a regular file"),
        (with_local("huge"), "larger than the limit of 64 MiB"),
        (keys, "id is a private key"),
    ] {
        host.input("site/a.bu", text)
            .mcdctl(&["apply", "site/a.bu"])
            .exits(1)
            .says(message)
            .omits("hush");
    }
    host.input("site/a.bu", with_local("outside/secret"));
    host.mcdctl(&["apply", "--files-dir", "absent", "site/a.bu"])
        .exits(1)
        .says("--files-dir: absent");
    host.mcdctl(&["apply", "--files-dir", ".", "site/a.bu"]).ok();
}
