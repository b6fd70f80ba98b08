//! The daemon as a service. The main thread answers to systemd and to signals, so that neither
//! waits on the network, while the agent works in another.

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use super::agent::{self, Agent, Context, Mode};
use super::args::Args;
use super::metrics::Metrics;
use super::shutdown_guard::ShutdownGuard;
use super::{PROGRAM, credentials, kubelet_health};
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::host::Host;
use crate::kube::monitoring;
use crate::lifecycle::record;
use crate::sys::lock::Lock;
use crate::sys::signals::{self, DeferredStop};
use crate::sys::{heap, notify, sync};

pub fn run(host: Arc<Host>, args: Args, mode: Mode) -> Result<()> {
    serve(host, args, mode).inspect_err(crate::cli::program::note_termination)
}

fn serve(host: Arc<Host>, args: Args, mode: Mode) -> Result<()> {
    host.check_privilege()?;
    let _alone = match Lock::take(&record::open_directory(&host)?, paths::DAEMON_LOCK, PROGRAM) {
        Err(Error::Busy(_)) => {
            let holder = record::holder_of(&host, paths::DAEMON_LOCK)?;
            let holder = holder.map_or("another daemon".into(), |holder| holder.to_string());
            return Err(Error::new(format!(
                "{holder} is keeping this host already; only one daemon can run on a host, so stop that one first"
            )));
        }
        other => other?,
    };
    // A second signal must not end the process before the first has been dealt with.
    std::mem::forget(DeferredStop::begin()?);

    heap::share();
    let metrics = Arc::new(Metrics::of(&host)?);
    if let Mode::Desired = mode {
        monitoring::serve_plain(&args.metrics_address, metrics.clone())?;
        if args.checks_kubelet {
            kubelet_health::monitor(args.kubelet_endpoint.clone(), metrics.clone())?;
        }
    }
    let shutdown_guard = Arc::new(ShutdownGuard::default());
    let (ended, end) = mpsc::channel();
    let (signalled, shared) = (ended.clone(), shutdown_guard.clone());
    sync::spawn("signals", move || _ = signalled.send(signals::wait_for_stop()))?;
    sync::spawn("agent", move || {
        if let Err(error) = agent::recover(&host, &shared) {
            log::warn!("{error}");
        }
        let agent = credentials::wait_for(&host, &args)
            .and_then(|credentials| {
                if let Mode::Desired = mode {
                    args.secure_listener.serve(&credentials.client, metrics.clone())?;
                }
                Context::new(host, args, mode, credentials, metrics, shared)
            })
            .and_then(Agent::start);
        _ = ended.send(agent.and_then(Agent::run));
    })?;

    // Boot must not wait for an API server.
    notify::ready();
    let interval = notify::watchdog_interval().unwrap_or(Duration::MAX);
    let result = loop {
        match end.recv_timeout(interval) {
            Err(RecvTimeoutError::Timeout) if shutdown_guard.is_stuck() => {
                log::error!("the daemon's main loop is stuck")
            }
            Err(RecvTimeoutError::Timeout) => notify::alive(),
            ended => break ended.unwrap_or(Ok(())),
        }
    };
    notify::stopping();
    shutdown_guard.stop();
    result
}
