//! Going back to a generation.

use super::history::{Generation, History};
use super::probation::{Probation, Stage};
use super::record::Record;
use crate::base::error::{Error, Result};
use crate::config::MachineConfig;
use crate::host::Host;
use crate::plan::{CurrentState, Options, OsTarget, Plan, Planner};

/// The generation that was `asked` for, or else the last good one, and how to get its OS back.
pub fn choose<'h>(
    host: &Host,
    history: &'h History,
    current_state: &CurrentState,
    asked: Option<u32>,
) -> Result<(Option<&'h Generation>, OsTarget)> {
    let unproven = Probation::read(host)?.filter(|probation| probation.stage == Stage::Testing);
    let target = match (asked, unproven) {
        (Some(number), _) => history.get(number)?,
        (None, Some(Probation { way_back, .. })) => {
            let target = way_back.generation.map(|number| history.get(number)).transpose()?;
            return Ok((target, OsTarget::Back(way_back.image)));
        }
        (None, None) => history.last_good(current_state.identity().as_ref()).ok_or_else(|| {
            Error::new("there is no earlier generation to go back to; see `mcdctl history`")
        })?,
    };
    Ok((Some(target), OsTarget::Back(target.booted_image.clone())))
}

/// With no generation, it lets go of everything.
pub fn plan(
    host: &Host,
    planner: &Planner<'_>,
    generation: Option<&Generation>,
    mut options: Options,
) -> Result<Plan> {
    options.is_rollback = true;
    let Some(generation) = generation else {
        return planner.plan(&MachineConfig::empty(), &options);
    };
    options.image.clone_from(&generation.identity.image);
    options.earlier_manifest = generation.read_manifest(host)?;
    planner.plan(&generation.read_config(host)?, &options)
}
