//! Reads the `Configuration`, in either of Kueue's versions, from a file of its own or from among manifests.

use roadstead_api::config::Configuration;
use roadstead_api::v1beta1;
use serde_json::Value;

use super::spelling::nearest;
use super::supported_config;
use crate::devices::check_sources;
use crate::documents::{self, Origin};

/// The most bytes in a Configuration, which is far above any real file.
pub const SIZE_LIMIT: usize = 1 << 20;
/// The key of the Configuration in Kueue's ConfigMap.
pub const KUEUE_KEY: &str = "controller_manager_config.yaml";
const CHART_KEY: &str = "config.yaml";

#[derive(Debug, Default, PartialEq)]
pub struct LoadedConfig {
    pub config: Configuration,
    /// The file as `v1beta2` JSON, ignored settings included.
    pub written: Value,
    /// The paths of the settings in the file that have no effect.
    pub ignored: Vec<String>,
}

/// Reads YAML or JSON, which may be Kueue's whole ConfigMap. An error gives the file's `name`, the line and the field.
pub fn parse(name: &str, bytes: &[u8]) -> Result<LoadedConfig, String> {
    if bytes.len() > SIZE_LIMIT {
        return Err(format!("{name}: it is larger than {} MiB: is it the right file?", SIZE_LIMIT >> 20));
    }
    let mut documents = documents::read(name, bytes)?.into_iter();
    match (documents.next(), documents.next()) {
        // An empty file is more often a failed export than a wish for the defaults.
        (None, _) => Err(format!("{name}: it is empty: write a Configuration in it, or leave out --config")),
        (Some((written, origin)), None) => {
            from_config_map(&written, &origin).unwrap_or_else(|| read(written, &origin))
        }
        _ => Err(format!("{name}: it has more than one document: keep only the Configuration")),
    }
}

/// Reads the Configuration in Kueue's ConfigMap, or in that of our chart. Returns `None` for any other manifest.
pub fn from_config_map(manifest: &Value, origin: &Origin) -> Option<Result<LoadedConfig, String>> {
    let is_ours = manifest["metadata"]["name"] == "roadstead" && manifest["data"][CHART_KEY].is_string();
    let key = if is_ours { CHART_KEY } else { KUEUE_KEY };
    let text = manifest["data"][key].as_str().filter(|_| manifest["kind"] == "ConfigMap")?;
    Some(parse(&origin.message("data", key), text.as_bytes()))
}

pub fn read(mut written: Value, origin: &Origin) -> Result<LoadedConfig, String> {
    let is_v1beta1 = written["apiVersion"] == v1beta1::CONFIGURATION;
    let mut ignored = if is_v1beta1 { v1beta1::convert_configuration(&mut written) } else { Vec::new() };
    let config: Configuration = origin.read(&mut written, "")?;
    check_sources(&config.resources.device_class_mappings.0)
        .map_err(|error| origin.message(&error.field, &error.problem))?;
    find_ignored("", &written, &mut ignored);
    Ok(LoadedConfig { config, written, ignored })
}

pub fn ignored_warning(path: &str) -> String {
    let meant = nearest(path, supported_config::PATHS.iter().copied());
    let meant = meant.map(|meant| format!(" Did you mean {meant}?"));
    format!("The setting {path} is ignored.{}", meant.unwrap_or_default())
}

fn find_ignored(prefix: &str, block: &Value, ignored: &mut Vec<String>) {
    for (field, value) in block.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        let path = format!("{prefix}{field}");
        let inside = format!("{path}.");
        if supported_config::PATHS.iter().any(|known| known.starts_with(&inside)) {
            find_ignored(&inside, value, ignored);
        } else if !supported_config::PATHS.contains(&path.as_str()) {
            ignored.push(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const CLEAN: &str = "\
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
namespace: batch
health:
  healthProbeBindAddress: :8090
clientConnection:
  qps: 300
featureGates:
  MultiKueue: true
multiKueue:
  gcInterval: 1m
  workerLostTimeout: 20s
";

    fn error_of(text: &str) -> String {
        parse("c.yaml", text.as_bytes()).unwrap_err()
    }

    #[test]
    fn settings_without_effect_are_listed() {
        let LoadedConfig { config, ignored, .. } = parse("c.yaml", CLEAN.as_bytes()).unwrap();
        assert_eq!(config.namespace(), "batch");
        assert_eq!(config.multi_kueue.worker_lost_timeout().as_secs(), 20);
        assert_eq!(ignored, ["clientConnection", "featureGates.MultiKueue", "multiKueue.gcInterval"]);
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let read = |file: &[u8]| parse("c.yaml", file).map(|loaded| (loaded.config, loaded.ignored));
        let windows = CLEAN.replace('\n', "\r\n");
        for variant in [
            format!("\u{feff}{windows}").into_bytes(),
            format!("\u{feff}{windows}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
            format!("---\n# Ours.\n---\n{CLEAN}\n---\n").into_bytes(),
            json!({"kind": "ConfigMap", "data": {KUEUE_KEY: CLEAN}}).to_string().into_bytes(),
            json!({"kind": "ConfigMap", "metadata": {"name": "roadstead"}, "data": {CHART_KEY: CLEAN}})
                .to_string()
                .into_bytes(),
            format!("{CLEAN}webhook:\n#  port: 9443\n").into_bytes(),
        ] {
            assert_eq!(read(&variant), read(CLEAN.as_bytes()), "{}", String::from_utf8_lossy(&variant));
        }
    }

    #[test]
    fn a_gate_or_a_framework_of_any_release_is_only_reported() {
        let gates = "{FromTheFuture: true, DisableWaitForPodReady: true}";
        let text = format!(
            "featureGates: {gates}\nintegrations: {{frameworks: [kubeflow.org/mxjob, example.org/new]}}"
        );
        let ignored = parse("c.yaml", text.as_bytes()).unwrap().ignored;
        let warnings: String = ignored.iter().map(|path| ignored_warning(path)).collect();
        assert!(warnings.contains("featureGates.FromTheFuture is ignored."), "{warnings}");
        assert!(warnings.contains("Did you mean featureGates.DisableWaitForPodsReady?"), "{warnings}");
    }

    #[test]
    fn the_earlier_version_keeps_its_switches_and_its_defaults() {
        let read = |settings: &str| {
            parse("c.yaml", format!("apiVersion: {}\n{settings}", v1beta1::CONFIGURATION).as_bytes()).unwrap()
        };
        let off = read(
            "waitForPodsReady: {timeout: 1m}\nfairSharing: {enable: false}\nintegrations: {podOptions: {}}",
        );
        assert_eq!((off.config.pods_ready(), &off.config.fair_sharing), (None, &None));
        assert_eq!(off.ignored, ["integrations.podOptions", "waitForPodsReady without enable: true"]);
        let on = read("waitForPodsReady: {enable: true}\nfairSharing: {enable: true}").config;
        let wait = on.pods_ready().unwrap();
        assert_eq!(
            (wait.timeout().as_secs(), wait.block_admission, on.fair_sharing.is_some()),
            (300, true, true)
        );
    }

    #[test]
    fn an_error_gives_the_line_and_the_field() {
        let second = "kind: Configuration";
        for (from, to, start) in [
            ("qps", "qsp", "7: clientConnection.qsp: unknown field: did you mean \"qps\"?"),
            ("20s", "20 minuts", "12: multiKueue.workerLostTimeout: \"20 minuts\" is not a duration"),
            (":8090", "eighty", "5: health.healthProbeBindAddress: \"eighty\" is not an address"),
            ("batch", "Batch", "3: namespace: \"Batch\" is not allowed"),
            (
                second,
                "fairSharing: {preemptionStrategies: [LessThanInitialShare, LessThanInitialShare]}",
                "2: fairSharing.preemptionStrategies: list one strategy",
            ),
            (
                second,
                "resources: {transformations: [{input: a}, {input: a}]}",
                "2: resources.transformations: \"a\" is the input of two",
            ),
            (
                second,
                "integrations: {frameworks: [batch/jobs]}",
                "2: integrations.frameworks[0]: \"batch/jobs\" is not",
            ),
            (
                second,
                "resources: {deviceClassMappings: [{name: a, deviceClassNames: [x]}, {name: b, deviceClassNames: [x]}]}",
                "2: resources.deviceClassMappings: DeviceClass \"x\" is listed twice",
            ),
            (
                second,
                "resources: {deviceClassMappings: [{name: a, deviceClassNames: [x], sources: [{}]}]}",
                "2: resources.deviceClassMappings[0].sources[0]: set either counter or capacity",
            ),
            (
                second,
                "resources: {deviceClassMappings: [{name: a, deviceClassNames: [x], sources: [{counter: \
                 {name: m, driver: d, deviceSelector: {cel: {expression: '1 +'}}}}]}]}",
                "2: resources.deviceClassMappings[0].sources[0].counter.deviceSelector.cel.expression: it is not valid",
            ),
            (second, "tls: {cipherSuites: [AES]}", "2: tls.cipherSuites: \"AES\" is not a cipher suite"),
            (second, "tls: {curvePreferences: [25]}", "2: tls.curvePreferences: list at least one of"),
            ("v1beta2", "v1", "1: apiVersion: unknown value"),
            (
                second,
                "namespace: other",
                "3: it is not valid YAML: duplicate mapping key: namespace, keep one of them",
            ),
        ] {
            let error = error_of(&CLEAN.replace(from, to));
            assert!(error.starts_with(&format!("c.yaml:{start}")), "{error}");
        }
    }

    #[test]
    fn input_that_is_not_one_configuration_is_refused() {
        assert!(error_of(&format!("{CLEAN}---\n{CLEAN}")).contains("more than one document"));
        assert!(error_of("# Nothing yet.\n").contains("it is empty"));
        assert!(error_of(&"#".repeat(SIZE_LIMIT + 1)).contains("larger than 1 MiB"));
        assert!(parse("c.yaml", b"\x7fELF\x00\xff").unwrap_err().contains("not text"));
    }
}
