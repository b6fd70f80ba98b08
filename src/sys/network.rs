//! The default route of our network namespace, and whether its gateway answers.

use std::fs;
use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, SocketFlags, SocketType, ipproto, socket_with};

use crate::base::error::{Error, Result};

const PING_TIMEOUT: Duration = Duration::from_millis(500);
/// An ICMP echo request with no data, and its checksum.
const ECHO_REQUEST: [u8; 8] = [8, 0, 0x8a, 0x9c, b'm', b'c', 0, 0];
const ECHO_REPLY: u8 = 0;
/// The flag of an ARP entry that has been answered.
const ATF_COM: u32 = 2;

/// The rows of a table in `/proc/net`. A kernel without the protocol has none.
fn table(name: &str) -> Vec<Vec<String>> {
    let text = fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default();
    text.lines().map(|line| line.split_whitespace().map(String::from).collect()).collect()
}

/// The next hop of the preferred IPv4 default route. It is 0.0.0.0 on a point-to-point link.
fn next_hop() -> Option<Ipv4Addr> {
    let defaults = table("route").into_iter().filter_map(|row| match row.as_slice() {
        [device, _, gateway, _, _, _, metric, mask, ..] if mask == "00000000" && device != "*" => {
            Some((metric.parse::<u32>().ok()?, u32::from_str_radix(gateway, 16).ok()?))
        }
        _ => None,
    });
    defaults.min().map(|(_, gateway)| gateway.to_ne_bytes().into())
}

pub fn gateway() -> Option<Ipv4Addr> {
    next_hop().filter(|address| !address.is_unspecified())
}

/// Either family will do, as a config may mean to give up the other.
pub fn check_default_route() -> Result<()> {
    let is_default = |row: &Vec<String>| matches!(row.as_slice(), [_, length, .., device] if length == "00" && device != "lo");
    if next_hop().is_some() || table("ipv6_route").iter().any(is_default) {
        return Ok(());
    }
    Err(Error::new("there is none"))
}

/// Only the gateway that has `answered` a ping before must do so again. Any other need only answer ARP.
pub fn check_gateway(answered: Option<Ipv4Addr>) -> Result<()> {
    if answered.is_some() && next_hop().is_none() {
        return Err(Error::new("there is no IPv4 default route"));
    }
    let Some(gateway) = gateway() else { return Ok(()) };
    let is_resolved = |row: &Vec<String>| match row.as_slice() {
        [address, _, flags, ..] if address.parse() == Ok(gateway) => {
            u32::from_str_radix(flags.trim_start_matches("0x"), 16)
                .is_ok_and(|it| it & ATF_COM != 0)
        }
        _ => false,
    };
    if answers_ping(gateway) || (answered != Some(gateway) && table("arp").iter().any(is_resolved))
    {
        return Ok(());
    }
    Err(Error::new(format!("{gateway} does not answer")))
}

pub fn answers_ping(address: Ipv4Addr) -> bool {
    ping(address).inspect_err(|error| log::debug!("pinging {address}: {error}")).is_ok()
}

fn ping(address: Ipv4Addr) -> io::Result<()> {
    let raw = socket_with(
        AddressFamily::INET,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        Some(ipproto::ICMP),
    )?;
    let socket = UdpSocket::from(raw);
    socket.connect((address, 0))?;
    socket.send(&ECHO_REQUEST)?;
    let (started, mut packet) = (Instant::now(), [0; 64]);
    loop {
        let left = PING_TIMEOUT.checked_sub(started.elapsed()).ok_or(io::ErrorKind::TimedOut)?;
        socket.set_read_timeout(Some(left))?;
        socket.recv(&mut packet)?;
        // The type follows an IP header of at most 60 bytes.
        if packet[usize::from(packet[0] & 15) * 4] == ECHO_REPLY {
            return Ok(());
        }
    }
}
