//! What a claim is charged. An error names the field of the claim that keeps it from being charged, and the fix.
//!
//! A charge joins a pod's other requests under a name of its own, such as `example.org/gpu (claimed)`. No node has
//! that resource, and neither `excludeResourcePrefixes` nor `transformations` applies to it.

use roadstead_api::config::{DeviceClassMapping, DeviceSource, SourceSpec};
use roadstead_api::devices::{ClaimSpec, DeviceRequest, ExactRequest};
use roadstead_api::quantity::{Quantity, ResourceList};
use roadstead_api::validation::FieldError;

use super::inventory::DeviceRef;
use super::selector::compile;
use super::{Claim, Devices};
use crate::resources::{raise_to, sum};

const CLAIMED: &str = " (claimed)";

/// Returns the resource that quota counts, if this is the name of a charge for devices.
pub fn claimed_resource(name: &str) -> Option<&str> {
    name.strip_suffix(CLAIMED)
}

/// Checks that the selectors of the mappings' sources compile. The field is relative to the Configuration.
pub fn check_sources(mappings: &[DeviceClassMapping]) -> Result<(), FieldError> {
    for (index, mapping) in mappings.iter().enumerate() {
        for (position, source) in mapping.sources.iter().enumerate() {
            let field =
                format!("resources.deviceClassMappings[{index}].sources[{position}].{}", source.field());
            let error = |problem| FieldError::new(format!("{field}.deviceSelector.cel.expression"), problem);
            compile(&source.spec().device_selector).map_err(error)?;
        }
    }
    Ok(())
}

impl Devices {
    /// Returns the charge for one claim with this spec. An error's field is relative to the spec.
    pub(super) fn charge(&self, spec: &ClaimSpec) -> Result<ResourceList, FieldError> {
        spec.devices.requests.iter().enumerate().try_fold(ResourceList::new(), |total, (index, request)| {
            let within = |FieldError { field, problem }| {
                FieldError::new(format!("devices.requests[{index}].{field}"), problem)
            };
            let no_match = "no published device suits it and has what its quota counts: change its selectors or its \
                            capacity, or wait for such a device";
            let charge = self.charge_request(request).map_err(within)?;
            Ok(sum(total, &charge.ok_or_else(|| within(FieldError::new(request.field(0), no_match)))?))
        })
    }

    /// Returns the most that kube-scheduler could allocate for these claims now, or `None` if that cannot be charged.
    pub fn charge_existing<'a>(&self, claims: impl IntoIterator<Item = &'a Claim>) -> Option<ResourceList> {
        let mut total = ResourceList::new();
        for claim in claims {
            for request in &claim.spec.devices.requests {
                let extended = self.as_extended_resource(request).filter(|_| claim.is_for_extended_resources);
                let charge =
                    extended.or_else(|| Some(self.charge_request(request).ok()?.unwrap_or_default()));
                total = sum(total, &charge?);
            }
        }
        Some(total)
    }

    /// Returns the extended resource that a pod would request for the same devices.
    fn as_extended_resource(&self, request: &DeviceRequest) -> Option<ResourceList> {
        let exact = request.exactly.as_ref().filter(|exact| exact.has_exact_count())?;
        let (resource, _) =
            self.home.extended_resources().find(|(_, class)| *class == exact.device_class_name)?;
        Some([(resource.into(), Quantity::from_units(exact.count().into()))].into())
    }

    /// Charges the extended resources that a mapped DeviceClass backs as devices, except those that `keep` accepts.
    pub fn map_extended(&self, mut request: ResourceList, keep: impl Fn(&str) -> bool) -> ResourceList {
        for (resource, mapping) in Vec::from_iter(self.mapped_extended(&request)) {
            if let Some(amount) = (!keep(&resource)).then(|| request.remove(&resource)).flatten() {
                request = sum(request, &[(format!("{}{CLAIMED}", mapping.name), amount)].into());
            }
        }
        request
    }

    /// Returns why an extended resource in a pod's request cannot be charged, if one cannot.
    pub fn extended_problem(&self, request: &ResourceList) -> Option<String> {
        self.mapped_extended(request).find_map(|(resource, mapping)| {
            let amount = *request.get(&resource)?;
            if !mapping.sources.is_empty() && amount > Quantity::default() {
                let name = &mapping.name;
                return Some(format!(
                    "{resource} counts devices, but their quota, {name}, does not: claim them with a ResourceClaimTemplate"
                ));
            }
            (Quantity::from_units(amount.ceil_units()) != amount).then(|| format!("request a whole number of {resource}"))
        })
    }

    fn mapped_extended<'a>(
        &'a self,
        request: &ResourceList,
    ) -> impl Iterator<Item = (String, &'a DeviceClassMapping)> {
        let names = request.keys().filter(|name| !self.mappings.is_empty() && name.contains('/'));
        names.filter_map(|name| Some((name.clone(), self.mappings_of(self.home.class_behind(name)?).next()?)))
    }

    pub(super) fn mappings_of<'a>(&'a self, class: &'a str) -> impl Iterator<Item = &'a DeviceClassMapping> {
        self.mappings.iter().filter(move |it| it.device_class_names.iter().any(|name| name == class))
    }

    /// Charges each resource the most that any alternative would take of it. Returns `None` if no device matches.
    fn charge_request(&self, request: &DeviceRequest) -> Result<Option<ResourceList>, FieldError> {
        let (mut most, mut has_match) = (ResourceList::new(), request.alternatives().is_empty());
        for (index, alternative) in request.alternatives().iter().enumerate() {
            let error = |field: &str, problem: String| FieldError::new(request.field(index) + field, problem);
            self.check(alternative).map_err(|(field, problem)| error(&field, problem))?;
            let charge = self.charges.get_or(alternative, || self.charge_exact(alternative));
            if let Some(charge) = charge.map_err(|problem| error(".selectors", problem))? {
                raise_to(&mut most, &charge);
                has_match = true;
            }
        }
        Ok(has_match.then_some(most))
    }

    /// Checks what does not depend on the devices. An error has the field, from the request down, and the problem.
    fn check(&self, request: &ExactRequest) -> Result<(), (String, String)> {
        let class = &request.device_class_name;
        if !request.has_exact_count() {
            let problem = "an unknown number of devices cannot be charged: use ExactCount, with a count";
            return Err((".allocationMode".into(), problem.into()));
        } else if self.mappings_of(class).next().is_none() {
            let problem = format!(
                "DeviceClass {class:?} has no quota: check the name, or ask an administrator to list it in resources.deviceClassMappings"
            );
            return Err((".deviceClassName".into(), problem));
        }
        request.selectors.iter().enumerate().try_for_each(|(index, selector)| {
            compile(selector).map(drop).map_err(|problem| (format!(".selectors[{index}]"), problem))
        })
    }

    /// Returns `None` if a mapping counts something that no matching device has.
    fn charge_exact(&self, request: &ExactRequest) -> Result<Option<ResourceList>, String> {
        let mut charge = ResourceList::new();
        for DeviceClassMapping { name, sources, .. } in self.mappings_of(&request.device_class_name) {
            let mut each = sources.is_empty().then(|| Quantity::from_units(1));
            for source in sources {
                each =
                    each.into_iter().chain(self.largest(source, request)?).reduce(|one, other| one + other);
            }
            let Some(each) = each else { return Ok(None) };
            let total = each.ceil_units().max(0).saturating_mul(request.count().into());
            charge.insert(format!("{name}{CLAIMED}"), Quantity::from_units(total));
        }
        Ok(Some(charge))
    }

    /// Returns the most that one matching device, in any cluster, would be charged by a source.
    fn largest(&self, source: &DeviceSource, request: &ExactRequest) -> Result<Option<Quantity>, String> {
        let SourceSpec { name, driver, device_selector } = source.spec();
        let amount = |device: DeviceRef| match source {
            DeviceSource::Counter(_) => {
                let of_name = device.counters().filter(|([.., counter], _)| counter == name);
                of_name.map(|(_, amount)| Quantity::from_units(amount)).reduce(|one, other| one + other)
            }
            DeviceSource::Capacity(_) => device.consumed(name, request),
        };
        let largest_in = |inventory: &super::Inventory| {
            let slices = inventory.pools().all.iter().filter(|slice| slice.spec.driver == *driver);
            let slices = Vec::from_iter(slices.cloned());
            Ok(inventory
                .matching(&slices, request, Some(device_selector))?
                .into_iter()
                .filter_map(amount)
                .max())
        };
        // A worker on whose devices a selector fails is passed over, so its error does not hold the job.
        let on_workers = self.workers().filter_map(|(_, inventory)| largest_in(inventory).ok().flatten());
        largest_in(&self.home).map(|at_home: Option<Quantity>| on_workers.chain(at_home).max())
    }
}
