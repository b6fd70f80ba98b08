//! API requests. Nothing is retried here, as only the caller knows how long it can wait.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ureq::http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use ureq::http::{Method, Request, Response, StatusCode};
use ureq::{Body, BodyReader};

use super::connection::Connection;
use super::error::{ApiError, ApiResult, Status};
use super::lease_guard::LeaseGuard;
use super::meta::{escape, null_as_default};
use super::origin::Origin;
use crate::base::error::Result;
use crate::sys::fetch;

const TIMEOUT: Duration = Duration::from_secs(30);
/// Several times what etcd will store as one object, or a page of ordinary ones.
pub(super) const MAX_REPLY: u64 = 64 << 20;
/// Room for a Node, which is what most replies and events hold.
pub(super) const USUAL_REPLY: usize = 32 << 10;
const PAGE_SIZE: usize = 100;
/// A page of this size fits in `MAX_REPLY` even if each object is as large as etcd allows.
const SAFE_PAGE_SIZE: usize = 20;

#[derive(Clone)]
pub struct Client {
    connection: Arc<Connection>,
    fallback: Option<Arc<FallbackCredentials>>,
    timeout: Duration,
    lease_guard: Option<Arc<LeaseGuard>>,
}

/// A second identity, used for requests that the first is forbidden to make.
struct FallbackCredentials {
    connection: Arc<Connection>,
    goes_first: AtomicBool,
}

struct Call<'a> {
    method: Method,
    path: &'a str,
    body: Option<(&'static str, &'a [u8])>,
    /// For a streaming reply: how long it may be silent.
    idle_timeout: Option<Duration>,
}

impl<'a> Call<'a> {
    fn get(path: &'a str) -> Self {
        Self { method: Method::GET, path, body: None, idle_timeout: None }
    }
}

impl Client {
    pub fn new(origin: Origin) -> Self {
        Self {
            connection: Arc::new(Connection::new(origin)),
            fallback: None,
            timeout: TIMEOUT,
            lease_guard: None,
        }
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// A client that refuses to write unless we are the leader.
    pub fn writing_during(self, lease_guard: Arc<LeaseGuard>) -> Self {
        Self { lease_guard: Some(lease_guard), ..self }
    }

    pub fn server(&self) -> Result<String> {
        Ok(self.connection.session()?.settings.server.clone())
    }

    /// A client that retries a forbidden request with the credentials of `other`.
    pub fn or_else_as(&self, other: &Self) -> Self {
        let fallback =
            FallbackCredentials { connection: other.connection.clone(), goes_first: false.into() };
        Self { fallback: Some(fallback.into()), ..self.clone() }
    }

    /// Checks that the credentials can be loaded, without contacting the server.
    pub fn check_credentials(&self) -> Result<()> {
        self.connection.session().map(drop)
    }

    /// The object as the server sent it, or none if there is no such object or API.
    pub fn get_raw(&self, path: &str) -> ApiResult<Option<Vec<u8>>> {
        match self.send(&Call::get(path)).and_then(read_whole) {
            Err(error) if error.is_not_found() => Ok(None),
            other => other.map(Some),
        }
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> ApiResult<Option<T>> {
        self.get_raw(path)?.map(|bytes| decode(&bytes)).transpose()
    }

    /// `selection` must end in a query.
    pub fn list<T: DeserializeOwned>(&self, selection: &str) -> ApiResult<Vec<T>> {
        let mut all = Vec::new();
        self.list_pages(selection, |page| all.extend(page))?;
        Ok(all)
    }

    /// Returns the resourceVersion from which a watch can start.
    pub(super) fn list_pages<T: DeserializeOwned>(
        &self,
        selection: &str,
        mut receive: impl FnMut(Vec<T>),
    ) -> ApiResult<String> {
        #[derive(Deserialize)]
        #[serde(bound = "T: DeserializeOwned")]
        struct Page<T> {
            metadata: Position,
            #[serde(default, deserialize_with = "null_as_default")]
            items: Vec<T>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Position {
            r#continue: String,
            resource_version: String,
        }
        let (mut position, mut size) = (String::new(), PAGE_SIZE);
        loop {
            let path = format!("{selection}&limit={size}&continue={}", escape(&position));
            let page: Page<T> = match read_whole(self.send(&Call::get(&path))?) {
                Err(ApiError::Malformed(_)) if size > SAFE_PAGE_SIZE => {
                    size = SAFE_PAGE_SIZE;
                    continue;
                }
                reply => decode(&reply?)?,
            };
            receive(page.items);
            position = page.metadata.r#continue;
            if position.is_empty() {
                return Ok(page.metadata.resource_version);
            }
        }
    }

    pub fn create(&self, path: &str, object: &impl Serialize) -> ApiResult<()> {
        self.write(Method::POST, path, "application/json", object).map(drop)
    }

    /// As `create`, and returns the server's reply.
    pub fn post<T: DeserializeOwned>(&self, path: &str, object: &impl Serialize) -> ApiResult<T> {
        decode(&self.write(Method::POST, path, "application/json", object)?)
    }

    /// Sends a JSON merge patch, and returns the updated object.
    pub fn patch<T: DeserializeOwned>(&self, path: &str, patch: &impl Serialize) -> ApiResult<T> {
        decode(&self.write(Method::PATCH, path, "application/merge-patch+json", patch)?)
    }

    pub fn replace<T: DeserializeOwned>(
        &self,
        path: &str,
        object: &impl Serialize,
    ) -> ApiResult<T> {
        decode(&self.write(Method::PUT, path, "application/json", object)?)
    }

    /// Server-side apply. With `force`, it takes fields that another manager has set.
    pub fn apply<T: DeserializeOwned>(
        &self,
        path: &str,
        manager: &str,
        force: bool,
        object: &impl Serialize,
    ) -> ApiResult<T> {
        let path = format!("{path}?fieldManager={}&force={force}", escape(manager));
        decode(&self.write(Method::PATCH, &path, "application/apply-patch+yaml", object)?)
    }

    /// Deletes the object only if it has this UID. Succeeds if it is already gone.
    pub fn delete(&self, path: &str, uid: &str) -> ApiResult<()> {
        let options = serde_json::json!({"preconditions": {"uid": uid}});
        match self.write(Method::DELETE, path, "application/json", &options) {
            Err(error) if error.is_not_found() => Ok(()),
            other => other.map(drop),
        }
    }

    pub(super) fn stream(&self, path: &str, idle: Duration) -> ApiResult<BodyReader<'static>> {
        Ok(self.send(&Call { idle_timeout: Some(idle), ..Call::get(path) })?.into_reader())
    }

    fn write(
        &self,
        method: Method,
        path: &str,
        content_type: &'static str,
        body: &impl Serialize,
    ) -> ApiResult<Vec<u8>> {
        let body = serde_json::to_vec(body).map_err(|why| ApiError::Malformed(why.to_string()))?;
        let call = Call { method, body: Some((content_type, &body)), ..Call::get(path) };
        let within = |time: Duration| self.clone().with_timeout(self.timeout.min(time)).send(&call);
        read_whole(
            self.lease_guard.as_ref().map_or_else(|| self.send(&call), |it| it.allow(within))?,
        )
    }

    fn send(&self, call: &Call<'_>) -> ApiResult<Body> {
        let ask = |connection| exchange(connection, call, self.timeout);
        let Some(fallback) = &self.fallback else { return ask(&self.connection) };
        let goes_first = fallback.goes_first.load(Ordering::Relaxed);
        let mut order = [&self.connection, &fallback.connection];
        order.rotate_left(goes_first.into());
        match ask(order[0]) {
            Err(error) if error.is_forbidden() && order[1].session().is_ok() => {
                let flip = |_: &Body| fallback.goes_first.store(!goes_first, Ordering::Relaxed);
                ask(order[1]).inspect(flip)
            }
            other => other,
        }
    }
}

fn exchange(connection: &Connection, call: &Call<'_>, timeout: Duration) -> ApiResult<Body> {
    let session = connection.session().map_err(|why| ApiError::Unreachable(why.to_string()))?;
    let (settings, agent) = (&session.settings, &session.agent);
    let failure = |why: &dyn std::fmt::Display| {
        ApiError::Unreachable(format!("{}: {why}", fetch::redact(&settings.server)))
    };
    let mut request =
        Request::builder().method(&call.method).uri(format!("{}{}", settings.server, call.path));
    // As with kubectl, credentials never travel in the clear.
    if settings.server.starts_with("https:") {
        if let Some(token) = &settings.token {
            request = request.header(AUTHORIZATION, format!("Bearer {token}"));
        }
        for (name, value) in &settings.headers {
            request = request.header(name, value);
        }
    }
    if let Some((content_type, _)) = call.body {
        request = request.header(CONTENT_TYPE, content_type);
    }
    let request = agent
        .configure_request(request.body(()).map_err(|why| failure(&why))?)
        .timeout_global(call.idle_timeout.is_none().then_some(timeout))
        .timeout_per_write(Some(timeout))
        .timeout_per_read(call.idle_timeout)
        .build();
    let response = match call.body {
        Some((_, body)) => agent.run(request.map(|()| body)),
        None => agent.run(request),
    };
    let response = response.map_err(|why| failure(&why))?;
    log::debug!("{} {}: {}", call.method, call.path, response.status());
    if response.status() == StatusCode::UNAUTHORIZED {
        connection.discard_credential();
    }
    if response.status().is_success() { Ok(response.into_body()) } else { Err(refusal(response)) }
}

fn refusal(response: Response<Body>) -> ApiError {
    let (head, body) = response.into_parts();
    // An error from a load balancer has no Status body.
    let mut status: Status = read_whole(body).and_then(|bytes| decode(&bytes)).unwrap_or_default();
    status.code = head.status.as_u16();
    if status.message.is_empty() {
        status.message = head.status.canonical_reason().unwrap_or("refused").into();
    }
    let seconds = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    status.retry_after = seconds.map(Duration::from_secs);
    ApiError::Refused(status.into())
}

fn read_whole(body: Body) -> ApiResult<Vec<u8>> {
    let mut bytes = Vec::with_capacity(USUAL_REPLY);
    match body.into_reader().take(MAX_REPLY).read_to_end(&mut bytes) {
        Ok(length) if (length as u64) < MAX_REPLY => Ok(bytes),
        Ok(_) => Err(ApiError::Malformed("the API server's reply is too large".into())),
        Err(why) => Err(ApiError::Unreachable(format!("the API server's reply broke off: {why}"))),
    }
}

pub(super) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> ApiResult<T> {
    // serde's own message may quote a value, which may be a secret.
    serde_json::from_slice(bytes).map_err(|why| {
        ApiError::Malformed(format!(
            "the API server's reply is not as expected at byte {}",
            why.column()
        ))
    })
}
