//! Chooses the LocalQueue of each job of a source.

use std::collections::HashMap;

use roadstead_api::validation::FieldError;
use roadstead_controller::config_cache::ConfigCache;
use roadstead_model::cluster::Key;
use roadstead_model::messages::excerpt;
use roadstead_model::spelling::suggestion;

use crate::simulator::scenario::Source;

pub struct Queues {
    /// By `namespace/name`, by each name that is unique, and by each value that the source lists in `trace.queues`.
    known: HashMap<String, Key>,
    /// For the jobs that name no known queue.
    pub default: Option<Key>,
}

/// Converts a trace's spelling, such as `Team_A`, to that of a Kubernetes name.
fn normalize(name: &str) -> String {
    name.trim().to_lowercase().replace(['_', ' '], "-")
}

impl Queues {
    pub fn new(source: &Source, cache: &ConfigCache) -> Result<Self, FieldError> {
        let all = || cache.local_queues.keys();
        let mut by_name = HashMap::<_, Vec<_>>::new();
        all().for_each(|key| by_name.entry(key.name()).or_default().push(key));
        let mut known: HashMap<_, _> = all().map(|key| (key.to_string(), key.clone())).collect();
        let unique = all().filter(|key| by_name[key.name()].len() == 1);
        known.extend(unique.map(|key| (key.name().to_owned(), key.clone())));

        let find = |field: &str, name: &str| match (known.get(name), by_name.get(name)) {
            (Some(key), _) => Ok(key.clone()),
            (None, Some(keys)) => {
                Err(FieldError::new(field, format!("several have that name: write it as {}", keys[0])))
            }
            (None, None) => {
                let advice =
                    suggestion(name, by_name.keys().copied()).unwrap_or("add one to the manifests".into());
                Err(FieldError::new(field, format!("there is no LocalQueue {:?}: {advice}", excerpt(name))))
            }
        };
        let only = all().next().filter(|_| cache.local_queues.len() == 1).cloned();
        let default = source.queue.as_ref().map(|name| find(".queue", name)).transpose()?.or(only);
        let mut listed = Vec::new();
        for (value, name) in source.trace.iter().flat_map(|trace| &trace.queues) {
            listed.push((normalize(value), find(&format!(".trace.queues[{value}]"), name)?));
        }
        known.extend(listed);
        Ok(Self { known, default })
    }

    /// Returns the LocalQueue for a value in a trace's queue column. The value is `None` if there is no such column.
    pub fn named(&self, value: Option<&str>) -> Option<Key> {
        value.and_then(|value| self.known.get(&normalize(value))).or(self.default.as_ref()).cloned()
    }
}
