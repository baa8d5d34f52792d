//! What admission reads of the kinds of dynamic resource allocation (DRA), in `resource.k8s.io/v1`. None of it is
//! written to an API server.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::pod::Toleration;
use crate::quantity::{Quantity, ResourceList};

/// Declares read-only views. Every field may be left out, and any other field is ignored.
macro_rules! views {
    ($($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase", default)]
        pub struct $name { $($(#[$attribute])* pub $field: $type),* }
    )*};
}

views! {
    /// An entry of a pod's `spec.resourceClaims`. It names a claim that pods share, or a template from which each pod
    /// gets a claim of its own.
    PodClaim { name: String, resource_claim_name: Option<String>, resource_claim_template_name: Option<String> }

    DeviceClassSpec { selectors: Vec<DeviceSelector>, extended_resource_name: Option<String> }
    DeviceSelector { cel: CelSelector }
    CelSelector { expression: String }

    ClaimTemplateSpec { spec: ClaimSpec }
    ClaimSpec { devices: DeviceClaim }
    DeviceClaim { requests: Vec<DeviceRequest> }
    DeviceRequest { exactly: Option<ExactRequest>, first_available: Vec<ExactRequest> }
    /// A request for devices of one class, or one alternative of `firstAvailable`.
    ExactRequest {
        device_class_name: String,
        selectors: Vec<DeviceSelector>,
        allocation_mode: Option<String>,
        count: Option<u64>,
        admin_access: bool,
        capacity: CapacityRequirements,
        tolerations: Vec<Toleration>,
    }
    CapacityRequirements { requests: ResourceList }

    ClaimStatus { allocation: Option<Allocation>, reserved_for: Vec<Consumer> }
    Allocation { devices: AllocatedDevices }
    AllocatedDevices { results: Vec<AllocatedDevice> }
    AllocatedDevice {
        driver: String,
        pool: String,
        device: String,
        admin_access: bool,
        consumed_capacity: ResourceList,
    }
    Consumer { resource: String, name: String }

    SliceSpec {
        driver: String,
        pool: Pool,
        node_name: Option<String>,
        devices: Vec<Device>,
        shared_counters: Vec<CounterSet>,
    }
    Pool { name: String, generation: i64, resource_slice_count: usize }
    Device {
        name: String,
        node_name: Option<String>,
        attributes: BTreeMap<String, Attribute>,
        capacity: BTreeMap<String, DeviceCapacity>,
        consumes_counters: Vec<CounterSet>,
        allow_multiple_allocations: bool,
        taints: Vec<DeviceTaint>,
    }
    /// One of these fields is set.
    Attribute { int: Option<i64>, bool: Option<bool>, string: Option<String>, version: Option<String> }
    DeviceCapacity { value: Quantity, request_policy: RequestPolicy }
    RequestPolicy { default: Option<Quantity>, valid_values: Vec<Quantity>, valid_range: Option<ValidRange> }
    ValidRange { min: Quantity, max: Option<Quantity>, step: Option<Quantity> }
    /// The counters that the partitions of one physical device share, or what one partition consumes of them.
    CounterSet { #[serde(alias = "counterSet")] name: String, counters: BTreeMap<String, Counter> }
    Counter { value: Quantity }
    DeviceTaint { key: String, value: String, effect: String }
}

impl DeviceRequest {
    /// Returns the alternatives, in order of preference. A request for administrative access allocates nothing, and so
    /// has none.
    pub fn alternatives(&self) -> &[ExactRequest] {
        match &self.exactly {
            Some(exact) if exact.admin_access => &[],
            Some(exact) => std::slice::from_ref(exact),
            None => &self.first_available,
        }
    }

    /// Returns the field of one alternative, relative to the request.
    pub fn field(&self, alternative: usize) -> String {
        if self.exactly.is_some() { "exactly".into() } else { format!("firstAvailable[{alternative}]") }
    }
}

impl ExactRequest {
    pub fn count(&self) -> u64 {
        self.count.unwrap_or(1).max(1)
    }

    /// False for `All`, and for any mode that is newer than this crate.
    pub fn has_exact_count(&self) -> bool {
        matches!(self.allocation_mode.as_deref(), None | Some("" | "ExactCount"))
    }
}

impl DeviceCapacity {
    /// Returns what one allocation consumes, rounded up as the policy says. Returns `None` if the policy allows no
    /// amount that is large enough.
    pub fn consumed(&self, requested: Option<Quantity>) -> Option<Quantity> {
        let RequestPolicy { default, valid_values, valid_range } = &self.request_policy;
        let requested = requested.or(*default).unwrap_or(self.value);
        match valid_range {
            _ if !valid_values.is_empty() => valid_values.iter().copied().filter(|it| *it >= requested).min(),
            Some(range) => range.round_up(requested),
            None => Some(requested),
        }
    }
}

impl ValidRange {
    fn round_up(&self, requested: Quantity) -> Option<Quantity> {
        let (min, step) = (self.min.ceil_units(), self.step.map_or(1, Quantity::ceil_units).max(1));
        let above_min = (requested.ceil_units() - min).max(0);
        let rounded = Quantity::from_units(min + (above_min + step - 1) / step * step);
        self.max.is_none_or(|max| rounded <= max).then_some(rounded)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_for_capacity_is_rounded_up_as_the_policy_says() {
        let values = json!({"default": 20, "validValues": [10, 20, 40]});
        let range = json!({"validRange": {"min": 5, "step": 10, "max": 40}});
        for (policy, requested, consumed) in [
            (json!({}), None, Some(80)),
            (json!({}), Some(7), Some(7)),
            (values.clone(), None, Some(20)),
            (values.clone(), Some(21), Some(40)),
            (values, Some(41), None),
            (range.clone(), Some(1), Some(5)),
            (range.clone(), Some(15), Some(15)),
            (range.clone(), Some(16), Some(25)),
            (range, Some(36), None),
        ] {
            let capacity: DeviceCapacity =
                serde_json::from_value(json!({"value": 80, "requestPolicy": policy})).unwrap();
            let actual = capacity.consumed(requested.map(Quantity::from_units));
            assert_eq!(actual.map(Quantity::ceil_units), consumed, "{policy}, {requested:?}");
        }
    }
}
