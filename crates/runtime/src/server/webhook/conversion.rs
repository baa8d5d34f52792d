//! Converting Kueue's kinds between their two versions. A whole list comes at once, so one object is parsed at a time.

use std::ops::RangeInclusive;

use axum::Json;
use axum::body::HttpBody;
use axum::extract::{DefaultBodyLimit, Request};
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::routing::{MethodRouter, post};
use roadstead_model::v1beta1;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::BODY_LIMIT;

const LIST_LIMIT: usize = 128 << 20;
/// None that an API server stores is outside this, and it bounds what a list of them takes in memory.
const OBJECT_SIZES: RangeInclusive<usize> = 64..=BODY_LIMIT / 2;

#[derive(Deserialize)]
struct Review {
    request: Wanted,
}

#[derive(Deserialize)]
struct Wanted {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    version: String,
    objects: Vec<Manifest>,
}

#[derive(Deserialize, Serialize)]
#[serde(try_from = "Box<RawValue>")]
struct Manifest(Box<RawValue>);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Reviewed {
    api_version: &'static str,
    kind: &'static str,
    response: Converted,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Converted {
    uid: String,
    result: Value,
    converted_objects: Vec<Manifest>,
}

impl TryFrom<Box<RawValue>> for Manifest {
    type Error = &'static str;

    fn try_from(json: Box<RawValue>) -> Result<Self, Self::Error> {
        OBJECT_SIZES.contains(&json.get().len()).then_some(Self(json)).ok_or("no object has that size")
    }
}

impl Manifest {
    fn convert(&mut self, version: &str) -> serde_json::Result<()> {
        let mut object: Value = serde_json::from_str(self.0.get())?;
        let kind = object["kind"].as_str().unwrap_or_default().to_owned();
        match version.ends_with("/v1beta1") {
            _ if object["apiVersion"] == version => return Ok(()),
            true => v1beta1::revert(&kind, &mut object),
            false => v1beta1::convert(&kind, &mut object),
        }
        json_patch::merge(&mut object, &json!({"apiVersion": version}));
        to_raw_value(&object).map(|json| self.0 = json)
    }
}

pub fn route<S: Clone + Send + Sync + 'static>() -> MethodRouter<S> {
    post(convert).route_layer(DefaultBodyLimit::max(LIST_LIMIT)).route_layer(from_fn(large_ones_in_turn))
}

async fn large_ones_in_turn(request: Request, next: Next) -> Response {
    static TURN: Mutex<()> = Mutex::const_new(());
    let is_small = request.body().size_hint().upper().is_some_and(|size| size <= BODY_LIMIT as u64);
    let _turn = if is_small { None } else { Some(TURN.lock().await) };
    next.run(request).await
}

async fn convert(Json(Review { request }): Json<Review>) -> Json<Reviewed> {
    let Wanted { uid, version, mut objects } = request;
    let result = match objects.iter_mut().try_for_each(|object| object.convert(&version)) {
        Ok(()) => json!({"status": "Success"}),
        Err(error) => json!({"status": "Failure", "message": error.to_string()}),
    };
    let response = Converted { uid, result, converted_objects: objects };
    Json(Reviewed { api_version: "apiextensions.k8s.io/v1", kind: "ConversionReview", response })
}
