//! How long `mcdctl apply` takes.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::*;
use serde_json::{Value, json};

use crate::score::{Score, median, megabytes, milliseconds};
use crate::support::{self, MCDCTL};

const ROUNDS: usize = 9;

struct Bench<'a> {
    /// Nothing is deleted until the end, as some filesystems are slow to reuse inodes.
    directory: tempfile::TempDir,
    roots: usize,
    score: &'a mut Score,
}

fn run(command: &mut Command) -> String {
    support::run(command).ok().stdout.clone()
}

fn apply(root: &Path, config: &Path) -> String {
    run(Command::new(MCDCTL).args(["apply", "--root"]).args([root, config]))
}

fn sync(path: &Path) {
    run(Command::new("sync").arg("-f").arg(path));
}

fn copy_and_sync(tree: &Path, root: &Path) {
    run(Command::new("cp").arg("-rT").args([tree, root]));
    sync(root);
}

fn dirty_megabytes() -> f64 {
    megabytes("/proc/meminfo", "Dirty:")
}

/// The inode and change time of everything in a root but the lock file.
fn stamps(path: &Path) -> Vec<(u64, i64, i64)> {
    let metadata = path.symlink_metadata().unwrap();
    let children = metadata.is_dir().then(|| path.read_dir().unwrap()).into_iter().flatten();
    let children =
        children.map(|entry| entry.unwrap().path()).filter(|child| !child.ends_with("lock"));
    children
        .flat_map(|child| stamps(&child))
        .chain([(metadata.ino(), metadata.ctime(), metadata.ctime_nsec())])
        .collect()
}

impl Bench<'_> {
    fn new_root(&mut self) -> PathBuf {
        self.roots += 1;
        let root = self.directory.path().join(format!("root-{}", self.roots));
        for directory in ["etc", "var/lib", "home/core"] {
            fs::create_dir_all(root.join(directory)).unwrap();
        }
        fs::write(root.join("etc/passwd"), "core:x:1000:1000::/home/core:/bin/bash\n").unwrap();
        root
    }

    /// A config of `count` files of 2 KiB, a hundred to a directory, as JSON and as YAML.
    fn many_files(&self, count: usize) -> [PathBuf; 2] {
        let mut rng = fastrand::Rng::with_seed(1);
        let files = (0..count).map(|i| {
            let contents: String = (0..2048).map(|_| rng.alphanumeric()).collect();
            let source = format!("data:;base64,{}", BASE64_STANDARD.encode(contents));
            json!({"path": format!("/etc/bench/{}/{i}.conf", i / 100), "mode": 420, "contents": {"source": source}})
        });
        let config = json!({"spec": {"config": {"ignition": {"version": "3.2.0"}, "storage": {"files": Vec::from_iter(files)}}}});
        [("json", config.to_string()), ("yaml", serde_yaml::to_string(&config).unwrap())].map(
            |(extension, text)| {
                let path = self.directory.path().join(format!("{count}.{extension}"));
                fs::write(&path, text).unwrap();
                path
            },
        )
    }

    /// The files and directories that a config gives, with none of our records and no links.
    fn tree_of(&mut self, config: &Path) -> PathBuf {
        let tree = self.new_root();
        apply(&tree, config);
        for ours in ["etc/machine-config-daemon", "var/lib/machine-config-daemon"] {
            fs::remove_dir_all(tree.join(ours)).unwrap();
        }
        fs::remove_file(tree.join("etc/passwd")).unwrap();
        run(Command::new("find").arg(&tree).args(["-type", "l", "-delete"]));
        tree
    }

    /// The median time of each piece of work, taking turns, each in a new root on a clean disk.
    fn race<const N: usize>(&mut self, entrants: [&dyn Fn(&Path); N]) -> [f64; N] {
        let mut samples = [const { Vec::new() }; N];
        for _ in 0..ROUNDS {
            for (work, samples) in entrants.iter().zip(&mut samples) {
                let root = self.new_root();
                sync(&root);
                samples.push(milliseconds(|| work(&root)));
            }
        }
        samples.map(median)
    }

    fn scale(&mut self) {
        let ([json, yaml], large) = (self.many_files(1_000), self.many_files(10_000));
        let tree = self.tree_of(&json);
        let [baseline, from_json, from_yaml, tenfold] = self.race([
            &|root| copy_and_sync(&tree, root),
            &|root| _ = apply(root, &json),
            &|root| _ = apply(root, &yaml),
            &|root| _ = apply(root, &large[0]),
        ]);
        self.score.report_ratio("1,000 files, JSON", from_json, ("cp -r + sync -f", baseline), 2.0);
        self.score.report_ratio("1,000 files, YAML", from_yaml, ("cp -r + sync -f", baseline), 5.0);
        self.score.report_ratio("10,000 files, JSON", tenfold, ("our 1,000", from_json), 12.0);

        for (config, format) in large.iter().zip(["JSON", "YAML"]) {
            let (root, output) = (self.new_root(), self.directory.path().join("peak"));
            let [first, again] = [(); 2].map(|()| {
                run(Command::new("time")
                    .args(["-f", "%M", "-o"])
                    .arg(&output)
                    .args([MCDCTL, "apply", "--root"])
                    .args([&root, config]));
                fs::read_to_string(&output).unwrap().trim().parse::<f64>().unwrap() * 1024.0 / 1e6
            });
            let figures = format!("{first:.0} MB at first, {again:.0} MB again; under 150 MB");
            self.score.report(
                &format!("10,000 files, {format}, peak memory"),
                figures,
                first.max(again) < 150.0,
            );
        }
    }

    fn typical(&mut self, config: &Path) {
        let parsed: Value = serde_json::from_slice(&fs::read(config).unwrap()).unwrap();
        let units = parsed["spec"]["config"]["systemd"]["units"].as_array().unwrap();
        let enabled: Vec<_> = units
            .iter()
            .filter(|unit| unit["enabled"] == true)
            .filter_map(|unit| unit["name"].as_str())
            .collect();
        let tree = self.tree_of(config);
        let by_hand = |root: &Path| {
            copy_and_sync(&tree, root);
            run(Command::new("systemctl").arg("--root").arg(root).arg("enable").args(&enabled));
        };
        let [baseline, ours] = self.race([&by_hand, &|root| _ = apply(root, config)]);
        self.score.report_ratio(
            "Typical worker config",
            ours,
            ("cp -r + sync -f + systemctl enable", baseline),
            5.0,
        );

        let root = self.new_root();
        apply(&root, config);
        let before = stamps(&root);
        let mut needs_nothing = true;
        let again = median(
            (0..ROUNDS)
                .map(|_| {
                    milliseconds(|| {
                        needs_nothing &= apply(&root, config).contains("Needs: nothing")
                    })
                })
                .collect(),
        );
        let written = stamps(&root).iter().filter(|stamp| !before.contains(stamp)).count();
        let figures = format!(
            "{again:.1} ms, {:.2} x the first; {written} paths written; reboot: {}",
            again / ours,
            !needs_nothing
        );
        self.score.report("Applying it again", figures, written == 0 && needs_nothing);
    }

    fn beside_dirty_pages(&mut self) {
        let root = self.new_root();
        let config = self.directory.path().join("one.json");
        let change_to = |contents: &str| {
            let file =
                json!({"path": "/etc/one", "contents": {"source": format!("data:,{contents}")}});
            fs::write(
                &config,
                json!({"ignition": {"version": "3.2.0"}, "storage": {"files": [file]}}).to_string(),
            )
            .unwrap();
            milliseconds(|| _ = apply(&root, &config))
        };
        change_to("first");
        sync(&root);
        let quiet = change_to("second");

        let mut ballast = File::create(self.directory.path().join("ballast")).unwrap();
        let megabyte = vec![1; 1 << 20];
        (0..1024).for_each(|_| ballast.write_all(&megabyte).unwrap());
        let (before, ours, after) = (dirty_megabytes(), change_to("third"), dirty_megabytes());
        let flush = milliseconds(|| sync(&root));
        let figures = format!(
            "{ours:.1} ms ({quiet:.1} ms with none), {:.3} x sync -f ({flush:.0} ms); {after:.0} of {before:.0} MB still dirty",
            ours / flush
        );
        self.score.report(
            "One file beside 1 GB of dirty pages",
            figures,
            before > 900.0 && after > before / 2.0 && ours < flush / 2.0,
        );
    }
}

pub fn measure(score: &mut Score, typical: Option<&Path>) {
    let parent =
        std::env::var_os("MC_BENCH_DIR").map_or(env!("CARGO_TARGET_TMPDIR").into(), PathBuf::from);
    let mut bench = Bench { directory: tempfile::tempdir_in(parent).unwrap(), roots: 0, score };
    if let Some(typical) = typical {
        bench.typical(typical);
    }
    bench.scale();
    bench.beside_dirty_pages();
}
