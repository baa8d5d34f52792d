//! Checks that the manual's examples are valid, and that its links resolve.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::*;

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = in_project(folder).read_dir().unwrap();
    entries
        .map(|it| it.unwrap().path())
        .filter(|it| it.extension().is_some_and(|it| it == extension))
        .collect()
}

fn pages() -> Vec<PathBuf> {
    [".", "site/src", "site/src/reference"].iter().flat_map(|folder| files(folder, "md")).collect()
}

fn read(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap()
}

fn anchors(page: &str) -> Vec<String> {
    let kept =
        |it: char| (it.is_alphanumeric() || " -_".contains(it)).then_some(if it == ' ' { '-' } else { it });
    let headings = page.lines().filter(|line| line.starts_with('#'));
    headings
        .map(|line| line.trim_start_matches(['#', ' ']).to_lowercase().chars().filter_map(kept).collect())
        .collect()
}

#[test]
fn every_link_leads_somewhere() {
    let (link, mut broken) = (Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)").unwrap(), Vec::new());
    for page in pages() {
        for found in link.captures_iter(&read(&page)) {
            let target = if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let has = |anchor: regex::Match| anchors(&read(&target)).contains(&anchor.as_str().into());
            if !target.exists() || !found.get(2).is_none_or(has) {
                broken.push(format!("{}: {}", page.display(), &found[0]));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn every_page_is_in_the_contents() {
    let (contents, pages) = (include_str!("../../site/src/SUMMARY.md"), pages());
    let names = pages.iter().filter_map(|page| page.to_str()?.split_once("site/src/")).map(|(_, name)| name);
    assert_eq!(Vec::from_iter(names.filter(|name| !contents.contains(&format!("({name})")))), ["SUMMARY.md"]);
}

/// Completes a block that shows only a `spec`, as an object of the kind that its page is about.
fn whole(page: &Path, block: Value) -> Value {
    let queue = object("ClusterQueue", "example", json!({"cohortName": "example"}));
    match block["kind"].is_null() && block["spec"].is_object() {
        true if page.ends_with("preemption.md") => with(queue, block),
        true => with(object("FleetPolicy", "example", json!({})), block),
        false => block,
    }
}

fn blocks_in(page: &Path) -> Vec<Value> {
    let (block, text) = (Regex::new("(?s)```yaml\n(.*?)```").unwrap(), read(page));
    block.captures_iter(&text).flat_map(|found| serde_saphyr::from_multiple(&found[1]).unwrap()).collect()
}

#[test]
fn the_api_server_and_the_webhooks_take_every_manifest() {
    let (cluster, mut tried) = (&fleet_with_kinds().manager, 0);
    let team = Team::new(cluster, "manual");
    cluster.create(&team.example("TrainJob")[0]);
    for page in pages().iter().filter(|page| !page.ends_with("simulate.md")) {
        for block in blocks_in(page) {
            let is_whole = block["kind"].is_string();
            let mut manifest = whole(page, block);
            let Some(kind) = manifest["kind"].as_str().map(String::from) else { continue };
            if !is_whole {
                manifest["apiVersion"] = api_version(&kind).into();
            }
            manifest["metadata"].as_object_mut().unwrap().remove("namespace");
            let outcome = cluster.kubectl("create --dry-run=server -n manual -f -", &manifest.to_string());
            let refusal = outcome.err().filter(|error| !error.contains("already exists"));
            assert_eq!(refusal, None, "in {}", page.display());
            tried += 1;
        }
    }
    assert!(tried > 20, "only {tried} were found");
}

#[test]
fn every_other_example_is_accepted_by_the_program_that_reads_it() {
    for page in pages() {
        let is_other =
            |block: &Value| block["kind"] == "Scenario" || whole(&page, block.clone())["kind"].is_null();
        for block in blocks_in(&page).into_iter().filter(is_other) {
            let outcome = match page.file_name().unwrap().to_str().unwrap() {
                "simulate.md" => simulate(block),
                "entry-point.md" => configure_entry_point(&block),
                "install.md" | "platforms.md" => install(&block),
                _ => configure(block),
            };
            assert_eq!(outcome, Ok(()), "in {}", page.display());
        }
    }
}

fn configure(settings: Value) -> Result<(), String> {
    let file =
        with(json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"}), settings);
    let flavor = versioned(object("ResourceFlavor", "any", json!({})));
    let (_, warnings) = plan("-f -", &[("-", format!("{file}\n---\n{flavor}").as_bytes())])?;
    if warnings.contains("ignored") { Err(warnings) } else { Ok(()) }
}

/// The entry point opens its kubeconfig last, so an error about the kubeconfig means that the other settings are valid.
fn configure_entry_point(settings: &Value) -> Result<(), String> {
    let (reply, _) =
        offline("ce --config ce.yaml cancel a/b", &[("ce.yaml", settings.to_string().as_bytes())])?;
    if reply.contains("ce.kubeconfig") { Ok(()) } else { Err(reply) }
}

fn install(block: &Value) -> Result<(), String> {
    if block["syncPolicy"].is_object() {
        let set: Value = serde_saphyr::from_str(include_str!("../../examples/applicationset.yaml")).unwrap();
        let application = &set["spec"]["template"]["spec"];
        let has = |list: &&str| {
            block
                .pointer(list)
                .unwrap()
                .as_array()
                .unwrap()
                .iter()
                .all(|it| application.pointer(list).unwrap().as_array().unwrap().contains(it))
        };
        return ["/syncPolicy/syncOptions", "/ignoreDifferences"]
            .iter()
            .all(has)
            .then_some(())
            .ok_or(application.to_string());
    }
    let mut helm = std::process::Command::new("helm");
    helm.args(["template", "charts/roadstead", "--set", "image.repository=none", "--values", "-"]);
    printed(helm.current_dir(env!("CARGO_MANIFEST_DIR")).env("KUBECONFIG", "/dev/null"), &block.to_string())
        .map(drop)
}

fn simulate(block: Value) -> Result<(), String> {
    let bare = json!({"apiVersion": "roadstead.dev/v1alpha1", "kind": "Scenario", "metadata": {"name": "june"}, "spec": {"manifests": ["queues.yaml"]}});
    let scenario = if block["kind"].is_null() { with(bare, json!({"spec": block})) } else { block };
    let flavors = json!([{"name": "any", "resources": [{"name": "nvidia.com/gpu", "nominalQuota": 128}]}]);
    let group = json!({"coveredResources": ["nvidia.com/gpu"], "flavors": flavors});
    let queues = [
        object("ResourceFlavor", "any", json!({})),
        object("ClusterQueue", "main", json!({"namespaceSelector": {}, "resourceGroups": [group]})),
        local_queue("default/main", "main"),
    ];
    let queues = queues.map(|queue| versioned(queue).to_string()).join("\n---\n");
    let (scenario, trace) = (scenario.to_string(), "submit,duration,queue\n0,60,main\n");
    let files = [("june.yaml", &*scenario), ("queues.yaml", &queues), ("june.txt", trace)];
    offline("simulate june.yaml", &files.map(|(name, text)| (name, text.as_bytes()))).map(drop)
}
