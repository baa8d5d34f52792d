//! Tests of WebAssembly plug-ins: the example module, and the sandbox's limits.

use serde_json::json;

use super::*;

const EXAMPLE: &str = include_str!("../../../../../../examples/plugin.wat");

fn evaluate(source: &str, pod_labels: Value) -> Result<Evaluation, String> {
    let workers = [("east", json!({"region": "eu", "price": "7"})), ("west", json!({"region": "eu2"}))];
    let workers = workers.map(|(name, labels)| CandidateWorker {
        name: name.into(),
        connected: true,
        node: json!({"metadata": {"labels": labels}}).into(),
    });
    let module = Module::compile(source.as_bytes(), &WasmModule::default())?;
    let pod = json!({"metadata": {"labels": pod_labels}}).into();
    module.evaluate(&pod, &workers).map_err(|error| error.message())
}

#[test]
fn the_example_filters_and_scores_with_or_without_a_bom_and_crlf() {
    for source in [EXAMPLE.into(), format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"))] {
        let unrestricted = evaluate(&source, json!({"data": "restrictee"})).unwrap();
        assert_eq!(unrestricted.rejected, []);
        assert_eq!(unrestricted.scores, [("east".into(), 3), ("west".into(), 0)]);
        let restricted = evaluate(&source, json!({"data": "restricted"})).unwrap();
        let rejection =
            FilterRejection { reason: "restricted data stays in the EU".into(), is_transient: false };
        assert_eq!(restricted.rejected, [("west".into(), rejection)]);
    }
}

#[test]
fn a_module_that_misbehaves_is_stopped_and_reported() {
    let get = r#"(import "roadstead" "get" (func $get (param i32 i32 i32 i32) (result i32)))
                 (memory (export "memory") 1) (data (i32.const 0) "/pod")"#;
    let call = |arguments: [i32; 4]| {
        format!("(drop (call $get {}))", arguments.map(|argument| format!("(i32.const {argument})")).join(""))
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
        let problem = evaluate(&source, json!({})).unwrap_err();
        assert!(problem.contains(expected), "{source}: {problem}");
    }
    assert_eq!(evaluate("(module)", json!({})).unwrap_err(), "exports neither filter nor score");
}

#[test]
fn a_failure_to_score_rules_nothing_out() {
    let evaluation =
        evaluate(r#"(module (func (export "score") (result i32) (loop (br 0)) (i32.const 0)))"#, json!({}));
    let score_failure = Some(PluginError::Other("ran out of fuel in score".into()));
    assert_eq!(evaluation, Ok(Evaluation { score_failure, ..Evaluation::default() }));
}
