//! A small, blocking HTTP listener: one request to a connection, and a bound on everything that a
//! client could use up.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use crate::sys::sync::spawn;

const LARGEST_HEAD: usize = 8 << 10;
const MOST_HEADERS: usize = 64;
const MOST_CONNECTIONS: usize = 32;
const DEADLINE: Duration = Duration::from_secs(10);

pub struct Reply {
    pub content_type: &'static str,
    pub body: Vec<u8>,
}

/// Takes Go's `HOST:PORT`, in which no host means all addresses of both IP families.
pub fn listen(address: &str) -> io::Result<TcpListener> {
    if !address.starts_with(':') {
        return TcpListener::bind(address);
    }
    TcpListener::bind(format!("[::]{address}"))
        .or_else(|_| TcpListener::bind(format!("0.0.0.0{address}")))
}

/// Answers each GET and HEAD with what `find` has at its path, for ever.
pub fn serve(listener: &TcpListener, find: impl Fn(&str) -> Option<Reply> + Send + Sync + 'static) {
    // Each connection holds a reference, so the count of those is the count of these.
    let find = Arc::new(find);
    for stream in listener.incoming() {
        match stream {
            Ok(_) if Arc::strong_count(&find) > MOST_CONNECTIONS => {}
            Ok(stream) => {
                let find = find.clone();
                let work = move || {
                    answer(stream, &*find).unwrap_or_else(|error| log::debug!("serving: {error}"))
                };
                spawn("http", work).unwrap_or_else(|error| log::warn!("{error}"));
            }
            Err(error) => {
                log::warn!("accepting a connection: {error}");
                thread::sleep(Duration::from_secs(1));
            }
        }
    }
}

fn answer(mut stream: TcpStream, find: &dyn Fn(&str) -> Option<Reply>) -> io::Result<()> {
    let request = read_head(&mut stream)?;
    let (status, reply) = match &request {
        None => ("400 Bad Request", None),
        Some((method, _)) if method != "GET" && method != "HEAD" => {
            ("405 Method Not Allowed", None)
        }
        Some((_, path)) => {
            find(path).map_or(("404 Not Found", None), |found| ("200 OK", Some(found)))
        }
    };
    let Reply { content_type, body } =
        reply.unwrap_or(Reply { content_type: "text/plain", body: Vec::new() });
    let mut message = format!(
        "HTTP/1.1 {status}\r\nAllow: GET, HEAD\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    )
    .into_bytes();
    if request.is_some_and(|(method, _)| method == "GET") {
        message.extend(body);
    }
    stream.set_write_timeout(Some(DEADLINE))?;
    stream.write_all(&message)
}

/// The method and the path, unless the request is malformed or too large.
fn read_head(stream: &mut TcpStream) -> io::Result<Option<(String, String)>> {
    let deadline = Instant::now() + DEADLINE;
    let (mut buffer, mut length) = ([0; LARGEST_HEAD], 0);
    loop {
        // Once nothing is left this fails, as it should.
        stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now())))?;
        let more = stream.read(&mut buffer[length..])?;
        length += more;
        let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&buffer[..length]) {
            Ok(httparse::Status::Complete(_)) => {
                let path = request.path.and_then(|target| target.split('?').next());
                return Ok(request.method.map(String::from).zip(path.map(String::from)));
            }
            Ok(httparse::Status::Partial) if more > 0 && length < LARGEST_HEAD => {}
            _ => return Ok(None),
        }
    }
}
