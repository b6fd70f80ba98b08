//! Fetches the http and https sources that a config names.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use flate2::read::MultiGzDecoder;

use crate::base::error::{Context, Error, Result};
use crate::config::ignition::{Meta, Resource};
use crate::config::{Hash, limits};
use crate::sys::command::Cancel;
use crate::sys::fetch::{self, PlainHttp, Request, Settings};
use crate::sys::pem;
use crate::sys::proxy::Proxies;

/// Without this, a config server answers in spec 2.2.
pub const ACCEPT_CONFIG: &str = "application/vnd.coreos.ignition+json;version=3.5.0, */*;q=0.1";
const REPORT_EVERY: Duration = Duration::from_secs(3);
const TOTAL_TIMEOUT: Duration = Duration::from_hours(1);
const CHUNK: u64 = 64 << 10;
const MIB: usize = 1 << 20;

pub struct Fetcher<'a> {
    settings: Settings,
    cancel: Cancel<'a>,
}

impl<'a> Fetcher<'a> {
    /// With a config's proxy, timeouts and CAs. Each CA may be fetched with those before it.
    pub fn new(Meta { proxy, security, timeouts, .. }: &Meta, cancel: Cancel<'a>) -> Result<Self> {
        let seconds = |it: Option<i64>| {
            it?.try_into()
                .ok()
                .filter(|seconds| *seconds > 0)
                .map(|it: u32| Duration::from_secs(it.into()))
        };
        let has_proxy = proxy.http_proxy.is_some() || proxy.https_proxy.is_some();
        let settings = Settings {
            authorities: Vec::new(),
            proxies: has_proxy.then(|| Proxies {
                http: proxy.http_proxy.clone(),
                https: proxy.https_proxy.clone(),
                exceptions: proxy.no_proxy.join(","),
            }),
            response_timeout: seconds(timeouts.http_response_headers),
            total_timeout: seconds(timeouts.http_total).or(Some(TOTAL_TIMEOUT)),
        };
        let mut fetcher = Self { settings, cancel };
        for (i, authority) in security.tls.certificate_authorities.iter().enumerate() {
            let bundle = match authority.inline() {
                Some(contents) => contents.bytes().map(Vec::from).map_err(Error::new),
                None => fetcher.get(authority, "*/*", limits::INPUT_BYTES),
            };
            let certificates = bundle.and_then(|bundle| pem::certificates(&bundle));
            let place = || format!("ignition.security.tls.certificateAuthorities[{i}]");
            fetcher.settings.authorities.extend(certificates.context(place)?);
        }
        Ok(fetcher)
    }

    /// The decompressed bytes, checked against the resource's hash.
    pub fn get(&self, resource: &Resource, accept: &str, limit: usize) -> Result<Vec<u8>> {
        if let Some(fault) = resource.fetch_fault() {
            return Err(Error::new(fault));
        }
        let url = resource.source.as_deref().unwrap_or_default();
        let (shown, hash) = (fetch::redact(url), resource.verification.hash.as_deref());
        let headers = resource.http_headers.iter();
        let request = Request {
            url,
            accept,
            headers: headers.filter_map(|it| Some((&*it.name, it.value.as_deref()?))).collect(),
            plain: if hash.is_some() { PlainHttp::Anywhere } else { PlainHttp::Nowhere },
        };
        log::info!("fetching {shown}");
        let get = || {
            let hash = hash.map(Hash::parse).transpose().map_err(Error::new)?;
            let (mut body, length) = fetch::get(&request, &self.settings)?;
            let bytes = match resource.compression.as_deref() {
                Some("gzip") => self.read(&mut MultiGzDecoder::new(body), None, limit, &shown)?,
                _ => self.read(&mut body, length, limit, &shown)?,
            };
            hash.map_or(Ok(()), |hash| hash.verify(&bytes)).map_err(Error::new)?;
            Ok::<_, Error>(bytes)
        };
        get().context(|| &shown)
    }

    fn read(
        &self,
        body: &mut dyn Read,
        length: Option<u64>,
        limit: usize,
        shown: &str,
    ) -> Result<Vec<u8>> {
        let too_large = || Error::new(format!("larger than the limit of {} MiB", limit / MIB));
        let length = length.map(|it| usize::try_from(it).unwrap_or(usize::MAX));
        if length.is_some_and(|length| length > limit) {
            return Err(too_large());
        }
        let (mut bytes, mut reported) = (Vec::with_capacity(length.unwrap_or(0)), Instant::now());
        while body.take(CHUNK).read_to_end(&mut bytes).context(|| "reading")? > 0 {
            if bytes.len() > limit {
                return Err(too_large());
            }
            if (self.cancel)() {
                return Err(Error::new("the download was stopped"));
            }
            if reported.elapsed() > REPORT_EVERY {
                let total = length.map(|it| format!(" of {}", it / MIB)).unwrap_or_default();
                log::info!("fetching {shown}: {}{total} MiB", bytes.len() / MIB);
                reported = Instant::now();
            }
        }
        Ok(bytes)
    }
}

pub fn fetch_child(child: &Resource, settings: &Meta) -> Result<Vec<u8>> {
    Fetcher::new(settings, &|| false)?.get(child, ACCEPT_CONFIG, limits::INPUT_BYTES)
}

pub fn fetch_hashed_child(child: &Resource, settings: &Meta) -> Result<Vec<u8>> {
    match child.verification.hash {
        Some(_) => fetch_child(child, settings),
        None => Err(Error::new(Resource::NEEDS_HASH_IF_SIGNED)),
    }
}

/// As `fetch_child`, for a program that renders again and again. It keeps children by hash, and
/// gives up soon, as its other work waits meanwhile.
pub fn fetch_child_once(child: &Resource, settings: &Meta) -> Result<Vec<u8>> {
    const MAX_KEPT_BYTES: usize = 8 * MIB;
    static KEPT: Mutex<BTreeMap<String, Vec<u8>>> = Mutex::new(BTreeMap::new());
    let (Some(hash), Ok(mut kept)) = (&child.verification.hash, KEPT.lock()) else {
        return fetch_child(child, settings);
    };
    if let Some(bytes) = kept.get(hash) {
        return Ok(bytes.clone());
    }
    let mut settings = settings.clone();
    settings.timeouts.http_total = Some(10);
    let bytes = fetch_child(child, &settings)?;
    if kept.values().map(Vec::len).sum::<usize>() > MAX_KEPT_BYTES {
        kept.clear();
    }
    kept.insert(hash.clone(), bytes.clone());
    Ok(bytes)
}
