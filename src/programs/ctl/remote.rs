//! `hold`, `release`, `retry` and `repair` with `--node`, which go through the Node's annotations.

use std::thread;
use std::time::Duration;

use serde::Serialize;

use super::args::Args;
use super::page::{Page, Style, print_json, span};
use super::{cluster, connection};
use crate::api::node::{Node, Patch, annotation};
use crate::api::request::{self, Action, Outcome, Request, Response};
use crate::base::error::{Context, Error, Result};
use crate::cli::program::Exit;
use crate::kube::{Client, Resource};
use crate::sys::progress::WaitLog;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(250);

struct Daemon {
    client: Client,
    name: String,
    node: Node,
    timeout: Duration,
}

pub fn hold(args: &Args, name: &str) -> Result<Exit> {
    Daemon::of(args, name)?.set_hold(Some(&cluster::hold_note(&args.inputs.join(" ".as_ref()))))?;
    let message = format!("Held. The daemon changes nothing until `mcdctl release --node {name}`.");
    cluster::report(args, true, &message)
}

pub fn release(args: &Args, name: &str) -> Result<Exit> {
    let mut daemon = Daemon::of(args, name)?;
    let was_held = daemon.node.annotation(annotation::HOLD).is_some();
    daemon.set_hold(None)?;
    cluster::report(args, false, if was_held { "Released." } else { "There is no hold." })
}

pub fn request(args: &Args, name: &str, action: Action) -> Result<Exit> {
    #[derive(Serialize)]
    struct Report<'a> {
        node: &'a str,
        outcome: Outcome,
        message: &'a str,
    }
    let Response { outcome, message, .. } = Daemon::of(args, name)?.ask(&Request::new(action))?;
    if args.json {
        print_json(&Report { node: name, outcome, message: &message })?;
    } else if outcome == Outcome::Done {
        let mut page = Page::new();
        page.line(Style::Plain, format_args!("{name}: {message}."));
        page.print()?;
    }
    match outcome {
        Outcome::Done => Ok(Exit::Success),
        Outcome::Refused | Outcome::Failed => Err(Error::new(format!("{name}: {message}"))),
    }
}

impl Daemon {
    fn of(args: &Args, name: &str) -> Result<Self> {
        let client = connection::client(args)?;
        let node = connection::get_node(&client, name)?;
        if request::is_uninstalled(&node) {
            return Err(Error::new(format!(
                "the daemon on {name} has been uninstalled; see UNINSTALLING in machine-config-operator(8)"
            )));
        }
        if node.annotation(annotation::STATE).is_none() {
            return Err(Error::new(format!(
                "no daemon has reported on the Node {name}; check that its pod or unit is running"
            )));
        }
        let timeout = args.timeout.unwrap_or(DEFAULT_TIMEOUT);
        Ok(Self { client, name: name.into(), node, timeout })
    }

    fn set_hold(&mut self, note: Option<&str>) -> Result<()> {
        self.amend(|_| Patch::default().set_or_remove(annotation::HOLD, note))?;
        let is_observed = |node: &Node| node.annotation(annotation::OBSERVED_HOLD) == note;
        self.wait(|node| is_observed(node) || node.annotation(annotation::HOLD) != note)?;
        if self.node.annotation(annotation::HOLD) != note {
            return Err(Error::new(format!(
                "somebody else has changed the hold on {}; see `mcdctl node`",
                self.name
            )));
        }
        if !is_observed(&self.node) {
            return Err(self.silence(
                "the Node is annotated, and the daemon will act on that when it is back",
            ));
        }
        Ok(())
    }

    fn ask(&mut self, request: &Request) -> Result<Response> {
        let is_sent = |node: &Node| unanswered(node).as_ref() == Some(request);
        self.amend(|node| match unanswered(node) {
            Some(_) => Patch::default(),
            None => request.patch().conditional(),
        })?;
        if let Some(Request { action, .. }) = unanswered(&self.node).filter(|it| it != request) {
            return Err(Error::new(format!(
                "the daemon on {} has yet to answer a request to {}; to withdraw that, remove the annotation {}",
                self.name,
                action.name(),
                annotation::REQUEST
            )));
        }
        self.wait(|node| !is_sent(node))?;
        let was_left = is_sent(&self.node);
        // A request that nobody waits for must not be carried out hours later.
        self.amend(|node| match is_sent(node) {
            true => Patch::default().set_or_remove(annotation::REQUEST, None).conditional(),
            false => Patch::default(),
        })?;
        request.response(&self.node).ok_or_else(|| match was_left {
            true => self.silence("the request is withdrawn, but work that has begun goes on"),
            false => Error::new(format!(
                "somebody else has replaced the request on {}; see `mcdctl node`",
                self.name
            )),
        })
    }

    fn amend(&mut self, edit: impl Fn(&Node) -> Patch) -> Result<()> {
        self.node.amend(&self.client, edit).context(|| format!("annotating the Node {}", self.name))
    }

    /// Returns when the Node passes the test, or the time is up.
    fn wait(&mut self, test: impl Fn(&Node) -> bool) -> Result<()> {
        let mut progress = WaitLog::new(self.timeout);
        while !test(&self.node) && !progress.is_overdue() {
            progress.note(&format!("the daemon on {}", self.name));
            thread::sleep(POLL);
            match self.client.get(&Resource::NODES.named(&self.name)) {
                Ok(Some(node)) => self.node = node,
                Ok(None) => return Err(Error::new(format!("the Node {} is gone", self.name))),
                Err(error) if error.is_transient() => log::debug!("{error}"),
                Err(error) => return Err(Error::from_source(error)),
            }
        }
        Ok(())
    }

    fn silence(&self, consequence: &str) -> Error {
        let (name, time) = (&self.name, span(self.timeout.as_secs()));
        Error::new(format!("the daemon on {name} has not answered in {time}; {consequence}"))
    }
}

fn unanswered(node: &Node) -> Option<Request> {
    Request::read(node)?.ok().filter(|request| request.response(node).is_none())
}
