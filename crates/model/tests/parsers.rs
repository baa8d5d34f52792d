//! A parser may refuse any text, but must say why, and must not panic.

use proptest::prelude::*;
use roadstead_api::pod::PodTemplate;
use roadstead_api::quantity::Quantity;
use roadstead_api::v1beta1;
use roadstead_model::fuzz::damaged;
use roadstead_model::{cluster_constraints, config, documents};
use serde_json::{Value, json};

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

fn error_of(bytes: &[u8]) -> String {
    documents::read("in", bytes).err().unwrap_or_default()
}

#[test]
fn a_file_that_cannot_be_parsed_is_refused_with_its_cause() {
    let doubling = |level: usize| format!("a{}: &a{0} [*a{level}, *a{level}]\n", level + 1);
    for (text, expected) in [
        (format!("a0: &a0 [ha]\n{}", String::from_iter((0..40).map(doubling))), "its aliases expand"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a,".repeat(10_000)), "its aliases expand"),
        ("[".repeat(100_000), "nested more than 64"),
        ("[".repeat(70) + &"]".repeat(70), "nested more than 64"),
        ("- ".repeat(100_000), "nested more than 64"),
        (format!("a: {}", "{a: ".repeat(999)), "nested more than 64"),
        (
            "apiVersion: a\napiVersion: b".into(),
            "in:2: it is not valid YAML: duplicate mapping key: apiVersion: put",
        ),
        ("a: 1\nb: [c\nd: 2".into(), "in:3: it is not valid YAML"),
        ("{\"a\": 1,\n\"b\": [}".into(), "in:2: it is not valid JSON"),
    ] {
        let error = error_of(text.as_bytes());
        assert!(error.contains(expected), "{error}");
    }
    // Gzip, zip, UTF-16 without a byte order mark, cut short, and with half a surrogate pair.
    for bytes in
        [&b"\x1f\x8b\x08\0"[..], b"PK\x03\x04\x14\0", b"a\0:\0", b"\xff\xfea\0:", b"\xff\xfe\x01\xd8"]
    {
        assert!(error_of(bytes).starts_with("in: it is not text"), "{bytes:?}");
    }
}

#[test]
fn a_value_of_the_wrong_type_is_described_without_the_names_of_rust_types() {
    for (text, expected) in [
        (
            "webhook: {port: 70000}",
            "webhook.port: invalid value: 70000, expected a whole number from 0 to 65535",
        ),
        (
            "webhook: {port: high}",
            r#"webhook.port: invalid type: "high", expected a whole number from 0 to 65535"#,
        ),
        ("namespace: [a]", "namespace: invalid type: list, expected a string"),
        ("tls: {cipherSuites: a}", r#"tls.cipherSuites: invalid type: "a", expected a list"#),
        ("kind: Other", r#"kind: unknown value "Other", expected one of Configuration"#),
    ] {
        assert_eq!(config::parse("in", text.as_bytes()).unwrap_err(), format!("in:1: {expected}"));
    }
}

#[test]
fn an_error_in_a_pod_template_names_the_field_and_no_position() {
    let template = PodTemplate::new(json!({"spec": {"containers": [{"resources": 7}]}})).unwrap();
    let error = template.spec().unwrap_err();
    assert!(
        error.starts_with("spec.containers[0].resources: invalid type") && !error.contains("line"),
        "{error}"
    );
}
