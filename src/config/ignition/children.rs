//! The configs that a config names under `ignition.config`, to be merged over it or to replace it.

use std::mem::take;

use super::{Config, Resource, ValidationMode, check_merged};
use crate::base::error::Slip;
use crate::config::contents::{Fault, Hash, SizeBudget};
use crate::config::document::{self, Report, Text};

/// Limits recursion, as a compressed config can contain itself.
const MAX_DEPTH: usize = 10;

pub struct Reader<'a, 'd> {
    pub validation: ValidationMode,
    pub size_budget: &'a mut SizeBudget,
    pub report: &'a mut Report<'d>,
    pub depth: usize,
}

impl Reader<'_, '_> {
    /// Merges inline children as Ignition does. References that need fetching stay in the result.
    pub fn merge_into(mut self, mut parent: Config) -> Config {
        let references = &mut parent.ignition.config;
        if let Some(child) = self.read(&references.replace, "ignition.config.replace") {
            return child;
        }
        let mut children = Vec::new();
        for (i, reference) in take(&mut references.merge).into_iter().enumerate() {
            match self.read(&reference, &format!("ignition.config.merge[{i}]")) {
                Some(child) => children.push(child),
                None => references.merge.push(reference),
            }
        }
        if children.is_empty() {
            return parent;
        }
        children.into_iter().for_each(|child| parent.merge_child(child));
        if self.validation == ValidationMode::Full {
            for problem in check_merged(&parent) {
                let message = format_args!("once merged: {}: {}", problem.place, problem.message);
                self.report.error("ignition.config.merge", message);
            }
        }
        parent
    }

    fn read(&mut self, reference: &Resource, place: &str) -> Option<Config> {
        let source = reference.source.clone().filter(|source| !source.is_empty())?;
        if !source.starts_with("data:") {
            let advice = "a child config is not fetched; give it as an input, or as a data: URL";
            self.report.slip(format_args!("{place}.source"), Slip::Child { source }, advice);
            return None;
        }
        let child = self.parse(reference, place);
        child.inspect_err(|why| self.report.error(format_args!("{place}.source"), why)).ok()
    }

    fn parse(&mut self, reference: &Resource, place: &str) -> Result<Config, String> {
        if self.depth == MAX_DEPTH {
            return Err(format!("child configs nest deeper than the limit of {MAX_DEPTH}"));
        }
        let contents = reference.inline().ok_or("expected a data: URL")?;
        let hash = reference.verification.hash.as_deref().map(Hash::parse).transpose()?;
        if let Err(Fault::Undecodable(why) | Fault::Mismatch(why)) =
            contents.check(hash.as_ref(), self.size_budget)
        {
            return Err(why);
        }
        let bytes = contents.bytes()?;
        let text = document::decode(&bytes)?;
        let text = Text::new(&text);
        let [value] = &text.documents()?[..] else {
            return Err("expected one Ignition config".into());
        };
        let mut report = Report::new(&text, value, self.report.source.clone());
        let child = Config::read_at_depth(
            value,
            self.validation,
            self.size_budget,
            &mut report,
            self.depth + 1,
        );
        self.report.include(place, report.finish());
        Ok(child)
    }
}
