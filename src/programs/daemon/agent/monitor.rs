//! Watches the host for drift, logins, the force file, a hold and a retry.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::queue::{EventQueue, Wake};
use crate::base::error::{Context, Result};
use crate::base::paths;
use crate::host::Host;
use crate::host::journal::Journal;
use crate::lifecycle::Rejection;
use crate::lifecycle::cluster::Hold;
use crate::lifecycle::record::Record;
use crate::plan::{CurrentState, Disk, Drift};
use crate::programs::daemon::metrics::Metrics;
use crate::sys::inotify::{Interests, Watcher};
use crate::sys::sync::spawn;

/// logind has a file here for each session. Watching that costs far less than a `journalctl -f`.
const SESSIONS: &str = "/run/systemd/sessions";

pub struct Monitor {
    watcher: Arc<Watcher>,
    /// What is watched even while this is paused.
    controls: Interests,
    sessions: BTreeSet<PathBuf>,
}

impl Monitor {
    pub fn start(host: &Arc<Host>, queue: &EventQueue, metrics: &Metrics) -> Result<Self> {
        let watcher = Arc::new(Watcher::new().context(|| "starting inotify")?);
        let state_dir = host.state_dir()?;
        let [hold, rejection] = [Hold::NAME, Rejection::NAME].map(|name| state_dir.join(name));
        let controls = Interests {
            paths: [host.follow(paths::FORCE_FILE)?, hold, rejection].into(),
            trees: vec![SESSIONS.into()],
        };
        let mut monitor = Self { watcher, controls, sessions: BTreeSet::new() };
        monitor.pause(host)?;
        let open = host.list(Path::new(SESSIONS)).unwrap_or_default();
        monitor.sessions.extend(open.iter().map(|name| Path::new(SESSIONS).join(name)));
        if let Some(journal) = Journal::if_running(host)? {
            journal.log_system_state();
            match journal.logins_in_this_boot() {
                Ok(logins) => metrics.values().logins = logins as u64,
                Err(error) => log::warn!("looking for earlier logins: {error}"),
            }
        }

        let (watcher, host, sender) = (monitor.watcher.clone(), host.clone(), queue.sender.clone());
        let next = move || {
            watcher.wait(&host.root).unwrap_or_else(|error| {
                log::warn!("watching the host: {error}");
                thread::sleep(Duration::from_secs(10));
                Vec::new()
            })
        };
        spawn("monitor", move || while sender.send(Wake::Disk(next())).is_ok() {})?;
        Ok(monitor)
    }

    /// Watches all that `drift` is about. Returns whether that is new, so that it must be checked again.
    pub fn follow(&self, host: &Host, current_state: &CurrentState, drift: &Drift) -> Result<bool> {
        let mut interests = self.controls.clone();
        interests.paths.extend(drift.paths.iter().cloned());
        for path in current_state.cluster_files.paths().chain([Path::new(paths::CURRENT_CONFIG)]) {
            interests.paths.insert(host.follow(path)?);
        }
        // A unit that should be disabled can be enabled by a link in any directory there.
        interests.trees.push(host.follow(paths::UNIT_DIR)?);
        self.set(host, interests)
    }

    pub fn pause(&self, host: &Host) -> Result<()> {
        self.set(host, self.controls.clone()).map(drop)
    }

    fn set(&self, host: &Host, interests: Interests) -> Result<bool> {
        let followed = self.watcher.follow(&host.root, interests);
        followed.context(|| "watching the host (see the sysctl fs.inotify.max_user_watches)")
    }

    pub fn count_logins(&mut self, host: &Host, arrivals: &[PathBuf]) -> u64 {
        let is_session = |path: &&PathBuf| {
            path.parent() == Some(Path::new(SESSIONS)) && path.extension().is_none()
        };
        let new =
            arrivals.iter().filter(is_session).filter(|path| self.sessions.insert(path.into()));
        let logins = new.filter(|path| !is_unattended(host, path)).count();
        self.sessions.retain(|path| host.node(path).is_ok_and(|node| node.is_some()));
        logins as u64
    }
}

/// Whether a session is a cron job's or a service manager's. If it is over already, we cannot tell.
fn is_unattended(host: &Host, session: &Path) -> bool {
    let record = host.read_file(session).ok().flatten().unwrap_or_default();
    let mut lines = record.split(|&byte| byte == b'\n');
    lines.any(|line| line.starts_with(b"CLASS=background") || line.starts_with(b"CLASS=manager"))
}
