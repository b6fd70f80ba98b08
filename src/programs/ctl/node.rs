//! `mcdctl node`: one node, as its Node object shows it.

use serde::Serialize;

use super::args::Args;
use super::page::{Page, Style, print_json};
use super::watch::{Scope, Watch};
use super::{connection, pools};
use crate::api::node::annotation;
use crate::api::request::{Request, Response};
use crate::base::error::Result;
use crate::cli::program::Exit;
use crate::rollout::NodeStatus;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report<'a> {
    name: &'a str,
    pool: Option<&'a str>,
    target: Option<&'a str>,
    #[serde(rename = "standing")]
    node_status: Option<NodeStatus>,
    current_config: Option<&'a str>,
    desired_config: Option<&'a str>,
    state: Option<&'a str>,
    reason: Option<&'a str>,
    trouble: Option<String>,
    cordoned: bool,
    hold: Option<&'a str>,
    rolled_back: Option<&'a str>,
    request: Option<Request>,
    response: Option<Response>,
}

pub fn node(args: &Args) -> Result<Exit> {
    let (client, name) = (connection::client(args)?, args.names.concat());
    let fetched = connection::get_node(&client, &name)?;
    let watch = Watch::start(&client, Scope::Node(&name))?;
    let fleet = watch.cluster.fleet();
    let (rollout, member) = fleet.home_of(&name).unzip();
    let node = member.map_or(&fetched, |member| member.node);
    let request = Request::read(node).and_then(Result::ok);
    let report = Report {
        name: &name,
        pool: rollout.map(|it| it.pool.metadata.name.as_str()),
        target: rollout.map(|it| it.pool.target()).filter(|target| !target.is_empty()),
        node_status: member.map(|it| it.node_status()),
        current_config: node.annotation(annotation::CURRENT_CONFIG),
        desired_config: node.annotation(annotation::DESIRED_CONFIG),
        state: node.annotation(annotation::STATE),
        reason: node.annotation(annotation::REASON),
        trouble: member.and_then(|it| it.trouble()),
        cordoned: node.spec.unschedulable,
        hold: node.annotation(annotation::HOLD),
        rolled_back: node.annotation(annotation::ROLLED_BACK),
        response: request.as_ref().and_then(|request| request.response(node)),
        request,
    };
    if args.json { print_json(&report) } else { show(&report) }.map(|()| Exit::Success)
}

fn show(report: &Report<'_>) -> Result<()> {
    let mut page = Page::new();
    page.write(Style::Bold, format_args!("{}: ", report.name));
    match report.pool.zip(report.node_status) {
        Some((pool, status)) => {
            let (style, word) = pools::standing(status);
            page.write(style, word).line(Style::Plain, format_args!(", in pool {pool}"));
        }
        None => page.line(Style::Yellow, "in no pool"),
    }
    let request = report.request.as_ref().map(|request| {
        let answer = report.response.as_ref().map_or("not answered yet", |it| &it.message);
        format!("{}: {answer}", request.action.name())
    });
    // Most trouble is the reason or the hold, in other words.
    let is_said = |trouble: &&str| {
        [report.reason, report.hold].into_iter().flatten().any(|text| trouble.ends_with(text))
    };
    for (label, style, value) in [
        ("Current config", Style::Plain, report.current_config.or(Some("none"))),
        ("Desired config", Style::Plain, report.desired_config.or(Some("none"))),
        ("Pool's target", Style::Plain, report.target),
        ("State", Style::Plain, report.state.or(Some("no daemon has reported"))),
        ("Reason", Style::Red, report.reason),
        ("Trouble", Style::Red, report.trouble.as_deref().filter(|it| !is_said(it))),
        ("Cordoned", Style::Yellow, report.cordoned.then_some("yes")),
        ("Hold", Style::Yellow, report.hold),
        ("Rolled back", Style::Red, report.rolled_back),
        ("Last request", Style::Plain, request.as_deref()),
    ] {
        if let Some(value) = value {
            page.write(Style::Plain, format_args!("  {:16}", format!("{label}:")))
                .cell(style, value);
        }
    }
    page.print()
}
