//! `machine-config-server`, which gives each new machine its pool's config as Ignition.

mod accept;
mod access;
mod args;
mod bootstrap;
mod built_images;
mod cluster;
mod inputs;
mod kubeconfig;
mod listeners;
mod replies;
mod routes;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::access::Access;
use self::args::{Args, Command};
use self::bootstrap::Directory;
use self::cluster::Cluster;
use self::listeners::Listener;
use self::replies::Replies;
use self::routes::{ConfigSource, Port, Routes};
use crate::base::error::{Context, Error, Result};
use crate::cli::go_flags;
use crate::cli::program::{self, Exit};
use crate::http::{self, Connections};
use crate::sys::logging::{self, Throttle};
use crate::sys::signals::{self, DeferredStop};
use crate::sys::{heap, notify, sync};

const PROGRAM: &str = "machine-config-server";
/// Well within the usual limit of 1,024 descriptors.
const MAX_CONNECTIONS: usize = 512;
/// How long replies that are under way may delay a stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let args = Args::parse(arguments);
    logging::start(PROGRAM, go_flags::log_level(args.as_ref().map_or(0, |args| args.verbosity)));
    let result = args.and_then(|args| match args.command {
        Command::Help => program::print(include_str!("help.txt")),
        Command::Version => program::print_version("MachineConfigServer"),
        Command::Start | Command::Bootstrap => serve(&args).inspect_err(program::note_termination),
    });
    program::exit_code(PROGRAM, result.map(|()| Exit::Success))
}

fn serve(args: &Args) -> Result<()> {
    // Block stop signals before any thread starts, so that only our own wait receives them.
    std::mem::forget(DeferredStop::begin()?);
    heap::share();
    let listeners = listeners::open(args)?;
    let access = Access::of(args)?;
    if let Some(trouble) = access.trouble() {
        log::error!("{trouble}");
    }
    let replies = Arc::new(Replies::default());
    let (source, profile): (Arc<dyn ConfigSource>, _) = if args.command == Command::Bootstrap {
        let directory = Directory::open(args)?;
        let profile = directory.tls_profile()?;
        (Arc::new(directory), profile)
    } else {
        (Cluster::watch(args, replies.clone())?, None)
    };
    let profile = profile.unwrap_or_else(|| args.tls.clone());
    let needs_tls = listeners.iter().any(|listener| listener.is_secure);
    if !needs_tls && args.auth_token_file.is_some() {
        return Err(Error::Usage("--auth-token-file needs the secure port".into()));
    }
    let tls = needs_tls
        .then(|| http::tls::layer(&profile, Some([args.certificate.clone(), args.key.clone()])))
        .transpose()?;

    let connections = Connections::at_most(MAX_CONNECTIONS);
    let routes = Arc::new(Routes {
        source,
        replies,
        access,
        connections: connections.clone(),
        refusal_log: Throttle::default(),
        counts: Default::default(),
    });
    for Listener { socket, is_secure } in listeners {
        let address = socket.local_addr().context(|| "listening")?;
        log::info!("listening at {}://{address}", if is_secure { "https" } else { "http" });
        let (layer, connections) = (tls.clone().filter(|_| is_secure), connections.clone());
        let port = Arc::new(Port { routes: routes.clone(), is_secure });
        sync::spawn("accept", move || http::serve(&socket, layer, &connections, port))?;
    }
    notify::ready();

    signals::wait_for_stop()?;
    notify::stopping();
    connections.close();
    log::info!("stopping");
    let stopped = Instant::now();
    while connections.are_busy() && stopped.elapsed() < STOP_TIMEOUT {
        std::thread::sleep(Duration::from_millis(20));
    }
    if connections.are_busy() {
        log::warn!("cutting off replies that are still under way");
    }
    Ok(())
}
