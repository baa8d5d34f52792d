//! Which flavors an assignment may try. A cursor does the job of Kueue's last tried flavor index.

use crate::PodSetAssignment;
use crate::config::FlavorGroup;

/// The index of a pod set, and the index of a resource group.
pub type ScanId = (usize, usize);

/// Where each scan for a flavor stopped early, so that the next assignment tries only the later flavors.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cursor(pub(super) Vec<(ScanId, usize)>);

impl Cursor {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Clone, Copy, Default)]
pub enum FlavorScope<'a> {
    #[default]
    All,
    After(&'a Cursor),
    /// The flavors of an earlier assignment.
    Only(&'a [PodSetAssignment]),
}

impl FlavorScope<'_> {
    pub(super) fn allows(self, scan: ScanId, group: &FlavorGroup, flavor: usize) -> bool {
        match self {
            Self::All => true,
            Self::After(cursor) => cursor.0.iter().all(|(id, next)| *id != scan || flavor >= *next),
            Self::Only(earlier) => {
                let mut assigned = earlier.get(scan.0).into_iter().flat_map(|pod_set| &pod_set.resources);
                let in_group = assigned.find(|assigned| group.resources.contains(&assigned.resource));
                in_group.is_none_or(|assigned| assigned.flavor == group.flavors[flavor].name)
            }
        }
    }
}
