//! Checks `crds/`, and the chart's copy of it, against the types that the CRDs are generated from.

use std::collections::BTreeMap;

use crate::support::*;

#[test]
fn the_files_match_the_types() {
    let render = |definition| {
        format!("# Generated from api/. Do not edit.\n{}", serde_saphyr::to_string(definition).unwrap())
    };
    let definitions = roadstead_api::crd::all();
    for folder in ["crds", "charts/roadstead/crds"].map(in_project) {
        let wanted: BTreeMap<_, _> = definitions
            .iter()
            .map(|each| (folder.join(format!("{}.yaml", each.metadata.name.as_ref().unwrap())), render(each)))
            .collect();
        if std::env::var_os("UPDATE_CRDS").is_some() {
            wanted.iter().for_each(|(path, text)| std::fs::write(path, text).unwrap());
        }
        let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
        let found: BTreeMap<_, _> =
            paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap())).collect();
        assert!(
            found == wanted,
            "{} is out of date: run `UPDATE_CRDS=1 cargo test crds::`",
            folder.display()
        );
    }
}

#[test]
fn every_field_has_a_description() {
    fn undescribed(path: &str, schema: &Value, found: &mut Vec<String>) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            if field["description"].as_str().is_none_or(str::is_empty) {
                found.push(path.clone());
            }
            undescribed(&path, field.get("items").unwrap_or(field), found);
        }
    }
    let mut found = Vec::new();
    for definition in roadstead_api::crd::all() {
        undescribed(
            &definition.spec.names.kind,
            &json!(definition.spec.versions[0].schema)["openAPIV3Schema"],
            &mut found,
        );
    }
    assert_eq!(found, [""; 0]);
}
