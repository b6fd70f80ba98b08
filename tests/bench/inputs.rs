//! Configs of a given size, and roots to apply them to.

use std::fs;
use std::path::PathBuf;

use base64::prelude::*;
use serde_json::{Value, json};

/// Nothing is deleted until the end, as some filesystems are slow to reuse inodes.
pub struct Workspace {
    pub directory: tempfile::TempDir,
    count: usize,
}

impl Workspace {
    pub fn new() -> Self {
        let default = env!("CARGO_TARGET_TMPDIR").into();
        let parent = std::env::var_os("MC_BENCH_DIR").map_or(default, PathBuf::from);
        Self { directory: tempfile::tempdir_in(parent).unwrap(), count: 0 }
    }

    pub fn new_path(&mut self, suffix: &str) -> PathBuf {
        self.count += 1;
        self.directory.path().join(format!("{}{suffix}", self.count))
    }

    pub fn new_root(&mut self) -> PathBuf {
        let root = self.new_path("-root");
        for directory in ["etc", "var/lib", "home/core"] {
            fs::create_dir_all(root.join(directory)).unwrap();
        }
        fs::write(root.join("etc/passwd"), "core:x:1000:1000::/home/core:/bin/bash\n").unwrap();
        root
    }

    pub fn save(&mut self, suffix: &str, text: impl ToString) -> PathBuf {
        let path = self.new_path(suffix);
        fs::write(&path, text.to_string()).unwrap();
        path
    }
}

/// Lines of 64 bytes, as a program's settings are.
pub fn text(rng: &mut fastrand::Rng, bytes: usize) -> String {
    let mut word = |length| String::from_iter((0..length).map(|_| rng.alphanumeric()));
    (0..bytes / 64).map(|_| format!("{} = {}\n", word(20), word(40))).collect()
}

/// The paths and texts of files of 2 KiB, a hundred to a directory.
pub fn many_files(count: usize, seed: u64) -> Vec<(String, String)> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|i| (format!("/etc/bench/{}/{i}.conf", i / 100), text(&mut rng, 2048))).collect()
}

pub fn machine_config(files: &[(String, String)], units: Vec<Value>) -> Value {
    let files = files.iter().map(|(path, text)| {
        let source = format!("data:;base64,{}", BASE64_STANDARD.encode(text));
        json!({"path": path, "mode": 420, "contents": {"source": source}})
    });
    let (storage, systemd) = (json!({"files": Vec::from_iter(files)}), json!({"units": units}));
    json!({"spec": {"config": {"ignition": {"version": "3.2.0"}, "storage": storage, "systemd": systemd}}})
}

pub fn butane(files: &[(String, String)]) -> String {
    let files =
        files.iter().map(|(path, text)| json!({"path": path, "contents": {"inline": text}}));
    let storage = json!({"files": Vec::from_iter(files)});
    serde_yaml::to_string(&json!({"variant": "fcos", "version": "1.5.0", "storage": storage}))
        .unwrap()
}
