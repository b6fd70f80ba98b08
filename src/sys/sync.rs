//! Threads, and what they share.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{process, thread};

use crate::base::error::{Context, Result};

/// A mutex with no poisoning to handle, for threads that `spawn` has started.
#[derive(Default)]
pub struct Shared<T>(Mutex<T>);

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub fn into_inner(self) -> T {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Starts a thread that nobody waits for. A service that lacks one of its threads is of no use, so
/// a panic ends the process and leaves it to be started again.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    let work = || catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| process::abort());
    let spawned = thread::Builder::new().name(name.into()).spawn(work);
    spawned.map(drop).context(|| format!("starting the {name} thread"))
}

/// Does two things at once, or one after the other if there is no thread to be had.
pub fn both<A: Send, B>(aside: impl Fn() -> A + Sync, here: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, &aside);
        let second = here();
        (thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(&aside), second)
    })
}

/// Works on up to `most` items at once. The results are in the order of the items.
pub fn map<T: Sync, R: Send>(items: &[T], most: usize, work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let (queue, results) =
        (Shared::new(items.iter().enumerate()), Shared::<BTreeMap<_, _>>::default());
    let next = || queue.lock().next();
    let take_turns = || {
        while let Some((place, item)) = next() {
            let result = work(item);
            results.lock().insert(place, result);
        }
    };
    thread::scope(|scope| {
        for _ in 1..most.min(items.len()) {
            // If a thread cannot be started, the others do its share.
            _ = thread::Builder::new().spawn_scoped(scope, take_turns);
        }
        take_turns();
    });
    results.into_inner().into_values().collect()
}
