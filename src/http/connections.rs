//! The open connections. When there are too many, an old one makes way for the new one, so that
//! those who hold theirs cannot keep others out.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::net::{IpAddr, Shutdown, TcpStream};
use std::sync::Arc;
use std::time::Instant;

use crate::sys::sync::Shared;

pub struct Connections {
    most: usize,
    table: Shared<Table>,
}

#[derive(Default)]
struct Table {
    open: HashMap<u64, Entry>,
    /// With those that were evicted, and whose threads have yet to end.
    threads: usize,
    admitted: u64,
    evicted: u64,
}

struct Entry {
    socket: Arc<TcpStream>,
    peer: IpAddr,
    is_answering: bool,
    /// When that last changed.
    since: Instant,
}

/// A connection's place, which it gives up when this is dropped.
pub(super) struct Ticket {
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

    pub fn are_answering(&self) -> bool {
        self.table.lock().open.values().any(|entry| entry.is_answering)
    }

    pub(super) fn admit(self: &Arc<Self>, socket: &Arc<TcpStream>, peer: IpAddr) -> Option<Ticket> {
        let mut table = self.table.lock();
        if table.threads >= 2 * self.most {
            return None;
        }
        if table.open.len() >= self.most {
            table.evict();
        }
        (table.admitted, table.threads) = (table.admitted + 1, table.threads + 1);
        let (number, socket) = (table.admitted, socket.clone());
        table
            .open
            .insert(number, Entry { socket, peer, is_answering: false, since: Instant::now() });
        Some(Ticket { connections: self.clone(), number })
    }

    pub(super) fn make_room(&self) {
        self.table.lock().evict();
    }
}

impl Table {
    /// Of the address that has the most, the one that has been longest without getting anywhere.
    fn evict(&mut self) {
        let mut held = HashMap::<_, usize>::new();
        self.open.values().for_each(|entry| *held.entry(entry.peer).or_default() += 1);
        let worst =
            self.open.iter().max_by_key(|(_, entry)| (held[&entry.peer], Reverse(entry.since)));
        if let Some(entry) =
            worst.map(|(number, _)| *number).and_then(|number| self.open.remove(&number))
        {
            // It fails only if the connection has ended already.
            _ = entry.socket.shutdown(Shutdown::Both);
            self.evicted += 1;
        }
    }
}

impl Ticket {
    pub fn set_answering(&self, is_answering: bool) {
        if let Some(entry) = self.connections.table.lock().open.get_mut(&self.number) {
            (entry.is_answering, entry.since) = (is_answering, Instant::now());
        }
    }
}

impl Drop for Ticket {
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
        tickets[1].as_ref().unwrap().set_answering(true);
        tickets.push(admit(3));
        assert_eq!((open(), connections.counts()), ([1, 2, 4, 5].into(), (4, 1)));

        // While the evicted have not let go, there is a limit to their number too.
        tickets.extend([3, 3, 3].map(admit));
        assert!(admit(4).is_none());
        tickets.clear();
        assert!(admit(4).is_some());
    }
}
