//! Checks `roadstead plan` against the decisions in `tests/conformance`, which were recorded from Kueue's scheduler.

use crate::support::*;

fn agrees(family: &str) {
    let path = format!("{}/tests/conformance/{family}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let cases = std::fs::read_to_string(path).unwrap();
    assert_ne!(cases.lines().count(), 0);
    for line in cases.lines() {
        let mut case: Value = serde_json::from_str(line).unwrap();
        let list = json!({"apiVersion": "v1", "kind": "List", "items": case["objects"]}).to_string();
        let arguments = format!("-f - -o json --now {}", text(&case["now"]));
        let (printed, warnings) = plan(&arguments, &[("-", list.as_bytes())]).unwrap();
        case["expect"]["pending"].as_array_mut().unwrap().sort_by_key(|name| text(name).to_owned());
        let decided = with(serde_json::from_str(&printed).unwrap(), json!({"explanations": null}));
        assert_eq!((&decided, warnings.as_str()), (&case["expect"], ""), "{}", case["name"]);
    }
}

macro_rules! families {
    ($($family:ident)*) => {$(
        #[test]
        fn $family() {
            agrees(stringify!($family));
        }
    )*};
}

families!(quota requests flavors borrow hierarchy preempt fair partial topology);
