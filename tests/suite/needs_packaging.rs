//! What users install: the RPMs, an installation from source, and `cargo install`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

const PROGRAMS: [&str; 6] = [
    "machine-config-controller",
    "machine-config-daemon",
    "machine-config-operator",
    "machine-config-server",
    "mcdctl",
    "static-pod-installer",
];
const DAEMON_UNIT: &str = "machine-config-daemon.service";
const FIRST_BOOT_UNIT: &str = "machine-config-daemon-firstboot.service";
const FOLLOW_UNIT: &str = "machine-config-follow.timer";
const UNITS: [&str; 5] = [
    "machine-config-complete.service",
    FIRST_BOOT_UNIT,
    DAEMON_UNIT,
    FOLLOW_UNIT,
    "machine-config-recover.service",
];
const LICENSES: &str = "/usr/share/licenses/machine-config";

fn names_in(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(Path::new(PROJECT).join(directory)).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Where each page of the manual belongs, below the prefix.
fn pages() -> impl Iterator<Item = String> {
    names_in("man").into_iter().map(|name| {
        let name = name.strip_suffix(".md").unwrap();
        format!("share/man/man{}/{name}", name.rsplit('.').next().unwrap())
    })
}

/// The mode of each file of both parts, by its path below the prefix.
fn all_files(page_suffix: &str) -> BTreeMap<String, u32> {
    let mut data = vec![
        "lib/systemd/system-preset/80-machine-config.preset".to_owned(),
        "lib/tmpfiles.d/machine-config.conf".to_owned(),
        "share/zsh/site-functions/_mcdctl".to_owned(),
        "share/fish/vendor_completions.d/mcdctl.fish".to_owned(),
        "lib/sysusers.d/machine-config-cluster.conf".to_owned(),
    ];
    data.extend(PROGRAMS.map(|name| format!("share/bash-completion/completions/{name}")));
    for (source, target) in [
        ("systemd", "lib/systemd/system"),
        (EXAMPLES, "share/doc/machine-config/examples"),
        ("packaging/manifests", "share/machine-config/manifests"),
        ("packaging/monitoring", "share/machine-config/monitoring"),
    ] {
        data.extend(names_in(source).iter().map(|name| format!("{target}/{name}")));
    }
    data.extend(pages().map(|page| page + page_suffix));
    let links = ["crio", "kubelet"].map(|name| {
        (format!("lib/systemd/system/{name}.service.requires/{FIRST_BOOT_UNIT}"), 0o777)
    });
    let programs = PROGRAMS.map(|name| (format!("bin/{name}"), 0o755));
    let plugin = [("bin/kubectl-mcd".to_owned(), 0o777)];
    data.into_iter().map(|path| (path, 0o644)).chain(programs).chain(plugin).chain(links).collect()
}

/// Those of the base part, and those of the cluster's.
fn parts(page_suffix: &str) -> (BTreeMap<String, u32>, BTreeMap<String, u32>) {
    let is_base = |path: &str| {
        ["-controller", "-operator", "-server", "-cluster", "/manifests/", "/monitoring/"]
            .iter()
            .all(|sign| !path.contains(sign))
    };
    all_files(page_suffix).into_iter().partition(|(path, _)| is_base(path))
}

/// Fails if the tree has a file outside `prefix`.
fn files_below(tree: &Scratch, prefix: &str) -> BTreeMap<String, u32> {
    let mut files = BTreeMap::new();
    walk(&tree.root, |path, _, metadata| {
        if !metadata.is_dir() && !path.starts_with(LICENSES) {
            let below = path.strip_prefix(prefix).unwrap_or_else(|| panic!("{path} is astray"));
            files.insert(below.to_owned(), tree.mode(&path));
        }
    });
    files
}

/// Applies the examples with each of the programs in `bin`, from outside the project.
fn does_the_main_job(bin: &Path, examples: &Path) {
    let command = |program: &str, host: &Scratch| {
        let mut command = Command::new(bin.join(program));
        command.env_clear().current_dir(host.directory.path());
        command
    };
    let (host, other) = (Scratch::coreos(), Scratch::coreos());
    let mcdctl = |arguments: &[&str]| {
        run(command("mcdctl", &host).arg("--root").arg(&host.root).args(arguments))
    };
    mcdctl(&["apply", examples.to_str().unwrap()]).ok();
    mcdctl(&["verify"]).ok();
    run(command("machine-config-daemon", &other)
        .args(["start", "--root-mount"])
        .arg(&other.root)
        .arg("--once-from")
        .arg(examples.join("50-chrony.bu")))
    .ok();
    assert_eq!(other.read("/etc/chrony.conf"), host.read("/etc/chrony.conf"));
    host.write("/etc/chrony.conf", "edited");
    mcdctl(&["verify"]).exits(3).says("/etc/chrony.conf");
}

fn query(package: &Path, format: &str) -> String {
    let database = tempfile::tempdir().unwrap();
    tool("rpm", &[&"--dbpath", &database.path(), &"-qp", &"--queryformat", &format, &package])
}

fn cluster_rpm() -> PathBuf {
    let base = base_rpm();
    base.with_file_name(query(&base, "machine-config-cluster-%{VERSION}-%{RELEASE}.%{ARCH}.rpm"))
}

fn unpacked(packages: &[PathBuf]) -> Scratch {
    let tree = Scratch::bare();
    packages.iter().for_each(|package| unpack_package(package, &tree.root));
    tree
}

fn both_unpacked() -> Scratch {
    unpacked(&[base_rpm(), cluster_rpm()])
}

mod contents {
    use super::*;

    #[test]
    #[ignore = "needs the RPM"]
    fn the_programs_do_the_main_job_and_name_their_commit() {
        let tree = both_unpacked();
        does_the_main_job(
            &tree.path("/usr/bin"),
            &tree.path("/usr/share/doc/machine-config/examples"),
        );
        let version = env!("CARGO_PKG_VERSION");
        assert_eq!(query(&base_rpm(), "%{VERSION}"), version);
        let commit = tool("git", &[&"-C", &PROJECT, &"rev-parse", &"--short=12", &"HEAD"]);
        run(Command::new(tree.path("/usr/bin/machine-config-daemon")).arg("version"))
            .ok()
            .says(&format!("v{version}-{}", commit.trim()));
    }

    #[test]
    #[ignore = "needs the RPM"]
    fn the_base_package_has_exactly_its_files() {
        assert_eq!(files_below(&unpacked(&[base_rpm()]), "/usr/"), parts(".gz").0);
        let list = query(
            &base_rpm(),
            "[%{FILENAMES} %{FILEMODES:perms} %{FILEUSERNAME}:%{FILEGROUPNAME}\n]",
        );
        let outside: Vec<_> = list.lines().filter(|line| !line.starts_with("/usr/")).collect();
        assert_eq!(outside, ["/etc/machine-config.d drwx------ root:root"]);
        assert!(list.lines().all(|line| line.ends_with(" root:root")), "{list}");
    }

    #[test]
    #[ignore = "needs the RPM"]
    fn the_cluster_package_has_exactly_its_files() {
        let tree = unpacked(&[cluster_rpm()]);
        assert_eq!(files_below(&tree, "/usr/"), parts(".gz").1);
        run(Command::new(tree.path("/usr/bin/machine-config-server")).arg("version")).ok();
    }

    #[test]
    #[ignore = "needs the RPM"]
    fn linked_crates_bring_their_licences() {
        let tree = both_unpacked();
        let read = |name: &str| tree.read(&format!("{LICENSES}/{name}"));
        assert_eq!(read("LICENSE"), include_str!("../../LICENSE"));
        let (index, tag) = (read("crates.txt"), query(&base_rpm(), "%{LICENSE}"));
        assert!(index.contains("\nrustls v") && !index.contains("\ntempfile v"), "{index}");
        for line in index.lines() {
            let [name, version, terms] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
                panic!("{line}")
            };
            let texts = tree.path(&format!("{LICENSES}/crates/{name}-{}", &version[1..]));
            assert!(!names_in(texts).is_empty(), "{line}");
            for choice in terms.split(" AND ") {
                let mut licences = choice.split([' ', '/', '(', ')']);
                let is_named = licences.any(|licence| tag.split(" AND ").any(|it| it == licence));
                assert!(is_named, "the spec's License lacks {choice}, for {name}");
            }
        }
    }

    #[test]
    #[ignore = "needs the RPM and systemd-analyze"]
    fn systemd_accepts_the_units() {
        let tree = both_unpacked();
        for target in ["sysinit", "sockets", "basic", "multi-user"] {
            let path = format!("/usr/lib/systemd/system/{target}.target");
            tree.write(&path, "[Unit]\nDefaultDependencies=no\n");
        }
        let units = names_in("systemd");
        let mut verify = Command::new("systemd-analyze");
        // It would look for the pages on this machine.
        verify.args(["verify", "--man=no", "--root"]).arg(&tree.root).args(&units);
        // An unknown setting gets only a warning.
        assert_eq!(run(&mut verify).ok().stderr, "");

        for unit in units {
            let text = tree.read(&format!("/usr/lib/systemd/system/{unit}"));
            for page in text.split(['=', ' ', '\n']).filter_map(|word| word.strip_prefix("man:")) {
                let (name, section) = page.trim_end_matches(')').split_once('(').unwrap();
                let is_ours = name.starts_with("machine-config") || PROGRAMS.contains(&name);
                let path = format!("/usr/share/man/man{section}/{name}.{section}.gz");
                assert!(!is_ours || tree.exists(&path), "{unit} refers to {page}");
            }
        }
    }

    #[test]
    #[ignore = "needs the RPM and systemctl"]
    fn the_preset_enables_all_units_but_the_daemon_and_the_timer() {
        let host = Scratch::coreos();
        unpack_rpm(&host.root);
        tool("systemctl", &[&"--root", &host.root, &"preset-all"]);
        for unit in UNITS {
            let state = run(Command::new("systemctl")
                .arg("--root")
                .arg(&host.root)
                .args(["is-enabled", unit]));
            assert_eq!(
                state.stdout,
                if [DAEMON_UNIT, FOLLOW_UNIT].contains(&unit) { "disabled\n" } else { "enabled\n" },
                "{unit}"
            );
        }
    }

    #[test]
    #[ignore = "needs the RPM and mandoc"]
    fn the_pages_are_sound_and_fit_a_terminal() {
        let tree = both_unpacked();
        for page in pages() {
            let path = tree.path(&format!("/usr/{page}.gz"));
            // What is only a matter of style, such as long source lines, is not asked for.
            assert_eq!(tool("mandoc", &[&"-Tlint", &"-Wwarning", &path]), "");
            let rendered = tool("mandoc", &[&"-Tascii", &path]);
            let (name, section) = page.rsplit('/').next().unwrap().rsplit_once('.').unwrap();
            assert!(rendered.starts_with(&format!("{name}({section})")), "{rendered}");
            for line in rendered.lines() {
                let width = line.len() - 2 * line.matches('\x08').count();
                // A long path cannot be wrapped.
                assert!(width <= 80 || !line.trim().contains(' '), "too wide in {page}: {line}");
            }
        }
    }
}

/// The real rpm runs these inside a scratch root, whose systemd programs only log their arguments.
mod scriptlets {
    use super::*;

    #[test]
    #[ignore = "needs the RPM, root and busybox"]
    fn an_upgrade_restarts_only_the_daemon() {
        let host = Scratch::bare();
        host.write("/run/systemd/system/.keep", "").write("/dev/null", "");
        // Where systemd's own macros built the package, they go through its helper.
        for program in
            ["bin/systemctl", "bin/systemd-tmpfiles", "lib/systemd/systemd-update-helper"]
        {
            let path = format!("/usr/{program}");
            host.write(&path, "#!/bin/sh\necho \"${0##*/} $*\" >>/log\n").chmod(&path, 0o755);
        }
        host.link("/bin", "usr/bin");
        tool("cp", &[&which("busybox"), &host.path("/usr/bin/sh")]);
        let rpm = |action: &str, package: &Path| {
            host.write("/log", "");
            let mut rpm = Command::new("rpm");
            rpm.arg("--root").arg(&host.root).args([
                "--dbpath",
                "/rpmdb",
                "--nodeps",
                "--noplugins",
            ]);
            run(rpm.arg(action).arg(package)).ok().omits("scriptlet failed");
            host.read("/log")
        };
        let units = |log: &str, verbs: &[&str]| -> Vec<String> {
            let lines = log.lines().filter(|line| verbs.iter().any(|verb| line.contains(verb)));
            let words = lines.flat_map(|line| line.split(' '));
            let mut units: Vec<_> = words
                .filter(|word| word.ends_with(".service") || word.ends_with(".timer"))
                .map(String::from)
                .collect();
            units.sort();
            units
        };

        let log = rpm("--install", &base_rpm());
        assert_eq!(units(&log, &["preset", "install-system-units"]), UNITS, "{log}");
        assert!(log.contains("systemd-tmpfiles --create machine-config.conf"), "{log}");
        assert!(!log.contains("start"), "{log}");

        let log = rpm("--reinstall", &base_rpm());
        assert_eq!(units(&log, &["restart"]), [DAEMON_UNIT], "{log}");
        assert_eq!(units(&log, &[""]), [DAEMON_UNIT], "{log}");

        let log = rpm("--erase", Path::new("machine-config"));
        assert_eq!(units(&log, &["disable", "remove-system-units"]), UNITS, "{log}");
        // To stop it would stop the kubelet.
        let others = Vec::from_iter(UNITS.into_iter().filter(|unit| *unit != FIRST_BOOT_UNIT));
        assert_eq!(units(&log, &["stop", "remove-system-units"]), others, "{log}");
        assert!(!log.contains("start"), "{log}");
        assert!(!host.exists("/usr/bin/mcdctl") && !host.exists("/usr/share/doc/machine-config"));
    }

    #[test]
    #[ignore = "needs the RPM, root and systemd-tmpfiles"]
    fn tmpfiles_makes_the_state_directory() {
        let host = Scratch::coreos();
        unpack_rpm(&host.root);
        tool("systemd-tmpfiles", &[&"--root", &host.root, &"--create"]);
        assert_eq!(host.mode(STATE), 0o700);
        host.apply(&files([file("/etc/a", "")]));
    }
}

mod from_source {
    use super::*;

    fn install(tree: &Scratch) -> Command {
        let mut command = Command::new("sh");
        command.args([
            "-c",
            r#"umask 077; exec "$0" "$@""#,
            &format!("{PROJECT}/packaging/install"),
        ]);
        command.env("BUILD_DIR", Path::new(MCDCTL).parent().unwrap()).env_remove("PREFIX");
        command.env("DESTDIR", &tree.root).current_dir(tree.directory.path());
        command
    }

    #[test]
    #[ignore = "needs go-md2man"]
    fn everything_goes_under_usr_local() {
        let tree = Scratch::bare();
        run(&mut install(&tree)).ok();
        assert_eq!(files_below(&tree, "/usr/local/"), all_files(""));
        assert_eq!(tree.mode("/usr/local/share/man"), 0o755);
        let examples = tree.path("/usr/local/share/doc/machine-config/examples");
        does_the_main_job(&tree.path("/usr/local/bin"), &examples);
    }

    #[test]
    #[ignore = "needs go-md2man"]
    fn the_units_follow_the_prefix() {
        let tree = Scratch::bare();
        run(install(&tree).env("PREFIX", "/opt/mc/").arg("base")).ok();
        assert_eq!(files_below(&tree, "/opt/mc/"), parts("").0);
        let unit = tree.read(&format!("/opt/mc/lib/systemd/system/{DAEMON_UNIT}"));
        assert!(unit.contains("\nExecStart=/opt/mc/bin/machine-config-daemon start"), "{unit}");
    }

    #[test]
    #[ignore = "needs go-md2man"]
    fn a_mistake_installs_nothing() {
        let tree = Scratch::bare();
        run(install(&tree).args(["base", "server"])).exits(1).says("there is no part");
        run(install(&tree).env("PREFIX", "opt")).exits(1).says("an absolute path");
        run(install(&tree).args(["cluster", "base"]).env("BUILD_DIR", "unbuilt"))
            .exits(1)
            .says("cargo build --release");
        assert_eq!(names_in(&tree.root), [""; 0]);
    }

    #[test]
    #[ignore = "needs git"]
    fn cargo_installs_from_git() {
        // The working tree as a commit. While that stays the same, Cargo has nothing to compile.
        let cache = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("cargo-install");
        let repository = cache.join("machine-config.git");
        tool("git", &[&"init", &"--bare", &repository]);
        let git = |arguments: &[&str]| {
            let mut git = Command::new("git");
            git.current_dir(PROJECT).arg("--git-dir").arg(&repository).arg("--work-tree=.");
            git.args(["-c", "user.name=tests", "-c", "user.email=", "-c", "commit.gpgSign=false"]);
            run(git.args(arguments))
        };
        git(&["add", "--all"]).ok();
        if git(&["diff", "--cached", "--quiet"]).code != Some(0) {
            git(&["commit", "--no-verify", "--message", "Take the working tree"]).ok();
        }

        let tree = Scratch::bare();
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(tree.directory.path()).args(["install", "--locked", "--debug", "--git"]);
        cargo.arg(format!("file://{}", repository.display())).arg("--root").arg(&tree.root);
        // It shares our compiled dependencies, but must not replace the programs under test.
        cargo
            .env("CARGO_BUILD_BUILD_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap());
        cargo.env("CARGO_TARGET_DIR", cache.join("target"));
        // In a directory that it has used before, Cargo does not notice a new commit by itself.
        let commit = git(&["rev-parse", "HEAD"]).ok().stdout.trim().to_owned();
        run(cargo.env("MACHINE_CONFIG_COMMIT", &commit)).ok();
        run(Command::new(tree.path("/bin/machine-config-daemon")).arg("version"))
            .ok()
            .says(&commit);
        assert_eq!(names_in(tree.path("/bin")), PROGRAMS);
        does_the_main_job(&tree.path("/bin"), Path::new(EXAMPLES));
    }
}
