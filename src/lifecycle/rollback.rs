//! Going back to a generation.

use std::path::Path;

use super::history::{Generation, History};
use super::pending::{PendingUpdate, Stage, Verification};
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::config::MachineConfig;
use crate::config::ignition::{Config, File, User};
use crate::host::Host;
use crate::plan::{Options, OsTarget, Plan, Planner, is_key_path};

/// The plan for the generation that was `asked` for, or else for the last good one, and its number.
pub fn plan_by_hand(
    host: &Host,
    planner: &Planner<'_>,
    asked: Option<u32>,
    mut options: Options,
) -> Result<(Plan, Option<u32>)> {
    let history = History::of(host)?;
    let unproven = PendingUpdate::load(host)?.verification.filter(|it| it.stage == Stage::Testing);
    let (generation, image) = match unproven.filter(|_| asked.is_none()) {
        Some(Verification { target, .. }) => {
            (target.generation.map(|number| history.get(number)).transpose()?, target.image)
        }
        None => {
            let last_good = history.last_good(planner.current_state.identity().as_ref());
            let none =
                || Error::new("there is no earlier generation to go back to; see `mcdctl history`");
            let generation =
                asked.map_or(last_good.ok_or_else(none), |number| history.get(number))?;
            (Some(generation), generation.booted_image.clone())
        }
    };
    let number = generation.map(|generation| generation.number);
    // Updates that were all made with restarts in place of a reboot are undone that way too.
    let undone = history.generations.iter().filter(|it| Some(it.number) > number);
    if options.restarts.is_empty() && undone.clone().all(|it| !it.restarts.is_empty()) {
        for unit in undone.flat_map(|it| &it.restarts) {
            if !options.restarts.contains(unit) {
                options.restarts.push(unit.clone());
            }
        }
    }
    options.os_target = OsTarget::Back { image };
    Ok((plan(host, planner, generation, None, options)?, number))
}

/// With no generation, nothing is managed afterwards. Accounts, key files and the pull secret stay
/// as `credentials` has them, if that is given.
pub(super) fn plan(
    host: &Host,
    planner: &Planner<'_>,
    generation: Option<&Generation>,
    credentials: Option<&Generation>,
    mut options: Options,
) -> Result<Plan> {
    (options.is_rollback, options.keeps_revocations) = (true, credentials.is_some());
    let mut config = MachineConfig::empty();
    if let Some(generation) = generation {
        options.image.clone_from(&generation.identity.image);
        options.earlier_manifest = generation.read_manifest(host)?;
        config = generation.read_config(host)?;
    }
    if let Some(credentials) = credentials {
        keep_credentials(&mut config.ignition, credentials.read_config(host)?.ignition);
    }
    planner.plan(&config, &options)
}

/// Leaves a config that has the same credentials exactly as it is.
pub(super) fn keep_credentials(config: &mut Config, later: Config) {
    // A user who has left the config since is locked out, and stays so.
    let users = &mut config.passwd.users;
    users.retain(|user| later.passwd.users.iter().any(|it| it.name == user.name));
    for theirs in later.passwd.users {
        let Some(user) = users.iter_mut().find(|user| user.name == theirs.name) else {
            users.push(theirs);
            continue;
        };
        // A change of the UID or the home waits for a reboot, and so may be what has failed.
        *user = User { uid: user.uid, home_dir: user.home_dir.take(), ..theirs };
    }
    config.passwd.groups = later.passwd.groups;
    let is_credential =
        |file: &File| is_key_path(Path::new(&file.path)) || file.path == paths::PULL_SECRET;
    let mut kept = Vec::from_iter(later.storage.files.into_iter().filter(is_credential));
    let files =
        std::mem::take(&mut config.storage.files).into_iter().filter_map(
            |file| match is_credential(&file) {
                true => kept
                    .iter()
                    .position(|it| it.path == file.path)
                    .map(|position| kept.remove(position)),
                false => Some(file),
            },
        );
    config.storage.files = files.collect();
    config.storage.files.append(&mut kept);
}
