//! `mcdctl` on a node of a cluster, where it shares the host with the daemon.

use std::ffi::OsStr;

use serde::Serialize;

use super::args::Args;
use super::page::{Page, Style, print_json};
use super::root::open_host;
use crate::base::error::{Error, Result};
use crate::base::paths;
use crate::cli::program::{Exit, log_problems};
use crate::config::MachineConfig;
use crate::host::Host;
use crate::lifecycle::cluster::{DesiredCache, Hold, NodeCache};
use crate::lifecycle::record::{self, Record};
use crate::plan::Options;

const MAX_NOTE: usize = 500;

#[derive(Serialize)]
pub struct Membership {
    #[serde(flatten)]
    pub node: NodeCache,
    /// The process, if it is running.
    pub daemon: Option<String>,
}

impl Membership {
    pub fn read(host: &Host) -> Result<Option<Self>> {
        let daemon = record::holder_of(host, paths::DAEMON_LOCK)?.map(|holder| holder.to_string());
        Ok(NodeCache::read(host)?.map(|node| Self { node, daemon }))
    }
}

pub fn check_may_apply(host: &Host, args: &Args) -> Result<()> {
    host.check_privilege()?;
    let Some(NodeCache { node, .. }) = NodeCache::read(host)? else { return Ok(()) };
    if !args.force {
        return Err(Error::new(format!(
            "this host is the node {node}, and its cluster decides its config; to debug, run `mcdctl hold` and pass --force"
        )));
    }
    if Hold::find(host).is_none() {
        log::warn!(
            "without `mcdctl hold` the daemon goes straight back to the desired config, and may drain and reboot for that"
        );
    }
    Ok(())
}

/// The config that the cluster wants. `options` become those that the daemon would use.
pub fn desired(host: &Host, options: &mut Options) -> Result<MachineConfig> {
    let node = NodeCache::read(host)?
        .ok_or_else(|| Error::new("the daemon has not synced this host with a cluster"))?;
    let name = node.desired_config.ok_or_else(|| Error::new("the Node has no desired config"))?;
    options.image = node.desired_image;
    if let Some(wanted) = DesiredCache::read(host)?.filter(|wanted| wanted.name == name) {
        let (config, theirs, warnings) = wanted.parse(host.current_state()?.config.as_ref())?;
        log_problems(&warnings);
        options.follows_go_rules = theirs.follows_go_rules;
        options.policy = options.policy.take().or(theirs.policy);
        return Ok(config);
    }
    host.current_state()?.config.filter(|current| current.name == name).ok_or_else(|| {
        Error::new(format!("the daemon has not fetched {name}; it last said: {}", node.activity))
    })
}

pub fn administrator() -> String {
    let who = ["SUDO_USER", "USER"].into_iter().find_map(|name| std::env::var(name).ok());
    who.unwrap_or("an administrator".into())
}

pub fn hold_note(reason: &OsStr) -> String {
    let separator = if reason.is_empty() { "" } else { ": " };
    let note = format!("held by {}{separator}{}", administrator(), reason.display());
    format!("{note:.MAX_NOTE$}")
}

pub fn place_hold(host: &Host, reason: impl AsRef<OsStr>) -> Result<()> {
    Hold::new(&hold_note(reason.as_ref())).write(host)
}

pub fn hold(args: &Args) -> Result<Exit> {
    place_hold(&open(args)?, args.inputs.join(" ".as_ref()))?;
    let message = "Held. After any transaction that is under way, neither the daemon nor an unattended apply or follow changes this host until `mcdctl release`.";
    report(args, true, message)
}

pub fn release(args: &Args) -> Result<Exit> {
    let was_held = Hold::remove(&open(args)?)?;
    report(args, false, if was_held { "Released." } else { "There is no hold." })
}

fn open(args: &Args) -> Result<Host> {
    let host = open_host(args)?;
    host.check_privilege().map(|()| host)
}

pub fn report(args: &Args, held: bool, message: &str) -> Result<Exit> {
    #[derive(Serialize)]
    struct Report {
        held: bool,
    }
    if args.json {
        print_json(&Report { held })?;
    } else {
        let mut page = Page::new();
        page.line(Style::Plain, message);
        page.print()?;
    }
    Ok(Exit::Success)
}
