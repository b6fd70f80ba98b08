//! Serves a program's probes and metrics. Over TLS, the API server decides who may read metrics.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use lexopt::ValueExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{ApiResult, Client};
use crate::base::error::{Error, Result};
use crate::cli::go_flags;
use crate::config::sha256;
use crate::http::metrics::Exposition;
use crate::http::tls::Profile;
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

#[derive(Default)]
pub struct Listeners {
    /// A `HOST:PORT`.
    pub plain: Option<String>,
    pub secure: SecureListener,
}

#[derive(Clone, Default)]
pub struct SecureListener {
    /// A `HOST:PORT`.
    pub address: Option<String>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    profile: Profile,
}

impl SecureListener {
    /// They are kube-rbac-proxy's, whose place this takes.
    pub fn has_flag(flag: &str) -> bool {
        let flags = [
            "secure-listen-address",
            "tls-cert-file",
            "tls-private-key-file",
            "tls-min-version",
            "tls-cipher-suites",
        ];
        go_flags::is_among(&flags, flag)
    }

    pub fn read_flag(&mut self, flag: String, parser: &mut lexopt::Parser) -> Result<()> {
        match &*flag.replace('_', "-") {
            "secure-listen-address" => self.address = go_flags::address(parser)?,
            "tls-cert-file" => self.certificate = go_flags::setting(parser)?.map(PathBuf::from),
            "tls-private-key-file" => self.key = go_flags::setting(parser)?.map(PathBuf::from),
            "tls-min-version" => self.profile.min_version = parser.value()?.string()?,
            _ => self.profile.ciphers.extend(go_flags::list(parser)?),
        }
        Ok(())
    }

    pub fn serve(&self, client: &Client, program: Arc<dyn Monitored>) -> Result<()> {
        let Self { address: Some(address), certificate, key, profile } = self.clone() else {
            return Ok(());
        };
        if certificate.is_some() != key.is_some() {
            return Err(Error::Usage(
                "--tls-cert-file and --tls-private-key-file go together".into(),
            ));
        }
        let files = certificate.zip(key).map(<[_; 2]>::from);
        let client = client.clone().with_timeout(REVIEW_TIMEOUT);
        let reviewer = Some(Reviewer { client, allowed: Shared::default() });
        listen(
            address,
            move || http::tls::layer(&profile, files.clone()).map(Some),
            Endpoint { program, reviewer },
        )
    }
}

pub fn serve(listeners: &Listeners, client: &Client, program: Arc<dyn Monitored>) -> Result<()> {
    if let Some(address) = &listeners.plain {
        serve_plain(address, program.clone())?;
    }
    listeners.secure.serve(client, program)
}

pub fn serve_plain(address: &str, program: Arc<dyn Monitored>) -> Result<()> {
    listen(address.into(), || Ok(None), Endpoint { program, reviewer: None })
}

/// A failure is not final: the program that we are to take over from may have the port, or the
/// certificate may have yet to be issued.
fn listen(
    address: String,
    layer: impl Fn() -> Result<Option<Layer>> + Send + 'static,
    endpoint: Endpoint,
) -> Result<()> {
    spawn("metrics", move || {
        let (mut retries, mut level) = (RETRIES, log::Level::Warn);
        let (layer, listener) = loop {
            match layer()
                .and_then(|layer| Ok((layer, http::listen(&address).map_err(Error::from_source)?)))
            {
                Ok(both) => break both,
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
