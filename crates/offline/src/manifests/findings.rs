//! Collects the errors and warnings of one manifest. An error stops the manifest from being used.

use k8s_openapi::api::core;
use roadstead_api::pod::PodTemplate;
use roadstead_api::validation::FieldError;
use roadstead_model::documents::lenient;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(super) struct Findings {
    /// Whether the manifest was exported from a cluster.
    pub is_exported: bool,
    pub errors: Vec<FieldError>,
    pub warnings: Vec<FieldError>,
}

impl Findings {
    /// Reads the part of a manifest at `path`, such as `spec.podSets[0].template`.
    pub fn read<T: DeserializeOwned>(
        manifest: &mut Value,
        path: &str,
        strict: bool,
    ) -> Result<T, FieldError> {
        let steps = path.split(['.', '[', ']']).filter(|step| !step.is_empty());
        let pointer: String = steps.flat_map(|step| ["/", step]).collect();
        lenient::read(manifest.pointer_mut(&pointer).unwrap_or(&mut json!({})), path, strict)
    }

    /// Reads the part at `path`, and records an error for an unknown field. A missing part reads as `{}`.
    pub fn parse_strict<T: DeserializeOwned>(&mut self, manifest: &mut Value, path: &str) -> Option<T> {
        Self::read(manifest, path, true).map_err(|error| self.errors.push(error)).ok()
    }

    /// Like `parse_strict`, but an unknown field in an exported object is a warning: a newer cluster may have set it.
    pub fn parse_tolerant<T: DeserializeOwned>(&mut self, manifest: &mut Value, path: &str) -> Option<T> {
        let error = match Self::read(manifest, path, true) {
            Ok(read) => return Some(read),
            Err(error) => error,
        };
        let read = Self::read(manifest, path, false).ok().filter(|_| self.is_exported);
        let findings = if read.is_some() { &mut self.warnings } else { &mut self.errors };
        findings.push(error);
        read
    }

    /// Records a validation error. For an exported object it is a warning, since the controller sees that object too.
    pub fn add_invalid(&mut self, error: FieldError) {
        if self.is_exported { &mut self.warnings } else { &mut self.errors }.push(error);
    }

    /// Reports unknown fields, wrong types and invalid quantities in the pod template at `path`.
    pub fn check_template(&mut self, manifest: &mut Value, path: &str) {
        if let Err(error) = Self::read::<core::v1::PodTemplateSpec>(manifest, path, true) {
            return self.add_invalid(error);
        }
        self.check_quantities(manifest, path);
    }

    pub fn check_quantities(&mut self, manifest: &mut Value, path: &str) {
        let template = Self::read::<PodTemplate>(manifest, path, false).ok();
        if let Some(FieldError { field, problem }) = template.and_then(|template| template.spec_error()) {
            self.add_invalid(FieldError::new(format!("{path}.{field}"), problem));
        }
    }
}
