//! Taking over from Ignition.

use super::recovery::edit;
use crate::base::error::{Error, Problem, Result, Source};
use crate::config::MachineConfig;
use crate::host::Host;
use crate::plan::{Options, Plan, Planner};

const ADOPT: &str = "if the host was provisioned with this storage, run `mcdctl adopt` first";
const ACCEPT: &str = "if the host's storage is as the config says, pass --accept-storage";

/// Plans an update. On a host with no config, it starts from what Ignition has written there.
pub fn plan(
    host: &Host,
    planner: &Planner<'_>,
    config: &MachineConfig,
    options: &Options,
) -> Result<Plan> {
    let Some(state) = planner.assume_provisioned(config, &options.fetched)? else {
        return planner.plan(config, options).map_err(|error| advise(error, ACCEPT));
    };
    let mut plan =
        host.planner(&state).plan(config, options).map_err(|error| advise(error, ADOPT))?;
    plan.records.iter_mut().for_each(|records| records.inferred.clone_from(&state.config));
    Ok(plan)
}

/// Whether the disks were set up as a config says cannot be told from the host.
fn advise(mut error: Error, advice: &str) -> Error {
    if let Error::Refused(problems) = &mut error
        && problems.iter().any(|it| {
            it.place.starts_with("storage.")
                && !it.place.starts_with("storage.files[")
                && it.is_error()
        })
    {
        problems.push(Problem::error(&Source::default(), "", advice));
    }
    error
}

/// Before spec 3.6 Ignition drops the setuid, setgid and sticky bits. They go back on whatever is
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
