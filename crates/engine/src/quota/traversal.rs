//! Traversal of the cohort trees. Nothing recurses, because users decide how deep a tree is.

use std::collections::BTreeMap;

use super::{Forest, VertexId};

impl VertexId {
    /// Compares two vertices that lie on one path to a root.
    pub fn is_at_or_below(self, other: Self) -> bool {
        self >= other
    }
}

impl Forest {
    pub fn parent(&self, vertex: VertexId) -> Option<VertexId> {
        self.vertices[vertex.0].parent
    }

    pub fn root(&self, vertex: VertexId) -> VertexId {
        self.vertices[vertex.0].root
    }

    /// Returns a vertex and then its ancestors.
    pub fn path(&self, vertex: VertexId) -> impl Iterator<Item = VertexId> {
        std::iter::successors(Some(vertex), |vertex| self.parent(*vertex))
    }

    /// Returns each child and parent on the way from a vertex to its root.
    pub fn edges(&self, vertex: VertexId) -> impl Iterator<Item = (VertexId, VertexId)> {
        self.path(vertex).filter_map(|child| Some((child, self.parent(child)?)))
    }

    /// Returns the lowest common ancestor of two vertices, if they are in one tree.
    pub fn common_ancestor(&self, mut one: VertexId, mut other: VertexId) -> Option<VertexId> {
        while one != other {
            (one, other) = (self.parent(one.max(other))?, one.min(other));
        }
        Some(one)
    }

    /// Returns the *sides* of two queues: the two children of their lowest common ancestor that contain them.
    pub fn sides(&self, mut ours: VertexId, mut theirs: VertexId) -> (VertexId, VertexId) {
        while let (Some(above_ours), Some(above_theirs)) = (self.parent(ours), self.parent(theirs))
            && above_ours != above_theirs
        {
            (ours, theirs) =
                if above_ours > above_theirs { (above_ours, theirs) } else { (ours, above_theirs) };
        }
        (ours, theirs)
    }

    /// Picks one of the queues' entrants. Each cohort promotes the winner among its children that has the lowest key.
    /// `key` is given an entrant and the child that it comes through. An entrant with no key drops out.
    pub fn tournament<T, K: Ord>(
        &self,
        entrants: impl Iterator<Item = (VertexId, T)>,
        key: impl Fn(&T, VertexId) -> Option<K>,
    ) -> Option<T> {
        let mut winners: BTreeMap<_, _> = entrants.map(|(queue, entrant)| (queue, (None, entrant))).collect();
        while let Some((child, (_, entrant))) = winners.pop_last() {
            let Some(parent) = self.parent(child) else { return Some(entrant) };
            let key = key(&entrant, child);
            if key.is_some() && winners.get(&parent).is_none_or(|(best, _)| key < *best) {
                winners.insert(parent, (key, entrant));
            }
        }
        None
    }
}
