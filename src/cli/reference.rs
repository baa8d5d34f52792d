//! Tests that the manual's reference pages match the code. `UPDATE_REFERENCE=1` rewrites the pages.

use std::path::Path;

use clap::{Command, CommandFactory};
use roadstead_client::WriteMetrics;
use roadstead_controller::metrics::metric_descriptions;
use roadstead_controller::views::GAUGES;
use roadstead_model::supported_config;
use serde_json::{Value, json};

#[track_caller]
fn assert_page(name: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("site/src/reference/{name}.md"));
    let text = format!("<!-- Generated from the code. Do not edit. -->\n{text}");
    if std::env::var_os("UPDATE_REFERENCE").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    let is_current = std::fs::read_to_string(&path).is_ok_and(|stored| stored == text);
    assert!(is_current, "{name}.md is out of date: run `UPDATE_REFERENCE=1 cargo test reference::`");
}

fn table<const N: usize>(titles: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let cell = |text: String| text.replace('\n', " ").replace('|', "\\|");
    let rows: String = rows.into_iter().map(|row| format!("| {} |\n", row.map(cell).join(" | "))).collect();
    format!("| {} |\n|{}\n{rows}", titles.join(" | "), "---|".repeat(N))
}

#[test]
fn commands() {
    fn describe(command: &mut Command, page: &mut String) {
        let (name, help) =
            (command.get_bin_name().unwrap_or("roadstead").to_owned(), command.render_long_help());
        let help: String = help.to_string().lines().map(|line| format!("{}\n", line.trim_end())).collect();
        page.push_str(&format!("\n## `{name}`\n\n```text\n{help}```\n"));
        let is_shown = |it: &&mut Command| it.get_name() != "help" && !it.is_hide_set();
        command.get_subcommands_mut().filter(is_shown).for_each(|it| describe(it, page));
    }
    fn without_env_values(command: Command) -> Command {
        command.mut_args(|arg| arg.hide_env_values(true)).mut_subcommands(without_env_values)
    }
    let (mut root, mut page) = (without_env_values(super::Cli::command()), "# Command line\n".to_owned());
    root.build();
    describe(&mut root, &mut page);
    assert_page("commands", &page);
}

#[test]
fn configuration() {
    let rows = supported_config::DESCRIBED
        .iter()
        .map(|[path, default, about]| [format!("`{path}`"), (*default).into(), (*about).into()]);
    let about = "These settings of [the file](../controller.md#configuration) take effect.";
    let table = table(["Setting", "Default", "Meaning"], rows);
    assert_page("configuration", &format!("# Configuration\n\n{about}\n\n{table}"));
}

#[test]
fn metrics() {
    let row = |name: &str, type_: &str, labels: &[&str], help: &str| {
        let labels: Vec<_> = labels.iter().map(|it| format!("`{it}`")).collect();
        [format!("`{name}`"), type_.into(), labels.join(", "), help.into()]
    };
    let (registry, _) = roadstead_runtime::registry().unwrap();
    let mut rows: Vec<_> =
        registry.gather().iter().map(|it| row(it.name(), "Gauge", &[], it.help())).collect();
    rows.extend(GAUGES.iter().map(|it| row(it.name, "Gauge", it.labels, it.help)));
    for it in
        metric_descriptions().unwrap().iter().chain(&WriteMetrics::register(&registry).unwrap().descriptors())
    {
        let type_ = if it.fq_name.ends_with("_total") { "Counter" } else { "Histogram" };
        let labels = Vec::from_iter(it.variable_labels.iter().map(String::as_str));
        rows.push(row(&it.fq_name, type_, &labels, &it.help));
    }
    rows.sort();
    let about = "[Monitoring](../monitoring.md) says where they are served.";
    let table = table(["Name", "Type", "Labels", "Meaning"], rows);
    assert_page("metrics", &format!("# Metrics\n\n{about}\n\n{table}"));
}

fn type_of(schema: &Value) -> String {
    let quoted = |it: &Value| format!("`{}`", it.as_str().unwrap_or_default());
    match (schema["enum"].as_array(), schema["type"].as_str()) {
        (Some(values), _) => Vec::from_iter(values.iter().map(quoted)).join(", "),
        (_, Some("array")) => format!("list of {}", type_of(&schema["items"])),
        (_, Some("object")) if schema["additionalProperties"].is_object() => {
            format!("map of {}", type_of(&schema["additionalProperties"]))
        }
        (_, Some(plain)) => plain.into(),
        _ if schema["x-kubernetes-int-or-string"] == true => "integer or string".into(),
        _ => "any".into(),
    }
}

/// Adds a row for each field of a schema. Kubernetes' own conditions and label selectors are not expanded.
fn list_fields(prefix: &str, schema: &Value, rows: &mut Vec<[String; 3]>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
        let default = field.get("default").filter(|it| !it.is_object() && !it.is_array());
        let note = default
            .map_or(if is_required { ", required" } else { "" }.into(), |it| format!(", by default `{it}`"));
        let description = field["description"].as_str().unwrap_or_default();
        rows.push([format!("`{prefix}{name}`"), type_of(field) + &note, description.into()]);
        match field.get("items") {
            _ if name == "conditions" || field["properties"].get("matchLabels").is_some() => {}
            Some(item) => list_fields(&format!("{prefix}{name}[]."), item, rows),
            None => list_fields(&format!("{prefix}{name}."), field, rows),
        }
    }
}

#[test]
fn api() {
    let mut page = "# API\n\n`kubectl explain` shows the same.\n".to_owned();
    for spec in roadstead_api::crd::all().into_iter().map(|crd| crd.spec) {
        let (version, mut rows) = (&spec.versions[0], Vec::new());
        let schema = &json!(version.schema)["openAPIV3Schema"];
        list_fields("", schema, &mut rows);
        let (scope, about) = (spec.scope.to_lowercase(), schema["description"].as_str().unwrap_or_default());
        let (kind, fields) = (spec.names.kind, table(["Field", "Type", "Meaning"], rows));
        let api_version = format!("{}/{}", spec.group, version.name);
        page.push_str(&format!("\n## {kind}\n\n`{api_version}`, of {scope} scope. {about}\n\n{fields}"));
    }
    assert_page("api", &page);
}
