//! The sockets to serve on: those that systemd passes, or else those that the flags name.

use std::net::TcpListener;
use std::os::fd::{FromRawFd, IntoRawFd};

use libsystemd::activation::{self, FileDescriptor, IsType};

use super::args::Args;
use crate::base::error::{Context, Error, Result};
use crate::http;

pub struct Listener {
    pub socket: TcpListener,
    pub is_secure: bool,
}

pub fn open(args: &Args) -> Result<Vec<Listener>> {
    let passed = activation::receive_descriptors(false).context(|| "taking systemd's sockets")?;
    if !passed.is_empty() {
        return passed.into_iter().map(|descriptor| adopt(descriptor, args)).collect();
    }
    let wanted = [(args.secure_port, true), (args.insecure_port, false)]
        .into_iter()
        .filter(|(port, _)| *port != 0);
    let listeners = wanted.map(|(port, is_secure)| {
        let address = args.address(port);
        Ok(Listener {
            socket: http::listen(&address).context(|| format!("listening at {address}"))?,
            is_secure,
        })
    });
    let listeners = listeners.collect::<Result<Vec<_>>>()?;
    if listeners.is_empty() {
        Err(Error::Usage(
            "both ports are turned off; give --secure-port or --insecure-port a port".into(),
        ))
    } else {
        Ok(listeners)
    }
}

/// Only a socket on the insecure port goes without TLS.
#[expect(unsafe_code, reason = "activated sockets come only as raw descriptors")]
fn adopt(descriptor: FileDescriptor, args: &Args) -> Result<Listener> {
    if !descriptor.is_inet() {
        return Err(Error::new("systemd has passed something other than a TCP socket"));
    }
    // SAFETY: systemd has given the descriptor to this process, and it is received only once.
    let socket = unsafe { TcpListener::from_raw_fd(descriptor.into_raw_fd()) };
    let taking = || "taking systemd's sockets";
    if !rustix::net::sockopt::socket_acceptconn(&socket).context(taking)? {
        return Err(Error::new("systemd has passed a socket that is not listening; set Accept=no"));
    }
    socket.set_nonblocking(false).context(taking)?;
    Ok(Listener {
        is_secure: socket.local_addr().context(taking)?.port() != args.insecure_port,
        socket,
    })
}
