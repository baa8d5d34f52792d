//! Interprets a running pilot's slot ads: how long the slots were claimed, or why none is claimed.

use jiff::SignedDuration;
use roadstead_api::pilots::Pool;

use super::environment::osg_name;
use super::probe::Slot;
use super::size::Size;

/// A running pilot, with the slots that it has advertised to the collector.
pub struct AdvertisedPilot<'a> {
    pub size: Size,
    pub slots: Vec<&'a Slot>,
}

impl AdvertisedPilot<'_> {
    pub fn is_claimed(&self) -> bool {
        self.slots.iter().any(|slot| slot.is_claimed)
    }

    pub fn has_had_a_job(&self) -> bool {
        self.slots.iter().any(|slot| slot.is_claimed || slot.jobs_started > 0)
    }

    /// Returns the CPU-hours and GPU-hours of the current claims within the last `window`, capped at the pod's size.
    pub fn hours(&self, window: SignedDuration) -> [f64; 2] {
        let window = window.as_secs_f64().max(0.0);
        let hours_of = |amount: fn(&Slot) -> u32, limit: u32| {
            let claims = self.slots.iter().filter(|slot| slot.is_claimed);
            let seconds: f64 =
                claims.map(|slot| f64::from(amount(slot)) * window.min(slot.seconds.into())).sum();
            seconds.min(f64::from(limit) * window) / 3600.0
        };
        [hours_of(|slot| slot.cpus, self.size.cpus), hours_of(|slot| slot.gpus, self.size.gpus)]
    }

    /// Explains why a pilot that has had time to be claimed has had no job.
    pub fn why_unclaimed(&self, pool: &Pool) -> &'static str {
        match self.slots.first() {
            None => {
                "The collector does not list the pilots. Their token may lack the right ADVERTISE_STARTD, \
                 or their set-up may hang: read a pilot's log."
            }
            Some(slot) if slot.refuses_all => {
                "The pilots' START expression is false for every job, as when the image's checks of the node fail: \
                 read a pilot's log."
            }
            Some(slot) if slot.has_broker => {
                "They are in the pool and can be reached, but no idle job has matched them."
            }
            Some(_) if pool.ccb.as_deref() == Some("") && osg_name(pool).is_none() => {
                "They have no connection broker, so no schedd outside their network can reach them. \
                 Remove spec.pool.ccb, or name a broker there."
            }
            Some(_) => {
                "No connection broker has taken them on, so no schedd outside their network can reach them. \
                 Check spec.pool.ccb, and that the pods may connect to the broker."
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pilots::tests::spec;

    const SIZE: Size = Size { cpus: 4, memory_mib: 1, gpus: 1 };

    #[test]
    fn only_claimed_time_within_the_window_counts_up_to_the_pod_size() {
        let slot =
            |is_claimed, cpus, seconds| Slot { is_claimed, cpus, gpus: cpus / 2, seconds, ..Slot::default() };
        let hours = |slots: &[Slot]| {
            AdvertisedPilot { size: SIZE, slots: slots.iter().collect() }.hours(SignedDuration::from_hours(1))
        };
        assert_eq!(hours(&[slot(false, 4, 9999)]), [0.0, 0.0]);
        assert_eq!(hours(&[slot(false, 1, 9999), slot(true, 1, 9999), slot(true, 2, 1800)]), [2.0, 0.5]);
        assert_eq!(hours(&[slot(true, 99, 9999)]), [4.0, 1.0]);
    }

    #[test]
    fn each_cause_of_an_unclaimed_pilot_has_its_own_message() {
        for (slot, ccb, expected) in [
            (None, None, "does not list the pilots"),
            (Some((true, true)), None, "START"),
            (Some((true, false)), None, "no idle job has matched"),
            (Some((false, false)), None, "Check spec.pool.ccb"),
            (Some((false, false)), Some(""), "Remove spec.pool.ccb"),
        ] {
            let slot =
                slot.map(|(has_broker, refuses_all)| Slot { has_broker, refuses_all, ..Slot::default() });
            let pilot = AdvertisedPilot { size: SIZE, slots: slot.iter().collect() };
            let message = pilot.why_unclaimed(&spec(json!({"pool": {"ccb": ccb}})).pool);
            assert!(message.contains(expected), "{expected}");
        }
    }
}
