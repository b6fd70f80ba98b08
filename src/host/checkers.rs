//! The host's own syntax checkers, run on files before they are put in place.
//!
//! A checker sees only the files that it is given, and not the keys or programs that the same
//! config may bring. So only a complaint about the text of those files counts.

use std::fs;
use std::path::Path;

use super::Host;
use crate::base::error::{Context, Result};
use crate::plan::QUADLET_GENERATOR;
use crate::sys::optional;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Checker {
    Sshd,
    Sudo,
    Unit(String),
    Quadlet,
    Chrony,
    Udev,
    Sysusers,
}

impl Host {
    /// What the checker finds wrong with files that are to stand at these paths. None if the host
    /// lacks it.
    pub fn check_syntax(
        &self,
        checker: &Checker,
        files: &[(&Path, Vec<u8>)],
    ) -> Result<Option<String>> {
        let top = format!("/run/machine-config-check.{}", std::process::id());
        let outcome = self.check_syntax_in(&top, checker, files);
        optional(fs::remove_dir_all(self.root.outside(&self.follow(&top)?)))
            .context(|| format!("removing {top}"))?;
        outcome
    }

    fn check_syntax_in(
        &self,
        top: &str,
        checker: &Checker,
        files: &[(&Path, Vec<u8>)],
    ) -> Result<Option<String>> {
        let (Some(runner), Some((first, _))) = (&self.runner, files.first()) else {
            return Ok(None);
        };
        let copy = format!("{top}{}", first.display());
        let unit_path = format!("SYSTEMD_UNIT_PATH={top}{}:", crate::base::paths::UNIT_DIR);
        let quadlet_path =
            format!("QUADLET_UNIT_DIRS={}", copy.rsplit_once('/').unwrap_or_default().0);
        let (variable, program, arguments, mark) = match checker {
            Checker::Sshd => (None, "sshd", vec!["-t", "-f", &copy], copy.clone()),
            Checker::Sudo => (None, "visudo", vec!["-c", "-f", &copy], format!("{copy}:")),
            Checker::Unit(unit) => (
                Some(&unit_path),
                "systemd-analyze",
                vec!["verify", "--man=no", "--", unit],
                format!("{} has a bad unit file setting", unit.replacen("@.", "@i.", 1)),
            ),
            Checker::Quadlet => {
                (Some(&quadlet_path), QUADLET_GENERATOR, vec!["-dryrun"], format!("in {copy}"))
            }
            Checker::Chrony => {
                (None, "chronyd", vec!["-p", "-f", &copy], format!("in file {copy}"))
            }
            Checker::Udev => (
                None,
                "udevadm",
                vec!["verify", "--resolve-names=never", "--no-style", &copy],
                " Invalid ".into(),
            ),
            Checker::Sysusers => {
                (None, "systemd-sysusers", vec!["--dry-run", &copy], format!("{copy}:"))
            }
        };
        if !self.has_program(program) {
            return Ok(None);
        }
        for (path, bytes) in files {
            self.put_transient(&format!("{top}{}", path.display()), bytes)?;
        }
        let line = variable.map(String::as_str).into_iter().chain([program]).chain(arguments);
        let complaint =
            runner.complaint("env", &Vec::from_iter(line))?.filter(|text| text.contains(&mark));
        // visudo goes on to quote the line, which may be secret.
        let is_relevant = |line: &&str| {
            (line.contains(top) && !line.contains("Loading source")) || line.contains("Refusing")
        };
        let lines = |text: String| {
            Vec::from_iter(text.lines().filter(is_relevant).take(3)).join("; ").replace(top, "")
        };
        Ok(complaint.map(lines))
    }
}
