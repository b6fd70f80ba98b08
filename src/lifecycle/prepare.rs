//! Planning an update under the lock, and refusing one that must not be made.

use std::io::{self, IsTerminal};

use super::cluster::Hold;
use super::host_lock::HostLock;
use super::pending::{PendingUpdate, Stage};
use super::precheck;
use super::rejection::Rejection;
use super::state_update::UpdateKind;
use super::update::Update;
use crate::base::error::{Context, Error, Result};
use crate::base::paths;
use crate::host::Host;
use crate::plan::{CurrentState, Disk, Plan, Planner};

const OVERTAKEN: &str = "the host has changed since the plan was made; nothing was done";

/// Whether a plan may go ahead.
pub enum Approval {
    Immediate,
    /// Given at a prompt, so the host may have changed meanwhile.
    Interactive,
}

impl<'h> Update<'h> {
    /// Plans, and has `approve` look at the plan. A host that is refused is left untouched.
    pub fn prepare(
        host: &'h Host,
        program: &str,
        make_plan: impl Fn(&Planner<'_>) -> Result<(Plan, UpdateKind)>,
        approve: impl FnOnce(&Plan) -> Result<Approval>,
    ) -> Result<Self> {
        let planned = || make_plan(&host.planner(&host.current_state()?));
        let mut lock = HostLock::acquire_if_managed(host, program)?;
        let (mut plan, kind) = planned()?;
        check(host, &plan, &kind)?;
        // A prompt that nobody answers must not keep the rescue from a rollback.
        let released = lock.take_if(|_| io::stdin().is_terminal()).map(|lock| lock.recovered);
        let must_plan_again =
            matches!(approve(&plan)?, Approval::Interactive) || released.is_some();
        let lock = match (lock, released) {
            (Some(lock), _) => lock,
            (None, Some(recovered)) => HostLock { recovered, ..HostLock::acquire(host, program)? },
            (None, None) => acquire_first(host, program, &mut plan)?,
        };
        if must_plan_again {
            let summary = |plan: &Plan| serde_json::to_vec(plan).context(|| "encoding the plan");
            let approved = summary(&plan)?;
            plan = planned()?.0;
            if summary(&plan)? != approved {
                return Err(Error::new(OVERTAKEN));
            }
            check(host, &plan, &kind)?;
        }
        Ok(Self::new(lock, plan, kind))
    }

    /// As `prepare`, where nobody is asked. Also returns what the plan started from.
    pub fn prepare_unattended(
        host: &'h Host,
        program: &str,
        kind: UpdateKind,
        make_plan: impl FnOnce(&Planner<'_>) -> Result<Plan>,
    ) -> Result<(Self, CurrentState)> {
        let lock = HostLock::acquire(host, program)?;
        let current = host.current_state()?;
        let plan = make_plan(&host.planner(&current))?;
        check(host, &plan, &kind)?;
        Ok((Self::new(lock, plan, kind), current))
    }
}

/// Nothing here stands in the way of a repair or a rollback.
fn check(host: &Host, plan: &Plan, kind: &UpdateKind) -> Result<()> {
    let UpdateKind::Apply(options) = kind else { return Ok(()) };
    if let Some(hold) =
        Hold::find(host).filter(|_| !options.overrides_hold && !io::stdin().is_terminal())
    {
        let advice = "nothing was changed; run `mcdctl release`, or `mcdctl apply --force`";
        return Err(Error::Busy(format!("the host is {}; {advice}", hold.note)));
    }
    Rejection::check(host, plan)?;
    let verification = PendingUpdate::load(host)?.verification;
    let is_on_trial =
        verification.is_some_and(|it| it.trial.is_some() && it.stage == Stage::Testing);
    if is_on_trial
        && options.trial.is_none()
        && options.cluster.is_none()
        && plan.new_identity().is_some()
    {
        return Err(Error::new(
            "a config is on trial; nothing was changed; run `mcdctl confirm` or `mcdctl rollback` first, or use `mcdctl apply --try`",
        ));
    }
    precheck::run(host, plan)
}

/// Acquires for a plan that was made when there was no lock yet, nor a directory for one.
fn acquire_first<'h>(host: &'h Host, program: &str, plan: &mut Plan) -> Result<HostLock<'h>> {
    let lock = HostLock::acquire(host, program)?;
    let state_dir = host.state_dir()?;
    if host.list(&state_dir)?.iter().any(|name| name != paths::LOCK && name != paths::DEPLOYMENT) {
        return Err(Error::new(OVERTAKEN));
    }
    for operation in plan.operations.iter_mut().filter(|it| state_dir.starts_with(&it.path)) {
        operation.before = host.node(&operation.path)?;
    }
    Ok(lock)
}
