//! Adds up the claims of a Workload's pods. Each pod has its own claim from a template. A ResourceClaim that pods name
//! is shared, and is charged once, to the first pod set that needs it.

use std::collections::{BTreeMap, BTreeSet};

use roadstead_api::devices::{ClaimSpec, PodClaim};
use roadstead_api::quantity::ResourceList;
use roadstead_api::validation::FieldError;
use roadstead_engine::{Amount, Name};

use super::supply::{Amounts, Selection, add};
use super::{Claim, Devices, Inventory, selections};
use crate::cluster::Key;
use crate::resources::sum;

/// What the claims of one pod set need.
#[derive(Default)]
pub struct PodSetDevices {
    /// The charge for one pod's own claims.
    pub per_pod: ResourceList,
    pub on_node: Amounts,
    /// The charge for the shared claims that no earlier pod set has.
    pub shared: ResourceList,
    /// What those claims will use of the pods' one node, if they are not allocated yet.
    pub shared_on_node: Amounts,
    /// The nodes on which shared claims are allocated. The pods can run nowhere else.
    pub nodes: BTreeSet<Name>,
    pub shares_node_with_other_set: bool,
    /// The first reason for which a claim cannot be charged. Its field is relative to the pod.
    pub problem: Option<FieldError>,
}

/// An entry of a pod's `spec.resourceClaims`, with the object that it names.
struct Resolved<'a> {
    key: Key,
    spec: &'a ClaimSpec,
    /// The ResourceClaim, if the entry does not name a template.
    shared: Option<&'a Claim>,
}

impl Resolved<'_> {
    fn describe(&self, FieldError { field, problem }: FieldError) -> String {
        let (kind, spec) = if self.shared.is_some() {
            ("ResourceClaim", "spec")
        } else {
            ("ResourceClaimTemplate", "spec.spec")
        };
        format!("{kind} {:?}, {spec}.{field}: {problem}", self.key.name())
    }
}

impl Devices {
    /// Adds up a pod set's claims. `earlier` has the names of the shared claims that earlier pod sets are charged for.
    pub fn of_pod_set(
        &self,
        namespace: &str,
        claims: &[PodClaim],
        earlier: &BTreeSet<String>,
    ) -> PodSetDevices {
        let (mut total, mut counted) = (PodSetDevices::default(), BTreeSet::new());
        for (index, entry) in claims.iter().enumerate() {
            let added = self.resolve(namespace, entry).and_then(|claim| match claim.shared {
                None => self.add_own(&claim, &mut total),
                Some(_) if !counted.insert(claim.key.clone()) => Ok(()),
                Some(_) => self.add_shared(&claim, earlier.contains(claim.key.name()), &mut total),
            });
            let error =
                added.err().map(|problem| FieldError::new(format!("spec.resourceClaims[{index}]"), problem));
            total.problem = total.problem.or(error);
        }
        total
    }

    fn resolve(&self, namespace: &str, entry: &PodClaim) -> Result<Resolved<'_>, String> {
        let missing =
            |kind, key: &Key| format!("{kind} {:?} does not exist: create it in this namespace", key.name());
        match (&entry.resource_claim_name, &entry.resource_claim_template_name) {
            (Some(name), None) => {
                let key = Key::new(namespace, name);
                let claim = self.claims.get(&key).ok_or_else(|| missing("ResourceClaim", &key))?;
                Ok(Resolved { key, spec: &claim.spec, shared: Some(claim) })
            }
            (None, Some(name)) => {
                let key = Key::new(namespace, name);
                let spec = self.templates.get(&key).ok_or_else(|| missing("ResourceClaimTemplate", &key))?;
                Ok(Resolved { key, spec, shared: None })
            }
            _ => Err("set either resourceClaimName or resourceClaimTemplateName".into()),
        }
    }

    fn add_own(&self, claim: &Resolved, total: &mut PodSetDevices) -> Result<(), String> {
        add(&mut total.on_node, self.expected_on_node(claim.spec));
        let charge = self.charge(claim.spec).map_err(|error| claim.describe(error))?;
        total.per_pod = sum(charge, &total.per_pod);
        Ok(())
    }

    fn add_shared(
        &self,
        claim: &Resolved,
        is_charged: bool,
        total: &mut PodSetDevices,
    ) -> Result<(), String> {
        match claim.shared.filter(|shared| shared.is_allocated()) {
            Some(allocated) => total.nodes.extend(self.allocated_nodes(allocated)),
            None if is_charged => {
                total.shares_node_with_other_set |= !self.expected_on_node(claim.spec).is_empty()
            }
            None => add(&mut total.shared_on_node, self.expected_on_node(claim.spec)),
        }
        if !is_charged {
            let charge = self.charge(claim.spec).map_err(|error| claim.describe(error))?;
            total.shared = sum(charge, &total.shared);
        }
        Ok(())
    }

    /// Returns why this cluster's devices could never satisfy one pod, as far as Kueue checks that: for the requests
    /// with selectors. Any other request may be for nodes that an autoscaler has yet to add.
    pub fn shortage_at_home(&self, namespace: &str, claims: &[PodClaim]) -> Option<FieldError> {
        claims.iter().enumerate().find_map(|(index, entry)| {
            let claim = self.resolve(namespace, entry).ok()?;
            let is_selective = |selection: &Selection| selection.0.iter().all(|it| !it.selectors.is_empty());
            let mut checked = selections(claim.spec).filter(|(selection, _)| is_selective(selection));
            let shortage =
                checked.find_map(|(selection, needed)| self.home.shortage(&selection, needed, needed))?;
            let problem = format!("this cluster {shortage}: check the selectors of {:?}", claim.key.name());
            Some(FieldError::new(format!("spec.resourceClaims[{index}]"), problem))
        })
    }

    /// Returns why a worker could not run these pod sets even if it were idle, as a phrase that follows its name. Each
    /// pod set comes with its number of pods. If `ignores_nodes`, the worker only has to have the classes.
    pub fn shortage_on(
        &self,
        worker: &Inventory,
        namespace: &str,
        pod_sets: &[(Vec<PodClaim>, u32)],
        ignores_nodes: bool,
    ) -> Option<String> {
        let (mut needs, mut shared) = (BTreeMap::<Selection, (Amount, Amount)>::new(), BTreeSet::new());
        for (claims, pods) in pod_sets {
            for claim in claims.iter().filter_map(|entry| self.resolve(namespace, entry).ok()) {
                let times =
                    if claim.shared.is_some() { shared.insert(claim.key.clone()).into() } else { *pods };
                for (selection, needed) in selections(claim.spec) {
                    let (each, total) = needs.entry(selection).or_default();
                    (*each, *total) = (needed.max(*each), total.saturating_add(needed * Amount::from(times)));
                }
            }
        }
        needs.iter().find_map(|(selection, (each, total))| match ignores_nodes {
            true => worker.missing_class(selection),
            false => worker.shortage(selection, *each, *total),
        })
    }
}

impl Inventory {
    /// kube-scheduler allocates nothing for a request if the class of any of its alternatives is missing.
    fn missing_class(&self, selection: &Selection) -> Option<String> {
        let missing = selection.0.iter().find(|request| !self.has_class(&request.device_class_name))?;
        Some(format!("has no DeviceClass {:?}", missing.device_class_name))
    }

    fn shortage(&self, selection: &Selection, each: Amount, total: Amount) -> Option<String> {
        let what = selection.describe();
        self.missing_class(selection).or_else(|| match self.supply(selection) {
            Err(problem) => Some(format!("has a device that cannot be matched, since {problem}")),
            Ok(supply) if supply.total < total => {
                Some(format!("has {} {what}, and the job needs {total}", supply.total))
            }
            Ok(supply) => (supply.most_for_a_pod < each).then(|| {
                format!("has nodes with {} {what} at most, and a pod needs {each}", supply.most_for_a_pod)
            }),
        })
    }
}
