//! Many watches that feed one thread, which owns all their caches and so needs no lock.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Instant;

use super::store::{Object, Store, follow_all};
use crate::base::error::Result;
use crate::kube::Client;
use crate::sys::sync::spawn;

/// When the queue is this long, the watches block until the thread catches up.
const QUEUE_LENGTH: usize = 1024;

/// Applies one change to the caches, and returns whether it was relevant.
type Notification<S> = Box<dyn FnOnce(&mut S) -> bool + Send>;

pub struct InformerSet<S> {
    client: Client,
    sender: SyncSender<Notification<S>>,
    queue: Receiver<Notification<S>>,
}

impl<S: 'static> InformerSet<S> {
    pub fn new(client: Client) -> Self {
        let (sender, queue) = mpsc::sync_channel(QUEUE_LENGTH);
        Self { client, sender, queue }
    }

    pub fn follow<T: Object + Send + 'static>(
        &self,
        selection: String,
        find: impl Fn(&mut S) -> &mut Store<T> + Clone + Send + 'static,
    ) -> Result<()> {
        let (client, sender) = (self.client.clone(), self.sender.clone());
        spawn("watch", move || {
            follow_all(&client, &selection, |change| {
                let (find, selection) = (find.clone(), selection.clone());
                let event = move |state: &mut S| find(state).apply(change, &selection);
                sender.send(Box::new(event)).map_or(Break(()), Continue)
            })
        })
    }

    /// As `follow`, and returns once the first list has arrived or failed. Changes to the other
    /// stores are applied meanwhile.
    pub fn list_and_follow<T: Object + Send + 'static>(
        &self,
        state: &mut S,
        selection: String,
        find: impl Fn(&mut S) -> &mut Store<T> + Clone + Send + 'static,
    ) -> Result<()> {
        self.follow(selection, find.clone())?;
        while find(state).is_starting() {
            self.wait(state, None);
        }
        Ok(())
    }

    /// Applies queued changes until one is relevant, or until `until`. Returns whether one was.
    pub fn wait(&self, state: &mut S, until: Option<Instant>) -> bool {
        loop {
            let event = match until.map(|until| until.checked_duration_since(Instant::now())) {
                Some(left) => left.and_then(|left| self.queue.recv_timeout(left).ok()),
                None => self.queue.recv().ok(),
            };
            let Some(event) = event else { return false };
            if event(state) {
                return true;
            }
        }
    }

    /// Applies the changes that are already queued, without blocking.
    pub fn catch_up(&self, state: &mut S) {
        self.queue.try_iter().take(QUEUE_LENGTH).for_each(|event| _ = event(state));
    }
}
