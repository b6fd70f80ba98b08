//! The rollback of an update that has failed its probation. It needs no cluster and no network.

use std::time::Duration;

use super::books::Occasion;
use super::history::{Fate, History};
use super::judge::{self, Judge, State, Wait};
use super::os::{self, Standing};
use super::probation::{Cause, CauseKind, Probation, Rejection, Stage};
use super::record::Record;
use super::{LastError, Update, Writer, edit, rollback};
use crate::base::error::{Error, Result};
use crate::host::Host;
use crate::host::os::Os;
use crate::host::systemd::Systemd;
use crate::plan::{Course, Options};
use crate::sys::signals::DeferredStop;

const ROLLED_BACK: &str = "7c1f4b9a2e6d4d08b3a5c90e18f7d264";
/// For a boot to get far enough for rpm-ostree, or for the network.
const BOOT_PATIENCE: Duration = Duration::from_secs(3 * 60);
const MOST_BOOTS_TO_SWITCH: u32 = 2;
/// So that a network which is only slow to come up does not have a bad config tried for ever.
const MOST_PARDONS: usize = 2;

pub(super) fn begin<G>(
    judge: &Judge<'_, G>,
    probation: &Probation,
    cause: &Cause,
) -> Result<State> {
    let (host, way_back) = (judge.host, &probation.way_back);
    let mut cause = cause.clone();
    if way_back.keeps_image() {
        cause.message += "; the image stays, as this is a control-plane node";
    }
    let course =
        match (way_back.deployment.as_ref().zip(Os::if_image_based(host)), has_basics(host)?) {
            (None, _) => Course::Untouched,
            (_, true) if way_back.keeps_image() => Course::ArgumentsOnly,
            (_, true) => Course::Back(way_back.image.clone()),
            (_, false) if way_back.keeps_image() => Course::Forgotten,
            (_, false) if probation.elapsed(&host.boot_id()?).is_none() => {
                return judge.start_clock(probation);
            }
            (Some((deployment, os)), false) => match os.boot_next(deployment) {
                Ok(true) => Course::Forgotten,
                _ if probation.boots() >= MOST_BOOTS_TO_SWITCH => {
                    cause.message += "; the OS could not go back, as the host reboots too soon";
                    Course::Forgotten
                }
                Ok(false) => return judge.reboot(),
                Err(error) => {
                    let what_for = format!("the boot to go further, after: {error}");
                    match wait(judge, probation, what_for, BOOT_PATIENCE)? {
                        Some(state) => return Ok(state),
                        None => Course::Back(way_back.image.clone()),
                    }
                }
            },
        };
    let has_os_work = matches!(course, Course::Back(_) | Course::ArgumentsOnly);
    match judge.act(probation, |writer| restore(writer, probation, &cause, course)) {
        // The files may be what keeps the network from the registry.
        Err(error @ (Error::Failed(_) | Error::Refused(_))) if has_os_work => {
            cause.message += &format!("; the OS could not go back: {error}");
            judge.act(probation, |writer| restore(writer, probation, &cause, Course::Forgotten))
        }
        other => other,
    }
}

fn restore(writer: Writer<'_>, probation: &Probation, cause: &Cause, course: Course) -> Result<()> {
    let (host, way_back) = (writer.host, &probation.way_back);
    let (history, baseline) = (History::of(host)?, host.baseline()?);
    let is_ours = baseline.config.is_none() || history.at(&baseline).is_some();
    let target = way_back.generation.map(|number| history.get(number)).transpose();
    let (true, Ok(failed), Ok(target)) = (is_ours, history.get(probation.generation), target)
    else {
        log::warn!(
            "nothing is rolled back, as another program has changed the config or the history"
        );
        let what = "the end of the probation";
        return writer.edit(what, |it| judge::end(host, it, probation, Fate::Superseded)).map(drop);
    };
    let options = Options {
        is_forced: true,
        is_quiet: true,
        displaces_by_rename: true,
        course,
        ..Options::default()
    };
    let plan = rollback::plan(host, &host.planner(&baseline), target, options)?;
    log::warn!(message_id = ROLLED_BACK, config = failed.config.as_str(); "rolling {} back to {}, as {}", failed.config, plan.to, cause.message);
    plan.displaced.iter().for_each(|displaced| log::warn!("{displaced}"));
    let has_booted_it = way_back.is_read_at_boot && way_back.boot_id != baseline.boot_id;
    let stage = Stage::Undone {
        cause: cause.clone(),
        owes_reboot: host.is_running() && (has_booted_it || !has_basics(host)?),
        boot_id: baseline.boot_id,
    };
    let rejection = (cause.kind != CauseKind::Unconfirmed).then(|| Rejection {
        config: failed.config.clone(),
        identity: failed.identity.clone(),
        cause: cause.message.clone(),
    });
    let by = if rejection.is_some() { "the health gate" } else { "the end of a trial" };
    let undone = Probation { stage, clock: None, ..probation.clone() };
    let update = Update::new(writer, plan).by(by).on(Occasion::Undo(undone.into(), rejection));
    update.download_and_carry_out(&DeferredStop::begin()?)?;
    LastError::record(host, &failed.config, format!("it was rolled back, as {}", cause.message));
    Ok(())
}

pub(super) fn finish<G>(judge: &Judge<'_, G>, probation: &Probation) -> Result<State> {
    let (host, way_back) = (judge.host, &probation.way_back);
    let Stage::Undone { cause, boot_id, owes_reboot } = &probation.stage else {
        return Ok(State::Moved);
    };
    if *boot_id == host.boot_id()? {
        if *owes_reboot {
            return judge.reboot();
        } else if !way_back.jobs.is_empty() {
            return judge.act(probation, |writer| revert_services(&writer, probation));
        }
    }
    if let Some(state) = follow_os(judge, probation)? {
        return Ok(state);
    }

    let mut fate = Fate::RolledBack;
    if let Some(gate) = probation.gate.as_ref().filter(|_| cause.kind == CauseKind::Unreachable)
        && (!has_basics(host)? || gate.checks.ask_api_server(host).is_err())
    {
        let what_for = "the API server, to tell whether the config was to blame".into();
        if let Some(state) = wait(judge, probation, what_for, gate.timeout.min(BOOT_PATIENCE))? {
            return Ok(state);
        }
        if may_pardon(host, probation)? {
            log::warn!("the API server is still out of reach, so the config was not to blame");
            fate = Fate::Blameless;
        }
    }
    judge.amend(probation, "the end of the rollback", |edits| {
        if fate == Fate::Blameless {
            Rejection::put(edits, None)?;
        }
        judge::end(host, edits, probation, fate)
    })
}

/// They are no part of the transaction, in which a failure would bring the bad files back.
fn revert_services(writer: &Writer<'_>, probation: &Probation) -> Result<()> {
    let (mut next, _stop) = (probation.clone(), DeferredStop::begin()?);
    let systemd = Systemd::if_running(writer.host)?;
    for job in std::mem::take(&mut next.way_back.jobs) {
        if let Some(Err(error)) = systemd.as_ref().map(|systemd| systemd.revert(&job))
            && let Stage::Undone { owes_reboot, .. } = &mut next.stage
        {
            log::warn!("with the old files back: {error}");
            *owes_reboot = true;
        }
    }
    writer.edit("the return of the services", |edits| Probation::put(edits, Some(&next))).map(drop)
}

/// None once there is no more to do for the OS.
fn follow_os<G>(judge: &Judge<'_, G>, probation: &Probation) -> Result<Option<State>> {
    let (host, way_back) = (judge.host, &probation.way_back);
    let baseline = host.baseline()?;
    if way_back.deployment.is_none() || baseline.os_update.is_none() {
        return Ok(None);
    }
    if !has_basics(host)? {
        return wait(judge, probation, "the boot to go further".into(), BOOT_PATIENCE);
    }
    let standing = Standing::of(host, &baseline)?;
    let _shield = (judge.shield)();
    match standing {
        Standing::Unstaged => {
            let stop = DeferredStop::begin()?;
            let cancel = || stop.is_requested();
            os::restage(host, judge.program, &cancel, |update| update.carry_out(&stop))?;
        }
        _ if host.baseline()?.is_reboot_due() => return judge.reboot().map(Some),
        Standing::Arrived => os::conclude(host, judge.program)?,
        Standing::Failed(cause) => {
            log::error!("the OS could not go back: {cause}");
            edit(host, judge.program, "the end of the OS update", |it| it.forget_os_update())?;
        }
        _ => return Ok(None),
    }
    Ok(Some(State::Moved))
}

/// None once this boot has waited for as long as `patience`.
fn wait<G>(
    judge: &Judge<'_, G>,
    probation: &Probation,
    what_for: String,
    patience: Duration,
) -> Result<Option<State>> {
    match probation.elapsed(&judge.host.boot_id()?) {
        None => judge.start_clock(probation).map(Some),
        Some(elapsed) => {
            Ok((elapsed < patience).then_some(State::Undoing(Wait { what_for, elapsed })))
        }
    }
}

fn may_pardon(host: &Host, probation: &Probation) -> Result<bool> {
    let history = History::of(host)?;
    let Ok(failed) = history.get(probation.generation) else { return Ok(false) };
    let attempts = history.generations.iter().filter(|it| it.identity == failed.identity);
    Ok(attempts.filter(|it| it.outcome == Fate::Blameless).count() < MOST_PARDONS)
}

fn has_basics(host: &Host) -> Result<bool> {
    Systemd::if_running(host)?.map_or(Ok(true), |systemd| systemd.has_basics())
}
