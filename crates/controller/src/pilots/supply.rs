//! How many pilots to add or withdraw.

use std::collections::BTreeMap;

use roadstead_api::pilots::Limits;

use super::size::Size;

const USUAL_PILOTS: u32 = 100;
const USUAL_WAITING: u32 = 5;

/// The pilots of one size.
#[derive(Clone, Copy, Default)]
pub struct Stock {
    /// For the queue.
    pub waiting: u32,
    /// Past it, but too new to have been given a job.
    pub coming: u32,
}

pub fn most_pilots(limits: &Limits) -> u32 {
    limits.pilots.unwrap_or(USUAL_PILOTS)
}

/// How many of each size should wait. `wanted` is how many there is work for, from the most urgent size down,
/// and `others` are all the pilots that do not wait.
pub fn to_wait(
    wanted: &[(Size, u32)],
    stock: &BTreeMap<Size, Stock>,
    others: u32,
    limits: &Limits,
) -> BTreeMap<Size, u32> {
    let lacking = |(size, wanted): &(Size, u32)| {
        let coming = stock.get(size).map_or(0, |stock| stock.coming);
        (*size, wanted.saturating_sub(coming).min(limits.waiting.unwrap_or(USUAL_WAITING)))
    };
    let lacking: Vec<_> = wanted.iter().map(lacking).collect();
    // In turns, so that no size takes all the places.
    let turns = 0..lacking.iter().map(|(_, count)| *count).max().unwrap_or(0);
    let each = turns.flat_map(|turn| lacking.iter().filter(move |(_, count)| turn < *count));
    let mut counts = BTreeMap::new();
    for (size, _) in each.take(most_pilots(limits).saturating_sub(others) as usize) {
        *counts.entry(*size).or_default() += 1;
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pilots_on_their_way_count_as_supply_and_sizes_share_what_the_limit_leaves() {
        let [small, large] = [1, 8].map(|cpus| Size { cpus, ..Size::default() });
        let counts = |wanted: [u32; 2], coming, others| {
            let stock = [(small, Stock { waiting: 3, coming })].into();
            let counts =
                to_wait(&[(small, wanted[0]), (large, wanted[1])], &stock, others, &Limits::default());
            [small, large].map(|size| counts.get(&size).copied().unwrap_or(0))
        };
        assert_eq!(counts([99, 2], 0, 0), [5, 2]);
        assert_eq!(counts([6, 0], 4, 4), [2, 0]);
        assert_eq!(counts([3, 0], 4, 4), [0, 0]);
        assert_eq!(counts([99, 99], 0, 97), [2, 1]);
        assert_eq!(counts([99, 99], 0, 150), [0, 0]);
    }
}
