//! The site's configuration file for its compute entry point.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use roadstead_api::quantity::ResourceList;
use roadstead_api::validation::{is_dns_label, is_dns_subdomain, is_label_value, is_qualified_name};
use roadstead_model::cluster::Key;
use roadstead_model::text;
use roadstead_offline::manifests::check_template;
use serde::Deserialize;
use serde_json::{Value, json};

const SIZE_LIMIT: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    /// The LocalQueue of each virtual organisation (VO), as `NAMESPACE/NAME`. `*` stands for any other VO.
    queues: BTreeMap<String, String>,
    #[serde(default)]
    pub vo_from: VoSource,
    /// A pod template. Jobs run in its first container.
    pub template: Value,
    #[serde(default)]
    pub inputs_in: InputKind,
    gpu_resource: Option<String>,
    /// The resources that a whole-node job requests.
    pub whole_node: Option<ResourceList>,
    pub state_folder: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub enum VoSource {
    /// The local account to which the CE has mapped the submitter. A submitter cannot choose it.
    #[default]
    User,
    Queue,
    Project,
}

/// The kind of object in which a job's input files travel.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub enum InputKind {
    /// The default, since grid jobs often have credentials among their files.
    #[default]
    Secret,
    ConfigMap,
}

fn parse_queue(text: &str) -> Option<Key> {
    let (namespace, name) = text.split_once('/')?;
    (is_dns_label(namespace) && is_dns_subdomain(name) && is_label_value(name))
        .then(|| Key::new(namespace, name))
}

impl Config {
    pub fn read(path: &Path) -> Result<Self, String> {
        let mut bytes = Vec::new();
        let read =
            std::fs::File::open(path).and_then(|file| file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes));
        read.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let mut config = Self::parse(&bytes).map_err(|problem| format!("{}: {problem}", path.display()))?;
        // Resolve relative paths against the file's folder, since the BLAHP's scripts run in any folder.
        for relative in [&mut config.kubeconfig, &mut config.state_folder].into_iter().flatten() {
            *relative = path.with_file_name("").join(&*relative);
        }
        Ok(config)
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() as u64 > SIZE_LIMIT {
            return Err("it is larger than 1 MiB".into());
        }
        let text = text::decode(bytes).map_err(|error| error.to_string())?;
        let documents: Vec<Self> =
            serde_saphyr::from_multiple(&text).map_err(|error| error.without_snippet().to_string())?;
        let [mut config] =
            documents.try_into().map_err(|_| "write one document, with queues and a template")?;
        let mut value = json!({"template": config.template});
        check_template(&mut value, "template")?;
        config.template = value["template"].take();
        config.validate().map(|()| config)
    }

    fn validate(&self) -> Result<(), String> {
        if let Some((vo, _)) = self.queues.iter().find(|(_, text)| parse_queue(text).is_none()) {
            return Err(format!("queues.{vo}: write a LocalQueue as NAMESPACE/NAME"));
        } else if self.queues.is_empty() {
            return Err("queues: give a LocalQueue to at least one VO, or to \"*\"".into());
        } else if !is_qualified_name(self.gpu_resource()) {
            return Err("gpuResource: write the name of a resource, such as nvidia.com/gpu".into());
        } else if self.whole_node.as_ref().is_some_and(|it| !it.contains_key("cpu")) {
            return Err("wholeNode: give at least cpu, as in {cpu: 62, memory: 240Gi}".into());
        } else if !is_dns_label(self.container()) {
            return Err("template.spec.containers[0].name: use lower-case letters, digits or '-'".into());
        } else if !self.template["spec"]["containers"][0]["image"].is_string() {
            return Err("template.spec.containers[0].image: name the image that jobs run in".into());
        }
        Ok(())
    }

    pub fn queue_of(&self, vo: &str) -> Result<Key, String> {
        let queue = self.queues.get(vo).or(self.queues.get("*")).and_then(|text| parse_queue(text));
        queue.ok_or_else(|| format!("this site has no queue for VO {vo:?}"))
    }

    pub fn gpu_resource(&self) -> &str {
        self.gpu_resource.as_deref().unwrap_or("nvidia.com/gpu")
    }

    pub fn container(&self) -> &str {
        self.template["spec"]["containers"][0]["name"].as_str().unwrap_or("job")
    }

    pub fn queues(&self) -> impl Iterator<Item = Key> {
        self.queues.values().filter_map(|text| parse_queue(text))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "queues: {cms: grid/cms}\ntemplate: {spec: {containers: [{image: any}]}}\n";

    #[test]
    fn byte_order_marks_crlf_and_empty_documents_are_accepted() {
        let saved = format!("\u{feff}# Ours\r\n---\r\n---\r\n{}---\r\n", CLEAN.replace('\n', "\r\n"));
        let wide: Vec<_> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [CLEAN.as_bytes(), saved.as_bytes(), &wide] {
            let config = Config::parse(bytes).unwrap();
            assert_eq!(config.queue_of("cms"), Ok(Key::new("grid", "cms")));
            assert!(config.queue_of("atlas").is_err());
        }
    }

    #[test]
    fn an_error_names_the_invalid_field() {
        for (text, expected) in [
            (CLEAN.replace("grid/cms", "cms"), "queues.cms: write"),
            (CLEAN.replace("image", "name"), "containers[0].image"),
            (
                CLEAN.replace("any}", "any, resource: {}}"),
                "containers[0].resource: unknown field: did you mean",
            ),
            (CLEAN.replace("any}", "any, resources: {limits: {memory: 2GB}}}"), "resources.limits.memory"),
            (CLEAN.replace("any}", "any, name: My_Job}"), "containers[0].name"),
            (format!("{CLEAN}gpuResource: a b"), "gpuResource"),
            (format!("{CLEAN}voFrm: User"), "voFrm"),
            (String::new(), "write one document"),
        ] {
            let problem = Config::parse(text.as_bytes()).err().unwrap();
            assert!(problem.contains(expected), "{problem}");
        }
    }
}
