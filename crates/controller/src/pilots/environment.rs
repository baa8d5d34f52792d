//! The variables that set a pilot up. HTCondor reads those that begin with `_CONDOR_`, and OSG's image the others.

use roadstead_api::pilots::{PilotPoolSpec, Pool};
use roadstead_model::resources::pod_request;

use super::size::Size;

/// The attributes by which the probe finds a pool's slots in the collector, and knows whose each is.
pub const POOL_ATTRIBUTE: &str = "RoadsteadPool";
pub const PILOT_ATTRIBUTE: &str = "RoadsteadPilot";

/// The pools that OSG's image knows: the domain of their collectors, and their name for its variable `POOL`.
const OSG_POOLS: [(&str, &str); 3] = [
    (".ospool.osg-htc.org", "ospool"),
    (".ospool-itb.osg-htc.org", "itb-ospool"),
    (".facility.path-cc.io", "prod-path-facility"),
];
/// Where OSG's image looks for tokens. A `tokenPath` there is how that image is known.
const OSG_TOKENS: &str = "/etc/condor/tokens-orig.d/";
/// In OSG's image, supervisord kills HTCondor 10 seconds after it has told it to stop.
const OSG_TIME_TO_STOP: i64 = 6;

pub type Variables = Vec<(String, String)>;

fn variables<const N: usize>(each: [(&str, &dyn ToString); N]) -> Variables {
    each.into_iter().map(|(name, value)| (name.into(), value.to_string())).collect()
}

fn has_osg_image(pool: &Pool) -> bool {
    pool.token_path.as_ref().is_some_and(|path| path.starts_with(OSG_TOKENS))
}

/// The name by which OSG's image knows a pool, if the pilots have that image and it does.
pub fn osg_name(pool: &Pool) -> Option<&'static str> {
    has_osg_image(pool).then_some(())?;
    let host = pool.address.split([',', ':', '?']).next()?.trim().to_lowercase();
    OSG_POOLS.into_iter().find(|(domain, _)| host.ends_with(domain)).map(|(_, name)| name)
}

/// Those that lead a pilot to its pool. A pod can seldom be called from outside its cluster, so it needs a broker.
pub fn of_pool(pool: &Pool) -> Variables {
    // Given any collector, OSG's image would no longer choose the collectors and brokers of the pool that it knows.
    let (mut all, broker) = match osg_name(pool) {
        Some(name) => (variables([("POOL", &name)]), pool.ccb.as_ref()),
        None => (
            variables([
                ("CONDOR_HOST", &pool.address),
                ("_CONDOR_COLLECTOR_HOST", &pool.address),
                // The image would show the token to OSG's registry, and send its logs to OSG.
                ("ENABLE_REMOTE_SYSLOG", &false),
            ]),
            pool.ccb.as_ref().or(Some(&pool.address)),
        ),
    };
    all.extend(broker.filter(|it| !it.is_empty()).map(|it| ("_CONDOR_CCB_ADDRESS".into(), it.clone())));
    all
}

/// Those that keep a pilot within its pod, which gives it `time_to_stop` seconds to give its jobs back.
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
        // A job that is killed with its pilot seems to run on for long.
        ("_CONDOR_MachineMaxVacateTime", &time_to_stop),
        ("_CONDOR_MAXJOBRETIREMENTTIME", &0),
    ]);
    // A CUDA image asks for all of its node's GPUs, and HTCondor would offer them.
    all.extend(
        (size.gpus == 0 && !has_other_devices(spec))
            .then(|| ("NVIDIA_VISIBLE_DEVICES".into(), "void".into())),
    );
    all
}

/// Whether a pilot requests an extended resource that may be a GPU under another name, such as a MIG slice.
fn has_other_devices(spec: &PilotPoolSpec) -> bool {
    let request = spec.template.spec().map(|pod| pod_request(&pod)).unwrap_or_default();
    request.keys().any(|resource| resource.contains('/') && resource != spec.gpu_resource())
}

/// Those that have a pilot advertise its PilotPool's UID and its own name.
pub fn of_identity(pool_uid: &str, name: &str) -> Variables {
    variables([
        (&format!("_CONDOR_{POOL_ATTRIBUTE}"), &format!("{pool_uid:?}")),
        (&format!("_CONDOR_{PILOT_ATTRIBUTE}"), &format!("{name:?}")),
        // A variable cannot add to the image's `STARTD_ATTRS`: one that refers to itself hangs the startd. This second
        // list is HTCondor's own, and is given with its default.
        (
            "_CONDOR_SYSTEM_STARTD_ATTRS",
            &format!("COLLECTOR_HOST_STRING DedicatedScheduler {POOL_ATTRIBUTE} {PILOT_ATTRIBUTE}"),
        ),
    ])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pilots::tests::spec;

    fn has(variables: &Variables, name: &str) -> bool {
        variables.iter().any(|(each, _)| each == name)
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
            assert_eq!(
                has(&of_slot(&spec, Size::of_template(&spec), 20), "NVIDIA_VISIBLE_DEVICES"),
                is_hidden
            );
        }
    }
}
