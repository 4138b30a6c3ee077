//! Which tasks are ready, and which of them goes first: the head of the longest remaining chain.
//!
//! Tasks can be added at any time, and may need tasks that have already finished. Ready tasks are kept apart by their
//! demand, so a thousand that do not fit never hide one that does.

use super::resources::Demand;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// A task's number in the graph. A task comes after all that it needs.
pub type NodeId = usize;

/// A task as the scheduler sees it.
pub struct Entry {
    pub needs: Vec<NodeId>,
    pub demand: Demand,
    /// How long it is expected to take. `Duration::MAX` puts it before all others.
    pub expected: Duration,
}

#[derive(Default)]
pub struct TaskQueue {
    nodes: Vec<Node>,
    ready: BTreeMap<Demand, BTreeSet<(Reverse<Duration>, NodeId)>>,
}

struct Node {
    demand: Demand,
    /// The expected time from its start to the end of the run.
    priority: Duration,
    unfinished_needs: usize,
    dependents: Vec<NodeId>,
    is_finished: bool,
}

impl TaskQueue {
    /// Adds tasks, whose ids follow on from those that are there.
    pub fn add(&mut self, entries: Vec<Entry>) {
        let first = self.nodes.len();
        for Entry { needs, demand, expected } in entries {
            let id = self.nodes.len();
            let mut unfinished_needs = 0;
            for need in needs {
                self.nodes[need].dependents.push(id);
                unfinished_needs += usize::from(!self.nodes[need].is_finished);
            }
            let dependents = Vec::new();
            self.nodes.push(Node { demand, priority: expected, unfinished_needs, dependents, is_finished: false });
        }
        for id in (first..self.nodes.len()).rev() {
            let after = self.nodes[id].dependents.iter().map(|dependent| self.nodes[*dependent].priority);
            // An urgent task does not make all that leads to it equally urgent.
            let longest = after.filter(|priority| *priority != Duration::MAX).max().unwrap_or_default();
            self.nodes[id].priority = self.nodes[id].priority.saturating_add(longest);
            self.enqueue_if_ready(id);
        }
    }

    fn enqueue_if_ready(&mut self, id: NodeId) {
        let node = &self.nodes[id];
        if node.unfinished_needs == 0 {
            self.ready.entry(node.demand).or_default().insert((Reverse(node.priority), id));
        }
    }

    /// The demand of the ready task that goes first, among those that are admitted.
    pub fn peek(&self, admits: impl Fn(&Demand) -> bool) -> Option<Demand> {
        let heads = self.ready.iter().filter_map(|(demand, tasks)| Some((tasks.first()?, *demand)));
        heads.filter(|(_, demand)| admits(demand)).min().map(|(_, demand)| demand)
    }

    /// Takes the first ready task that has this demand.
    pub fn pop(&mut self, demand: &Demand) -> Option<NodeId> {
        self.ready.get_mut(demand)?.pop_first().map(|(_, id)| id)
    }

    /// Marks a task as finished, however it ended. What needs it finds out for itself whether it can run.
    pub fn finish(&mut self, id: NodeId) {
        if std::mem::replace(&mut self.nodes[id].is_finished, true) {
            return;
        }
        for dependent in self.nodes[id].dependents.clone() {
            self.nodes[dependent].unfinished_needs -= 1;
            self.enqueue_if_ready(dependent);
        }
    }

    pub fn has_dependents(&self, id: NodeId) -> bool {
        !self.nodes[id].dependents.is_empty()
    }
}
