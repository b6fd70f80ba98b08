//! The table of open connections. When it is full, an old connection is evicted for the new one, so
//! that clients who hold connections open cannot lock others out.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::{IpAddr, Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::sys::sync::Shared;

pub struct Connections {
    most: usize,
    table: Shared<Table>,
}

#[derive(Default)]
struct Table {
    open: HashMap<u64, Entry>,
    /// Includes the threads of evicted connections that have not exited yet.
    threads: usize,
    admitted: u64,
    evicted: u64,
    is_closed: bool,
}

struct Entry {
    socket: Arc<TcpStream>,
    client: IpAddr,
    stage: Stage,
    /// When the connection last made progress.
    since: Instant,
}

#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// Before its first request.
    New,
    Answering,
    Idle,
}

/// How long a new connection counts as busy while we wait for its first request.
const FIRST_REQUEST: Duration = Duration::from_secs(1);

/// Identifies a client. IPv6 addresses are grouped by /64, as one client controls all of it.
fn client_at(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V4(_) => address,
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() & (u128::MAX << 64)).into()),
    }
}

/// A connection's slot in the table, freed on drop.
pub(super) struct Permit {
    connections: Arc<Connections>,
    number: u64,
}

impl Connections {
    pub fn at_most(most: usize) -> Arc<Self> {
        Arc::new(Self { most, table: Shared::default() })
    }

    /// How many are open, and how many have been evicted.
    pub fn counts(&self) -> (usize, u64) {
        let table = self.table.lock();
        (table.open.len(), table.evicted)
    }

    /// From now on no connection is accepted, and none is kept after its reply.
    pub fn close(&self) {
        self.table.lock().is_closed = true;
    }

    pub(super) fn are_closed(&self) -> bool {
        self.table.lock().is_closed
    }

    /// Whether stopping now would cut off a client's reply.
    pub fn are_busy(&self) -> bool {
        self.table.lock().open.values().any(|entry| match entry.stage {
            Stage::New => entry.since.elapsed() < FIRST_REQUEST,
            Stage::Answering => true,
            Stage::Idle => false,
        })
    }

    pub(super) fn admit(self: &Arc<Self>, socket: &Arc<TcpStream>, peer: IpAddr) -> Option<Permit> {
        let mut table = self.table.lock();
        if table.threads >= 2 * self.most {
            return None;
        }
        if table.open.len() >= self.most {
            table.evict();
        }
        (table.admitted, table.threads) = (table.admitted + 1, table.threads + 1);
        let (number, socket) = (table.admitted, socket.clone());
        table.open.insert(
            number,
            Entry { socket, client: client_at(peer), stage: Stage::New, since: Instant::now() },
        );
        Some(Permit { connections: self.clone(), number })
    }

    pub(super) fn make_room(&self) {
        self.table.lock().evict();
    }
}

impl Table {
    /// Evicts the longest-stalled connection of the client that has the most connections.
    fn evict(&mut self) {
        let mut held = HashMap::<_, usize>::new();
        self.open.values().for_each(|entry| *held.entry(entry.client).or_default() += 1);
        let worst =
            self.open.iter().max_by_key(|(_, entry)| (held[&entry.client], Reverse(entry.since)));
        if let Some(entry) =
            worst.map(|(number, _)| *number).and_then(|number| self.open.remove(&number))
        {
            // It fails only if the connection has ended already.
            _ = entry.socket.shutdown(Shutdown::Both);
            self.evicted += 1;
        }
    }
}

impl Permit {
    /// Records that the connection has progressed to `stage`.
    pub fn reach(&self, stage: Stage) {
        if let Some(entry) = self.connections.table.lock().open.get_mut(&self.number) {
            (entry.stage, entry.since) = (stage, Instant::now());
        }
    }

    pub fn note_bytes_taken(&self) {
        let mut table = self.connections.table.lock();
        if let Some(Entry { stage: Stage::Answering, since, .. }) = table.open.get_mut(&self.number)
        {
            *since = Instant::now();
        }
    }

    pub fn may_stay(&self) -> bool {
        !self.connections.are_closed()
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut table = self.connections.table.lock();
        table.open.remove(&self.number);
        table.threads -= 1;
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn the_greediest_address_loses_its_stalest_connection() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let connections = Connections::at_most(4);
        let admit = |host: u8| {
            let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            connections.admit(&Arc::new(socket), [192, 0, 2, host].into())
        };
        let open =
            || std::collections::BTreeSet::from_iter(connections.table.lock().open.keys().copied());
        let mut tickets = Vec::from([1, 2, 2, 2].map(admit));
        let [reader, staller, idler] = [1, 2, 3].map(|at| tickets[at].as_ref().unwrap());
        reader.reach(Stage::Answering);
        staller.reach(Stage::Answering);
        idler.reach(Stage::Idle);
        reader.note_bytes_taken();
        tickets.push(admit(3));
        assert_eq!((open(), connections.counts()), ([1, 2, 4, 5].into(), (4, 1)));

        // Evicted connections whose threads have not exited are limited in number too.
        tickets.extend([3, 3, 3].map(admit));
        assert!(admit(4).is_none());
        tickets.clear();
        assert!(admit(4).is_some());
    }

    #[test]
    fn an_ipv6_network_is_one_client() {
        let [a, b, c] = ["2001:db8::1", "2001:db8::ffff:0:0:2", "2001:db8:0:1::1"]
            .map(|address| client_at(address.parse().unwrap()));
        assert!(a == b && a != c);
    }
}
