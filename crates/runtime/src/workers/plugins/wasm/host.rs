//! The three host functions that a module may import: `get`, `number` and `reason`.

use std::sync::Arc;

use roadstead_api::quantity::Quantity;
use serde_json::Value;
use wasmi::{Caller, Engine, Error, Extern, Linker, Memory, StoreLimits, StoreLimitsBuilder, TrapCode};

const MODULE: &str = "roadstead";
/// The fuel that a host call costs, plus one for each byte. So a loop of host calls runs out as soon as any other loop.
const CALL_COST: u64 = 100;
const MAX_TABLE_ELEMENTS: usize = 100_000;

pub struct Host {
    pod: Arc<Value>,
    node: Arc<Value>,
    pub reason: String,
    pub limits: StoreLimits,
}

impl Host {
    pub fn new(pod: Arc<Value>, node: Arc<Value>, memory: usize) -> Self {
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

pub fn linker(engine: &Engine) -> Result<Linker<Host>, Error> {
    let mut linker = Linker::new(engine);
    linker
        .func_wrap(MODULE, "get", get)?
        .func_wrap(MODULE, "number", number)?
        .func_wrap(MODULE, "reason", reason)?;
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
