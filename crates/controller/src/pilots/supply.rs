//! Works out how many pilots of each size should wait in the queue.

use std::collections::BTreeMap;

use roadstead_api::pilots::Limits;

use super::size::Size;

const DEFAULT_MAX_PILOTS: u32 = 100;
const DEFAULT_MAX_WAITING: u32 = 5;

/// The pilots of one size that count against the demand.
#[derive(Clone, Copy, Default)]
pub struct Supply {
    /// Pilots that wait for quota.
    pub waiting: u32,
    /// Pilots that have quota, but are too new to have been claimed.
    pub starting: u32,
}

pub fn max_pilots(limits: &Limits) -> u32 {
    limits.pilots.unwrap_or(DEFAULT_MAX_PILOTS)
}

/// Returns how many pilots of each size should wait. `wanted` is how many there is work for, most urgent size first.
/// `others` counts the pilots that are not waiting.
pub fn waiting_targets(
    wanted: &[(Size, u32)],
    supply: &BTreeMap<Size, Supply>,
    others: u32,
    limits: &Limits,
) -> BTreeMap<Size, u32> {
    let lacking = |(size, wanted): &(Size, u32)| {
        let starting = supply.get(size).map_or(0, |supply| supply.starting);
        (*size, wanted.saturating_sub(starting).min(limits.waiting.unwrap_or(DEFAULT_MAX_WAITING)))
    };
    let lacking: Vec<_> = wanted.iter().map(lacking).collect();
    // Round-robin, so that no size uses up the limit.
    let rounds = 0..lacking.iter().map(|(_, count)| *count).max().unwrap_or(0);
    let picks = rounds.flat_map(|round| lacking.iter().filter(move |(_, count)| round < *count));
    let mut counts = BTreeMap::new();
    for (size, _) in picks.take(max_pilots(limits).saturating_sub(others) as usize) {
        *counts.entry(*size).or_default() += 1;
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn starting_pilots_count_as_supply_and_sizes_share_the_limit() {
        let [small, large] = [1, 8].map(|cpus| Size { cpus, ..Size::default() });
        let counts = |wanted: [u32; 2], starting, others| {
            let supply = [(small, Supply { waiting: 3, starting })].into();
            let wanted = [(small, wanted[0]), (large, wanted[1])];
            let counts = waiting_targets(&wanted, &supply, others, &Limits::default());
            [small, large].map(|size| counts.get(&size).copied().unwrap_or(0))
        };
        assert_eq!(counts([99, 2], 0, 0), [5, 2]);
        assert_eq!(counts([6, 0], 4, 4), [2, 0]);
        assert_eq!(counts([3, 0], 4, 4), [0, 0]);
        assert_eq!(counts([99, 99], 0, 97), [2, 1]);
        assert_eq!(counts([99, 99], 0, 150), [0, 0]);
    }
}
