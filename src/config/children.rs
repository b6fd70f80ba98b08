//! The configs that a config names under `ignition.config`, to be merged over it or to replace it.

use std::mem::take;

use super::butane;
use super::contents::{Fault, Hash};
use super::document::{self, Report, Text};
use super::ignition::{Config, Merge, Meta, Resource, ValidationMode, check_merged};
use super::kinds::Kind;
use super::references::{ReadContext, RemoteChildren};
use crate::base::error::Slip;

/// Limits recursion, as a config can name itself.
const MAX_DEPTH: usize = 10;
/// For one input. The depth alone would allow billions.
const MAX_CHILDREN: usize = 1000;

/// Merges children as Ignition does. A reference that is not followed stays in the result.
pub fn merge_into(parent: Config, cx: &mut ReadContext<'_>, report: &mut Report<'_>) -> Config {
    if matches!(cx.validation, ValidationMode::Provisioning | ValidationMode::Record) {
        return parent;
    }
    Reader { cx, depth: 0, count: 0, settings: Meta::default() }.merge_into(parent, report)
}

struct Reader<'a, 'c> {
    cx: &'a mut ReadContext<'c>,
    depth: usize,
    count: usize,
    /// The CAs, proxy and timeouts of the configs read so far.
    settings: Meta,
}

impl Reader<'_, '_> {
    fn merge_into(&mut self, mut parent: Config, report: &mut Report<'_>) -> Config {
        let mut references = take(&mut parent.ignition.config);
        self.settings.merge(parent.ignition.clone());
        if let Some(child) = self.read(&references.replace, "ignition.config.replace", report) {
            return child;
        }
        let mut children = Vec::new();
        for (i, reference) in take(&mut references.merge).into_iter().enumerate() {
            match self.read(&reference, &format!("ignition.config.merge[{i}]"), report) {
                Some(child) => children.push(child),
                None => references.merge.push(reference),
            }
        }
        parent.ignition.config = references;
        if children.is_empty() {
            return parent;
        }
        parent = Config::merge_in_order([parent].into_iter().chain(children).collect());
        if self.cx.validation == ValidationMode::Full {
            for problem in check_merged(&parent) {
                let message = format_args!("once merged: {}: {}", problem.place, problem.message);
                report.error("ignition.config.merge", message);
            }
        }
        parent
    }

    fn read(&mut self, child: &Resource, place: &str, report: &mut Report<'_>) -> Option<Config> {
        let source = child.source.clone().filter(|source| !source.is_empty())?;
        let at_source = format!("{place}.source");
        self.count += 1;
        let bytes = match (self.cx.remote_children, child.fetch_fault()) {
            _ if self.depth == MAX_DEPTH => {
                Err(format!("child configs nest deeper than the limit of {MAX_DEPTH}"))
            }
            _ if self.count > MAX_CHILDREN => {
                Err(format!("more than the limit of {MAX_CHILDREN} child configs"))
            }
            _ if source.starts_with("data:") => self.decode(child),
            (_, Some(fault)) => {
                report.slip(at_source, Slip::Child { source: (*source).into() }, fault);
                return None;
            }
            (RemoteChildren::Refuse, _) => {
                let advice = "a node fetches no child config; give it as a MachineConfig";
                report.slip(at_source, Slip::Child { source: (*source).into() }, advice);
                return None;
            }
            (RemoteChildren::FetchIfHashed(_), _) if child.verification.hash.is_none() => {
                report.slip(
                    at_source,
                    Slip::Child { source: (*source).into() },
                    Resource::NEEDS_HASH_IN_CLUSTER,
                );
                return None;
            }
            (RemoteChildren::Keep, _) => {
                report.warn(at_source, "not fetched, so this child is neither checked nor merged");
                return None;
            }
            (RemoteChildren::Fetch(fetch) | RemoteChildren::FetchIfHashed(fetch), _) => {
                match fetch(child, &self.settings) {
                    Ok(bytes) => self.cx.size_budget.charge(bytes.len()).map(|()| bytes),
                    Err(error) => {
                        report.fetch_failure(at_source, error);
                        return None;
                    }
                }
            }
        };
        // A config from the network must not read this machine's files.
        let local_files = self.cx.local_files;
        self.cx.local_files = local_files.filter(|_| !child.is_remote());
        self.depth += 1;
        let parsed = bytes.and_then(|bytes| self.parse(&bytes, place, report));
        (self.depth, self.cx.local_files) = (self.depth - 1, local_files);
        parsed.inspect_err(|why| report.error(at_source, why)).ok()
    }

    fn decode(&mut self, child: &Resource) -> Result<Vec<u8>, String> {
        let contents = child.inline().ok_or("expected a data: URL")?;
        let hash = child.verification.hash.as_deref().map(Hash::parse).transpose()?;
        match contents.check(hash.as_ref(), self.cx.size_budget) {
            Ok(()) => Ok(contents.bytes()?.into_owned()),
            Err(Fault::Undecodable(why) | Fault::Mismatch(why)) => Err(why),
        }
    }

    fn parse(
        &mut self,
        bytes: &[u8],
        place: &str,
        outer: &mut Report<'_>,
    ) -> Result<Config, String> {
        let text = document::decode(bytes)?;
        let text = Text::new(&text);
        let [value] = &text.documents()?[..] else {
            return Err("expected one Ignition or Butane config".into());
        };
        let mut report = Report::new(&text, value, outer.source.clone());
        let child = if let Kind::Butane = Kind::of(value) {
            let (child, os) = butane::read(value, self.cx, &mut report);
            if os != Default::default() {
                return Err("a child config cannot have an openshift section".into());
            }
            child
        } else {
            Config::read(value, self.cx.validation, self.cx.size_budget, &mut report)
        };
        let child = self.merge_into(child, &mut report);
        outer.include(place, report.finish());
        Ok(child)
    }
}
