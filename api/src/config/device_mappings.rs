//! `resources.deviceClassMappings`: the resources under which quota counts the devices that pods claim.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::devices::DeviceSelector;
use crate::validation::{is_dns_subdomain, is_qualified_name};

const MAX_MAPPINGS: usize = 16;
const MAX_CLASSES: usize = 8;

/// Charges the devices of some DeviceClasses to one resource.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeviceClassMapping {
    /// The resource that ClusterQueues cover.
    pub name: String,
    pub device_class_names: Vec<String>,
    /// What is charged in place of the number of devices. The amounts of all sources are added up.
    #[serde(default)]
    pub sources: Vec<DeviceSource>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "WrittenSource")]
pub enum DeviceSource {
    /// A counter that the partitions of a device share.
    Counter(SourceSpec),
    /// A capacity of which several claims may each consume a part.
    Capacity(SourceSpec),
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SourceSpec {
    /// The name of the counter or the capacity.
    pub name: String,
    pub driver: String,
    pub device_selector: DeviceSelector,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenSource {
    counter: Option<SourceSpec>,
    capacity: Option<SourceSpec>,
}

impl TryFrom<WrittenSource> for DeviceSource {
    type Error = &'static str;

    fn try_from(WrittenSource { counter, capacity }: WrittenSource) -> Result<Self, Self::Error> {
        let source = counter.map(Self::Counter).xor(capacity.map(Self::Capacity));
        let source = source.ok_or("set either counter or capacity")?;
        match source.spec() {
            spec if spec.name.is_empty() => Err("set name to that of the counter or the capacity"),
            spec if !is_dns_subdomain(&spec.driver) => Err("set driver to a name such as gpu.nvidia.com"),
            _ => Ok(source),
        }
    }
}

impl DeviceSource {
    pub fn spec(&self) -> &SourceSpec {
        let (Self::Counter(spec) | Self::Capacity(spec)) = self;
        spec
    }

    /// Returns the field that is set.
    pub fn field(&self) -> &'static str {
        if matches!(self, Self::Counter(_)) { "counter" } else { "capacity" }
    }
}

impl DeviceClassMapping {
    fn counter(&self) -> Option<&str> {
        if let DeviceSource::Counter(spec) = self.sources.first()? { Some(&spec.name) } else { None }
    }

    fn check(&self) -> Result<(), String> {
        let Self { name, device_class_names: classes, sources } = self;
        if !is_qualified_name(name) || name == "pods" {
            Err(format!("{name:?} cannot be the name of a resource: use a name such as example.org/gpu"))
        } else if !(1..=MAX_CLASSES).contains(&classes.len()) {
            Err(format!("give mapping {name:?} 1 to {MAX_CLASSES} deviceClassNames"))
        } else if sources.windows(2).any(|pair| pair[0].field() != pair[1].field()) {
            Err(format!("mapping {name:?} has both counter and capacity sources: keep one kind"))
        } else {
            Ok(())
        }
    }
}

pub(super) fn check(mappings: &[DeviceClassMapping]) -> Result<(), String> {
    if mappings.len() > MAX_MAPPINGS {
        return Err(format!("list {MAX_MAPPINGS} mappings at most"));
    }
    let mut counters_by_class = BTreeMap::<&str, Vec<Option<&str>>>::new();
    for (index, mapping) in mappings.iter().enumerate() {
        mapping.check()?;
        if mappings[..index].iter().any(|earlier| earlier.name == mapping.name) {
            return Err(format!("two mappings are named {:?}: merge their deviceClassNames", mapping.name));
        }
        for class in &mapping.device_class_names {
            let (earlier, counter) = (counters_by_class.entry(class).or_default(), mapping.counter());
            if earlier.iter().any(|other| other.is_none() || counter.is_none() || *other == counter) {
                return Err(format!(
                    "DeviceClass {class:?} is listed twice: list it once, or once for each different counter"
                ));
            }
            earlier.push(counter);
        }
    }
    Ok(())
}
