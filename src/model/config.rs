//! Reading the `Configuration` file.

use roadstead_api::config::Configuration;
use roadstead_api::validation::without_position;
use serde_json::Value;

use super::{honoured, text};

/// Far above any real file.
pub const SIZE_LIMIT: usize = 1 << 20;

#[derive(Debug, Default, PartialEq)]
pub struct Loaded {
    pub config: Configuration,
    pub written: Value,
    /// The paths of the settings in the file that have no effect.
    pub ignored: Vec<String>,
}

/// Reads YAML or JSON. An error gives the line and the field.
pub fn parse(bytes: &[u8]) -> Result<Loaded, String> {
    if bytes.len() > SIZE_LIMIT {
        return Err(format!("it is larger than {} MiB: is it the right file?", SIZE_LIMIT >> 20));
    }
    let text = text::decode(bytes)?;
    let documents: Vec<Value> = serde_saphyr::from_multiple(&text).map_err(|error| explain(&error, None))?;
    let mut documents = documents.into_iter().filter(|document| !document.is_null());
    // An empty file is more often a failed export than a wish for the defaults.
    let written =
        documents.next().ok_or("it is empty: write a Configuration in it, or leave out --config")?;
    if documents.next().is_some() {
        return Err("it has more than one document: keep only the Configuration".into());
    }
    let typed: Vec<Configuration> =
        serde_saphyr::from_multiple(&text).map_err(|error| explain(&error, Some(&written)))?;
    let mut ignored = Vec::new();
    find_ignored("", &written, &mut ignored);
    Ok(Loaded { config: typed.into_iter().next().unwrap_or_default(), written, ignored })
}

/// The YAML reader knows the line, and a second reading of the same values finds the field.
fn explain(error: &serde_saphyr::Error, written: Option<&Value>) -> String {
    let line = error.location().map(|at| format!("line {}: ", at.line())).unwrap_or_default();
    let problem = match written.map(serde_path_to_error::deserialize::<_, Configuration>) {
        Some(Err(error)) => error.to_string(),
        _ => without_position(&error.without_snippet().to_string()).into(),
    };
    text::plainly(&format!("{line}{problem}"))
}

fn find_ignored(prefix: &str, block: &Value, ignored: &mut Vec<String>) {
    for (field, value) in block.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        let path = format!("{prefix}{field}");
        let inside = format!("{path}.");
        if honoured::PATHS.iter().any(|it| it.starts_with(&inside)) {
            find_ignored(&inside, value, ignored);
        } else if !honoured::PATHS.contains(&path.as_str()) {
            ignored.push(path);
        }
    }
}

#[cfg(test)]
mod tests {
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
        parse(text.as_bytes()).unwrap_err()
    }

    #[test]
    fn settings_without_effect_are_listed() {
        let Loaded { config, ignored, .. } = parse(CLEAN.as_bytes()).unwrap();
        assert_eq!(config.namespace(), "batch");
        assert_eq!(config.multi_kueue.worker_lost_timeout().as_secs(), 20);
        assert_eq!(ignored, ["clientConnection", "featureGates.MultiKueue", "multiKueue.gcInterval"]);
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let read = |file: &[u8]| parse(file).map(|loaded| (loaded.config, loaded.ignored));
        let windows = CLEAN.replace('\n', "\r\n");
        for variant in [
            format!("\u{feff}{windows}").into_bytes(),
            format!("\u{feff}{windows}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
            format!("---\n# Ours.\n---\n{CLEAN}\n---\n").into_bytes(),
            format!("{CLEAN}webhook:\n#  port: 9443\n").into_bytes(),
        ] {
            assert_eq!(read(&variant), read(CLEAN.as_bytes()), "{}", String::from_utf8_lossy(&variant));
        }
    }

    #[test]
    fn an_error_gives_the_line_and_the_field() {
        for (from, to, start) in [
            ("qps", "qsp", "line 7: clientConnection.qsp: unknown field `qsp`, expected `qps` or `burst`"),
            ("20s", "20 minuts", "line 12: multiKueue.workerLostTimeout: \"20 minuts\" is not a duration"),
            (":8090", "eighty", "line 5: health.healthProbeBindAddress: \"eighty\" is not an address"),
            ("MultiKueue:", "MultiQueue:", "line 9: featureGates.MultiQueue: \"MultiQueue\" is not a known"),
            ("batch", "Batch", "line 3: namespace: \"Batch\" is not allowed"),
            (
                "kind: Configuration",
                "fairSharing: {preemptionStrategies: [LessThanInitialShare, LessThanInitialShare]}",
                "line 2: fairSharing.preemptionStrategies: list one strategy",
            ),
            (
                "kind: Configuration",
                "resources: {transformations: [{input: a}, {input: a}]}",
                "line 2: resources.transformations: \"a\" is the input of two",
            ),
            ("v1beta2", "v1beta1", "line 1: apiVersion: unknown value"),
            (
                "kind: Configuration",
                "namespace: other",
                "line 3: duplicate mapping key: namespace, keep one of them",
            ),
        ] {
            let error = error_of(&CLEAN.replace(from, to));
            assert!(error.starts_with(start), "{error}");
        }
        assert!(error_of("a: [").starts_with("line "));
    }

    #[test]
    fn what_cannot_be_one_configuration_is_refused() {
        assert!(error_of(&format!("{CLEAN}---\n{CLEAN}")).contains("more than one document"));
        assert!(error_of("# Nothing yet.\n").contains("it is empty"));
        assert!(error_of(&"#".repeat(SIZE_LIMIT + 1)).contains("larger than 1 MiB"));
        assert!(parse(b"\x7fELF\x00\xff").unwrap_err().contains("not text"));
    }
}
