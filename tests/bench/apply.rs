//! How long `mcdctl apply` takes.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::inputs::{Workspace, butane, machine_config, many_files};
use crate::score::{Score, median, megabytes, milliseconds};
use crate::support::{self, MCDCTL};

const ROUNDS: usize = 9;

type Entrant<'a> = (Option<&'a Path>, &'a dyn Fn(&Path));

struct Bench<'a> {
    space: Workspace,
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
    /// The files and directories that a config gives, with none of our records and no links.
    fn tree_of(&mut self, config: &Path) -> PathBuf {
        let tree = self.space.new_root();
        apply(&tree, config);
        for ours in ["etc/machine-config-daemon", "var/lib/machine-config-daemon"] {
            fs::remove_dir_all(tree.join(ours)).unwrap();
        }
        fs::remove_file(tree.join("etc/passwd")).unwrap();
        run(Command::new("find").arg(&tree).args(["-type", "l", "-delete"]));
        tree
    }

    /// The median time of each piece of work, taking turns, each on a clean disk and in a new root.
    /// That is first given the config beside the work, if there is one.
    fn race<const N: usize>(&mut self, entrants: [Entrant<'_>; N]) -> [f64; N] {
        let mut samples = [const { Vec::new() }; N];
        for _ in 0..ROUNDS {
            for ((earlier, work), samples) in entrants.iter().zip(&mut samples) {
                let root = self.space.new_root();
                earlier.inspect(|config| _ = apply(&root, config));
                sync(&root);
                samples.push(milliseconds(|| work(&root)));
            }
        }
        samples.map(median)
    }

    fn thousand_files(&mut self) {
        let files = many_files(1000, 1);
        let config = machine_config(&files, Vec::new());
        let json = self.space.save(".json", &config);
        let yaml = self.space.save(".yaml", serde_yaml::to_string(&config).unwrap());
        let butane = self.space.save(".bu", butane(&files));
        let other = self.space.save(".json", machine_config(&many_files(1000, 2), Vec::new()));
        let tree = self.tree_of(&json);
        let [copy, copy_over, ours @ ..] = self.race([
            (None, &|root| copy_and_sync(&tree, root)),
            (Some(&other), &|root| copy_and_sync(&tree, root)),
            (None, &|root| _ = apply(root, &json)),
            (None, &|root| _ = apply(root, &yaml)),
            (None, &|root| _ = apply(root, &butane)),
            (Some(&other), &|root| _ = apply(root, &json)),
        ]);
        let (new, over) = (("cp -r + sync -f", copy), ("the same over the old files", copy_over));
        self.score.report_ratio("1,000 files, JSON", ours[0], new, 2.0);
        self.score.report_ratio("1,000 files, YAML", ours[1], new, 2.0);
        self.score.report_ratio("1,000 files, Butane", ours[2], new, 2.0);
        self.score.report_ratio("1,000 files, replaced", ours[3], new, 3.0);
        self.score.report_ratio("1,000 files, replaced", ours[3], over, 3.0);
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
        let [baseline, ours] =
            self.race([(None, &by_hand), (None, &|root| _ = apply(root, config))]);
        self.score.report_ratio(
            "Typical worker config",
            ours,
            ("cp -r + sync -f + systemctl enable", baseline),
            5.0,
        );

        let root = self.space.new_root();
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
        let root = self.space.new_root();
        let config = self.space.directory.path().join("one.json");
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

        let mut ballast = File::create(self.space.directory.path().join("ballast")).unwrap();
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
    let mut bench = Bench { space: Workspace::new(), score };
    if let Some(typical) = typical {
        bench.typical(typical);
    }
    bench.thousand_files();
    bench.beside_dirty_pages();
}
