//! WebAssembly modules. One sees nothing but the pod and the worker that it is asked about, and is made
//! afresh for each worker, so it keeps no state.

mod host;

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use roadstead_api::policy::WasmModule;
use roadstead_controller::multikueue::tasks::CandidateWorker;
use roadstead_engine::Bar;
use roadstead_model::cluster::{Key, Kind, Object};
use roadstead_model::text;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use wasmi::{CompilationMode, Config, EnforcedLimits, Engine, Linker, Store, TrapCode};

use self::host::Host;
use super::{Failure, Opinion};
use crate::workers::WorkerConnector;

const USUAL_FUEL: u32 = 1_000_000;
const USUAL_MEMORY_MIB: u32 = 16;
/// How long a module is used before its ConfigMap is read again.
const FRESH: Duration = Duration::from_secs(5);
const FILTER: &str = "filter";
const SCORE: &str = "score";

/// Where a module is kept.
pub struct Source {
    spec: WasmModule,
    means: Arc<WorkerConnector>,
    loaded: Mutex<Option<Loaded>>,
}

struct Loaded {
    checked_at: Instant,
    /// That of its ConfigMap.
    version: Option<u64>,
    module: Result<Arc<Module>, String>,
}

pub struct Module {
    code: wasmi::Module,
    linker: Linker<Host>,
    fuel: u64,
    memory: usize,
}

impl Source {
    pub fn new(spec: WasmModule, means: Arc<WorkerConnector>) -> Self {
        Self { spec, means, loaded: Mutex::default() }
    }

    /// An error follows the plug-in's name.
    pub async fn load(&self) -> Result<Arc<Module>, String> {
        let mut loaded = self.loaded.lock().await;
        if let Some(fresh) = loaded.as_ref().filter(|it| it.checked_at.elapsed() < FRESH) {
            return fresh.module.clone();
        }
        let key = Key::new(&self.means.namespace, &self.spec.config_map);
        let found = self.means.home.get(&key.of(Kind::CONFIG_MAP)).await;
        let version = found.iter().flatten().next().map(|object| object.meta.version);
        let module = match (found, loaded.take()) {
            (Ok(Some(_)), Some(known)) if known.version == version => known.module,
            (Ok(Some(object)), _) => {
                let spec = self.spec.clone();
                let compiled = spawn_blocking(move || Module::compile(&only_entry(&object)?, &spec)).await;
                compiled.unwrap_or_else(|_| Err("cannot be compiled".into())).map(Arc::new)
            }
            (Ok(None), _) => Err(format!("has no ConfigMap {key}")),
            (Err(error), _) => Err(format!("cannot be read from ConfigMap {key}: {error}")),
        };
        loaded.insert(Loaded { checked_at: Instant::now(), version, module }).module.clone()
    }
}

fn only_entry(config_map: &Object) -> Result<Vec<u8>, String> {
    let whole: Value = config_map.read()?;
    let entries =
        |field| whole[field].as_object().into_iter().flatten().filter_map(|(_, entry)| entry.as_str());
    let binary = entries("binaryData").filter_map(|entry| BASE64_STANDARD.decode(entry).ok());
    let all: Vec<_> = entries("data").map(Vec::from).chain(binary).collect();
    let [entry] =
        all.try_into().map_err(|_| format!("needs just one entry in ConfigMap {}", config_map.meta.key))?;
    Ok(entry)
}

impl Module {
    fn compile(bytes: &[u8], spec: &WasmModule) -> Result<Self, String> {
        let mut config = Config::default();
        // Compiling lazily would be paid for with the fuel of whichever job came first.
        config
            .consume_fuel(true)
            .compilation_mode(CompilationMode::Eager)
            .enforced_limits(EnforcedLimits::strict());
        let engine = Engine::new(&config);
        let as_text = (!bytes.starts_with(b"\0asm")).then(|| text::decode(bytes).ok()).flatten();
        let code = wasmi::Module::new(&engine, as_text.as_ref().map_or(bytes, String::as_bytes));
        let code = code.map_err(|error| format!("is not a valid module: {}", one_line(&error)))?;
        if [FILTER, SCORE].iter().all(|name| code.get_export(name).is_none()) {
            return Err(format!("exports neither {FILTER} nor {SCORE}"));
        }
        Ok(Self {
            code,
            linker: host::linker(&engine).map_err(|error| error.to_string())?,
            fuel: spec.fuel.unwrap_or(USUAL_FUEL).into(),
            memory: (spec.memory_mib.unwrap_or(USUAL_MEMORY_MIB) as usize).saturating_mul(1 << 20),
        })
    }

    /// It blocks.
    pub(in crate::workers::plugins) fn ask(
        &self,
        pod: &Arc<Value>,
        sites: &[CandidateWorker],
    ) -> Result<Opinion, Failure> {
        let mut opinion = Opinion::default();
        for site in sites {
            if let Some((..=-1 | 1.., reason)) = self.run(FILTER, pod, site)? {
                opinion.refused.push((site.name.clone(), Bar { reason: reason.into(), is_passing: false }));
            } else if opinion.failed_to_score.is_none() {
                match self.run(SCORE, pod, site) {
                    Ok(score) => {
                        opinion.scores.extend(score.map(|(score, _)| (site.name.clone(), score.into())))
                    }
                    Err(failure) => (opinion.scores, opinion.failed_to_score) = (Vec::new(), Some(failure)),
                }
            }
        }
        Ok(opinion)
    }

    /// What the function returns and the reason that it gave, if the module has it.
    fn run(
        &self,
        function: &str,
        pod: &Arc<Value>,
        site: &CandidateWorker,
    ) -> Result<Option<(i32, String)>, Failure> {
        let call = || {
            let mut store =
                Store::new(self.code.engine(), Host::new(pod.clone(), site.node.clone(), self.memory));
            store.limiter(|host| &mut host.limits);
            store.set_fuel(self.fuel)?;
            let instance = self.linker.instantiate_and_start(&mut store, &self.code)?;
            let returned = instance.get_typed_func::<(), i32>(&store, function)?.call(&mut store, ())?;
            Ok((returned, store.into_data().reason))
        };
        self.code.get_export(function).map(|_| call()).transpose().map_err(|error: wasmi::Error| {
            Failure::Other(match error.as_trap_code() {
                Some(TrapCode::OutOfFuel) => format!("ran out of fuel in {function}"),
                Some(TrapCode::GrowthOperationLimited) => format!("ran out of memory in {function}"),
                _ => format!("failed in {function}: {}", one_line(&error)),
            })
        })
    }
}

fn one_line(error: &wasmi::Error) -> String {
    error.to_string().lines().take(2).map(str::trim).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests;
