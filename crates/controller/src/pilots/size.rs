//! The size of a pilot, and the sizes that an HTCondor pool's idle jobs need.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use roadstead_api::pilots::{Demand, PilotPoolSpec, ShapeDemand};
use roadstead_api::pod::PodTemplate;
use roadstead_api::quantity::ResourceList;
use roadstead_api::time::Time;

const MIB: i128 = 1 << 20;
/// HTCondor rounds each job's memory up to a multiple of this many MiB.
const MEMORY_QUANTUM: u32 = 128;
/// Memory above the template's is rounded up to a multiple of this many MiB, so that there are few sizes.
const MEMORY_STEP: u32 = 1024;
const MAX_SHAPES: usize = 16;
const DEFAULT_LARGEST: Size = Size { cpus: 64, memory_mib: 512 * 1024, gpus: 8 };

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size {
    pub cpus: u32,
    pub memory_mib: u32,
    pub gpus: u32,
}

/// How many idle jobs ask for each size.
pub type IdleJobs = BTreeMap<Size, u32>;

impl Size {
    /// Reads a size from a resource list. Resources that the list lacks are taken from `default`.
    pub fn of(amounts: &ResourceList, gpu: &str, default: Self) -> Self {
        let whole = |resource: &str, unit: i128| {
            Some(u32::try_from(amounts.get(resource)?.ceil_millis() / 1000 / unit).unwrap_or(u32::MAX))
        };
        Self {
            cpus: whole("cpu", 1).unwrap_or(default.cpus).max(1),
            memory_mib: whole("memory", MIB).unwrap_or(default.memory_mib),
            gpus: whole(gpu, 1).unwrap_or(default.gpus),
        }
    }

    pub fn of_template(spec: &PilotPoolSpec) -> Self {
        Self::of_pod(Some(&spec.template), spec.gpu_resource())
    }

    /// Returns the size of a pod's first container.
    pub fn of_pod(template: Option<&PodTemplate>, gpu: &str) -> Self {
        let first = template.and_then(|it| it.spec().ok()?.containers.into_iter().next());
        let request = first.map(|it| it.resources.limits.into_iter().chain(it.resources.requests).collect());
        Self::of(&request.unwrap_or_default(), gpu, Self::default())
    }

    fn parts(self) -> [u32; 3] {
        [self.cpus, self.memory_mib, self.gpus]
    }

    /// Returns how many such jobs fit in a pilot of this size.
    fn fit_count(self, job: Self) -> u32 {
        let amounts = self.parts().into_iter().zip(job.parts());
        amounts.filter_map(|(capacity, request)| capacity.checked_div(request)).min().unwrap_or(1)
    }

    /// Returns the smallest pilot for a job of this size, with at least the template's CPUs and memory.
    fn pilot(self, template: Self) -> Self {
        let fits = self.memory_mib <= template.memory_mib;
        let memory_mib = if fits { template.memory_mib } else { round_up(self.memory_mib, MEMORY_STEP) };
        Self { cpus: self.cpus.max(template.cpus), memory_mib, gpus: self.gpus }
    }
}

impl From<&ShapeDemand> for Size {
    fn from(&ShapeDemand { cpus, memory_mib, gpus, .. }: &ShapeDemand) -> Self {
        Self { cpus, memory_mib, gpus }
    }
}

fn round_up(amount: u32, step: u32) -> u32 {
    amount.checked_next_multiple_of(step).unwrap_or(u32::MAX)
}

/// Works out the pilots that idle jobs need. A pilot is one partitionable slot, so several small jobs can share it.
pub fn demand(idle: &IdleJobs, spec: &PilotPoolSpec, read_at: Time) -> Demand {
    let template = Size::of_template(spec);
    let largest = Size::of(&spec.demand.largest, spec.gpu_resource(), DEFAULT_LARGEST);
    let (mut shapes, mut too_large) = (BTreeMap::<Size, (u32, f64)>::new(), 0);
    for (request, count) in idle {
        let memory_mib = round_up(request.memory_mib, MEMORY_QUANTUM);
        let job = Size { cpus: request.cpus.max(1), memory_mib, gpus: request.gpus };
        if largest.fit_count(job) == 0 {
            too_large += count;
            continue;
        }
        let mut pilot = job.pilot(template);
        pilot.memory_mib = pilot.memory_mib.min(largest.memory_mib.max(template.memory_mib));
        let (jobs, pilots) = shapes.entry(pilot).or_default();
        *jobs += count;
        *pilots += f64::from(*count) / f64::from(pilot.fit_count(job).max(1));
    }
    let shape = |(Size { cpus, memory_mib, gpus }, (idle_jobs, pilots)): (Size, (u32, f64))| ShapeDemand {
        cpus,
        memory_mib,
        gpus,
        idle_jobs,
        pilots: pilots.ceil() as u32,
    };
    let mut shapes: Vec<_> = shapes.into_iter().map(shape).collect();
    shapes.sort_by_key(|shape| Reverse(shape.idle_jobs));
    shapes.truncate(MAX_SHAPES);
    Demand { read_at, idle_jobs: idle.values().sum(), too_large, shapes }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pilots::tests::spec;

    #[test]
    fn small_jobs_share_a_pilot_and_large_ones_get_their_own_size() {
        let spec = spec(json!({"demand": {"largest": {"cpu": "16"}}}));
        let idle = [
            ([1, 64, 0], 9),
            ([2, 4000, 0], 1),
            ([1, 9000, 0], 2),
            ([8, 1, 1], 3),
            ([17, 1, 0], 4),
            ([1, u32::MAX, 0], 1),
        ];
        let idle =
            idle.map(|([cpus, memory_mib, gpus], count)| (Size { cpus, memory_mib, gpus }, count)).into();
        let found = demand(&idle, &spec, Time::default());
        let shapes = found.shapes.iter().map(|it| (Size::from(it).parts(), it.idle_jobs, it.pilots));
        let expected = [([4, 8192, 0], 10, 3), ([8, 8192, 1], 3, 3), ([4, 9216, 0], 2, 2)];
        assert_eq!(Vec::from_iter(shapes), expected);
        assert_eq!((found.idle_jobs, found.too_large), (20, 5));
    }
}
