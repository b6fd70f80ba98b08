//! An update, as the log tells it.

use crate::cli::program::log_problems;
use crate::host::Host;
use crate::lifecycle::UpdateReport;
use crate::plan::Plan;

pub fn log_plan(host: &Host, plan: &Plan) {
    log_problems(&plan.warnings);
    for change in &plan.changes {
        log::info!(config = plan.to.as_str(), path:% = change.path.display(), action = change.action.name(); "{change}");
    }
    for change in plan.os.iter().filter(|_| plan.os_not_applied.is_none()) {
        log::info!(config = plan.to.as_str(); "{change}");
    }
    for displaced in &plan.displaced {
        log::warn!("{displaced}");
    }
    if let Some(obstacle) = plan.os_not_applied {
        log::warn!(
            "OS settings (image, kernel arguments, kernel type, extensions, FIPS) are not applied: {obstacle}"
        );
    }
    if !host.is_privileged {
        log::warn!("ownership is skipped, as this is not run as root");
    }
}

pub fn log_skipped(outcome: &UpdateReport) {
    for skipped in &outcome.skipped {
        log::info!("skipped: {}, as {}", skipped.command, skipped.reason);
    }
}
