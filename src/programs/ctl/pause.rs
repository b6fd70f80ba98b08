//! `mcdctl pause` and `mcdctl resume`.

use serde::Serialize;
use serde_json::json;

use super::args::Args;
use super::connection;
use super::page::{Page, Style, print_json};
use crate::api::pool::Pool;
use crate::base::error::{Context, Error, Result};
use crate::cli::program::Exit;
use crate::kube::{Resource, is_object_name};

pub fn set_paused(args: &Args, paused: bool) -> Result<Exit> {
    #[derive(Serialize)]
    struct Report<'a> {
        pool: &'a str,
        paused: bool,
    }
    let (client, name) = (connection::client(args)?, args.names.concat());
    let absent = || Error::new(format!("there is no pool {name:?}; see `mcdctl pools`"));
    if !is_object_name(&name) {
        return Err(absent());
    }
    let patch = json!({"spec": {"paused": paused}});
    let pool: Pool = match client.patch(&Resource::POOLS.named(&name), &patch) {
        Err(error) if error.is_not_found() => return Err(absent()),
        other => other.context(|| format!("changing the pool {name}"))?,
    };
    if args.json {
        return print_json(&Report { pool: &name, paused }).map(|()| Exit::Success);
    }
    let message = match (paused, pool.target()) {
        (true, _) => format!(
            "Paused {name}. Nodes that are updating finish, and no other starts until `mcdctl resume {name}`."
        ),
        (false, "") => format!("Resumed {name}."),
        (false, target) => format!("Resumed {name}. Its target is {target}."),
    };
    let mut page = Page::new();
    page.line(Style::Plain, message);
    page.print().map(|()| Exit::Success)
}
