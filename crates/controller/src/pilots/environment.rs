//! A pilot's environment variables. HTCondor reads those that begin with `_CONDOR_`, and OSG's image reads the others.

use roadstead_api::pilots::{PilotPoolSpec, Pool};
use roadstead_model::resources::pod_request;

use super::size::Size;

/// The ClassAd attributes by which the probe finds a PilotPool's slots in the collector, and the pilot of each slot.
pub const POOL_ATTRIBUTE: &str = "RoadsteadPool";
pub const PILOT_ATTRIBUTE: &str = "RoadsteadPilot";

/// The pools that OSG's image knows: the domain of each pool's collectors, and the value of `POOL` that selects it.
const OSG_POOLS: [(&str, &str); 3] = [
    (".ospool.osg-htc.org", "ospool"),
    (".ospool-itb.osg-htc.org", "itb-ospool"),
    (".facility.path-cc.io", "prod-path-facility"),
];
/// Where OSG's image looks for tokens. A `tokenPath` in this folder identifies that image.
const OSG_TOKENS: &str = "/etc/condor/tokens-orig.d/";
/// In OSG's image, supervisord kills HTCondor 10 seconds after asking it to stop.
const OSG_TIME_TO_STOP: i64 = 6;

pub type Variables = Vec<(String, String)>;

fn variables<const N: usize>(pairs: [(&str, &dyn ToString); N]) -> Variables {
    pairs.into_iter().map(|(name, value)| (name.into(), value.to_string())).collect()
}

fn has_osg_image(pool: &Pool) -> bool {
    pool.token_path.as_ref().is_some_and(|path| path.starts_with(OSG_TOKENS))
}

/// Returns the value of `POOL`, if the pilots run OSG's image and the image knows their pool.
pub fn osg_name(pool: &Pool) -> Option<&'static str> {
    has_osg_image(pool).then_some(())?;
    let host = pool.address.split([',', ':', '?']).next()?.trim().to_lowercase();
    OSG_POOLS.into_iter().find(|(domain, _)| host.ends_with(domain)).map(|(_, name)| name)
}

/// Returns the variables that connect a pilot to its pool. Schedds can seldom reach a pod, so it needs a broker (CCB).
pub fn of_pool(pool: &Pool) -> Variables {
    // If OSG's image is given a collector, it no longer chooses the collectors and brokers of a pool that it knows.
    let (mut all, broker) = match osg_name(pool) {
        Some(name) => (variables([("POOL", &name)]), pool.ccb.as_ref()),
        None => (
            variables([
                ("CONDOR_HOST", &pool.address),
                ("_CONDOR_COLLECTOR_HOST", &pool.address),
                // Otherwise the image would show the token to OSG's registry, and send its logs to OSG.
                ("ENABLE_REMOTE_SYSLOG", &false),
            ]),
            pool.ccb.as_ref().or(Some(&pool.address)),
        ),
    };
    all.extend(broker.filter(|it| !it.is_empty()).map(|it| ("_CONDOR_CCB_ADDRESS".into(), it.clone())));
    all
}

/// Returns the variables that fit the slot to the pod. The pilot has `time_to_stop` seconds to vacate its jobs.
pub fn of_slot(spec: &PilotPoolSpec, size: Size, time_to_stop: i64) -> Variables {
    let idle = spec.idle_timeout().as_secs();
    let time_to_stop =
        if has_osg_image(&spec.pool) { time_to_stop.min(OSG_TIME_TO_STOP) } else { time_to_stop };
    let mut all = variables([
        ("NUM_CPUS", &size.cpus),
        ("MEMORY", &size.memory_mib),
        ("ACCEPT_IDLE_MINUTES", &(idle / 60).max(1)),
        ("_CONDOR_NUM_CPUS", &size.cpus),
        ("_CONDOR_MEMORY", &size.memory_mib),
        ("_CONDOR_STARTD_NOCLAIM_SHUTDOWN", &idle),
        // A job that is killed with its pilot, and not vacated, appears to be running long afterwards.
        ("_CONDOR_MachineMaxVacateTime", &time_to_stop),
        ("_CONDOR_MAXJOBRETIREMENTTIME", &0),
    ]);
    // A CUDA image asks for all of its node's GPUs, and HTCondor would advertise them.
    if size.gpus == 0 && !has_other_devices(spec) {
        all.push(("NVIDIA_VISIBLE_DEVICES".into(), "void".into()));
    }
    all
}

/// Whether a pilot requests an extended resource that may be a GPU under another name, such as a MIG slice.
fn has_other_devices(spec: &PilotPoolSpec) -> bool {
    let request = spec.template.spec().map(|pod| pod_request(&pod)).unwrap_or_default();
    request.keys().any(|resource| resource.contains('/') && resource != spec.gpu_resource())
}

/// Returns the variables that make a pilot advertise its own name and the UID of its PilotPool.
pub fn of_identity(pool_uid: &str, name: &str) -> Variables {
    // A variable cannot extend the image's `STARTD_ATTRS`, because a self-reference hangs the startd. So the attributes
    // are added to the default of HTCondor's own list, `SYSTEM_STARTD_ATTRS`.
    let attributes = format!("COLLECTOR_HOST_STRING DedicatedScheduler {POOL_ATTRIBUTE} {PILOT_ATTRIBUTE}");
    variables([
        (&format!("_CONDOR_{POOL_ATTRIBUTE}"), &format!("{pool_uid:?}")),
        (&format!("_CONDOR_{PILOT_ATTRIBUTE}"), &format!("{name:?}")),
        ("_CONDOR_SYSTEM_STARTD_ATTRS", &attributes),
    ])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pilots::tests::spec;

    fn has(variables: &Variables, name: &str) -> bool {
        variables.iter().any(|(other, _)| other == name)
    }

    #[test]
    fn plain_htcondor_is_told_the_collector_even_of_a_pool_that_osgs_image_knows() {
        let variables = of_pool(&spec(json!({"pool": {"address": "cm-1.ospool.osg-htc.org"}})).pool);
        assert!(has(&variables, "_CONDOR_COLLECTOR_HOST") && has(&variables, "_CONDOR_CCB_ADDRESS"));
    }

    #[test]
    fn gpus_are_hidden_only_from_a_pilot_that_requests_no_device() {
        for (resource, is_hidden) in [("ephemeral-storage", true), ("nvidia.com/mig-1g.5gb", false)] {
            let container =
                json!({"name": "pilot", "resources": {"limits": {"cpu": 1, "memory": "1Gi", resource: 1}}});
            let spec = spec(json!({"template": {"spec": {"containers": [container]}}}));
            let variables = of_slot(&spec, Size::of_template(&spec), 20);
            assert_eq!(has(&variables, "NVIDIA_VISIBLE_DEVICES"), is_hidden);
        }
    }
}
