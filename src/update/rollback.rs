//! Going back to a generation.

use super::books::Occasion;
use super::history::{Generation, History};
use super::probation::{Probation, Stage};
use super::record::Record;
use super::{Ending, LastError, Recovered, Update, Writer};
use crate::config::MachineConfig;
use crate::error::{Error, Result};
use crate::host::Host;
use crate::paths;
use crate::plan::{Baseline, Course, Level, Options, Plan, Planner};
use crate::sys::signals::DeferredStop;

/// The generation that was `asked` for, or else the last good one, and how to get its OS back.
pub fn choose<'h>(
    host: &Host,
    history: &'h History,
    baseline: &Baseline,
    asked: Option<u32>,
) -> Result<(Option<&'h Generation>, Course)> {
    let unproven = Probation::read(host)?.filter(|probation| probation.stage == Stage::Testing);
    let target = match (asked, unproven) {
        (Some(number), _) => history.get(number)?,
        (None, Some(Probation { way_back, .. })) => {
            let target = way_back.generation.map(|number| history.get(number)).transpose()?;
            return Ok((target, Course::Back(way_back.image)));
        }
        (None, None) => history.last_good(baseline.identity().as_ref()).ok_or_else(|| {
            Error::new("there is no earlier generation to go back to; see `mcdctl history`")
        })?,
    };
    Ok((Some(target), Course::Back(target.booted_image.clone())))
}

/// With no generation, it lets go of everything.
pub fn plan(
    host: &Host,
    planner: &Planner<'_>,
    generation: Option<&Generation>,
    mut options: Options,
) -> Result<Plan> {
    options.is_retreat = true;
    let Some(generation) = generation else {
        return planner.plan(&MachineConfig::empty(), &options);
    };
    options.image.clone_from(&generation.identity.image);
    options.earlier_ledger = generation.read_ledger(host)?;
    planner.plan(&generation.read_config(host)?, &options)
}

/// A deployment that is switched to has the `/etc` that it was left with. This puts the present
/// generation's files there. A failure must not keep anybody from mending the host.
pub(super) fn arrive(writer: Writer<'_>) -> Writer<'_> {
    let host = writer.host;
    let (mut writer, outcome) = match plan_arrival(&writer) {
        Ok(None) => return writer,
        Err(error) => (writer, Err(error)),
        Ok(Some(plan)) => {
            let update = Update::new(writer, plan).on(Occasion::Arrival);
            let outcome = DeferredStop::begin().and_then(|stop| update.carry_out(&stop));
            (update.writer, outcome.map(|_| update.plan))
        }
    };
    match outcome {
        Ok(Plan { to: config, disruption, .. }) => {
            let reboot_due = disruption.needs.level != Level::None;
            writer.recovered = Some(Recovered { config, ending: Ending::Finished, reboot_due });
        }
        Err(error) => {
            log::error!("the rollback's files cannot be put into this deployment: {error}");
            LastError::record(host, "the rollback", error.to_string());
        }
    }
    writer
}

/// It may be early in the boot, so the plan runs no tool and no service.
fn plan_arrival(writer: &Writer<'_>) -> Result<Option<Plan>> {
    let host = writer.host;
    if !host.has(&format!("{}/{}", paths::STATE_DIR, paths::OS_UPDATE))? {
        return Ok(None);
    }
    // Whoever goes on to read the baseline will report that it cannot be read.
    let has_switched = |it: &Baseline| {
        it.os_update.as_ref().is_some_and(|os| os.is_switch && os.reboot.boot_id != it.boot_id)
    };
    let Some(mut baseline) = host.baseline().ok().filter(has_switched) else { return Ok(None) };
    let history = History::of(host)?;
    // A config that is no generation is not from the past, but from another program.
    let Some((found, present)) = history.at(&baseline).zip(history.latest()) else {
        return Ok(None);
    };
    if found.number == present.number {
        return Ok(None);
    }
    writer.edit("the originals from the other deployment", |edits| edits.unpack_originals())?;
    if let Some(ledger) = found.read_ledger(host)? {
        baseline.ledger.take_etc_from(ledger);
    }
    let options = Options { is_forced: true, course: Course::Untouched, ..Options::default() };
    let mut plan = plan(host, &host.planner(&baseline), Some(present), options)?;
    plan.disruption.needs.actions.clear();
    Ok(Some(plan))
}
