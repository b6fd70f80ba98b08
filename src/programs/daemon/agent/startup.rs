//! Starting on a host: after a crash, after Ignition, or after the Go daemon.

use std::collections::BTreeMap;

use super::cluster::with_state;
use super::context::{Context, target_on_disk};
use super::cordon::{self, Owner};
use super::progress::{Phase, Step, Takeover, owes_reboot};
use super::sync_result::{SyncError, SyncResult};
use crate::api::node::{Patch, State, annotation};
use crate::base::error::{Context as _, Result};
use crate::base::paths;
use crate::config::{Mode, read_record};
use crate::host::Host;
use crate::host::journal::{GoPending, Journal};
use crate::lifecycle::cluster::Hold;
use crate::lifecycle::{HostLock, Unfinished, executor, record};
use crate::plan::CurrentState;
use crate::programs::daemon::PROGRAM;
use crate::programs::daemon::args::Drainer;
use crate::programs::daemon::shutdown_guard::ShutdownGuard;

/// The Go daemon spells it so, in the singular.
const USED_ANNOTATIONS: &str = "/etc/machine-config-daemon/node-annotation.json.bak";

/// Ends an update that was interrupted, or waits for one that `mcdctl` is making. It needs no
/// credentials, which that update may have taken away.
pub fn recover(host: &Host, shutdown_guard: &ShutdownGuard) -> Result<()> {
    if Unfinished::find(host)?.is_some()
        && Hold::find(host).is_none()
        && record::go_daemon(host).is_none()
    {
        let _inhibitor = shutdown_guard.inhibit();
        HostLock::acquire(host, PROGRAM)?;
    }
    Ok(())
}

/// Clears up after first boot, and makes ours whatever a Go daemon had begun.
pub fn take_over(cx: &mut Context) -> SyncResult<()> {
    let current_state = cx.host.current_state()?;
    let pending = go_pending(cx)?;
    let new_owner =
        if cx.args.drainer == Drainer::Controller { Owner::Controller } else { Owner::Us };
    cx.cluster.amend(|node| cordon::inherit(node, pending.is_some(), new_owner))?;
    if let Some(GoPending { config, boot_id }) = pending {
        log::info!("taking over the Go daemon's update to {config}");
        let is_written = current_state.config.as_ref().is_none_or(|current| current.name == config);
        if is_written && current_state.boot_id == Some(boot_id) {
            executor::owe_reboot(&cx.host, PROGRAM, Some("the Go daemon's update"))?;
        }
        (cx.progress.phase, cx.progress.has_pending_record) = (Phase::Completing, true);
        cx.save()?;
        cx.record_pending(&config, true)?;
    }

    let files = current_state.config.iter().flat_map(|config| &config.ignition.storage.files);
    let is_free = |path| files.clone().all(|file| file.path != path);
    cx.edit("the clear-up after provisioning", |edits| {
        edits.remove(paths::GO_STATE)?;
        edits.remove(paths::FIRST_BOOT_CONFIG)?;
        if is_free(paths::ENCAPSULATED_CONFIG) {
            edits.rename(
                paths::ENCAPSULATED_CONFIG,
                &format!("{}.bak", paths::ENCAPSULATED_CONFIG),
            )?;
        }
        // Ignition's presets would otherwise apply to every later `systemctl preset`.
        if is_free(paths::IGNITION_PRESET) {
            edits.remove(paths::IGNITION_PRESET)?;
        }
        if is_free(paths::BOOTSTRAP_KUBECONFIG) {
            edits.make_private(paths::BOOTSTRAP_KUBECONFIG)?;
        }
        Ok(())
    })?;
    Ok(())
}

fn go_pending(cx: &Context) -> Result<Option<GoPending>> {
    let journal = Journal::if_running(&cx.host)?;
    if let Some(pending) = journal.map(|journal| journal.go_pending()).transpose()?.flatten() {
        return Ok(Some(pending));
    }
    let saved = cx.host.read_file(paths::GO_STATE)?.map(|bytes| serde_json::from_slice(&bytes));
    saved
        .transpose()
        .context(|| format!("reading {} (remove it if it is damaged)", paths::GO_STATE))
}

/// Makes sure that the Node and the host each say which config the host is at.
pub fn join(cx: &mut Context) -> SyncResult<()> {
    let initial = cx.host.read_file(paths::INITIAL_ANNOTATIONS)?;
    if cx.cluster.node.annotation(annotation::CURRENT_CONFIG).is_none() {
        init_annotations(cx, initial.as_deref())?;
    }
    let has_record = cx.host.has(paths::CURRENT_CONFIG)?;
    if has_record && initial.is_none() {
        return Ok(());
    }
    if initial.is_some() {
        cx.progress.is_new_host = true;
        cx.save()?;
    }
    // After first boot the record may have the right name, and no files.
    let record = if has_record && cx.host.current_state()?.manifest_matches {
        None
    } else {
        provisioned_config(cx)?
    };
    cx.edit("the record of the config that the host was provisioned with", |edits| {
        if let Some(record) = &record {
            edits.write(paths::CURRENT_CONFIG, record.clone(), Mode::PRIVATE_FILE)?;
            edits.make_private(paths::CURRENT_CONFIG)?;
        }
        edits.rename(paths::INITIAL_ANNOTATIONS, USED_ANNOTATIONS)
    })?;
    // Cordon a new host before it gets pods, so that its OS update needs no drain.
    if initial.is_some() && cx.lacks_deployment(&cx.host.current_state()?)? {
        cx.cluster.amend(cordon::place)?;
    }
    Ok(())
}

/// Annotates a new Node. What the controller has put there first is left as it is, unless it took a
/// host that has a config for one that has none. Then it must decide again, as after a reinstall.
fn init_annotations(cx: &mut Context, initial: Option<&[u8]>) -> SyncResult<()> {
    let mut annotations: BTreeMap<String, String> = BTreeMap::new();
    if let Some(json) = initial {
        annotations = serde_json::from_slice(json).map_err(|error| {
            let path = paths::INITIAL_ANNOTATIONS;
            SyncError::degraded(format!("reading {path}: {error}; correct or remove it"))
        })?;
    } else if let Some(target) = target_on_disk(&cx.host.current_state()?) {
        let keys = [annotation::CURRENT_CONFIG, annotation::DESIRED_CONFIG];
        annotations.extend(keys.map(|key| (key.into(), target.config.clone())));
        if let Some(image) = target.image.filter(|_| cx.desired().is_none()) {
            let keys = [annotation::CURRENT_IMAGE, annotation::DESIRED_IMAGE];
            annotations.extend(keys.map(|key| (key.into(), image.clone())));
        }
    } else {
        return Ok(());
    }
    // It is Done only once the disk has been validated.
    Ok(cx.cluster.amend(|node| {
        let replaces = node.annotation(annotation::TURN).is_some();
        let absent =
            annotations.iter().filter(|(key, _)| replaces || node.annotation(key).is_none());
        let patch = absent.fold(Patch::default(), |patch, (key, value)| patch.set(key, value));
        with_state(patch, State::Working, "").conditional()
    })?)
}

/// The cluster's copy of the current config, else the one that the server gave the host.
fn provisioned_config(cx: &Context) -> SyncResult<Option<Vec<u8>>> {
    let served = cx.host.read_file(paths::SERVED_CONFIG)?;
    let Some(name) = cx.cluster.node.annotation(annotation::CURRENT_CONFIG) else {
        return Ok(served);
    };
    let Some(json) = cx.cluster.config(name)? else {
        log::warn!("the cluster has no {name}, so the host's own copy is used, if there is one");
        return Ok(served);
    };
    read_record(name, json.clone())?;
    Ok(Some(json))
}

/// Notes how the host differs, in ways that nobody has checked so far, from a config that
/// another program wrote.
pub fn note_differences(cx: &mut Context, current_state: &CurrentState) -> Result<()> {
    let Some(config) = current_state.config.as_ref().filter(|_| !current_state.manifest_matches)
    else {
        return Ok(());
    };
    if cx.progress.takeover.as_ref().is_some_and(|takeover| takeover.config == config.name) {
        return Ok(());
    }
    let mut drift = cx.host.planner(current_state).drift()?;
    drift.changes.retain(|change| !change.is_checked_by_go());
    (drift.problems, drift.os) = Default::default();
    if drift.count() > 0 && !drift.is_a_move_of_keys() {
        let message = format!(
            "the host differs from {}: {drift}; the next update or `mcdctl repair` puts that right",
            config.name
        );
        log::warn!("{message}");
        cx.cluster.warn("DifferencesAtTakeover", &message);
    }
    let tolerated = drift.changes.into_iter().map(|change| change.path.to_path_buf()).collect();
    cx.progress.takeover = Some(Takeover { config: config.name.clone(), tolerated });
    cx.save()
}

pub fn announce_start(
    cx: &mut Context,
    step: &Step,
    current_state: &CurrentState,
) -> SyncResult<()> {
    if !owes_reboot(current_state)
        && cx.cluster.node.annotation(annotation::POST_CONFIG_ACTION).is_some()
    {
        cx.cluster.annotate(annotation::POST_CONFIG_ACTION, Some(""))?;
    }
    if *step == Step::Update {
        let message = format!("the host is not yet at {}", cx.progress.target);
        cx.cluster.emit_event("BootResync", &message);
    }
    Ok(())
}
