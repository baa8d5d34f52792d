//! Passes quota from a pod set to those that start after it has completed.
//!
//! Each unit of quota is passed along one chain of pod sets, of which only one can run at a time. So pod sets that run
//! together never use more than is charged. Where each stage follows the whole stage before it, the charge is exactly
//! that of the largest stage.

use crate::quota::FlavorResource;
use crate::{Amount, PodSet};

/// What each pod set has used, and has not passed on yet.
#[derive(Default)]
pub struct StageQuota(Vec<(usize, FlavorResource, Amount)>);

impl StageQuota {
    /// Returns how much a pod set could take from those that it follows.
    pub fn available(&self, pod_set: &PodSet, fr: FlavorResource) -> Amount {
        let earlier = self.0.iter().filter(|(index, other, _)| *other == fr && pod_set.follows(*index));
        earlier.map(|(.., amount)| amount).sum()
    }

    /// Records that the pod set at `index` uses `amount`. Returns how much of that it has taken from earlier pod sets.
    pub fn pass_on(&mut self, index: usize, pod_set: &PodSet, fr: FlavorResource, amount: Amount) -> Amount {
        let mut reused = 0;
        // More pod sets can follow an earlier one, so the latest is taken from first.
        for (.., left) in
            self.0.iter_mut().rev().filter(|(index, other, _)| *other == fr && pod_set.follows(*index))
        {
            let taken = (amount - reused).min(*left);
            (*left, reused) = (*left - taken, reused + taken);
        }
        self.0.push((index, fr, amount));
        reused
    }
}
