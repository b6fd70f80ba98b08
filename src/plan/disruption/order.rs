//! Puts the actions of all changes into one sequence.

use std::mem::discriminant;

use crate::plan::change::Change;
use crate::plan::desired::Subject;
use crate::plan::needs::{LiveAction, LiveCommand, UnitRef};

/// Stops come first, as they run before the files change. Then come the inferred reloads and
/// settings, the policy's actions, and the inferred restarts and starts.
pub fn gather(changes: &[Change]) -> Vec<LiveAction> {
    let acting = changes.iter().filter(|change| !change.needs.actions.is_empty());
    let (inferred, ruled): (Vec<_>, _) = acting.partition(|change| change.needs.is_inferred());
    let mut early = in_stages(&inferred);
    let acts_on_service = |action: &LiveAction| {
        matches!(
            action.command,
            LiveCommand::Reload(_) | LiveCommand::Restart(_) | LiveCommand::Start(_)
        )
    };
    let mut late = in_unit_order(early.extract_if(.., |action| acts_on_service(action)).collect());
    let mut ruled = in_rule_order(ruled);
    ruled.retain(|action| early.iter().all(|other| other.command != action.command));
    late.retain(|action| ruled.iter().all(|other| other.command != action.command));
    let mut all = [early, ruled, late].concat();
    all.sort_by_key(|action| !action.command.is_stop());
    all
}

fn in_stages(changes: &[&Change]) -> Vec<LiveAction> {
    let mut all = Vec::from_iter(changes.iter().flat_map(|it| &it.needs.actions).cloned());
    all.sort_by(|a, b| (&a.command, a.only_if_active).cmp(&(&b.command, b.only_if_active)));
    all.dedup_by(|a, b| a.command == b.command);
    // A socket must not start its service again once that has stopped.
    for stage in all.chunk_by_mut(|a, b| discriminant(&a.command) == discriminant(&b.command)) {
        stage.sort_by_key(|action| !is_socket(action));
    }
    let is_stopped_or_started = |unit: &UnitRef| {
        let is_for_it = |it: &&LiveAction| it.command.unit() == Some(unit);
        let mut commands = all.iter().filter(is_for_it).map(|it| &it.command);
        commands.any(|it| matches!(it, LiveCommand::Stop(_) | LiveCommand::Start(_)))
    };
    let is_replaced = |action: &LiveAction| match &action.command {
        LiveCommand::Restart(unit) | LiveCommand::Reload(unit) => is_stopped_or_started(unit),
        _ => false,
    };
    all.iter().filter(|action| !is_replaced(action)).cloned().collect()
}

fn is_socket(action: &LiveAction) -> bool {
    action.command.unit().is_some_and(|unit| unit.name.ends_with(".socket"))
}

/// As `Before=` and `After=` say, with sockets first.
fn in_unit_order(mut pending: Vec<LiveAction>) -> Vec<LiveAction> {
    let precedes = |a: &LiveAction, b: &LiveAction| {
        a.command.unit().zip(b.command.unit()).is_some_and(|(first, second)| {
            first.user == second.user
                && (a.relations.before.contains(&second.name)
                    || b.relations.after.contains(&first.name))
        })
    };
    pending.sort_by_key(|action| !is_socket(action));
    let mut ordered = Vec::new();
    while !pending.is_empty() {
        let is_next = |action: &LiveAction| !pending.iter().any(|other| precedes(other, action));
        ordered.push(pending.remove(pending.iter().position(is_next).unwrap_or_default()));
    }
    ordered
}

/// Those for files, then units, then logins. All files are written before the first action, so a
/// rule is skipped if another runs all its actions in the same order.
fn in_rule_order(mut changes: Vec<&Change>) -> Vec<LiveAction> {
    changes.sort_by_key(|change| match change.subject {
        Subject::Storage | Subject::Parent => 0,
        Subject::Unit(_) | Subject::Enablement(_) => 1,
        Subject::SshKeys(_)
        | Subject::Password(_)
        | Subject::Account(_)
        | Subject::AccountIds(_) => 2,
    });
    let covers = |longer: &[LiveAction], shorter: &[LiveAction]| {
        let mut rest = longer.iter();
        shorter.iter().all(|wanted| {
            rest.any(|action| {
                action.command == wanted.command && action.only_if_active <= wanted.only_if_active
            })
        })
    };
    let mut runs: Vec<&[LiveAction]> = Vec::new();
    for run in changes.iter().map(|change| change.needs.actions.as_slice()) {
        if !runs.iter().any(|other| covers(other, run)) {
            runs.retain(|other| !covers(run, other));
            runs.push(run);
        }
    }
    let mut reloaded = false;
    let is_repeat = |action: &LiveAction, reloaded: &mut bool| {
        action.command == LiveCommand::DAEMON_RELOAD && std::mem::replace(reloaded, true)
    };
    runs.concat().into_iter().filter(|action| !is_repeat(action, &mut reloaded)).collect()
}
