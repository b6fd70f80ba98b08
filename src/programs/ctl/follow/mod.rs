//! `follow`: keeps a host with no cluster at what a git repository, or one URL, says.

mod checkout;
mod fleet_lock;
mod git;
mod location;
mod lockout;
mod pass;
mod reboots;
mod settings;
mod signers;
mod source;
mod state;
mod status;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use serde::Serialize;

use self::pass::{Done, Pass};
use self::settings::{Settings, Written};
use self::signers::Signers;
use self::source::Source;
use self::state::Stored;
pub use self::status::Following;
use super::args::Args;
use super::execution::Executed;
use super::page::{Page, Style, print_json};
use super::root::open_host;
use super::{PROGRAM, configs};
use crate::base::error::{Context, Error, Problem, Result};
use crate::base::paths;
use crate::cli::files::read_file;
use crate::cli::program::Exit;
use crate::config::MachineConfig;
use crate::host::Host;
use crate::host::systemd::Systemd;
use crate::lifecycle::cluster::{Hold, NodeCache};
use crate::lifecycle::executor;
use crate::lifecycle::pending::PendingUpdate;
use crate::lifecycle::record::Record;
use crate::sys::{durable, notify};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    outcome: &'static str,
    /// Why no pass was made.
    reason: Option<String>,
    follow: Option<Following>,
    update: Option<&'a Executed>,
    rebooting: bool,
}

pub fn follow(args: &Args) -> Result<Exit> {
    let host = open_host(args)?;
    host.check_privilege()?;
    if let Some(NodeCache { node, .. }) = NodeCache::read(&host)? {
        return Err(Error::new(format!(
            "this host is the node {node}, and its cluster decides its config; change the pool's MachineConfigs instead"
        )));
    }
    let settings = load_settings(&host, args)?;
    let signers =
        settings.signers.as_deref().map(|it| load_signers(&host, args, it)).transpose()?;
    let (cache, _lock) = lock_cache(&host)?;
    if !args.follow.dry_run
        && let Some(reason) = why_not_now(&host, args)?
    {
        let report = Report {
            outcome: "skipped",
            reason: Some(reason),
            follow: None,
            update: None,
            rebooting: false,
        };
        return report.print(&host, args).map(|()| Exit::Success);
    }
    let mut pass = Pass {
        host: &host,
        args,
        source: Source { settings: &settings, cache: &cache },
        signers,
        state: Stored::open(&host, settings.describe())?,
        may_reboot: false,
        done: None,
    };
    if args.follow.dry_run {
        let plan = pass.preview()?;
        if let Some(latest) = pass.state.latest.as_ref().filter(|_| !args.json) {
            let mut page = Page::new();
            page.line(Style::Plain, format_args!("The source has {}.", latest.revision));
            page.print()?;
        }
        return configs::show(plan, &host, args);
    }

    let result = pass.run();
    let (outcome, update) = match &pass.done {
        Some(Done::Update(update)) => ("applied", Some(update)),
        Some(Done::Repair(repair)) => ("repaired", Some(repair)),
        None if pass.state.awaiting.is_some() => ("waiting", None),
        None => ("unchanged", None),
    };
    let rebooter = Systemd::if_running(&host)?.filter(|_| matches!(result, Ok(true)));
    if result.is_ok() || update.is_some() {
        let (follow, rebooting) = (Following::read(&host)?, rebooter.is_some());
        // What was done stands, so the exit status must not say otherwise.
        let printed =
            Report { outcome, reason: None, follow, update, rebooting }.print(&host, args);
        printed.unwrap_or_else(|error| log::warn!("{error}"));
    }
    result?;
    rebooter.map_or(Ok(()), |systemd| systemd.reboot_soon()).context(|| "rebooting")?;
    Ok(Exit::Success)
}

fn load_settings(host: &Host, args: &Args) -> Result<Settings> {
    let file = host.read_file(paths::FOLLOW_SETTINGS)?;
    if file.is_none() && args.inputs.is_empty() {
        let file = paths::FOLLOW_SETTINGS;
        return Err(Error::Usage(format!("follow needs a SOURCE, as there is no {file}")));
    }
    let file = file.map(|bytes| Written::parse(paths::FOLLOW_SETTINGS, &bytes)).transpose()?;
    Written::of(args)?.over(file.unwrap_or_default()).check().map_err(|(key, fault)| {
        let dashed = key.chars().map(|c| match c.is_uppercase() {
            true => format!("-{}", c.to_lowercase()),
            false => c.into(),
        });
        let name = if key == "source" {
            "SOURCE".into()
        } else {
            format!("--{}", String::from_iter(dashed))
        };
        Error::Usage(format!("{name}: {fault}"))
    })
}

/// The option names a file of this process's, and the setting a file of the host's.
fn load_signers(host: &Host, args: &Args, path: &Path) -> Result<Signers> {
    let bytes = match args.follow.signers {
        Some(_) => read_file(path).context(|| path.display())?,
        None => host.read_file(path)?.ok_or_else(|| {
            Error::new(format!(
                "nothing unsigned is applied, and there is no {}; put the signers' keys there, \
                 name another file with --signers, or pass --allow-unsigned",
                path.display()
            ))
        })?,
    };
    Signers::parse(&path.display().to_string(), &bytes)
}

/// One pass runs at a time. The lock is on the directory itself, so that taking it writes nothing.
fn lock_cache(host: &Host) -> Result<(PathBuf, File)> {
    let path = host.follow(paths::CACHE_DIR)?;
    let directory = durable::private_directory(&host.root, &path).context(|| paths::CACHE_DIR)?;
    match directory.try_lock() {
        Ok(()) => Ok((host.root.outside(&path), directory)),
        Err(std::fs::TryLockError::WouldBlock) => Err(Error::Busy(
            "another pass is running; see `systemctl status machine-config-follow`".into(),
        )),
        Err(error) => Err(error).context(|| format!("locking {}", paths::CACHE_DIR)),
    }
}

/// Waits for the boot and for any earlier update to end, and then says what is still in the way.
fn why_not_now(host: &Host, args: &Args) -> Result<Option<String>> {
    if let Some(hold) = Hold::find(host).filter(|_| !args.force && !io::stdin().is_terminal()) {
        return Ok(Some(format!("the host is {}; see `mcdctl release`", hold.note)));
    }
    // Until the boot has finished, every change would need a reboot.
    if let Some(systemd) = Systemd::if_running(host)? {
        notify::status("waiting for the boot to finish");
        systemd.await_boot()?;
    }
    notify::status("waiting for the last update to end");
    executor::await_verdict(host, PROGRAM)?;
    notify::status("making a pass");
    Ok(match PendingUpdate::load(host)?.verification {
        _ if host.is_shutting_down() => Some("the host is shutting down".into()),
        Some(verification) if verification.trial.is_some() => {
            Some("a config is on trial; see `mcdctl confirm`".into())
        }
        _ => None,
    })
}

/// The problems of the `follow.yaml` and the `allowed_signers` that a config holds.
pub fn check_shipped_settings(config: &MachineConfig) -> Vec<Problem> {
    let check = |path: &str, parse: fn(&str, &[u8]) -> Result<()>| {
        let file = config.ignition.storage.files.iter().find(|it| it.path == path)?;
        let contents = file.contents.inline().filter(|_| file.append.0.is_empty())?;
        let bytes = contents.bytes().ok()?;
        Some(match parse(&format!("{}: {path}", file.origin.0), &bytes).err()? {
            Error::Refused(problems) => problems,
            other => vec![Problem::error(&file.origin.0, "", other)],
        })
    };
    let settings = check(paths::FOLLOW_SETTINGS, |label, it| Written::parse(label, it).map(drop));
    let signers =
        check(paths::ALLOWED_SIGNERS, |_, it| Signers::parse(paths::ALLOWED_SIGNERS, it).map(drop));
    settings.into_iter().chain(signers).flatten().collect()
}

/// For an administrator who is about to apply something else.
pub fn warn_if_followed(host: &Host) -> Result<()> {
    let is_timed = Systemd::if_running(host)?
        .is_some_and(|it| it.is_active(lockout::TIMER).unwrap_or_default());
    if is_timed && Hold::find(host).is_none() {
        log::warn!(
            "this host follows a source, and its next pass undoes this; `mcdctl hold` stops the passes"
        );
    }
    Ok(())
}

impl Report<'_> {
    fn print(&self, host: &Host, args: &Args) -> Result<()> {
        if args.json {
            return print_json(self);
        }
        let mut page = Page::new();
        if let Some(reason) = &self.reason {
            page.line(Style::Yellow, format_args!("No pass was made, as {reason}."));
        }
        match self.update {
            Some(update) => update.describe(&mut page, host, self.rebooting),
            None if self.rebooting => page.line(Style::Yellow, "Rebooting."),
            None => {}
        }
        self.follow.iter().for_each(|follow| follow.summarize(&mut page));
        page.print()
    }
}
