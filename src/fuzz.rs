//! Seeded fuzzing of the parsers that are our own. `FUZZ_ROUNDS=1000000 cargo test --release fuzz` runs more.

/// Pieces that tend to matter to a parser.
const PIECES: [&str; 28] = [
    "-",
    "0",
    "9223372036854775807",
    "99999999999999999999999999999999999999999",
    "1e999",
    "1e-999",
    ".",
    ",",
    ";",
    "|",
    "\"",
    "\n",
    "\r",
    "\t",
    " ",
    "é",
    "\u{feff}",
    "😀",
    "\0",
    "[",
    "{}",
    "null",
    "(",
    "!=",
    ":",
    "NaN",
    "&a ",
    "*a",
];

/// Gives `read` damaged copies of the samples. It may refuse any, and must not panic.
pub fn fuzz(samples: &[&str], read: impl Fn(&str)) {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(300, |text| text.parse().unwrap());
    for seed in 0..rounds {
        let mut dice = fastrand::Rng::with_seed(seed);
        let mut text = samples[dice.usize(..samples.len())].to_owned();
        (0..dice.u8(1..4)).for_each(|_| damage(&mut text, &mut dice));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read(&text)));
        assert!(outcome.is_ok(), "it panics at {text:?}");
    }
}

fn damage(text: &mut String, dice: &mut fastrand::Rng) {
    let start = text.floor_char_boundary(dice.usize(..=text.len()));
    let end = text.floor_char_boundary(start + dice.usize(..12));
    let word = text[start..].find([' ', ',', '\n', '}']).map_or(text.len(), |length| start + length);
    let (range, piece) = match dice.u8(..5) {
        0 => (start..end, String::new()),
        1 => (start..start, text[start..end].repeat(dice.usize(1..4))),
        2 => (start..start, PIECES[dice.usize(..PIECES.len())].into()),
        _ => (start..word, PIECES[dice.usize(..PIECES.len())].into()),
    };
    text.replace_range(range, &piece);
}

mod of_manifests {
    use jiff::Timestamp;
    use roadstead_api::quantity::Quantity;
    use serde_json::Value;

    use super::fuzz;
    use crate::model::manifests::{Manifests, v1beta1};
    use crate::model::{config, wishes};

    #[test]
    fn a_quantity_that_is_read_is_written_so_that_it_reads_the_same() {
        fuzz(&["1.5Gi", "250m", "12e3", "-0.001k", "8Ei"], |text| {
            if let Ok(quantity) = text.parse::<Quantity>() {
                assert_eq!(quantity.to_string().parse::<Quantity>().ok(), Some(quantity));
            }
        });
    }

    #[test]
    fn selectors_and_settings() {
        fuzz(&["region in (a, b),!spot,gpu!=none"], |text| drop(wishes::selector(text)));
        let settings =
            "namespace: a\nhealth: {healthProbeBindAddress: ':80'}\nwaitForPodsReady: {timeout: 1h30m}";
        fuzz(&[settings], |text| drop(config::parse("config", text.as_bytes())));
    }

    #[test]
    fn whole_plans() {
        let samples =
            [include_str!("../examples/racks.yaml"), include_str!("../examples/single-cluster.yaml")];
        fuzz(&samples, |text| {
            let mut manifests = Manifests::default();
            manifests.read("file", text.as_bytes(), "default");
            drop(crate::plan::plan(manifests, Default::default(), Timestamp::UNIX_EPOCH));
        });
    }

    #[test]
    fn conversions() {
        let workload = "spec: {priorityClassRef: {group: a, kind: b, name: c}, cohort: a, admissionChecks: [a]}\n\
            status: {admission: {podSetAssignments: [{topologyAssignment: {levels: [a], slices: [{domainCount: 2, \
            valuesPerLevel: [{individual: {prefix: n, roots: [a, b]}}], podCounts: {universal: 1}}]}}]}}";
        fuzz(&[workload], |text| {
            let mut object: Value = serde_saphyr::from_str(text).unwrap_or_default();
            for kind in ["Workload", "ClusterQueue", "MultiKueueCluster"] {
                v1beta1::revert(kind, &mut object);
                v1beta1::convert(kind, &mut object);
            }
        });
    }
}
