//! Runs a plug-in that is a WebAssembly module. The module sees only the pod and the worker of one call, through the
//! host functions `get`, `number` and `reason`. Each call gets a new instance, so a module keeps no state.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use roadstead_api::policy::WasmModule;
use roadstead_api::quantity::Quantity;
use roadstead_controller::multikueue::tasks::CandidateWorker;
use roadstead_engine::FilterRejection;
use roadstead_model::cluster::{Key, Kind, Object};
use roadstead_model::text;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;
use wasmi::{
    Caller, CompilationMode, Config, EnforcedLimits, Engine, Error, Extern, Linker, Memory, Store,
    StoreLimits, StoreLimitsBuilder, TrapCode,
};

use super::{Evaluation, PluginError, PluginResult};
use crate::workers::WorkerConnector;

const DEFAULT_FUEL: u32 = 1_000_000;
const DEFAULT_MEMORY_MIB: u32 = 16;
/// How long a module is used before its ConfigMap is read again.
const CACHE_TTL: Duration = Duration::from_secs(5);
const FILTER: &str = "filter";
const SCORE: &str = "score";

/// Loads a module from its ConfigMap, and caches the compiled code.
pub struct ModuleLoader {
    spec: WasmModule,
    connector: Arc<WorkerConnector>,
    loaded: Mutex<Option<Loaded>>,
}

struct Loaded {
    checked_at: Instant,
    /// The ConfigMap's `resourceVersion`.
    version: Option<u64>,
    module: Result<Arc<Module>, String>,
}

/// What an exported function returned, and the reason that it set.
type Returned = (i32, String);

pub struct Module {
    code: wasmi::Module,
    linker: Linker<Host>,
    fuel: u64,
    memory: usize,
}

impl ModuleLoader {
    pub fn new(spec: WasmModule, connector: Arc<WorkerConnector>) -> Self {
        Self { spec, connector, loaded: Mutex::default() }
    }

    /// Returns the compiled module. An error is a phrase that follows the plug-in's name in a message.
    pub async fn load(&self) -> Result<Arc<Module>, String> {
        let mut loaded = self.loaded.lock().await;
        if let Some(cached) = loaded.as_ref().filter(|loaded| loaded.checked_at.elapsed() < CACHE_TTL) {
            return cached.module.clone();
        }
        let key = Key::new(&self.connector.namespace, &self.spec.config_map);
        let found = self.connector.home.get(&key.of(Kind::CONFIG_MAP)).await;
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
    let json: Value = config_map.read()?;
    let entries =
        |field| json[field].as_object().into_iter().flatten().filter_map(|(_, entry)| entry.as_str());
    let binary = entries("binaryData").filter_map(|entry| BASE64_STANDARD.decode(entry).ok());
    let all: Vec<_> = entries("data").map(Vec::from).chain(binary).collect();
    let [entry] =
        all.try_into().map_err(|_| format!("needs just one entry in ConfigMap {}", config_map.meta.key))?;
    Ok(entry)
}

impl Module {
    fn compile(bytes: &[u8], spec: &WasmModule) -> Result<Self, String> {
        let mut config = Config::default();
        // Lazy compilation would be paid for with the fuel of whichever job came first.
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
            linker: linker(&engine).map_err(|error| error.to_string())?,
            fuel: spec.fuel.unwrap_or(DEFAULT_FUEL).into(),
            memory: (spec.memory_mib.unwrap_or(DEFAULT_MEMORY_MIB) as usize).saturating_mul(1 << 20),
        })
    }

    /// Filters each worker, and scores those that pass. This blocks.
    pub fn evaluate(&self, pod: &Arc<Value>, workers: &[CandidateWorker]) -> PluginResult {
        let mut evaluation = Evaluation::default();
        for CandidateWorker { name, node, .. } in workers {
            if let Some((_, reason)) = self.run(FILTER, pod, node)?.filter(|(code, _)| *code != 0) {
                let rejection = FilterRejection { reason: reason.into(), is_transient: false };
                evaluation.rejected.push((name.clone(), rejection));
            } else if evaluation.score_failure.is_none() {
                match self.run(SCORE, pod, node) {
                    Ok(Some((score, _))) => evaluation.scores.push((name.clone(), score.into())),
                    Ok(None) => {}
                    Err(error) => (evaluation.scores, evaluation.score_failure) = (Vec::new(), Some(error)),
                }
            }
        }
        Ok(evaluation)
    }

    /// Calls a function in a new instance. Returns `None` if the module does not export the function.
    fn run(&self, function: &str, pod: &Arc<Value>, node: &Arc<Value>) -> PluginResult<Option<Returned>> {
        let call = || {
            let host = Host::new(pod.clone(), node.clone(), self.memory);
            let mut store = Store::new(self.code.engine(), host);
            store.limiter(|host| &mut host.limits);
            store.set_fuel(self.fuel)?;
            let instance = self.linker.instantiate_and_start(&mut store, &self.code)?;
            let returned = instance.get_typed_func::<(), i32>(&store, function)?.call(&mut store, ())?;
            Ok((returned, store.into_data().reason))
        };
        self.code.get_export(function).map(|_| call()).transpose().map_err(|error: Error| {
            PluginError::Other(match error.as_trap_code() {
                Some(TrapCode::OutOfFuel) => format!("ran out of fuel in {function}"),
                Some(TrapCode::GrowthOperationLimited) => format!("ran out of memory in {function}"),
                _ => format!("failed in {function}: {}", one_line(&error)),
            })
        })
    }
}

fn one_line(error: &Error) -> String {
    error.to_string().lines().take(2).map(str::trim).collect::<Vec<_>>().join(" ")
}

const HOST_MODULE: &str = "roadstead";
/// The fuel that a host call costs, plus one for each byte. So a loop of host calls runs out as soon as any other loop.
const CALL_COST: u64 = 100;
const MAX_TABLE_ELEMENTS: usize = 100_000;

struct Host {
    pod: Arc<Value>,
    node: Arc<Value>,
    reason: String,
    limits: StoreLimits,
}

impl Host {
    fn new(pod: Arc<Value>, node: Arc<Value>, memory: usize) -> Self {
        let limits = StoreLimitsBuilder::new().memory_size(memory).memories(1).trap_on_grow_failure(true);
        let limits = limits.tables(4).table_elements(MAX_TABLE_ELEMENTS).build();
        Self { pod, node, reason: String::new(), limits }
    }

    /// Returns the value at a JSON pointer under `/pod` or `/node`: a string as it is, and any other value as JSON.
    fn text_at(&self, pointer: &str) -> Option<String> {
        let within =
            |(root, value): (&str, &'_ Arc<Value>)| value.pointer(pointer.strip_prefix(root)?).cloned();
        match [("/pod", &self.pod), ("/node", &self.node)].into_iter().find_map(within)? {
            Value::Null => None,
            Value::String(text) => Some(text),
            other => Some(other.to_string()),
        }
    }
}

fn linker(engine: &Engine) -> Result<Linker<Host>, Error> {
    let mut linker = Linker::new(engine);
    linker.func_wrap(HOST_MODULE, "get", get)?;
    linker.func_wrap(HOST_MODULE, "number", number)?;
    linker.func_wrap(HOST_MODULE, "reason", reason)?;
    Ok(linker)
}

/// Copies as much of a value as fits into `out`. Returns the value's full length, or -1 if there is no value.
fn get(mut caller: Caller<Host>, path: u32, length: u32, out: u32, capacity: u32) -> Result<i32, Error> {
    let Some(text) = look_up(&mut caller, path, length)? else { return Ok(-1) };
    let fitting = &text.as_bytes()[..text.len().min(capacity as usize)];
    memory(&caller)?.write(&mut caller, out as usize, fitting)?;
    Ok(text.len().try_into().unwrap_or(i32::MAX))
}

/// Returns a value as a number, or NaN if it is neither a number nor a quantity.
fn number(mut caller: Caller<Host>, path: u32, length: u32) -> Result<f64, Error> {
    let quantity = look_up(&mut caller, path, length)?.and_then(|text| text.parse::<Quantity>().ok());
    Ok(quantity.map_or(f64::NAN, Quantity::to_f64))
}

/// Sets the reason that users see if the filter rejects the worker.
fn reason(mut caller: Caller<Host>, text: u32, length: u32) -> Result<(), Error> {
    caller.data_mut().reason = read(&mut caller, text, length)?;
    Ok(())
}

fn look_up(caller: &mut Caller<Host>, path: u32, length: u32) -> Result<Option<String>, Error> {
    let pointer = read(caller, path, length)?;
    let text = caller.data().text_at(&pointer);
    charge(caller, text.as_ref().map_or(0, String::len) as u64)?;
    Ok(text)
}

fn read(caller: &mut Caller<Host>, offset: u32, length: u32) -> Result<String, Error> {
    charge(caller, CALL_COST + u64::from(length))?;
    let bytes =
        memory(caller)?.data(&*caller).get(offset as usize..).and_then(|rest| rest.get(..length as usize));
    Ok(String::from_utf8_lossy(bytes.ok_or(TrapCode::MemoryOutOfBounds)?).into())
}

fn memory(caller: &Caller<Host>) -> Result<Memory, Error> {
    let exported = caller.get_export("memory").and_then(Extern::into_memory);
    exported.ok_or_else(|| Error::new("it exports no memory"))
}

fn charge(caller: &mut Caller<Host>, fuel: u64) -> Result<(), Error> {
    let left = caller.get_fuel()?.checked_sub(fuel).ok_or(TrapCode::OutOfFuel)?;
    caller.set_fuel(left)
}

#[cfg(test)]
mod tests;
