//! What each path answers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::accept::{self, SERVED};
use super::access::Access;
use super::inputs::RenderInputs;
use super::replies::{Refusal, Replies, Reply};
use crate::config::ignition::Version;
use crate::http::metrics::Exposition;
use crate::http::{Connections, Handler, Request, Response, Status};
use crate::sys::logging::{Throttle, printable};
use crate::sys::sync::Shared;

/// Supplies the inputs from which replies are built.
pub trait ConfigSource: Send + Sync {
    /// `pool` comes from the request, and may be any text.
    fn inputs(&self, pool: &str) -> Result<RenderInputs, Refusal>;
    /// The pools that this source should be able to serve.
    fn pools(&self) -> Vec<String>;
    /// Why what it serves may be out of date.
    fn troubles(&self) -> Vec<String>;
}

pub struct Routes {
    pub source: Arc<dyn ConfigSource>,
    pub replies: Arc<Replies>,
    pub access: Access,
    pub connections: Arc<Connections>,
    /// Only refusals are throttled: the log is the record of who got a config.
    pub refusal_log: Throttle,
    pub counts: Shared<Counts>,
}

#[derive(Default)]
pub struct Counts {
    by_status: BTreeMap<Status, u64>,
    /// By pool and version. Only pools that exist get here.
    served: BTreeMap<(String, String), u64>,
}

/// The routes, as one listener serves them.
pub struct Port {
    pub routes: Arc<Routes>,
    pub is_secure: bool,
}

impl Handler for Port {
    fn answer(&self, request: &Request<'_>) -> Response {
        let Self { routes, is_secure } = self;
        let authorization = request.header("Authorization").unwrap_or_default();
        let admission = || routes.access.check(*is_secure, authorization);
        match request.path.as_str() {
            "/healthz" => Response::empty(Status::OK),
            "/readyz" => routes.readiness(admission().is_ok()),
            "/metrics" => routes.metrics(),
            "/config" => Response::empty(Status::MOVED).with("Location", "/config/"),
            path if path.starts_with("/config/") => routes.config(request, admission()),
            _ => Response::empty(Status::NOT_FOUND),
        }
    }

    fn note(&self, status: Status) {
        *self.routes.counts.lock().by_status.entry(status).or_default() += 1;
    }
}

impl Routes {
    fn config(&self, request: &Request<'_>, admission: Result<(), Refusal>) -> Response {
        let pool = request.path.split('/').rfind(|segment| !segment.is_empty()).unwrap_or_default();
        let (peer, shown) = (request.peer.ip(), format!("{pool:.100}"));
        let reply = admission.and_then(|()| self.reply(pool, request));
        let (Reply { config, body, etag }, version) = match reply {
            Ok(found) => found,
            Err(Refusal { status, reason, is_public }) => {
                if self.refusal_log.allows() {
                    log::warn!(peer:%; "answered {} to {peer} for the pool {shown:?}: {reason}", status.0);
                }
                return match status {
                    _ if is_public => Response::text(status, printable(&reason) + "\n"),
                    Status::UNAUTHORIZED => {
                        Response::empty(status).with("WWW-Authenticate", "Bearer")
                    }
                    _ => Response::empty(status),
                };
            }
        };
        let is_known = request
            .items("If-None-Match")
            .any(|tag| tag == "*" || tag.trim_start_matches("W/") == etag);
        if !is_known && request.method == "GET" {
            *self.counts.lock().served.entry((pool.into(), version.to_string())).or_default() += 1;
            let agent = format!("{:.100}", request.header("User-Agent").unwrap_or_default());
            log::info!(peer:%, pool, config = config.as_str(); "served {config} as {version} to {peer}, {agent:?}");
        }
        let response = match is_known {
            true => Response::empty(Status::NOT_MODIFIED),
            false => Response::new(Status::OK, "application/json", body),
        };
        response
            .with("ETag", &etag)
            .with("Vary", "Accept")
            .with("Cache-Control", "private, no-cache")
    }

    fn reply(&self, pool: &str, request: &Request<'_>) -> Result<(Reply, Version), Refusal> {
        let version =
            accept::choose(request.header("Accept").unwrap_or_default()).ok_or_else(|| {
                Refusal::new(
                    Status::BAD_REQUEST,
                    "its Accept header names no Ignition version from 2.2 to 3.x",
                )
            })?;
        Ok((self.replies.get(pool, self.source.inputs(pool)?, version)?, version))
    }

    fn readiness(&self, is_admitted: bool) -> Response {
        match self.troubles() {
            none if none.is_empty() => Response::empty(Status::OK),
            // The reasons name paths and objects, so only authorised clients get them.
            _ if !is_admitted => Response::empty(Status::UNAVAILABLE),
            troubles => Response::text(
                Status::UNAVAILABLE,
                troubles.iter().map(|line| printable(line) + "\n").collect(),
            ),
        }
    }

    /// Why a machine might not get its pool's current config, in the newest version.
    pub fn troubles(&self) -> Vec<String> {
        let mut troubles = self.source.troubles();
        troubles.extend(self.access.trouble());
        for pool in self.source.pools() {
            let reply = self
                .source
                .inputs(&pool)
                .and_then(|found| self.replies.get(&pool, found, SERVED[0]));
            troubles.extend(reply.err().map(|refusal| format!("{pool}: {}", refusal.reason)));
        }
        troubles
    }

    fn metrics(&self) -> Response {
        let (mut page, (open, evicted)) = (Exposition::default(), self.connections.counts());
        page.metric("mcs_ready", "gauge", "Whether /readyz answers 200.")
            .sample(&[], self.troubles().is_empty().into());
        page.metric("mcs_builds_total", "counter", "Replies that were built.")
            .sample(&[], self.replies.builds());
        page.metric("mcs_connections", "gauge", "Open connections.").sample(&[], open as u64);
        page.metric(
            "mcs_connections_evicted_total",
            "counter",
            "Connections that were closed to make room.",
        )
        .sample(&[], evicted);
        let counts = self.counts.lock();
        page.metric("mcs_requests_total", "counter", "Requests, by the status of their answer.");
        for (status, count) in &counts.by_status {
            page.sample(&[("code", &status.0.to_string())], *count);
        }
        page.metric("mcs_configs_served_total", "counter", "Configs that were sent.");
        for ((pool, version), count) in &counts.served {
            page.sample(&[("pool", pool), ("version", version)], *count);
        }
        page.into_response()
    }
}
