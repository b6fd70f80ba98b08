//! Listening sockets, and connections with a deadline.

use std::cell::Cell;
use std::io::{self, IoSlice, Read, Write};
use std::net::{Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::Stream;
use super::connections::Permit;

/// A whole pool may boot at once.
const BACKLOG: i32 = 1024;
/// A long write returns this often, so that a slow reader is not taken for a stalled one.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);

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

/// A socket with one deadline for all reads and writes, so a slow trickle cannot extend it.
#[derive(Clone)]
pub struct Timed {
    pub(super) socket: Arc<TcpStream>,
    pub(super) deadline: Deadline,
    pub(super) permit: Rc<Permit>,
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
        loop {
            self.socket.set_write_timeout(Some(self.deadline.left()?.min(PROGRESS_INTERVAL)))?;
            match (&*self.socket).write_vectored(slices) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => return written.inspect(|_| self.permit.note_bytes_taken()),
            }
        }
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::http::Connections;

    #[test]
    fn a_peer_that_never_reads_runs_out_of_time() {
        let listener = listen("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let socket = Arc::new(TcpStream::connect(address).unwrap());
        let permit = Rc::new(Connections::at_most(1).admit(&socket, address.ip()).unwrap());
        let mut timed = Timed { socket, permit, deadline: Deadline::after(PROGRESS_INTERVAL * 3) };
        let error = io::copy(&mut io::repeat(0), &mut timed).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::TimedOut);
    }
}
