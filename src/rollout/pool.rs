//! Chooses which nodes of one pool update next.

use jiff::Timestamp;

use super::index::SortKey;
use super::member::{Member, NodeStatus};
use super::pool_nodes::PoolNodes;
use crate::api::node::Node;
use crate::api::pool::{ADOPT, ARBITER, LIVE_UPDATES, MASTER, Pool, Share, WINDOW};
use crate::base::text::truncate_list;
use crate::kube::Store;
use crate::schedule::Window;

pub(super) const MAX_LISTED: usize = 10;
const NODES_BLOCKED: &str = "NodesBlocked";

pub struct Rollout<'a> {
    pub pool: &'a Pool,
    pub members: PoolNodes<'a>,
    /// A sentence for each node that this and another custom pool both match.
    pub conflicts: Vec<String>,
    /// How many masters that are in no pool are down. They count against the quorum too.
    pub(super) absent: usize,
    /// The pool that must go first.
    pub waits_for: Option<&'static str>,
    pub window: Option<Window>,
    /// A node whose config this pool would replace, if the pool has to be told to do that.
    pub(super) unadopted: Option<Member<'a>>,
}

impl<'a> Rollout<'a> {
    pub(super) fn new(pool: &'a Pool, nodes: &'a Store<Node>, now: Timestamp) -> Self {
        let window = pool.metadata.annotation(WINDOW).map(|text| Window::at(text, now));
        Self {
            pool,
            members: PoolNodes::new(nodes, pool.target(), now),
            conflicts: Vec::new(),
            absent: 0,
            waits_for: None,
            window,
            unadopted: None,
        }
    }

    /// After a reinstall or a restore, the first target lacks whatever has yet to be applied. It
    /// would strip the hosts, so a new pool waits if a node has a config that the cluster lacks.
    pub(super) fn check_adoption(&mut self, has_config: impl Fn(&str) -> bool) {
        let target = self.pool.target();
        if self.pool.is_new() && !self.pool.metadata.annotations.contains_key(ADOPT) {
            let is_unknown = |config: &str| config != target && !has_config(config);
            self.unadopted = self.members.samples().find(|it| it.current().is_some_and(is_unknown));
        }
    }

    pub fn is_active(&self) -> bool {
        let Pool { metadata, spec, .. } = self.pool;
        !self.pool.target().is_empty() && !spec.paused && metadata.deletion_timestamp.is_none()
    }

    pub fn is_outside_window(&self) -> bool {
        matches!(self.window, Some(Window::Closed(_) | Window::Unreadable(_)))
    }

    pub fn is_finished(&self) -> bool {
        let is_ready = |it: Member<'_>| it.node_status() == NodeStatus::Updated && it.is_healthy();
        !self.pool.target().is_empty() && self.members.samples().all(is_ready)
    }

    /// How many nodes may be unavailable at once.
    pub fn limit(&self) -> Result<usize, &'static str> {
        let count = self.members.count(|_| true);
        let asked = match &self.pool.spec.max_unavailable {
            None => Some(1),
            Some(Share::Count(number)) => usize::try_from(*number).ok(),
            Some(Share::Text(text)) => (text.strip_suffix('%'))
                .and_then(|percent| percent.parse::<usize>().ok()?.checked_mul(count))
                .map(|hundredths| hundredths / 100),
        };
        let most = match self.pool.metadata.name.as_str() {
            MASTER => count.saturating_sub(count / 2 + 1),
            ARBITER => 1,
            _ => usize::MAX,
        };
        Ok(asked
            .ok_or(
                "maxUnavailable is neither a count nor a percentage; write one such as 2 or 10%",
            )?
            .min(most)
            .max(1))
    }

    /// The nodes to assign the target to now, among those that `admits` accepts. It must treat
    /// available nodes with the same config alike. The node named `last` goes after the others.
    pub fn candidates(&self, last: &str, admits: impl Fn(&Member<'a>) -> bool) -> Vec<Member<'a>> {
        let is_halted = matches!(self.window, Some(Window::Unreadable(_)))
            || self.unadopted.is_some()
            || self.members.out.iter().any(Member::has_rejected_target);
        let Some(limit) = self.limit().ok().filter(|_| self.is_active() && !is_halted) else {
            return Vec::new();
        };
        let out = self.members.out.len() + self.absent;
        let room = if self.waits_for.is_some() { 0 } else { limit.saturating_sub(out) };
        // One more than there is room for, as `last` may be among them.
        let candidates = self.members.first_n(room.saturating_add(1));
        let mut waiting = Vec::from_iter(candidates.filter(|it| it.is_waiting() && admits(it)));
        waiting.sort_by_cached_key(|it| {
            (!it.is_in_transit(), it.name() == last, SortKey::of(it.node))
        });
        let (mut turns, others): (Vec<_>, Vec<_>) =
            waiting.into_iter().partition(Member::is_out_anyway);
        // Degraded nodes count against the limit already, but may still be running workloads.
        let (failing, others): (Vec<_>, Vec<_>) = others.into_iter().partition(Member::is_degraded);
        let places = limit.saturating_add(failing.len()).saturating_sub(out);
        turns.extend(failing.into_iter().take(places));
        if self.pool.metadata.name == MASTER {
            let is_one_at_it =
                self.members.out.iter().any(|it| it.node_status() == NodeStatus::Updating);
            let down = self.members.count(Member::is_not_ready) + self.absent;
            let may_reboot = down < limit && self.waits_for.is_none();
            turns.retain(|it| {
                may_reboot || it.is_not_ready() || it.current() == Some(self.pool.target())
            });
            turns.truncate((!is_one_at_it).into());
        }
        turns.extend(others.into_iter().filter(Member::is_healthy).take(room));
        turns
    }

    /// Why the pool cannot go on unless a person acts, if that is so.
    pub fn stall(&self) -> Option<String> {
        self.stall_with_reason().map(|(_, message)| message)
    }

    /// As `stall`, but only if the cause is the pool itself, and not the state of its nodes.
    pub fn refusal(&self) -> Option<String> {
        self.stall_with_reason().filter(|(reason, _)| *reason != NODES_BLOCKED).map(|it| it.1)
    }

    /// What is wrong with the pool's own fields, as a condition's reason and message.
    pub fn invalidity(&self) -> Option<(&'static str, String)> {
        if let Some(fault) = self.pool.spec.node_selector.as_ref().and_then(|it| it.fault()) {
            return Some(("InvalidSpec", format!("nodeSelector: {fault}")));
        }
        if let Err(fault) = self.limit() {
            return Some(("InvalidSpec", fault.into()));
        }
        if self
            .pool
            .metadata
            .annotations
            .get(LIVE_UPDATES)
            .is_some_and(|it| it != "true" && it != "false")
        {
            return Some((
                "InvalidSpec",
                format!("the annotation {LIVE_UPDATES} must be true or false"),
            ));
        }
        let window = self.window.as_ref().filter(|it| matches!(it, Window::Unreadable(_)))?;
        Some(("InvalidWindow", window.to_string()))
    }

    pub(super) fn stall_with_reason(&self) -> Option<(&'static str, String)> {
        if let Some(invalidity) = self.invalidity() {
            return Some(invalidity);
        }
        if !self.is_active() || self.is_finished() {
            return None;
        }
        if let Some(member) = self.unadopted {
            let message = format!(
                "{} has {}, which this cluster lacks; apply the MachineConfigs that it was made \
                 from, or replace it with `kubectl annotate mcp {} {ADOPT}=`",
                member.name(),
                member.current().unwrap_or_default(),
                self.pool.metadata.name,
            );
            return Some(("AdoptionRequired", message));
        }
        let is_moving =
            |member: &Member<'_>| member.is_busy() && member.lasting_trouble().is_none();
        if self.members.out.iter().any(is_moving) || !self.candidates("", |_| true).is_empty() {
            return None;
        }
        let troubles = self
            .members
            .out
            .iter()
            .filter_map(|it| Some(format!("{} {}", it.name(), it.lasting_trouble()?)));
        let message = truncate_list(troubles, MAX_LISTED).join("; ");
        (!message.is_empty()).then_some((NODES_BLOCKED, message))
    }
}
