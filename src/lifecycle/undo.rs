//! The rollback of an update that has failed its probation. It needs no cluster and no network.

use std::time::Duration;

use super::history::{History, Outcome};
use super::judge::{self, Judge, State, Wait};
use super::os::{self, OsUpdateStatus};
use super::probation::{Cause, CauseKind, Probation, Rejection, Stage};
use super::record::Record;
use super::state_update::UpdateKind;
use super::{HostLock, LastError, Update, edit, rollback};
use crate::base::error::{Error, Result};
use crate::host::Host;
use crate::host::os::Os;
use crate::host::systemd::Systemd;
use crate::plan::{Options, OsTarget};
use crate::sys::signals::DeferredStop;

const ROLLED_BACK: &str = "7c1f4b9a2e6d4d08b3a5c90e18f7d264";
/// For a boot to get far enough for rpm-ostree, or for the network.
const BOOT_TIMEOUT: Duration = Duration::from_secs(3 * 60);
const MAX_BOOTS_TO_SWITCH: u32 = 2;
/// So that a network which is only slow to come up does not have a bad config tried for ever.
const MAX_INCONCLUSIVE: usize = 2;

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
    let os_target = match (
        way_back.deployment.as_ref().zip(Os::if_image_based(host)),
        reached_basic_target(host)?,
    ) {
        (None, _) => OsTarget::Untouched,
        (_, true) if way_back.keeps_image() => OsTarget::ArgumentsOnly,
        (_, true) => OsTarget::Back(way_back.image.clone()),
        (_, false) if way_back.keeps_image() => OsTarget::Forgotten,
        (_, false) if probation.elapsed(&host.boot_id()?).is_none() => {
            return judge.start_clock(probation);
        }
        (Some((deployment, os)), false) => match os.boot_next(deployment) {
            Ok(true) => OsTarget::Forgotten,
            _ if probation.boots() >= MAX_BOOTS_TO_SWITCH => {
                cause.message += "; the OS could not go back, as the host reboots too soon";
                OsTarget::Forgotten
            }
            Ok(false) => return judge.reboot(),
            Err(error) => {
                let what_for = format!("the boot to go further, after: {error}");
                match wait(judge, probation, what_for, BOOT_TIMEOUT)? {
                    Some(state) => return Ok(state),
                    None => OsTarget::Back(way_back.image.clone()),
                }
            }
        },
    };
    let has_os_work = matches!(os_target, OsTarget::Back(_) | OsTarget::ArgumentsOnly);
    match judge.act(probation, |writer| restore(writer, probation, &cause, os_target)) {
        // The files may be what keeps the network from the registry.
        Err(error @ (Error::Failed(_) | Error::Refused(_))) if has_os_work => {
            cause.message += &format!("; the OS could not go back: {error}");
            judge.act(probation, |writer| restore(writer, probation, &cause, OsTarget::Forgotten))
        }
        other => other,
    }
}

fn restore(
    writer: HostLock<'_>,
    probation: &Probation,
    cause: &Cause,
    os_target: OsTarget,
) -> Result<()> {
    let (host, way_back) = (writer.host, &probation.way_back);
    let (history, current_state) = (History::of(host)?, host.current_state()?);
    let is_ours = current_state.config.is_none() || history.at(&current_state).is_some();
    let target = way_back.generation.map(|number| history.get(number)).transpose();
    let (true, Ok(failed), Ok(target)) = (is_ours, history.get(probation.generation), target)
    else {
        log::warn!(
            "nothing is rolled back, as another program has changed the config or the history"
        );
        let what = "the end of the probation";
        return writer
            .edit(what, |it| judge::end(host, it, probation, Outcome::Superseded))
            .map(drop);
    };
    let options = Options {
        is_forced: true,
        skips_actions: true,
        displaces_by_rename: true,
        os_target,
        ..Options::default()
    };
    let plan = rollback::plan(host, &host.planner(&current_state), target, options)?;
    log::warn!(message_id = ROLLED_BACK, config = failed.config.as_str(); "rolling {} back to {}, as {}", failed.config, plan.to, cause.message);
    plan.displaced.iter().for_each(|displaced| log::warn!("{displaced}"));
    let has_booted_it = way_back.is_read_at_boot && way_back.boot_id != current_state.boot_id;
    let stage = Stage::Undone {
        cause: cause.clone(),
        owes_reboot: host.is_running() && (has_booted_it || !reached_basic_target(host)?),
        boot_id: current_state.boot_id,
    };
    let rejection = (cause.kind != CauseKind::Unconfirmed).then(|| Rejection {
        config: failed.config.clone(),
        identity: failed.identity.clone(),
        cause: cause.message.clone(),
    });
    let by = if rejection.is_some() { "the health gate" } else { "the end of a trial" };
    let undone = Probation { stage, clock: None, ..probation.clone() };
    let update = Update::new(writer, plan).by(by).on(UpdateKind::Undo(undone.into(), rejection));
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

    let mut fate = Outcome::RolledBack;
    if let Some(gate) = probation.gate.as_ref().filter(|_| cause.kind == CauseKind::Unreachable)
        && (!reached_basic_target(host)? || gate.checks.ask_api_server(host).is_err())
    {
        let what_for = "the API server, to tell whether the config was to blame".into();
        if let Some(state) = wait(judge, probation, what_for, gate.timeout.min(BOOT_TIMEOUT))? {
            return Ok(state);
        }
        if may_pardon(host, probation)? {
            log::warn!("the API server is still out of reach, so the config was not to blame");
            fate = Outcome::Inconclusive;
        }
    }
    judge.amend(probation, "the end of the rollback", |edits| {
        if fate == Outcome::Inconclusive {
            Rejection::put(edits, None)?;
        }
        judge::end(host, edits, probation, fate)
    })
}

/// They are no part of the transaction, in which a failure would bring the bad files back.
fn revert_services(writer: &HostLock<'_>, probation: &Probation) -> Result<()> {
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
    let current_state = host.current_state()?;
    if way_back.deployment.is_none() || current_state.os_update.is_none() {
        return Ok(None);
    }
    if !reached_basic_target(host)? {
        return wait(judge, probation, "the boot to go further".into(), BOOT_TIMEOUT);
    }
    let os_status = OsUpdateStatus::of(host, &current_state)?;
    let _inhibitor = (judge.inhibit)();
    match os_status {
        OsUpdateStatus::Unstaged => {
            let stop = DeferredStop::begin()?;
            let cancel = || stop.is_requested();
            os::restage(host, judge.program, &cancel, |update| update.carry_out(&stop))?;
        }
        _ if host.current_state()?.is_reboot_due() => return judge.reboot().map(Some),
        OsUpdateStatus::Booted => os::conclude(host, judge.program)?,
        OsUpdateStatus::Failed(cause) => {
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
    Ok(attempts.filter(|it| it.outcome == Outcome::Inconclusive).count() < MAX_INCONCLUSIVE)
}

fn reached_basic_target(host: &Host) -> Result<bool> {
    Systemd::if_running(host)?.map_or(Ok(true), |systemd| systemd.reached_basic_target())
}
