//! The base package, which `tests/run` builds.

use std::path::{Path, PathBuf};

use super::tool;

pub fn base_rpm() -> PathBuf {
    std::env::var_os("MC_RPM").expect("MC_RPM is not set: use tests/run").into()
}

/// Lays the base package's files over a tree. It runs no scriptlet, so no unit is enabled.
pub fn unpack_rpm(into: &Path) {
    unpack_package(&base_rpm(), into);
}

pub fn unpack_package(package: &Path, into: &Path) {
    // The tree's directories stay as they are, and so do its links to directories.
    let script = r#"set -o pipefail; umask 022
        rpm2archive - <"$0" | tar -xzC "$1" --no-overwrite-dir --keep-directory-symlink"#;
    tool("bash", &[&"-c", &script, &package, &into]);
}
