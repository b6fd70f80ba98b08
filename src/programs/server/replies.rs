//! A cache of replies, each built once for its pool, spec version and inputs.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use super::accept::SERVED;
use super::inputs::{RenderInputs, Rendered};
use crate::base::error::Error;
use crate::config::ignition::Version;
use crate::config::sha256;
use crate::http::Status;
use crate::sys::heap;
use crate::sys::sync::Shared;

#[derive(Clone)]
pub struct Reply {
    pub config: String,
    pub body: Arc<Vec<u8>>,
    pub etag: String,
}

#[derive(Clone)]
pub struct Refusal {
    pub status: Status,
    pub reason: String,
    /// Whether the client is told the reason too.
    pub is_public: bool,
}

impl Refusal {
    pub fn new(status: Status, reason: impl Into<String>) -> Self {
        Self { status, reason: reason.into(), is_public: false }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self {
            is_public: matches!(error, Error::Refused(_)),
            ..Self::new(Status::FAILED, error.to_string())
        }
    }
}

#[derive(Default)]
pub struct Replies {
    by_pool: Shared<BTreeMap<String, Arc<Batch>>>,
    builds: AtomicU64,
}

struct Batch {
    inputs: RenderInputs,
    /// In the order of `SERVED`.
    replies: [OnceLock<Result<Reply, Refusal>>; SERVED.len()],
}

impl Replies {
    /// Concurrent requests for the same reply wait for a single build.
    pub fn get(
        &self,
        pool: &str,
        inputs: RenderInputs,
        version: Version,
    ) -> Result<Reply, Refusal> {
        let mut by_pool = self.by_pool.lock();
        let batch = match by_pool.get(pool) {
            Some(batch) if batch.inputs == inputs => batch.clone(),
            _ => {
                let batch = Arc::new(Batch { inputs, replies: Default::default() });
                by_pool.insert(pool.into(), batch.clone());
                batch
            }
        };
        drop(by_pool);
        let slot = SERVED.iter().zip(&batch.replies).find(|(served, _)| **served == version);
        let (_, slot) =
            slot.ok_or_else(|| Refusal::new(Status::BAD_REQUEST, "no such version is served"))?;
        slot.get_or_init(|| self.build(&batch.inputs, version)).clone()
    }

    fn build(&self, inputs: &RenderInputs, version: Version) -> Result<Reply, Refusal> {
        self.builds.fetch_add(1, Ordering::Relaxed);
        let mut body = inputs.build(version)?;
        body.shrink_to_fit();
        heap::release();
        let etag = format!("\"{:.32}\"", sha256(&body));
        Ok(Reply { config: inputs.config.name.clone(), body: Arc::new(body), etag })
    }

    /// Drops the replies of pools whose config has changed.
    pub fn retain(&self, is_current: impl Fn(&str, &Arc<Rendered>) -> bool) {
        self.by_pool.lock().retain(|pool, batch| is_current(pool, &batch.inputs.config));
    }

    pub fn builds(&self) -> u64 {
        self.builds.load(Ordering::Relaxed)
    }
}
