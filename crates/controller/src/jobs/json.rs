//! Edits of raw JSON by pointer, which never panic on an unexpected shape.

use serde_json::{Map, Value};

pub const LABELS: &str = "/metadata/labels";
pub const ANNOTATIONS: &str = "/metadata/annotations";

/// Sets a field, and creates any parent objects that are missing.
pub fn set(root: &mut Value, pointer: &str, value: impl Into<Value>) {
    let Some((parent, field)) = pointer.rsplit_once('/') else { return };
    if !root.pointer(parent).is_some_and(Value::is_object) {
        set(root, parent, Map::new());
    }
    if let Some(object) = root.pointer_mut(parent).and_then(Value::as_object_mut) {
        object.insert(unescape(field), value.into());
    }
}

pub fn remove(root: &mut Value, pointer: &str) -> Option<Value> {
    let (parent, field) = pointer.rsplit_once('/')?;
    root.pointer_mut(parent)?.as_object_mut()?.remove(&unescape(field))
}

pub fn set_or_remove(root: &mut Value, pointer: &str, value: Option<impl Into<Value>>) {
    match value {
        Some(value) => set(root, pointer, value),
        None => drop(remove(root, pointer)),
    }
}

/// Removes an entry of a map. An emptied map is removed too, as the API server would remove it.
pub fn remove_entry(root: &mut Value, map: &str, key: &str) {
    remove(root, &entry(map, key));
    if root.pointer(map).and_then(Value::as_object).is_some_and(Map::is_empty) {
        remove(root, map);
    }
}

/// Returns the pointer to an entry of a map. The key may have slashes.
pub fn entry(map: &str, key: &str) -> String {
    format!("{map}/{}", key.replace('~', "~0").replace('/', "~1"))
}

fn unescape(field: &str) -> String {
    field.replace("~1", "/").replace("~0", "~")
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}
