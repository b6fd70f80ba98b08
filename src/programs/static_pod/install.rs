//! The order of an installation.

use std::time::Duration;

use serde::de::IgnoredAny;

use super::api::{Api, REQUEST_TIME};
use super::args::Install;
use super::deadline::Deadline;
use super::layout::{Revision, labelled_revision};
use super::locks::Locks;
use super::manifest::Mutation;
use super::peers::Peers;
use super::{event, fetch};
use crate::base::error::{Context, Error, Result};
use crate::cli::program;
use crate::kube::{Client, Origin, Resource};
use crate::sys::backoff::jitter;

const LOCK_RETRY: Duration = Duration::from_millis(200);

pub fn run(request: &Install, mutations: &[Box<Mutation>]) -> Result<()> {
    let mut deadline = Deadline::lasting(request.timeout)?;
    let client = Client::new(Origin::own(request.kubeconfig.clone())?).with_timeout(REQUEST_TIME);
    client.check_credentials()?;
    let api = Api { client, deadline: deadline.deadline };
    let run = Run { request, mutations, api: &api, deadline: &deadline };
    if request.is_dry_run {
        return run.preview();
    }
    let subject = event::subject(request, &api, &deadline);
    let outcome = run.install();
    event::report(request, subject, &outcome, &api.client, &mut deadline);
    outcome
}

/// Runs `work` with umask 0. Otherwise a mode needs a second call, which a kill could prevent.
fn unmasked<T>(work: impl FnOnce() -> T) -> T {
    let mask = rustix::process::umask(rustix::fs::Mode::empty());
    let outcome = work();
    rustix::process::umask(mask);
    outcome
}

struct Run<'a> {
    request: &'a Install,
    mutations: &'a [Box<Mutation>],
    api: &'a Api,
    deadline: &'a Deadline,
}

impl Run<'_> {
    fn preview(&self) -> Result<()> {
        let Self { request, mutations, api, deadline } = *self;
        self.check_live_manifest_at_first()?;
        Peers { request, api, deadline }.check()?;
        program::print(&fetch::files(request, mutations, api, deadline)?.preview()?)
    }

    fn install(&self) -> Result<()> {
        let Self { request, mutations, api, deadline } = *self;
        let peers = Peers { request, api, deadline };
        let outdated = self.check_live_manifest_at_first()?;
        peers.settle()?;
        // Fetch again after any wait, as a certificate may have been rotated meanwhile.
        let (files, _locks) = loop {
            let files = fetch::files(request, mutations, api, deadline)?;
            let locks = unmasked(|| Locks::take(request, deadline))?;
            if !locks.has_waited && peers.check_at_once()? {
                break (files, locks);
            }
            // The startup monitor may need the lock to bring the API server back.
            drop(locks);
            deadline.sleep(jitter(LOCK_RETRY), "waiting to try again")?;
            peers.check()?;
        };
        match self.newer_live_manifest()? {
            Some((newer, manifest)) if Some(&manifest) != outdated.as_ref() => {
                return Err(self.superseded(newer));
            }
            _ => unmasked(|| files.write())?,
        }
        log::info!("installed revision {} of {}", request.revision, request.layout.pod);
        Ok(())
    }

    /// Fails early if a newer revision is live. But a cluster restored from a backup reuses
    /// revision numbers: if it lacks that revision, this returns the live manifest, to replace.
    fn check_live_manifest_at_first(&self) -> Result<Option<Vec<u8>>> {
        let Some((newer, manifest)) = self.newer_live_manifest()? else { return Ok(None) };
        if self.request.is_standalone {
            return Err(self.superseded(newer));
        }
        let (api, name) = (self.api.clone(), self.request.layout.name_of(newer));
        let path = Resource::CONFIG_MAPS.within(&self.request.namespace).named(&name);
        let looking = format!("looking for configmap/{name}");
        let look = move || api.retry(|client| client.get::<IgnoredAny>(&path));
        if self.deadline.await_work(&looking, look)?.context(|| &looking)?.is_some() {
            return Err(self.superseded(newer));
        }
        log::warn!(
            "revision {newer} is live, but the cluster has no such revision, so it will be replaced"
        );
        Ok(Some(manifest))
    }

    fn newer_live_manifest(&self) -> Result<Option<(Revision, Vec<u8>)>> {
        let Install { layout, revision, .. } = self.request;
        let Some(manifest) = layout.live_manifest()? else { return Ok(None) };
        let newest = match labelled_revision(&manifest) {
            None => layout.revisions_of(&manifest)?.pop_last(),
            labelled => labelled,
        };
        Ok(newest.filter(|newest| newest > revision).map(|newer| (newer, manifest)))
    }

    fn superseded(&self, newer: Revision) -> Error {
        let layout = &self.request.layout;
        let path = layout.manifest_dir.join(layout.manifest_name());
        Error::new(format!("{} is at the newer revision {newer}", path.display()))
    }
}
