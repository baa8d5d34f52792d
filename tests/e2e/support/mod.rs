//! Helpers that the tests share: sandboxes, clients, manifests, fault injection and polling.

mod api_server;
mod background;
mod cluster;
mod controller;
mod definitions;
mod gateway;
mod manifests;
mod plan;
mod proxy;
mod relay;
mod sandbox;
mod snapshots;
mod team;
mod webhook;

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
pub use serde_json::{Value, json};

pub use self::api_server::{ApiServer, ControlPlane};
pub use self::background::{Background, agent, agent_with, fetch};
pub use self::cluster::{Cluster, api_version, plural, printed, provider, tls};
pub use self::controller::{Controller, signal};
pub use self::definitions::*;
pub use self::gateway::Gateway;
pub use self::manifests::*;
pub use self::plan::{offline, plan, planned};
pub use self::proxy::Proxy;
pub use self::relay::Relay;
pub use self::sandbox::{Sandbox, fleet};
pub use self::snapshots::{blocks, until_snapshot};
pub use self::team::Team;
pub use self::webhook::{BrokenWebhook, Webhook};

pub const ROADSTEAD: &str = env!("CARGO_BIN_EXE_roadstead");
const TIMEOUT: Duration = Duration::from_secs(90);

/// Polls `observe` until its result passes `test`, and returns that result.
#[track_caller]
pub fn until<T: Debug>(mut observe: impl FnMut() -> T, test: impl Fn(&T) -> bool) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let seen = observe();
        if test(&seen) {
            return seen;
        }
        assert!(Instant::now() < deadline, "gave up waiting; the last seen was {seen:?}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn until_eq<T: Debug + PartialEq<E>, E>(observe: impl FnMut() -> T, expected: E) {
    until(observe, |seen| *seen == expected);
}

#[track_caller]
pub fn until_ok<T: Debug, E: Debug>(attempt: impl FnMut() -> Result<T, E>) -> T {
    until(attempt, Result::is_ok).unwrap()
}

#[track_caller]
pub fn until_some<T: Debug>(find: impl FnMut() -> Option<T>) -> T {
    until(find, Option::is_some).unwrap()
}

#[track_caller]
pub fn until_contains(observe: impl FnMut() -> String, part: &str) {
    until(observe, |seen| seen.contains(part));
}

/// Accessors for Kubernetes objects, which the tests keep as JSON.
pub trait ValueExt {
    /// Returns `metadata.name`.
    fn name(&self) -> &str;
    /// Returns the items of an array, or nothing for any other value.
    fn items(&self) -> impl Iterator<Item = &Value>;
}

impl ValueExt for Value {
    fn name(&self) -> &str {
        text(&self["metadata"]["name"])
    }

    fn items(&self) -> impl Iterator<Item = &Value> {
        self.as_array().into_iter().flatten()
    }
}

pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    object["status"]["conditions"].items().find(|each| each["type"] == type_).unwrap_or(&Value::Null)
}

/// Returns a condition as `Status/Reason`, or an empty string if the condition is absent.
pub fn state(object: &Value, type_: &str) -> String {
    let found = condition(object, type_);
    found["status"].as_str().map(|status| format!("{status}/{}", text(&found["reason"]))).unwrap_or_default()
}

pub fn message_of<'a>(object: &'a Value, type_: &str) -> &'a str {
    text(&condition(object, type_)["message"])
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[track_caller]
pub fn assert_contains(whole: &str, part: &str) {
    assert!(whole.contains(part), "{part:?} is not in {whole:?}");
}

/// Applies a JSON merge patch to `base`.
pub fn with(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}

/// Asserts that `result` is an error that contains `part`.
#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T, String>, part: &str) {
    assert_contains(&result.unwrap_err(), part);
}

/// Decodes a value in a Secret's `data`.
pub fn decoded(data: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text(data)).unwrap()).unwrap()
}

pub fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}
