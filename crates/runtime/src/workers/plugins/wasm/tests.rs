use serde_json::json;

use super::*;

const EXAMPLE: &str = include_str!("../../../../../../examples/plugin.wat");

fn ask(source: &str, pod_labels: Value) -> Result<Opinion, String> {
    let sites = [("east", json!({"region": "eu", "price": "7"})), ("west", json!({"region": "eu2"}))];
    let sites = sites.map(|(name, labels)| CandidateWorker {
        name: name.into(),
        connected: true,
        node: json!({"metadata": {"labels": labels}}).into(),
    });
    let module = Module::compile(source.as_bytes(), &WasmModule::default())?;
    module.ask(&json!({"metadata": {"labels": pod_labels}}).into(), &sites).map_err(|failure| failure.words())
}

#[test]
fn the_example_filters_and_scores_however_it_was_saved() {
    for source in [EXAMPLE.into(), format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"))] {
        let open = ask(&source, json!({"data": "restrictee"})).unwrap();
        assert_eq!((open.refused, open.scores), (vec![], vec![("east".into(), 3), ("west".into(), 0)]));
        let bar = Bar { reason: "restricted data stays in the EU".into(), is_passing: false };
        assert_eq!(ask(&source, json!({"data": "restricted"})).unwrap().refused, [("west".into(), bar)]);
    }
}

#[test]
fn a_module_that_misbehaves_is_stopped_and_told_on() {
    let get = r#"(import "roadstead" "get" (func $get (param i32 i32 i32 i32) (result i32)))
                 (memory (export "memory") 1) (data (i32.const 0) "/pod")"#;
    let call = |arguments: [i32; 4]| {
        format!("(drop (call $get {}))", arguments.map(|it| format!("(i32.const {it})")).join(""))
    };
    for (head, body, expected) in [
        ("", "(loop (br 0))", "ran out of fuel in filter"),
        ("(func $spin (loop (br 0))) (start $spin)", "", "ran out of fuel"),
        ("(func $dive (call $dive))", "(call $dive)", "failed in filter"),
        ("", "unreachable", "failed in filter"),
        ("(memory 1)", "(drop (memory.grow (i32.const 256)))", "ran out of memory"),
        ("(memory 257)", "", "failed in filter"),
        ("(table 1000000 funcref)", "", "failed in filter"),
        (r#"(import "wasi_snapshot_preview1" "proc_exit" (func (param i32)))"#, "", "proc_exit"),
        (get, &format!("(loop {} (br 0))", call([0, 4, 0, 0])), "ran out of fuel"),
        (get, &call([-1, 4, 0, 0]), "out of bounds"),
        (get, &call([0, 4, -1, 9]), "out of bounds"),
        (get, &call([0, -1, 0, 0]), "ran out of fuel"),
        ("(oops", "", "is not a valid module"),
    ] {
        let source = format!(r#"(module {head} (func (export "filter") (result i32) {body} (i32.const 0)))"#);
        let problem = ask(&source, json!({})).unwrap_err();
        assert!(problem.contains(expected), "{source}: {problem}");
    }
    assert_eq!(ask("(module)", json!({})).unwrap_err(), "exports neither filter nor score");
}

#[test]
fn a_failure_to_score_rules_nothing_out() {
    let opinion =
        ask(r#"(module (func (export "score") (result i32) (loop (br 0)) (i32.const 0)))"#, json!({}));
    let failed_to_score = Some(Failure::Other("ran out of fuel in score".into()));
    assert_eq!(opinion, Ok(Opinion { failed_to_score, ..Opinion::default() }));
}
