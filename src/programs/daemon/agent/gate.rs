//! The agent's part in the health gate, and the config that has failed it.

use std::time::Duration;

use super::context::{Context, Rejected, target_on_disk};
use super::cordon;
use super::progress::Target;
use super::sync_result::{POLL, Requeue, SyncError, SyncResult};
use crate::api::node::annotation;
use crate::base::error::Error;
use crate::base::paths;
use crate::config::sha256;
use crate::lifecycle::executor::Executor;
use crate::lifecycle::record::Record;
use crate::lifecycle::{Rejection, Role, Status, UpdateKind, VerifyOptions, Wait};
use crate::plan::CurrentState;
use crate::programs::daemon::PROGRAM;

/// A longer wait is put in the Node's reason. A shorter one is an ordinary boot.
const NOTABLE_WAIT: Duration = Duration::from_secs(60);

pub enum Gate {
    Clear,
    /// The node cannot be `Done`, but may go on to another target.
    Checking(Wait),
    /// Likewise, after this error.
    Stuck(String),
    /// Nothing else is done meanwhile.
    RollingBack(Requeue),
}

pub fn update_kind(cx: &Context, reboots: bool) -> UpdateKind {
    if cx.progress.is_new_host {
        return UpdateKind::FirstBoot;
    }
    let mut checks = cx.args.cluster_checks(&cx.cluster.name, !cx.is_once());
    checks.serves_api = cx.cluster.is_single_node() && cx.cluster.node.is_control_plane();
    // The rescue cannot read a kubeconfig that exists only in our pod.
    checks.kubeconfig.take_if(|path| !matches!(cx.host.read_file(&*path), Ok(Some(_))));
    UpdateKind::Apply(VerifyOptions {
        health_timeout: cx.args.health_timeout,
        cluster: Some(checks),
        reboots,
        is_control_plane: cx.cluster.node.is_control_plane(),
        ..VerifyOptions::default()
    })
}

/// Runs the pending update's checks, or its rollback. This works without the API server.
pub fn reconcile(cx: &mut Context, is_connected: bool) -> SyncResult<Gate> {
    let role = Role::Daemon { is_connected };
    let inhibit = &|| cx.shutdown_guard.inhibit();
    let status =
        Executor { host: &cx.host, program: PROGRAM, role, inhibit, cancel: &|| false }.run();
    Ok(match status {
        Ok(Status::Checking(wait)) => Gate::Checking(wait),
        Ok(status @ (Status::RollingBack(_) | Status::Rebooting)) => {
            cx.set_status(status.to_string());
            let Status::RollingBack(wait) = status else { return Ok(Gate::RollingBack(POLL)) };
            Gate::RollingBack(Requeue::After(wait.pause()))
        }
        Ok(_) => Gate::Clear,
        Err(error @ Error::Busy(_)) => return Err(error.into()),
        Err(error) => Gate::Stuck(format!("in the health gate: {error}")),
    })
}

pub fn await_health(cx: &mut Context, wait: &Wait) -> SyncResult {
    if wait.may_need_pods {
        let config = cx.progress.target.config.clone();
        cx.cluster.amend(|node| cordon::request_uncordon(node, &config))?;
        if !cordon::awaits_uncordon(&cx.cluster.node) {
            cx.cluster.amend(|node| cordon::lift(node, &config))?;
        }
    }
    let line = format!("checking the health of the node, and waiting for {}", wait.what_for);
    cx.report_working(if wait.elapsed > NOTABLE_WAIT { &line } else { "" })?;
    cx.set_status(line);
    cx.save().map(|()| Requeue::After(wait.pause())).map_err(SyncError::from)
}

/// Reads the rejection, and ends it if the target has changed, been edited or been forced.
pub fn note_rejection(
    cx: &mut Context,
    desired: &Target,
    current: &CurrentState,
) -> SyncResult<()> {
    let was_rejected = cx.rejected.take().is_some();
    let Some(Rejection { config, identity, cause }) = Rejection::find(&cx.host)? else {
        // Another try has all its reboots again.
        if was_rejected {
            cx.progress.reboots = 0;
        }
        return Ok(());
    };
    let target = Target { config, image: identity.image };
    // A new host keeps the files of a config whose OS would not boot, and may get that by hand.
    let is_reached = target_on_disk(current).as_ref() == Some(&target)
        && current.identity().is_some_and(|it| it.digest == identity.digest)
        && cx.host.planner(current).os_drift()?.is_empty();
    if target != *desired
        || is_reached
        || cx.host.has(paths::FORCE_FILE)?
        || has_been_edited(cx, desired, &identity.digest)
    {
        return Ok(cx.edit("the end of the rejection", |edits| Rejection::put(edits, None))?);
    }
    let prefix = format!("{target} was rolled back");
    let reason =
        format!("{prefix}, as {cause}; correct or withdraw the config, or run `mcdctl retry`");
    if !cx.cluster.node.annotation(annotation::REASON).is_some_and(|it| it.starts_with(&prefix)) {
        cx.cluster.warn("RolledBack", &reason);
    }
    cx.rejected = Some(Rejected { target, reason });
    Ok(())
}

fn has_been_edited(cx: &Context, target: &Target, digest: &str) -> bool {
    let Ok(wanted) = cx.fetch(target) else { return false };
    cx.keep_for_preview(&wanted);
    let current = cx.host.current_state().ok().and_then(|current_state| current_state.config);
    let json = wanted.parse(current.as_ref()).and_then(|(config, ..)| config.to_json());
    // Release 0.1.0 kept no digest for an OS that would not boot.
    !digest.is_empty() && json.is_ok_and(|json| sha256(&json) != digest)
}

/// The annotation stops the pool's rollout, so it stays until the config has passed.
pub fn publish_rejection(cx: &mut Context, desired: &Target) -> SyncResult<()> {
    let stands = cx.rejected.is_some()
        || cx.cluster.node.annotation(annotation::ROLLED_BACK) == Some(&desired.config);
    Ok(cx.cluster.annotate(annotation::ROLLED_BACK, stands.then_some(&desired.config))?)
}
