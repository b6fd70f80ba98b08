//! The commands that a document shows, and the output that it promises for them.

use std::fs;
use std::path::Path;

use super::{PROJECT, Ran};

pub struct Step {
    /// The heading that it is under.
    pub section: String,
    pub script: String,
    /// With `...` for what is left out.
    output: String,
}

/// Each `sh` block, with the `text` block after it, and each command of a `console` block.
pub fn steps_of(document: &str) -> Vec<Step> {
    let text = fs::read_to_string(Path::new(PROJECT).join(document)).unwrap();
    let (mut steps, mut section) = (Vec::<Step>::new(), "");
    let parts = Vec::from_iter(text.split("```"));
    for [prose, block] in parts.as_chunks().0 {
        section = prose.lines().rev().find_map(|line| line.strip_prefix("## ")).unwrap_or(section);
        let step = |script: &str, output: &str| Step {
            section: section.into(),
            script: script.into(),
            output: output.into(),
        };
        match block.split_once('\n').unwrap() {
            ("sh", script) => steps.push(step(script, "")),
            ("text", output) if prose.trim().is_empty() => {
                steps.last_mut().unwrap().output = output.into()
            }
            ("console", _) => {
                let commands = block.split("\n# ").skip(1);
                let commands = commands.map(|it| it.split_once('\n').unwrap_or((it, "")));
                steps.extend(commands.map(|(script, output)| step(script, output)));
            }
            _ => {}
        }
    }
    steps
}

impl Step {
    /// It must fail if the document shows an error, and succeed otherwise. Line breaks do not count.
    #[track_caller]
    pub fn check(&self, ran: &Ran) {
        let words = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
        let context = format!("{}\n{}{}", self.script, ran.stdout, ran.stderr);
        assert_eq!(ran.code, Some(i32::from(self.output.contains("error: "))), "{context}");
        let printed = words(&ran.stdout);
        let mut rest = printed.as_str();
        for part in self.output.split("...").map(words) {
            let found = rest.split_once(&part);
            rest = found.unwrap_or_else(|| panic!("no {part:?} from {context}")).1;
        }
    }
}
