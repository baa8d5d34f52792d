//! Moving about the trees. Nothing recurses, since users decide how deep a tree is.

use std::collections::BTreeMap;

use super::{Forest, NodeId};

impl Forest {
    /// The node and its ancestors.
    pub fn path(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |node| self.nodes[node.0].parent)
    }

    /// Each node from this one up, with its parent.
    pub fn steps(&self, node: NodeId) -> impl Iterator<Item = (NodeId, NodeId)> {
        self.path(node).filter_map(|node| Some((node, self.nodes[node.0].parent?)))
    }

    pub(super) fn is_root(&self, node: NodeId) -> bool {
        self.nodes[node.0].parent.is_none()
    }

    /// The lowest node that has both at or under it, if they are in one tree.
    pub fn meet(&self, mut one: NodeId, mut other: NodeId) -> Option<NodeId> {
        while one != other {
            (one, other) = (self.nodes[one.max(other).0].parent?, one.min(other));
        }
        Some(one)
    }

    /// The two children of the lowest common ancestor of two queues, in the order of the queues.
    pub fn sides(&self, mut ours: NodeId, mut theirs: NodeId) -> (NodeId, NodeId) {
        while let (Some(above_ours), Some(above_theirs)) =
            (self.nodes[ours.0].parent, self.nodes[theirs.0].parent)
            && above_ours != above_theirs
        {
            if above_ours > above_theirs {
                ours = above_ours;
            } else {
                theirs = above_theirs;
            }
        }
        (ours, theirs)
    }

    /// Each cohort passes up the one of its children's winners that has the lowest key, until the root has
    /// chosen. The key is asked of an entrant and the child it comes through. With none, it drops out.
    pub fn tournament<T, K: Ord>(
        &self,
        entrants: impl Iterator<Item = (NodeId, T)>,
        key: impl Fn(&T, NodeId) -> Option<K>,
    ) -> Option<T> {
        let mut leaders: BTreeMap<NodeId, (Option<K>, T)> =
            entrants.map(|(queue, entrant)| (queue, (None, entrant))).collect();
        while let Some((child, (_, entrant))) = leaders.pop_last() {
            let Some(parent) = self.nodes[child.0].parent else { return Some(entrant) };
            let key = key(&entrant, child);
            if key.is_some() && leaders.get(&parent).is_none_or(|(best, _)| key < *best) {
                leaders.insert(parent, (key, entrant));
            }
        }
        None
    }
}
