//! Rebooting, a bounded number of times.

use std::time::{Duration, Instant};

use super::context::Context;
use super::drain::NodeDrain;
use super::progress::{MAX_REBOOTS, Phase, owes_reboot};
use super::sync_result::{POLL, Requeue, SyncError, SyncResult};
use crate::api::machine_config_node::Step;
use crate::api::node::{State, annotation};
use crate::base::paths;
use crate::host::kubelet;
use crate::host::systemd::Systemd;

/// How long a shutdown may take before it is asked for again.
const TIMEOUT: Duration = Duration::from_secs(15 * 60);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

/// When a reboot was asked for, if one was.
#[derive(Default)]
pub struct RebootRequest(Option<Instant>);

impl RebootRequest {
    /// Nothing is done while the host is going down.
    pub fn await_reboot(&self) -> Option<Requeue> {
        TIMEOUT.checked_sub(self.0?.elapsed()).map(Requeue::After)
    }

    pub fn drain_and_reboot(&mut self, cx: &mut Context, drain: &mut NodeDrain) -> SyncResult {
        check_reboot_bound(cx)?;
        if !drain.is_drained(cx) {
            if !drain.is_draining(cx) {
                drain.begin(cx)?;
            }
            if drain.is_draining(cx)
                && let Some(next) = drain.advance(cx)?
            {
                return Ok(next);
            }
        }
        self.request_reboot(cx)
    }

    /// Call it only once the node is drained.
    pub fn request_reboot(&mut self, cx: &mut Context) -> SyncResult {
        let (host, config) = (cx.host.clone(), cx.progress.target.config.clone());
        let is_once = cx.is_once();
        cx.progress.phase = Phase::Rebooting;
        let Some(systemd) =
            Systemd::if_running(&host)?.filter(|_| !(is_once && cx.args.skip_reboot))
        else {
            cx.save()?;
            let why = if host.is_running() && is_once {
                "it is skipped"
            } else {
                "systemd is not running from this root"
            };
            cx.set_status(format!("a reboot into {config} is due, and {why}"));
            return Ok(if is_once { Requeue::Finished } else { POLL });
        };

        let rationale = format!("Node will reboot into config {config}");
        if !systemd.is_shutting_down() {
            cx.progress.reboots += 1;
            cx.progress.has_pending_record = true;
            cx.save()?;
            cx.record_pending(&config, true)?;
            cx.cluster.emit_event(
                "PendingConfig",
                &format!("{config} is written, and waits for a reboot"),
            );
            cx.cluster.emit_event("Reboot", &rationale);
            // The node is drained and the files are written, so an outage is no reason to stay up.
            if cx.cluster.has_node()
                && let Err(error) =
                    cx.cluster.annotate(annotation::POST_CONFIG_ACTION, Some("Rebooting"))
            {
                log::warn!("announcing the reboot: {error}");
            }
            cx.cluster.events.flush();
            cx.set_status(format!("rebooting into {config}"));
            cx.publish_node_cache();
            cx.publish_node_status(Step::Rebooting);
            if let Err(error) =
                systemd.reboot_node(&rationale, !kubelet::shuts_down_gracefully(&host)?)
            {
                cx.metrics.values().failed_reboots += 1;
                cx.failed_to_apply = Some(cx.progress.target.clone());
                return Err(SyncError::Failure {
                    state: State::Degraded,
                    reason: format!(
                        "rebooting into {config}: {error}; see `journalctl -u machine-config-daemon-reboot`, or reboot the host by hand"
                    ),
                    retry_after: Some(PAUSE_AFTER_FAILURE),
                });
            }
        }
        self.0 = Some(Instant::now());
        Ok(if is_once { Requeue::Finished } else { Requeue::After(TIMEOUT) })
    }
}

pub fn check_reboot_bound(cx: &mut Context) -> SyncResult<()> {
    if cx.progress.reboots < MAX_REBOOTS {
        return Ok(());
    }
    // Remove any force file, so that a later one is known to be a request to try again.
    cx.remove_force_file()?;
    cx.progress.give_up_rebooting();
    cx.save()?;
    let (target, force_file) = (&cx.progress.target, paths::FORCE_FILE);
    Err(SyncError::degraded(match owes_reboot(&cx.host.current_state()?) {
        true => format!(
            "the host has not rebooted into {target} after {MAX_REBOOTS} attempts; reboot it by hand"
        ),
        false => format!(
            "the host has rebooted {MAX_REBOOTS} times for {target}, and each time came back needing it again; remove the cause and create {force_file}, or withdraw the config"
        ),
    }))
}
