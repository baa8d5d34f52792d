//! Jobs drawn from a seed.

use fastrand::Rng;

use crate::simulator::scenario::Generator;
use crate::simulator::span::{SECOND, SpanRange};

/// For each job: how long after the first it arrives, its duration, and its number of pods. Each source has a
/// stream of its own, so that a change to one leaves the others' jobs as they were.
pub fn draw(generator: &Generator, (seed, source): (u64, u64)) -> impl Iterator<Item = (i64, i64, u32)> {
    let Generator { count, every, regular, duration: SpanRange(least, most), pods, .. } = generator;
    let (mut random, mut time) = (Rng::with_seed(Rng::with_seed(seed).u64(..) ^ source), 0.0);
    (0..*count).map(move |_| {
        let (after, gap) = (time, -(1.0 - random.f64()).ln());
        time += every.0 as f64 * if *regular { 1.0 } else { gap };
        // Each doubling of the duration is as likely as the next, which gives it a long tail.
        let drawn = *least as f64 * (*most as f64 / *least as f64).powf(random.f64());
        let duration = if least == most { *least } else { whole_seconds(drawn).clamp(*least, *most) };
        let pods = pods.all().get(random.u32(..pods.all().len() as u32) as usize).copied().unwrap_or(1);
        (if *regular { after as i64 } else { whole_seconds(after) }, duration, pods)
    })
}

fn whole_seconds(millis: f64) -> i64 {
    (millis / SECOND as f64).round() as i64 * SECOND
}
