//! A parser may refuse any text, and must not panic.

use proptest::prelude::*;
use roadstead_api::quantity::Quantity;
use roadstead_model::fuzz::damaged;
use roadstead_model::{cluster_constraints, config, v1beta1};
use serde_json::Value;

const CONFIGURATION: &str =
    "namespace: a\nhealth: {healthProbeBindAddress: ':80'}\nwaitForPodsReady: {timeout: 1h30m}";
const WORKLOAD: &str = "spec: {priorityClassRef: {group: a, kind: b, name: c}, cohort: a, admissionChecks: [a]}\n\
    status: {admission: {podSetAssignments: [{topologyAssignment: {levels: [a], slices: [{domainCount: 2, \
    valuesPerLevel: [{individual: {prefix: n, roots: [a, b]}}], podCounts: {universal: 1}}]}}]}}";

proptest! {
    #[test]
    fn a_parsed_quantity_is_printed_so_that_it_parses_the_same(text in damaged(&["1.5Gi", "250m", "12e3", "-0.001k", "8Ei"])) {
        if let Ok(quantity) = text.parse::<Quantity>() {
            prop_assert_eq!(quantity.to_string().parse::<Quantity>().ok(), Some(quantity));
        }
    }

    #[test]
    fn a_damaged_selector_causes_no_panic(text in damaged(&["region in (a, b),!spot,gpu!=none"])) {
        drop(cluster_constraints::selector(&text));
    }

    #[test]
    fn a_damaged_configuration_causes_no_panic(text in damaged(&[CONFIGURATION])) {
        drop(config::parse("config", text.as_bytes()));
    }

    #[test]
    fn converting_a_damaged_object_causes_no_panic(text in damaged(&[WORKLOAD])) {
        let mut object: Value = serde_saphyr::from_str(&text).unwrap_or_default();
        for kind in ["Workload", "ClusterQueue", "MultiKueueCluster"] {
            v1beta1::revert(kind, &mut object);
            v1beta1::convert(kind, &mut object);
        }
    }
}
