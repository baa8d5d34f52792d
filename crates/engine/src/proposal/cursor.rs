//! Where scans for a flavor stopped early, so that the next proposal tries only the flavors not yet seen.

/// The indices of a pod set and a resource group.
pub type ScanId = (usize, usize);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cursor(Vec<(ScanId, usize)>);

impl Cursor {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn start(&self, scan: ScanId) -> usize {
        self.0.iter().find(|(id, _)| *id == scan).map_or(0, |(_, next)| *next)
    }

    pub(super) fn resume_at(&mut self, scan: ScanId, next: usize) {
        self.0.push((scan, next));
    }
}
