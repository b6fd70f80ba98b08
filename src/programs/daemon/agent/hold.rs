//! Keeps the hold on the host and the one on the Node the same, whichever of them was changed.

use super::context::Context;
use super::sync_result::SyncResult;
use crate::api::node::annotation::{HOLD, OBSERVED_HOLD};
use crate::api::node::{Node, Patch};
use crate::lifecycle::cluster::Hold;
use crate::lifecycle::record::Record;

/// Returns whether `on_host` is out of date, so that the step must start again.
pub fn sync(cx: &mut Context, on_host: Option<&Hold>) -> SyncResult<bool> {
    let on_host = on_host.map(|hold| or_default(&hold.note));
    let on_node = note_on(&cx.cluster.node).map(String::from);
    let on_node = on_node.as_deref();
    if on_node == cx.cluster.node.annotation(OBSERVED_HOLD) {
        cx.cluster.amend(|node| {
            // An administrator has changed it meanwhile.
            if note_on(node) != on_node {
                return Patch::default();
            }
            let patch = Patch::default().conditional();
            patch.set_or_remove(HOLD, on_host).set_or_remove(OBSERVED_HOLD, on_host)
        })?;
    } else {
        match on_node {
            _ if on_node == on_host => {}
            Some(note) => Hold::new(note).write(&cx.host)?,
            None => _ = Hold::remove(&cx.host)?,
        }
        cx.cluster.annotate(OBSERVED_HOLD, on_node)?;
    }
    Ok([HOLD, OBSERVED_HOLD].iter().any(|key| cx.cluster.node.annotation(key) != on_host))
}

fn note_on(node: &Node) -> Option<&str> {
    node.metadata.annotations.get(HOLD).map(or_default)
}

/// A hold with no note is a hold all the same.
fn or_default(note: &str) -> &str {
    if note.is_empty() { "held" } else { note }
}
