//! What Ignition leaves undone.

use super::recovery::edit;
use crate::base::error::Result;
use crate::host::Host;

/// Before spec 3.6 it drops the setuid, setgid and sticky bits. They go back on whatever is
/// otherwise just as the config has it.
pub fn restore_special_bits(host: &Host, program: &str) -> Result<()> {
    edit(host, program, "the mode bits that Ignition dropped", |edits| {
        let current_state = host.current_state()?;
        if !current_state.manifest_matches {
            let changes = host.planner(&current_state).drift()?.changes;
            changes.iter().for_each(|change| edits.restore_dropped_mode(change));
        }
        Ok(())
    })
}
