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
use std::time::{Duration, Instant};

pub use serde_json::{Value, json};

pub use self::api_server::{ApiServer, ControlPlane};
pub use self::background::{Background, agent, fetch};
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
const PATIENCE: Duration = Duration::from_secs(90);

/// Waits until `observe` gives something of which `test` approves, and returns that.
#[track_caller]
pub fn until<T: Debug>(mut observe: impl FnMut() -> T, test: impl Fn(&T) -> bool) -> T {
    let deadline = Instant::now() + PATIENCE;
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

pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|each| each["type"] == type_)
        .unwrap_or(&Value::Null)
}

/// A condition as `True/Reason`, or empty if it is absent.
pub fn state(object: &Value, type_: &str) -> String {
    let found = condition(object, type_);
    found["status"].as_str().map(|status| format!("{status}/{}", text(&found["reason"]))).unwrap_or_default()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[track_caller]
pub fn assert_contains(whole: &str, part: &str) {
    assert!(whole.contains(part), "{part:?} is not in {whole:?}");
}

/// JSON with a merge patch on top.
pub fn with(mut base: Value, patch: Value) -> Value {
    json_patch::merge(&mut base, &patch);
    base
}
