//! Serves a program's probes and metrics. Over TLS, the API server decides who may read metrics.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{ApiResult, Client};
use crate::base::error::Result;
use crate::config::sha256;
use crate::http::metrics::Exposition;
use crate::http::{self, Connections, Handler, Layer, Request, Response, Status};
use crate::sys::backoff::Backoff;
use crate::sys::sync::{Shared, spawn};

const METRICS: &str = "/metrics";
const RETRIES: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
const MAX_CONNECTIONS: usize = 32;
/// How long a token that was allowed is not reviewed again.
const REVIEW_LIFETIME: Duration = Duration::from_mins(2);
const REVIEW_TIMEOUT: Duration = Duration::from_secs(5);

pub trait Monitored: Send + Sync + 'static {
    fn metrics(&self) -> Exposition;

    fn is_live(&self) -> bool {
        true
    }

    fn is_ready(&self) -> bool {
        true
    }
}

/// Each is a `HOST:PORT`.
#[derive(Default)]
pub struct Addresses {
    pub plain: Option<String>,
    pub secure: Option<String>,
}

pub fn serve(addresses: &Addresses, client: &Client, program: Arc<dyn Monitored>) -> Result<()> {
    if let Some(address) = &addresses.plain {
        serve_plain(address, program.clone())?;
    }
    addresses.secure.as_ref().map_or(Ok(()), |address| serve_secure(address, client, program))
}

pub fn serve_plain(address: &str, program: Arc<dyn Monitored>) -> Result<()> {
    listen(address.into(), None, Endpoint { program, reviewer: None })
}

pub fn serve_secure(address: &str, client: &Client, program: Arc<dyn Monitored>) -> Result<()> {
    let client = client.clone().with_timeout(REVIEW_TIMEOUT);
    let reviewer = Some(Reviewer { client, allowed: Shared::default() });
    listen(address.into(), Some(http::tls::self_signed()?), Endpoint { program, reviewer })
}

/// The program that we are to take over from may have the port, so a failure to bind is not final.
fn listen(address: String, layer: Option<Layer>, endpoint: Endpoint) -> Result<()> {
    spawn("metrics", move || {
        let (mut retries, mut level) = (RETRIES, log::Level::Warn);
        let listener = loop {
            match http::listen(&address) {
                Ok(listener) => break listener,
                Err(error) => log::log!(level, "listening for metrics at {address}: {error}"),
            }
            level = log::Level::Debug;
            thread::sleep(retries.delay(None));
        };
        http::serve(&listener, layer, &Connections::at_most(MAX_CONNECTIONS), Arc::new(endpoint));
    })
}

struct Endpoint {
    program: Arc<dyn Monitored>,
    reviewer: Option<Reviewer>,
}

impl Handler for Endpoint {
    fn answer(&self, request: &Request<'_>) -> Response {
        let probe = |is_ok| Response::empty(if is_ok { Status::OK } else { Status::UNAVAILABLE });
        match request.path.as_str() {
            "/healthz" => probe(self.program.is_live()),
            "/readyz" => probe(self.program.is_ready()),
            METRICS => match self.reviewer.as_ref().map_or(Status::OK, |it| it.decide(request)) {
                Status::OK => self.program.metrics().into_response(),
                refusal => Response::empty(refusal),
            },
            _ => Response::empty(Status::NOT_FOUND),
        }
    }
}

struct Reviewer {
    client: Client,
    /// By the token's digest: when it was allowed.
    allowed: Shared<HashMap<String, Instant>>,
}

/// A TokenReview or a SubjectAccessReview.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Review {
    status: ReviewStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReviewStatus {
    authenticated: bool,
    user: User,
    allowed: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct User {
    #[serde(rename(serialize = "user"))]
    username: String,
    uid: String,
    groups: Vec<String>,
    extra: HashMap<String, Vec<String>>,
}

impl Reviewer {
    fn decide(&self, request: &Request<'_>) -> Status {
        let credentials = request.header("Authorization").and_then(|value| value.split_once(' '));
        let Some((_, token)) = credentials.filter(|(it, _)| it.eq_ignore_ascii_case("Bearer"))
        else {
            return Status::UNAUTHORIZED;
        };
        let digest = sha256(token.as_bytes());
        self.allowed.lock().retain(|_, time| time.elapsed() < REVIEW_LIFETIME);
        if self.allowed.lock().contains_key(&digest) {
            return Status::OK;
        }
        let status = self.review(token).unwrap_or_else(|error| {
            log::debug!("reviewing a request for metrics: {error}");
            Status::UNAVAILABLE
        });
        self.allowed.lock().extend((status == Status::OK).then(|| (digest, Instant::now())));
        status
    }

    fn review(&self, token: &str) -> ApiResult<Status> {
        let path = "/apis/authentication.k8s.io/v1/tokenreviews";
        let Review { status } = self.client.post(path, &json!({"spec": {"token": token}}))?;
        if !status.authenticated {
            return Ok(Status::UNAUTHORIZED);
        }
        let mut spec = json!(status.user);
        spec["nonResourceAttributes"] = json!({"path": METRICS, "verb": "get"});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        let Review { status } = self.client.post(path, &json!({"spec": spec}))?;
        Ok(if status.allowed { Status::OK } else { Status::FORBIDDEN })
    }
}
