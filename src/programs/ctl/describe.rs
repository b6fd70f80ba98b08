//! Plans and drift, in words.

use super::page::{Page, Style, count, some_of};
use crate::plan::{Action, Change, Difference, Drift, Level, Needs, Plan, Subject};

pub fn plan(page: &mut Page, plan: &Plan) {
    let total = count(plan.changes.len() + plan.os.len(), "change");
    match plan.from.as_ref().filter(|from| **from != plan.to) {
        Some(from) => {
            page.wrapped(2, Style::Bold, format_args!("From {from} to {}: {total}", plan.to))
        }
        None => page.line(Style::Bold, format_args!("{}: {total}", plan.to)),
    }
    for change in &plan.changes {
        let style = match change.action {
            Action::Add => Style::Green,
            Action::Remove => Style::Red,
            Action::Change | Action::Restore => Style::Yellow,
        };
        let details = details(change);
        page.write(style, format_args!("  {change}"));
        if details.is_empty() || page.has_room_for(details.chars().count()) {
            page.line(Style::Faint, details);
        } else {
            page.line(Style::Plain, "");
            page.wrapped(5, Style::Faint, format_args!("  {details}"));
        }
    }
    for change in &plan.os {
        page.line(Style::Yellow, format_args!("  {change}"));
    }
    if let Some(obstacle) = plan.os_not_applied {
        page.line(
            Style::Plain,
            format_args!("OS settings (image, kernel arguments, kernel type, extensions, FIPS) are not applied: {obstacle}."),
        );
    }
    for displaced in &plan.displaced {
        let (path, kept_at) = (displaced.path.display(), displaced.kept_at.display());
        page.line(
            Style::Plain,
            format_args!("The host's own version of {path} is kept at {kept_at}"),
        );
    }
    if plan.removes_last_ssh_key {
        page.line(Style::Red, "This removes the last SSH key.");
    }
    match plan.disruption.because.as_slice() {
        [] => page.line(Style::Bold, "Needs: nothing"),
        because => page.wrapped(
            7,
            Style::Bold,
            format_args!(
                "Needs: {}, because of {}",
                needs(&plan.disruption.needs),
                some_of(because)
            ),
        ),
    }
}

fn details(change: &Change) -> String {
    let what = match &change.subject {
        Subject::SshKeys(user) => Some(format!("SSH keys of {user}")),
        Subject::Password(user) => Some(format!("password of {user}")),
        Subject::Account(what) | Subject::AccountIds(what) if !what.is_empty() => {
            Some(what.clone())
        }
        _ => None,
    };
    let source = (!change.source.is_unknown()).then(|| format!("from {}", change.source));
    let cost = match (&change.needs.reason, change.needs.level) {
        (Some(reason), Level::None) => Some(format!("nothing, as {reason}")),
        (Some(reason), _) => Some(format!("{}, as {reason}", needs(&change.needs))),
        (None, Level::None) => None,
        (None, _) => Some(needs(&change.needs)),
    };
    let parts: Vec<_> = [what, source, cost].into_iter().flatten().collect();
    if parts.is_empty() { String::new() } else { format!("  [{}]", parts.join("; ")) }
}

fn needs(needs: &Needs) -> String {
    let first = (needs.level >= Level::Drain).then(|| needs.level.name().to_owned());
    let steps: Vec<_> = first
        .into_iter()
        .chain(needs.actions.iter().map(|action| action.command.to_string()))
        .collect();
    steps.join(", ")
}

/// Says what was found, where a plan says what would be done about it.
pub fn drift(page: &mut Page, drift: &Drift) {
    for change in &drift.os {
        page.write(Style::Yellow, format_args!("  {}", change.field))
            .line(Style::Plain, format_args!(": is {:?}, not {:?}", change.from, change.to));
    }
    for change in &drift.changes {
        let difference = |difference: &Difference| match difference.parts() {
            (what, Some((found, wanted))) => format!("{what} is {found}, not {wanted}"),
            (what, None) => format!("{what} differ"),
        };
        let finding = match (change.action, &change.subject) {
            (Action::Add, Subject::Enablement(unit)) => {
                format!("missing, so the enablement of {unit} is wrong")
            }
            (Action::Remove, Subject::Enablement(unit)) => {
                format!("unwanted, so the enablement of {unit} is wrong")
            }
            (Action::Add, _) => "missing".into(),
            (Action::Remove, _) => "unwanted".into(),
            (_, Subject::Account(what) | Subject::AccountIds(what)) => {
                format!("differs; a repair would {what}")
            }
            (_, Subject::Password(user)) => format!("the password hash of {user} differs"),
            _ => change.differences.iter().map(difference).collect::<Vec<_>>().join("; "),
        };
        page.write(Style::Yellow, format_args!("  {}", change.path.display())).wrapped(
            4,
            Style::Plain,
            format_args!(": {finding}"),
        );
    }
    for unit in &drift.self_disabled {
        page.line(
            Style::Plain,
            format_args!("  {unit} has disabled itself, which does not count as drift"),
        );
    }
    for problem in &drift.problems {
        page.write(Style::Red, format_args!("  {}", problem.place))
            .line(Style::Plain, format_args!(": {}", problem.message));
    }
}

pub fn unselected(page: &mut Page, configs: &[String]) {
    for name in configs {
        let line = format_args!("No pool selects the MachineConfig {name}; check its labels.");
        page.line(Style::Yellow, line);
    }
}
