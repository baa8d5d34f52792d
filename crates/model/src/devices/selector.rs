//! Evaluates the CEL selectors of DeviceClasses and claims on a device, as kube-scheduler does.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use cel::common::types::{CelBool, CelInt, CelMap, CelMapKey, CelString};
use cel::common::value::Val;
use cel::{Context, DeclarationError, Env, IdedExpr, RuntimeOptions, Value, extensions};
use roadstead_api::devices::{Attribute, Device, DeviceSelector};

use super::cel_types::{self, ByDomain, CelQuantity, CelVersion};
use super::memo::Memo;
use crate::messages::truncate;

/// The API server's limit on an expression.
const MAX_BYTES: usize = 10 * 1024;
/// These limits keep a selector from overflowing the stack or holding up the event loop. A device has at most 32
/// attributes and capacities to iterate over.
const MAX_DEPTH: u16 = 32;
const MAX_ITERATIONS: u64 = 1000;
const MAX_ERROR_BYTES: usize = 160;

static ENV: LazyLock<Result<Arc<Env>, DeclarationError>> = LazyLock::new(|| {
    let mut env = Env::stdlib().with_optional_support(true);
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    extensions::bindings(&mut env)?;
    extensions::sets(&mut env)?;
    extensions::strings(&mut env)?;
    cel_types::declare(&mut env)?;
    Ok(env.into())
});
static COMPILED: LazyLock<Memo<DeviceSelector, Result<Arc<IdedExpr>, String>>> = LazyLock::new(Memo::default);

fn env() -> Result<Arc<Env>, String> {
    ENV.as_ref().cloned().map_err(ToString::to_string)
}

pub fn compile(selector: &DeviceSelector) -> Result<Arc<IdedExpr>, String> {
    COMPILED.get_or(selector, || {
        let text = &selector.cel.expression;
        if text.trim().is_empty() || text.len() > MAX_BYTES {
            return Err(format!("write a CEL expression of 1 to {MAX_BYTES} bytes"));
        }
        env()?.parser().max_recursion_depth(MAX_DEPTH).parse(text).map(Arc::new).map_err(|errors| {
            let first = errors.errors.first().map_or("", |error| &error.msg);
            format!("it is not valid CEL: {}", truncate(first, MAX_ERROR_BYTES))
        })
    })
}

/// True if the device passes all the selectors. A selector is evaluated only if those before it have passed.
pub fn passes(selectors: &[Arc<IdedExpr>], driver: &str, device: &Device) -> Result<bool, String> {
    let mut context = Context::with_env(env()?);
    context.add_variable_as_val("device", Box::new(to_cel(driver, device)));
    for selector in selectors {
        let problem = match Value::resolve(selector, &context) {
            Ok(Value::Bool(true)) => continue,
            Ok(Value::Bool(false)) => return Ok(false),
            Ok(_) => "its result is not true or false".into(),
            Err(error) => truncate(&error.to_string(), MAX_ERROR_BYTES),
        };
        return Err(format!("a selector fails on device {:?}: {problem}", device.name));
    }
    Ok(true)
}

fn to_cel(driver: &str, device: &Device) -> CelMap<'static> {
    let attributes = by_domain(driver, &device.attributes, attribute);
    let capacity = by_domain(driver, &device.capacity, |it| Some(Box::new(CelQuantity(it.value))));
    map([
        ("driver", Box::new(CelString::from(driver.to_owned())) as Box<dyn Val>),
        ("attributes", Box::new(attributes)),
        ("capacity", Box::new(capacity)),
        ("allowMultipleAllocations", Box::new(CelBool::from(device.allow_multiple_allocations))),
    ])
}

fn attribute(attribute: &Attribute) -> Option<Box<dyn Val>> {
    Some(match attribute {
        Attribute { int: Some(number), .. } => Box::new(CelInt::from(*number)),
        Attribute { bool: Some(flag), .. } => Box::new(CelBool::from(*flag)),
        Attribute { string: Some(text), .. } => Box::new(CelString::from(text.clone())),
        Attribute { version, .. } => Box::new(CelVersion(version.as_ref()?.parse().ok()?)),
    })
}

fn by_domain<T>(
    driver: &str,
    entries: &BTreeMap<String, T>,
    convert: impl Fn(&T) -> Option<Box<dyn Val>>,
) -> ByDomain {
    let mut domains = BTreeMap::<&str, Vec<_>>::new();
    for (key, entry) in entries {
        let (domain, name) = qualified(driver, key);
        domains.entry(domain).or_default().extend(convert(entry).map(|value| (name, value)));
    }
    ByDomain(map(domains.into_iter().map(|(domain, values)| (domain, Box::new(map(values)) as Box<dyn Val>))))
}

/// Splits the name of an attribute or a capacity into its domain and the rest. The default domain is the driver's name.
pub fn qualified<'a>(driver: &'a str, name: &'a str) -> (&'a str, &'a str) {
    name.split_once('/').unwrap_or((driver, name))
}

fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Box<dyn Val>)>) -> CelMap<'static> {
    HashMap::from_iter(entries.into_iter().map(|(key, value)| (CelMapKey::from(key.to_owned()), value)))
        .into()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::fuzz::damaged;

    const MODEL: &str = "device.attributes['gpu.example.org'].model == 'A100'";
    const BOUND: &str = "cel.bind(gpu, device.attributes['gpu.example.org'], gpu.cores > 8 && gpu.isFast)";

    fn evaluate(expression: &str) -> Result<bool, String> {
        let device = json!({
            "name": "gpu-0",
            "attributes": {
                "model": {"string": "A100"}, "cores": {"int": 108}, "isFast": {"bool": true},
                "driver": {"version": "550.54.15"}, "resource.kubernetes.io/pcieRoot": {"string": "pci0"},
            },
            "capacity": {"memory": {"value": "80Gi"}},
        });
        let selector = from_value(json!({"cel": {"expression": expression}})).unwrap();
        passes(&[compile(&selector)?], "gpu.example.org", &from_value(device).unwrap())
    }

    #[test]
    fn selectors_have_the_variables_and_functions_of_kubernetes() {
        let memory = "device.capacity['gpu.example.org'].memory";
        let version = "device.attributes['gpu.example.org'].driver";
        for (expression, expected) in [
            (MODEL, true),
            (BOUND, true),
            ("device.driver == 'nic.example.org' || device.allowMultipleAllocations", false),
            ("device.attributes['resource.kubernetes.io'].pcieRoot.matches('^pci[0-9]$')", true),
            ("device.attributes['gpu.example.org'].model.lowerAscii() in ['a100', 'h100']", true),
            ("has(device.attributes['other.example.org'].model)", false),
            ("'model' in device.attributes['other.example.org']", false),
            ("'other.example.org' in device.attributes", false),
            ("device.attributes['gpu.example.org'].?colour.orValue('none') == 'none'", true),
            ("device.attributes.exists(domain, domain.endsWith('kubernetes.io'))", true),
            (&format!("{memory}.compareTo(quantity('40Gi')) >= 0"), true),
            (&format!("{memory}.isLessThan(quantity('80G'))"), false),
            (&format!("{memory}.sub(quantity('1Gi')) == quantity('79Gi')"), true),
            (&format!("{memory}.asInteger() == 80 * 1024 * 1024 * 1024"), true),
            (&format!("{version}.isGreaterThan(semver('550.9.0')) && {version}.major() == 550"), true),
        ] {
            assert_eq!(evaluate(expression), Ok(expected), "{expression}");
        }
    }

    #[test]
    fn a_selector_that_cannot_be_evaluated_says_why() {
        let ten = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]";
        for (expression, expected) in [
            ("", "write a CEL expression"),
            ("device.driver ==", "not valid CEL"),
            (&format!("{}true{}", "(".repeat(4000), ")".repeat(4000)), "not valid CEL"),
            (&format!("{}1 == 0", "1 + ".repeat(2000)), "not valid CEL"),
            (&format!("device{}", ".a".repeat(4000)), "not valid CEL"),
            ("device.driver", "not true or false"),
            ("device.attributes['gpu.example.org'].colour == 'red'", "No such key: colour"),
            ("quantity('many').isInteger()", "is not a quantity"),
            (&format!("{ten}.all(a, {ten}.all(b, {ten}.all(c, {ten}.all(d, true))))"), "budget"),
        ] {
            let problem = evaluate(expression).unwrap_err();
            assert!(problem.contains(expected), "{problem:?} does not say {expected:?}");
        }
    }

    proptest::proptest! {
        #[test]
        fn a_damaged_selector_causes_no_panic(expression in damaged(&[MODEL, BOUND])) {
            drop(evaluate(&expression));
        }
    }
}
