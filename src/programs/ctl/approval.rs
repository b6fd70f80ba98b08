//! Whether a plan may go ahead: the guards against a lockout and a slip, and the prompt.

use std::io::{self, IsTerminal};

use super::args::Args;
use super::commands::Command;
use super::page::{Page, Style, answer, count, is_yes};
use super::{cluster, describe, diffs};
use crate::base::error::{Error, Result};
use crate::cli::program::log_problems;
use crate::host::Host;
use crate::lifecycle::Approval;
use crate::plan::{Action, Level, Plan, Subject};

#[derive(Clone, Copy)]
pub struct Consent {
    pub allows_lockout: bool,
    /// A plan that needs a reboot will not be carried out now, so nobody is asked about it.
    pub puts_off_reboots: bool,
}

pub fn approve(host: &Host, args: &Args, consent: Consent, plan: &Plan) -> Result<Approval> {
    log_problems(&plan.warnings);
    let lost_key = match callers_account(&plan.lockouts.without_key) {
        _ if plan.removes_last_ssh_key => Some("the last SSH key".to_owned()),
        account => account.map(|name| format!("the last SSH key of your own account, {name}")),
    };
    let lost_sudo = callers_account(&plan.lockouts.without_sudo)
        .map(|name| format!("your own account, {name}, from the last group that gives it sudo"));
    if let Some(key) =
        lost_key.or(lost_sudo).filter(|_| host.is_running() && !consent.allows_lockout)
    {
        return Err(Error::new(format!(
            "this would remove {key}; nothing was changed; pass --allow-lockout if that is meant"
        )));
    }
    let is_put_off = consent.puts_off_reboots && plan.disruption.needs.level == Level::Reboot;
    if args.yes || plan.is_empty() || is_put_off {
        return Ok(Approval::Immediate);
    }
    if io::stdin().is_terminal() {
        return match confirm(host, args, plan)? {
            true => Ok(Approval::Interactive),
            false => Err(Error::new("declined; nothing was changed")),
        };
    }
    // Only `apply` needs a yes: a repair unmanages nothing, and keeps what it displaces.
    let removed = plan.changes.iter().filter(|change| {
        matches!(change.action, Action::Remove | Action::Restore)
            && change.subject != Subject::Parent
    });
    let removed: Vec<_> = removed.map(|change| change.path.display().to_string()).collect();
    if host.is_running() && args.command == Command::Apply && !removed.is_empty() {
        let (number, paths) = (count(removed.len(), "path"), super::page::some_of(&removed));
        return Err(Error::new(format!(
            "this would remove {number} ({paths}); nothing was changed; pass --yes if that is meant"
        )));
    }
    Ok(Approval::Immediate)
}

/// Shows the plan and asks, and shows the diffs if the answer is `d`.
fn confirm(host: &Host, args: &Args, plan: &Plan) -> Result<bool> {
    let mut page = Page::for_stream(&io::stderr());
    describe::plan(&mut page, plan);
    diffs::write(&mut page, diffs::of(&plan.changes, host, args)?.as_deref());
    loop {
        match answer(page, "Go ahead? (d shows the diff) [y/N] ")?.as_str() {
            "d" | "diff" => page = Page::for_stream(&io::stderr()),
            other => return Ok(is_yes(other)),
        }
        match diffs::all(&plan.changes, host, args)?.as_slice() {
            [] => page.line(Style::Plain, "No file's contents change."),
            all => diffs::write(&mut page, Some(all)),
        }
    }
}

/// The one among `accounts` that the caller has logged in to.
fn callers_account(accounts: &[(String, u32)]) -> Option<&str> {
    // It stays the same through `sudo` and `su`, where there is an audit subsystem.
    let login_uid =
        std::fs::read_to_string("/proc/self/loginuid").ok().and_then(|id| id.parse().ok());
    let administrator = cluster::administrator();
    let is_callers =
        |(name, uid): &&(String, u32)| *name == administrator || Some(*uid) == login_uid;
    accounts.iter().find(is_callers).map(|(name, _)| name.as_str())
}
