//! Carries out the request that an administrator has left on the Node, and answers it.

use super::context::Context;
use super::progress::Phase;
use super::sync_result::{SyncError, SyncResult};
use super::{cordon, repair};
use crate::api::node::Patch;
use crate::api::request::{self, Action, Outcome, Request, Response};
use crate::base::paths;
use crate::base::text::truncate_list;
use crate::lifecycle::Rejection;
use crate::lifecycle::uninstall::{self, Uninstall};
use crate::programs::daemon::PROGRAM;

const MAX_LISTED: usize = 10;

type Answer = (Outcome, String);

#[derive(Default)]
pub struct Requests {
    /// Kept until the Node has it, so that a failed patch does not repeat the work.
    unsent: Option<(Request, Response)>,
    is_uninstalled: bool,
}

impl Requests {
    /// Once true it stays so, as the operator goes on to remove the request from the Node.
    pub fn is_uninstalled(&mut self, cx: &Context) -> bool {
        self.is_uninstalled |= !cx.is_once() && request::is_uninstalled(&cx.cluster.node);
        self.is_uninstalled
    }

    /// Returns whether it carried a request out. `obstacle` is why the config must be left alone.
    pub fn serve(&mut self, cx: &mut Context, obstacle: Option<&str>) -> SyncResult<bool> {
        let request = match Request::read(&cx.cluster.node) {
            _ if cx.is_once() => return Ok(false),
            Some(Ok(request)) if request.response(&cx.cluster.node).is_none() => request,
            Some(Err(refusal)) => {
                cx.cluster.amend(|_| refusal.add_to(Patch::default()))?;
                return Ok(false);
            }
            _ => return Ok(false),
        };
        let response = match self.unsent.take() {
            // An uninstall is made again, as the agent has gone on meanwhile.
            Some((earlier, response))
                if earlier == request && request.action != Action::Uninstall =>
            {
                response
            }
            _ => carry_out(cx, &request, obstacle)?,
        };
        self.unsent = Some((request.clone(), response.clone()));
        let is_done = response.outcome == Outcome::Done;
        let uninstalls = is_done && request.action == Action::Uninstall;
        let config = &cx.progress.target.config;
        cx.cluster.amend(|node| {
            response.add_to(if uninstalls { cordon::lift(node, config) } else { Patch::default() })
        })?;
        self.unsent = None;
        self.is_uninstalled |= uninstalls;

        let message = format!("{}: {}", request.action.name(), response.message);
        log::info!("answered the request to {message}");
        if is_done {
            cx.cluster.emit_event("RequestDone", &message);
        } else {
            cx.cluster.warn("RequestFailed", &message);
        }
        Ok(true)
    }
}

/// Fails only where a later attempt may succeed, such as while another program has the host's lock.
fn carry_out(cx: &mut Context, request: &Request, obstacle: Option<&str>) -> SyncResult<Response> {
    let answer = match (request.action, obstacle) {
        (Action::Uninstall, _) => uninstall(cx),
        (_, Some(why)) => Ok((Outcome::Refused, format!("{why}; nothing was changed"))),
        (Action::Retry, None) => retry(cx),
        (Action::Repair, None) => repair(cx),
    };
    match answer {
        Ok((outcome, message)) => Ok(Response::new(&request.id, outcome, &message)),
        Err(SyncError::Failure { reason, .. }) => {
            Ok(Response::new(&request.id, Outcome::Failed, &reason))
        }
        Err(transient) => Err(transient),
    }
}

fn retry(cx: &Context) -> SyncResult<Answer> {
    let config = Rejection::last_config(&cx.host)?;
    cx.edit("the end of the rejection", |edits| Rejection::end_all(&cx.host, edits))?;
    let message = match config {
        Some(config) => format!("{config} may be tried again"),
        None => "no config has been rolled back".into(),
    };
    Ok((Outcome::Done, message))
}

fn repair(cx: &Context) -> SyncResult<Answer> {
    let (plan, report) = repair::carry_out(cx, &repair::options(cx)?)?;
    let changed = plan.changes.iter().map(|change| change.path.display().to_string());
    let mut parts = vec![match truncate_list(changed, MAX_LISTED).as_slice() {
        [] => "no file has drifted".into(),
        listed => format!("repaired {}", listed.join(", ")),
    }];
    parts.extend(report.ran.iter().map(|command| format!("ran {command}")));
    if report.reboot_due {
        parts.push("a reboot is due".into());
    }
    let os_drift = cx.host.planner(&cx.host.current_state()?).os_drift()?;
    if os_drift.is_empty() {
        return Ok((Outcome::Done, parts.join("; ")));
    }
    parts.push(format!(
        "the OS has drifted, which needs a drain and a reboot; run `mcdctl repair` in the daemon's pod, or create {} on the host",
        paths::FORCE_FILE
    ));
    Ok((Outcome::Failed, parts.join("; ")))
}

fn uninstall(cx: &mut Context) -> SyncResult<Answer> {
    let shutdown_guard = cx.shutdown_guard.clone();
    let _inhibitor = shutdown_guard.inhibit();
    if let Uninstall::Refused(why) = uninstall::run(&cx.host, PROGRAM)? {
        return Ok((Outcome::Refused, format!("{why}; nothing was changed")));
    }
    if let Phase::Draining { .. } = cx.progress.phase {
        cx.progress.phase = Phase::Idle;
        cx.save()?;
    }
    Ok((Outcome::Done, "the rescue is removed, and the host's files stay as they are".into()))
}
