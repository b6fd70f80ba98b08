//! Refuses files that the host's own tools would not accept, before anything is changed.

use std::collections::BTreeMap;
use std::path::Path;

use super::checks::unit_of;
use crate::base::error::{Problem, Result, refuse_on_error};
use crate::base::paths;
use crate::host::{Checker, Host};
use crate::plan::{Action, Change, FsEntry, Part, Plan};

pub fn run(host: &Host, plan: &Plan) -> Result<()> {
    // A new image brings other versions of the tools, and other interpreters.
    let has_tools = host.is_running()
        && host.is_privileged
        && !plan.staging().is_some_and(|it| it.changes_packages());
    let mut problems = Vec::new();
    let mut groups: BTreeMap<_, Vec<&Change>> = BTreeMap::new();
    // A checker gets a copy of the file, and may quote it.
    for change in plan.changes.iter().filter(|it| !it.is_noop() && !it.holds_credential()) {
        if change.path.parent() == Some(Path::new(paths::HEALTH_CHECKS)) {
            let fault = health_program_fault(host, plan, change, has_tools)?;
            problems.extend(
                fault.map(|fault| Problem::error(&change.source, change.path.display(), fault)),
            );
        }
        if let Some(checker) = checker_for(change).filter(|_| has_tools) {
            // A unit is checked with its drop-ins, and any other file alone.
            let file = (!matches!(checker, Checker::Unit(_))).then_some(&change.path);
            groups.entry((checker, file)).or_default().push(change);
        }
    }
    for ((checker, _), changes) in groups {
        let Some(first) = changes.iter().find(|change| is_written(change)) else { continue };
        // The drop-ins of its instances may have what a template lacks.
        if let Checker::Unit(unit) = &checker
            && let Some((prefix, _)) = unit.split_once("@.")
            && plan
                .changes
                .iter()
                .filter_map(unit_of)
                .any(|other| other != *unit && other.starts_with(&format!("{prefix}@")))
        {
            continue;
        }
        let mut files = Vec::new();
        for change in &changes {
            // An empty drop-in hides the one that is to go.
            let after = change.after.as_ref().map(|file| file.bytes(host)).transpose()?;
            files.push((&*change.path, after.map_or(Vec::new(), |bytes| bytes.to_vec())));
        }
        if let Some(complaint) = host.check_syntax(&checker, &files)? {
            let message = format!("the host would not accept it: {complaint}");
            problems.push(Problem::error(&first.source, first.path.display(), message));
        }
    }
    refuse_on_error(problems).map(drop)
}

fn is_written(change: &Change) -> bool {
    matches!(change.action, Action::Add | Action::Change)
}

fn checker_for(change: &Change) -> Option<Checker> {
    if !change.after.as_ref().or(change.before.as_ref()).is_some_and(FsEntry::is_file) {
        return None;
    }
    let name = change.path.file_name()?.to_str()?;
    match change.path.parent()?.to_str()? {
        "/etc/ssh" if name == "sshd_config" => Some(Checker::Sshd),
        "/etc/ssh/sshd_config.d" if name.ends_with(".conf") => Some(Checker::Sshd),
        "/etc" if name == "sudoers" => Some(Checker::Sudo),
        "/etc/sudoers.d" if !name.contains('.') && !name.ends_with('~') => Some(Checker::Sudo),
        "/etc" | "/etc/chrony" if name == "chrony.conf" => Some(Checker::Chrony),
        "/etc/chrony.d" | "/etc/chrony/conf.d" if name.ends_with(".conf") => Some(Checker::Chrony),
        "/etc/udev/rules.d" if name.ends_with(".rules") => Some(Checker::Udev),
        "/etc/sysusers.d" if name.ends_with(".conf") => Some(Checker::Sysusers),
        _ if change.location().is_some_and(|it| matches!(it.part, Part::Quadlet(_))) => {
            Some(Checker::Quadlet)
        }
        _ => {
            unit_of(change).filter(|_| change.path.starts_with(paths::UNIT_DIR)).map(Checker::Unit)
        }
    }
}

fn health_program_fault(
    host: &Host,
    plan: &Plan,
    change: &Change,
    has_tools: bool,
) -> Result<Option<String>> {
    let is_hidden =
        change.path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let Some(file) =
        change.after.as_ref().filter(|it| it.is_file() && is_written(change) && !is_hidden)
    else {
        return Ok(None);
    };
    if file.attributes.mode.0 & 0o111 == 0 {
        return Ok(Some("a health check must be executable; give it `mode: 0755`".into()));
    }
    let bytes = file.bytes(host)?;
    let Some(rest) = bytes.strip_prefix(b"#!") else {
        let advice = "a health check must begin with a line such as `#!/bin/sh`";
        return Ok((!bytes.starts_with(b"\x7fELF")).then(|| advice.into()));
    };
    let line =
        String::from_utf8_lossy(rest.split(|byte| *byte == b'\n').next().unwrap_or_default());
    let interpreter = line.split([' ', '\t']).find(|word| !word.is_empty()).unwrap_or_default();
    let is_placed =
        plan.changes.iter().any(|it| *it.path == *Path::new(interpreter) && it.after.is_some());
    let is_missing =
        !interpreter.starts_with('/') || (has_tools && !is_placed && !host.has(interpreter)?);
    Ok(is_missing
        .then(|| format!("its `#!` line names {interpreter:?}, which the host does not have")))
}
