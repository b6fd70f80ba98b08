//! Listening, and sockets that cannot be kept waiting.

use std::cell::Cell;
use std::io::{self, IoSlice, Read, Write};
use std::net::{Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::Stream;

/// A whole pool may boot at once.
const BACKLOG: i32 = 1024;

/// Takes Go's `HOST:PORT`, in which no host means all addresses of both IP families.
pub fn listen(address: &str) -> io::Result<TcpListener> {
    let listener = match address.strip_prefix(':').and_then(|port| port.parse().ok()) {
        None => TcpListener::bind(address)?,
        Some(port) => match bind_both_families(port) {
            Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                TcpListener::bind(("0.0.0.0", port))?
            }
            bound => bound?,
        },
    };
    net::listen(&listener, BACKLOG)?;
    Ok(listener)
}

fn bind_both_families(port: u16) -> io::Result<TcpListener> {
    let socket =
        net::socket_with(AddressFamily::INET6, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    sockopt::set_ipv6_v6only(&socket, false)?;
    net::bind(&socket, &SocketAddr::from((Ipv6Addr::UNSPECIFIED, port)))?;
    Ok(socket.into())
}

#[derive(Clone)]
pub(super) struct Deadline(Rc<Cell<Instant>>);

impl Deadline {
    pub fn after(time: Duration) -> Self {
        Self(Rc::new(Cell::new(Instant::now() + time)))
    }

    pub fn reset(&self, time: Duration) {
        self.0.set(Instant::now() + time);
    }

    fn left(&self) -> io::Result<Duration> {
        let left = self.0.get().checked_duration_since(Instant::now());
        left.filter(|left| !left.is_zero()).ok_or(io::ErrorKind::TimedOut.into())
    }
}

/// The deadline is for all reads and writes together, so a trickle does not put it off.
#[derive(Clone)]
pub struct Timed {
    pub(super) socket: Arc<TcpStream>,
    pub(super) deadline: Deadline,
}

/// A socket's time-out reads as "would block", which to TLS means "try again".
fn timed_out(error: io::Error) -> io::Error {
    if error.kind() == io::ErrorKind::WouldBlock { io::ErrorKind::TimedOut.into() } else { error }
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.set_read_timeout(Some(self.deadline.left()?))?;
        (&*self.socket).read(buffer).map_err(timed_out)
    }
}

impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.socket.set_write_timeout(Some(self.deadline.left()?))?;
        (&*self.socket).write_vectored(slices).map_err(timed_out)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Timed {
    fn finish(&mut self) -> io::Result<()> {
        self.socket.shutdown(Shutdown::Write)
    }
}
