//! Which LocalQueue a job goes to.

use std::collections::HashMap;

use roadstead_controller::config_cache::ConfigCache;
use roadstead_model::cluster::Key;
use roadstead_model::messages::excerpt;
use roadstead_model::spelling::advice;

use crate::simulator::scenario::Source;

pub struct Queues {
    /// By `namespace/name`, by each name that only one has, and by the values that the source lists.
    known: HashMap<String, Key>,
    /// For the jobs that name none of those.
    usual: Option<Key>,
}

/// As a trace might spell it.
fn plain(name: &str) -> String {
    name.trim().to_lowercase().replace(['_', ' '], "-")
}

impl Queues {
    /// An error has the field of the source that is wrong.
    pub fn new(source: &Source, cache: &ConfigCache) -> Result<Self, (String, String)> {
        let all = || cache.local_queues.keys();
        let mut by_name = HashMap::<_, Vec<_>>::new();
        all().for_each(|key| by_name.entry(key.name()).or_default().push(key));
        let unique = all()
            .filter(|key| by_name[key.name()].len() == 1)
            .map(|key| (key.name().to_owned(), key.clone()));
        let mut known: HashMap<_, _> =
            all().map(|key| (key.to_string(), key.clone())).chain(unique).collect();

        let find = |field: String, name: &String| {
            known.get(name).cloned().ok_or_else(|| {
                let advice = match by_name.get(name.as_str()) {
                    Some(several) => {
                        return (field, format!("several have that name: write it as {}", several[0]));
                    }
                    None => advice(name, by_name.keys().copied())
                        .unwrap_or_else(|| "add one to the manifests".into()),
                };
                (field, format!("there is no LocalQueue {:?}: {advice}", excerpt(name)))
            })
        };
        let only = all().next().filter(|_| cache.local_queues.len() == 1).cloned();
        let usual = source.queue.as_ref().map(|name| find(".queue".into(), name)).transpose()?.or(only);
        let listed = source.trace.iter().flat_map(|trace| &trace.queues);
        let listed =
            listed.map(|(value, name)| Ok((plain(value), find(format!(".trace.queues[{value}]"), name)?)));
        let listed: Vec<_> = listed.collect::<Result<_, (String, String)>>()?;
        known.extend(listed);
        Ok(Self { known, usual })
    }

    pub fn usual(&self) -> Option<&Key> {
        self.usual.as_ref()
    }

    /// For a value in a trace's queue column, or for a trace that has none.
    pub fn named(&self, value: Option<&str>) -> Option<Key> {
        value.and_then(|value| self.known.get(&plain(value))).or(self.usual()).cloned()
    }
}
