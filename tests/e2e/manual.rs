//! The manual's examples apply, and its links lead somewhere.

use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::*;

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap();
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

/// A block that shows only a `spec` is of the kind that its page is about.
fn whole(page: &Path, block: Value) -> Value {
    let queue = object("ClusterQueue", "example", json!({"cohortName": "example"}));
    match block["kind"].is_null() && block["spec"].is_object() {
        true if page.ends_with("preemption.md") => with(queue, block),
        true => with(object("FleetPolicy", "example", json!({})), block),
        false => block,
    }
}

/// Scenarios, values and the entry point's settings are no Kubernetes objects, and have tests of their own.
#[test]
fn the_api_server_and_the_webhooks_take_every_manifest() {
    let (cluster, mut tried) = (&fleet_with_kinds().manager, 0);
    let team = Team::new(cluster, "manual");
    cluster.create(&team.example("TrainJob")[0]);
    let block = Regex::new("(?s)```yaml\n(.*?)```").unwrap();
    for page in pages().iter().filter(|page| !page.ends_with("simulate.md")) {
        for found in block.captures_iter(&read(page)) {
            let documents = serde_saphyr::from_multiple::<Value>(&found[1]).unwrap().into_iter();
            for mut manifest in documents.map(|it| whole(page, it)).filter(|it| it["kind"].is_string()) {
                manifest["metadata"].as_object_mut().unwrap().remove("namespace");
                let outcome =
                    cluster.kubectl("create --dry-run=server -n manual -f -", &manifest.to_string());
                let refusal = outcome.err().filter(|error| !error.contains("already exists"));
                assert_eq!(refusal, None, "in {}", page.display());
                tried += 1;
            }
        }
    }
    assert!(tried > 30, "only {tried} were found");
}
