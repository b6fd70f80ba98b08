//! Rebooting, a bounded number of times.

use std::time::{Duration, Instant};

use super::progress::{MAX_REBOOTS, Phase, owes_reboot};
use super::sync_result::{Requeue, SyncError, SyncResult};
use super::{Agent, POLL};
use crate::api::node::{State, annotation};
use crate::base::error::Result;
use crate::base::paths;
use crate::host::journal::Journal;
use crate::host::kubelet;
use crate::host::systemd::Systemd;

/// How long a shutdown may take before it is asked for again.
const TIMEOUT: Duration = Duration::from_secs(15 * 60);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(60);

impl Agent {
    /// Nothing is done while the host is going down.
    pub(super) fn await_reboot(&self) -> Option<Requeue> {
        TIMEOUT.checked_sub(self.reboot_requested?.elapsed()).map(Requeue::After)
    }

    pub(super) fn reboot(&mut self) -> SyncResult {
        self.check_reboot_bound()?;
        if !self.is_drained() {
            if !self.is_draining() {
                self.begin_drain()?;
            }
            if self.is_draining()
                && let Some(next) = self.drain()?
            {
                return Ok(next);
            }
        }
        self.request_reboot()
    }

    /// The node is drained.
    pub(super) fn request_reboot(&mut self) -> SyncResult {
        let (host, config) = (self.host.clone(), self.progress.target.config.clone());
        let is_once = self.is_once();
        self.progress.phase = Phase::Rebooting;
        let Some(systemd) =
            Systemd::if_running(&host)?.filter(|_| !(is_once && self.args.skip_reboot))
        else {
            self.save()?;
            let why = if host.is_running() && is_once {
                "it is skipped"
            } else {
                "systemd is not running from this root"
            };
            self.set_status(format!("a reboot into {config} is due, and {why}"));
            return Ok(if is_once { Requeue::Finished } else { POLL });
        };

        let rationale = format!("Node will reboot into config {config}");
        if !systemd.is_shutting_down() {
            self.progress.reboots += 1;
            self.progress.has_pending_record = true;
            self.save()?;
            self.record_pending(&config, true)?;
            self.cluster.emit_event(
                "PendingConfig",
                &format!("{config} is written, and waits for a reboot"),
            );
            self.cluster.emit_event("Reboot", &rationale);
            // The node is drained and the files are written, so an outage is no reason to stay up.
            if self.cluster.has_node()
                && let Err(error) =
                    self.cluster.annotate(annotation::POST_CONFIG_ACTION, Some("Rebooting"))
            {
                log::warn!("announcing the reboot: {error}");
            }
            self.cluster.events.flush();
            self.set_status(format!("rebooting into {config}"));
            self.publish_view();
            if let Err(error) =
                systemd.reboot_node(&rationale, !kubelet::shuts_down_gracefully(&host)?)
            {
                self.metrics.values().failed_reboots += 1;
                self.failed_to_apply = Some(self.progress.target.clone());
                return Err(SyncError::Failure {
                    state: State::Degraded,
                    reason: format!(
                        "rebooting into {config}: {error}; see `journalctl -u machine-config-daemon-reboot`, or reboot the host by hand"
                    ),
                    retry_after: Some(PAUSE_AFTER_FAILURE),
                });
            }
        }
        self.reboot_requested = Some(Instant::now());
        Ok(if is_once { Requeue::Finished } else { Requeue::After(TIMEOUT) })
    }

    pub(super) fn check_reboot_bound(&mut self) -> SyncResult<()> {
        if self.progress.reboots < MAX_REBOOTS {
            return Ok(());
        }
        // So that a force file which is there later is known to be an answer to this.
        self.remove_force_file()?;
        self.progress.give_up_rebooting();
        self.save()?;
        let (target, force_file) = (&self.progress.target, paths::FORCE_FILE);
        Err(SyncError::degraded(match owes_reboot(&self.host.current_state()?) {
            true => format!(
                "the host has not rebooted into {target} after {MAX_REBOOTS} attempts; reboot it by hand"
            ),
            false => format!(
                "the host has rebooted {MAX_REBOOTS} times for {target}, and each time came back needing it again; remove the cause and create {force_file}, or withdraw the config"
            ),
        }))
    }

    pub(super) fn remove_force_file(&self) -> Result<()> {
        self.edit("the end of the force file", |edits| edits.remove(paths::FORCE_FILE).map(drop))
    }

    /// Our own file is the truth, and this is only for a Go daemon that may follow us.
    pub(super) fn record_pending(&self, config: &str, is_pending: bool) -> Result<()> {
        if let Some(journal) = Journal::if_running(&self.host)?
            && let Err(error) = journal.record_pending(config, is_pending)
        {
            log::warn!("writing the pending record: {error}");
        }
        Ok(())
    }
}
