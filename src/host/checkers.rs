//! The host's own syntax checkers, run on files before they are put in place.
//!
//! A checker sees only the files that it is given, and not the keys or programs that the same
//! config may bring. So only a complaint about the text of those files counts.

use std::fs;
use std::path::Path;

use super::Host;
use crate::base::error::{Context, Result};
use crate::sys::optional;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Checker {
    Sshd,
    Sudo,
    Unit(String),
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
        let (program, arguments, mark) = match checker {
            Checker::Sshd => ("sshd", vec!["-t", "-f", &copy], copy.clone()),
            Checker::Sudo => ("visudo", vec!["-c", "-f", &copy], format!("{copy}:")),
            Checker::Unit(unit) => {
                let arguments =
                    vec![&unit_path, "systemd-analyze", "verify", "--man=no", "--", unit];
                (
                    "env",
                    arguments,
                    format!("{} has a bad unit file setting", unit.replacen("@.", "@i.", 1)),
                )
            }
        };
        if !self.has_program(if program == "env" { "systemd-analyze" } else { program }) {
            return Ok(None);
        }
        for (path, bytes) in files {
            self.put_transient(&format!("{top}{}", path.display()), bytes)?;
        }
        let complaint = runner.complaint(program, &arguments)?.filter(|text| text.contains(&mark));
        // visudo goes on to quote the line, which may be secret.
        let is_relevant = |line: &&str| line.contains(top) || line.contains("Refusing");
        let lines = |text: String| {
            Vec::from_iter(text.lines().filter(is_relevant).take(3)).join("; ").replace(top, "")
        };
        Ok(complaint.map(lines))
    }
}
