//! Requests and responses.

use std::fmt::Write as _;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;

use percent_encoding::percent_decode_str;

const MAX_HEAD: usize = 8 << 10;
const MAX_HEADERS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Status(pub u16, &'static str);

impl Status {
    pub const OK: Self = Self(200, "OK");
    pub const MOVED: Self = Self(301, "Moved Permanently");
    pub const NOT_MODIFIED: Self = Self(304, "Not Modified");
    pub const BAD_REQUEST: Self = Self(400, "Bad Request");
    pub const UNAUTHORIZED: Self = Self(401, "Unauthorized");
    pub const FORBIDDEN: Self = Self(403, "Forbidden");
    pub const NOT_FOUND: Self = Self(404, "Not Found");
    pub const METHOD_NOT_ALLOWED: Self = Self(405, "Method Not Allowed");
    pub const HEAD_TOO_LARGE: Self = Self(431, "Request Header Fields Too Large");
    pub const FAILED: Self = Self(500, "Internal Server Error");
    pub const UNAVAILABLE: Self = Self(503, "Service Unavailable");
}

/// What has been read from a connection, which may be more than one request.
#[derive(Default)]
pub(super) struct ReadBuffer {
    bytes: Vec<u8>,
    /// How many of those bytes belong to the previous request.
    used: usize,
}

impl ReadBuffer {
    /// Returns None once the peer has closed, and an error status for a malformed request.
    pub fn next_head(
        &mut self,
        stream: &mut dyn Read,
    ) -> io::Result<Option<Result<&[u8], Status>>> {
        self.bytes.drain(..std::mem::take(&mut self.used));
        let mut chunk = [0; 1024];
        loop {
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
            let refusal = match httparse::Request::new(&mut headers).parse(&self.bytes) {
                Ok(httparse::Status::Complete(length)) => {
                    self.used = length;
                    return Ok(Some(Ok(&self.bytes[..length])));
                }
                Ok(httparse::Status::Partial) if self.bytes.len() < MAX_HEAD => None,
                Ok(_) | Err(httparse::Error::TooManyHeaders) => Some(Status::HEAD_TOO_LARGE),
                Err(_) => Some(Status::BAD_REQUEST),
            };
            if let Some(status) = refusal {
                return Ok(Some(Err(status)));
            }
            let room = chunk.len().min(MAX_HEAD - self.bytes.len());
            match stream.read(&mut chunk[..room])? {
                0 if self.bytes.is_empty() => return Ok(None),
                0 => return Ok(Some(Err(Status::BAD_REQUEST))),
                length => self.bytes.extend(&chunk[..length]),
            }
        }
    }
}

pub struct Request<'a> {
    pub method: &'a str,
    /// Decoded, and without the query. It may hold anything.
    pub path: String,
    pub peer: SocketAddr,
    is_http_1_0: bool,
    headers: Vec<httparse::Header<'a>>,
}

impl<'a> Request<'a> {
    pub(super) fn parse(head: &'a [u8], peer: SocketAddr) -> Result<Self, Status> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(head).map_err(|_| Status::BAD_REQUEST)?;
        let (method, target) = parsed.method.zip(parsed.path).ok_or(Status::BAD_REQUEST)?;
        let target = target.split('?').next().unwrap_or_default();
        // A client that takes us for a proxy sends the whole URL.
        let path = match target.split_once("://") {
            Some(("http" | "https", rest)) => rest.find('/').map_or("/", |start| &rest[start..]),
            _ => target,
        };
        let path = percent_decode_str(path).decode_utf8_lossy().into();
        Ok(Self {
            method,
            path,
            peer,
            is_http_1_0: parsed.version == Some(0),
            headers: parsed.headers.to_vec(),
        })
    }

    /// The first header with this name.
    pub fn header(&self, name: &str) -> Option<&'a str> {
        self.values(name).next()
    }

    /// The items of a header that is a list.
    pub fn items(&self, name: &str) -> impl Iterator<Item = &'a str> {
        self.values(name).flat_map(|value| value.split(',')).map(str::trim)
    }

    fn values(&self, name: &str) -> impl Iterator<Item = &'a str> {
        let named =
            self.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
        named.map(|header| str::from_utf8(header.value).unwrap_or("?"))
    }

    /// Whether keep-alive is possible. Bodies are never read, so a request with one rules it out.
    pub(super) fn allows_another(&self) -> bool {
        !self.is_http_1_0
            && self.header("Transfer-Encoding").is_none()
            && self.values("Content-Length").all(|length| length == "0")
            && !self.items("Connection").any(|item| item.eq_ignore_ascii_case("close"))
    }
}

pub struct Response {
    pub status: Status,
    headers: String,
    body: Arc<Vec<u8>>,
}

impl Response {
    pub fn empty(status: Status) -> Self {
        Self { status, headers: String::new(), body: Arc::default() }
    }

    pub fn new(status: Status, content_type: &str, body: Arc<Vec<u8>>) -> Self {
        Self { body, ..Self::empty(status) }.with("Content-Type", content_type)
    }

    pub fn text(status: Status, text: String) -> Self {
        Self::new(status, "text/plain; charset=utf-8", Arc::new(text.into()))
    }

    /// The value must not come from the request.
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.extend([name, ": ", value, "\r\n"]);
        self
    }

    pub(super) fn write_to(
        &self,
        stream: &mut dyn Write,
        has_body: bool,
        is_last: bool,
    ) -> io::Result<()> {
        let Self { status: Status(code, reason), headers, body } = self;
        let mut head = format!("HTTP/1.1 {code} {reason}\r\n{headers}");
        if self.status != Status::NOT_MODIFIED {
            _ = write!(head, "Content-Length: {}\r\n", body.len());
        }
        head += if is_last { "Connection: close\r\n\r\n" } else { "\r\n" };
        // The head shares a packet, and a TLS record, with the start of the body.
        let body = if has_body { body.as_slice() } else { &[] };
        let (start, rest) = body.split_at(body.len().min((16 << 10) - head.len()));
        stream.write_all(&[head.as_bytes(), start].concat())?;
        stream.write_all(rest)?;
        stream.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A reader that returns at most the given number of bytes per call.
    struct Trickle<'a>(&'a [u8], u64);

    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            (&mut self.0).take(self.1).read(buffer)
        }
    }

    /// The requests that a connection would parse from `stream`.
    fn requests(mut stream: Trickle<'_>) -> Vec<Result<(String, String), Status>> {
        let (mut buffer, mut all) = (ReadBuffer::default(), Vec::new());
        while let Some(head) = buffer.next_head(&mut stream).unwrap() {
            let request =
                head.map(|head| Request::parse(head, ([127, 0, 0, 1], 1).into()).unwrap());
            let goes_on = request.as_ref().is_ok_and(Request::allows_another);
            all.push(request.map(|it| (it.path.clone(), it.items("Accept").collect())));
            if !goes_on {
                break;
            }
        }
        all
    }

    #[test]
    fn the_limit_of_a_head_does_not_depend_on_its_packets() {
        for (length, is_read) in [(MAX_HEAD, true), (MAX_HEAD + 1, false)] {
            let head = format!("GET /{} HTTP/1.0\r\n\r\n", "a".repeat(length - 18));
            for packet in [1000, 1024] {
                assert_eq!(requests(Trickle(head.as_bytes(), packet))[0].is_ok(), is_read);
            }
        }
    }

    #[test]
    fn fuzz_requests_mean_the_same_however_they_arrive() {
        let samples = [
            "GET /config/a%2Fb?x HTTP/1.1\r\nAccept: a, b\r\n\r\nHEAD http://h/healthz HTTP/1.0\r\n\r\n",
            "POST / HTTP/1.1\nContent-Length: 0\nConnection: keep-alive\n\nGET * HTTP/1.1\n\n",
        ];
        let words = "GET|HTTP/1.1|HTTP/2|https://|%ff|?|A: b\r\n|Transfer-Encoding: x\r\n|close|aaaaaaaaaaaaaaaa";
        crate::base::fuzz::bytes(&samples, words, |input| {
            let whole = requests(Trickle(input, u64::MAX));
            assert_eq!(requests(Trickle(input, 1 + input.len() as u64 / 30)), whole);
            whole.iter().map(|it| it.as_ref().map_or_else(|status| status.1, |_| "read")).collect()
        });
    }
}
