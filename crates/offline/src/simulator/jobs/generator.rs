//! Generates jobs from a seed. The order of the random draws must not change, or saved seeds would give other jobs.

use fastrand::Rng;

use crate::simulator::scenario::Generator;
use crate::simulator::span::{SECOND, SpanRange};

/// Returns each job's arrival after the first, its duration and its number of pods. Each source has its own random
/// stream, so that an edit of one source leaves the jobs of the others unchanged.
pub fn draw(generator: &Generator, seed: u64, source: u64) -> impl Iterator<Item = (i64, i64, u32)> {
    let Generator { count, every, regular, duration: SpanRange(min, max), pods, .. } = generator;
    let (mut random, mut time) = (Rng::with_seed(Rng::with_seed(seed).u64(..) ^ source), 0.0);
    (0..*count).map(move |_| {
        let (arrival, gap) = (time, -(1.0 - random.f64()).ln());
        time += every.0 as f64 * if *regular { 1.0 } else { gap };
        // A log-uniform distribution, which gives durations a long tail.
        let drawn = *min as f64 * (*max as f64 / *min as f64).powf(random.f64());
        let duration = if min == max { *min } else { whole_seconds(drawn).clamp(*min, *max) };
        let pods = pods.all().get(random.u32(..pods.all().len() as u32) as usize).copied().unwrap_or(1);
        (if *regular { arrival as i64 } else { whole_seconds(arrival) }, duration, pods)
    })
}

fn whole_seconds(millis: f64) -> i64 {
    (millis / SECOND as f64).round() as i64 * SECOND
}
