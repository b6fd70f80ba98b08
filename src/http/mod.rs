//! A small, blocking HTTP/1.1 listener for GET and HEAD. Each connection has a thread, and there is
//! a bound on everything that a client could use up.

mod connections;
mod key_pair;
mod message;
pub mod metrics;
mod socket;
pub mod tls;

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};

pub use self::connections::Connections;
pub use self::message::{Request, Response, Status};
pub use self::socket::{Timed, listen};

use self::connections::{Permit, Stage};
use self::message::ReadBuffer;
use self::socket::Deadline;
use crate::sys::sync::spawn;

/// The timeout for a request's whole head, including any handshake or idle time before it.
const REQUEST_TIME: Duration = Duration::from_secs(10);
const REPLY_TIME: Duration = Duration::from_secs(60);
const FAREWELL_TIME: Duration = Duration::from_secs(1);

pub trait Stream: Read + Write {
    /// Tells the peer that nothing more will be written.
    fn finish(&mut self) -> io::Result<()>;
}

/// Lays a protocol such as TLS over a connection.
pub type Layer = Arc<dyn Fn(Timed) -> io::Result<Box<dyn Stream>> + Send + Sync>;

pub trait Handler: Send + Sync + 'static {
    fn answer(&self, request: &Request<'_>) -> Response;
    /// Called for every response, including those to malformed requests.
    fn note(&self, _status: Status) {}
}

/// Returns once `connections` are closed.
pub fn serve(
    listener: &TcpListener,
    layer: Option<Layer>,
    connections: &Arc<Connections>,
    handler: Arc<dyn Handler>,
) {
    loop {
        // Poll first, so that at a stop systemd's socket queues new clients for the next process.
        _ = poll(&mut [PollFd::new(listener, PollFlags::IN)], None);
        if connections.are_closed() {
            return;
        }
        let (socket, peer) = match listener.accept() {
            Ok((socket, peer)) => (Arc::new(socket), peer),
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
            Err(error) => {
                // Probably out of descriptors. Evict, so that idle clients cannot lock others out.
                log::warn!("accepting a connection: {error}");
                connections.make_room();
                thread::sleep(Duration::from_millis(100));
                continue;
            }
        };
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        let Some(permit) = connections.admit(&socket, peer.ip()) else { continue };
        let (layer, handler) = (layer.clone(), handler.clone());
        let work = move || {
            if let Err(error) = converse(socket, peer, layer, Rc::new(permit), &*handler) {
                log::debug!("serving {peer}: {error}");
            }
        };
        spawn("http", work).unwrap_or_else(|error| log::warn!("{error}"));
    }
}

fn converse(
    socket: Arc<TcpStream>,
    peer: SocketAddr,
    layer: Option<Layer>,
    permit: Rc<Permit>,
    handler: &dyn Handler,
) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let deadline = Deadline::after(REQUEST_TIME);
    let timed = Timed { socket, deadline: deadline.clone(), permit: permit.clone() };
    let mut stream = match layer {
        Some(layer) => layer(timed.clone())?,
        None => Box::new(timed.clone()),
    };
    let mut buffer = ReadBuffer::default();
    while let Some(head) = buffer.next_head(&mut *stream)? {
        permit.reach(Stage::Answering);
        let request = head.and_then(|head| Request::parse(head, peer));
        let response = match &request {
            Ok(request) if matches!(request.method, "GET" | "HEAD") => handler.answer(request),
            Ok(_) => Response::empty(Status::METHOD_NOT_ALLOWED).with("Allow", "GET, HEAD"),
            Err(status) => Response::empty(*status),
        };
        handler.note(response.status);
        let has_body = request.as_ref().is_ok_and(|request| request.method != "HEAD");
        let is_last = !request.is_ok_and(|request| request.allows_another() && permit.may_stay());
        deadline.reset(REPLY_TIME);
        response.write_to(&mut *stream, has_body, is_last)?;
        permit.reach(Stage::Idle);
        if is_last {
            break;
        }
        deadline.reset(REQUEST_TIME);
    }
    // Drain the input: closing with unread data resets the connection, which may lose the reply.
    deadline.reset(FAREWELL_TIME);
    stream.finish()?;
    io::copy(&mut timed.take(1 << 20), &mut io::sink()).map(drop)
}
