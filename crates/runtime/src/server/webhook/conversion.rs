//! The conversion webhook, which converts Kueue's kinds between `v1beta1` and `v1beta2`.
//!
//! A whole list comes in one request, so only one object at a time is parsed into a tree.

use std::ops::RangeInclusive;

use axum::Json;
use axum::body::HttpBody;
use axum::extract::{DefaultBodyLimit, Request};
use axum::middleware::{Next, from_fn};
use axum::response::Response;
use axum::routing::{MethodRouter, post};
use roadstead_api::v1beta1;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::BODY_LIMIT;

const MAX_LIST_SIZE: usize = 128 << 20;
/// No stored object has a size outside this range. The range bounds the memory that a list of objects takes.
const OBJECT_SIZES: RangeInclusive<usize> = 64..=BODY_LIMIT / 2;

#[derive(Deserialize)]
struct ConversionReview {
    request: ConversionRequest,
}

#[derive(Deserialize)]
struct ConversionRequest {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    version: String,
    objects: Vec<RawObject>,
}

#[derive(Deserialize, Serialize)]
#[serde(try_from = "Box<RawValue>")]
struct RawObject(Box<RawValue>);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ConversionReply {
    api_version: &'static str,
    kind: &'static str,
    response: ConversionResponse,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ConversionResponse {
    uid: String,
    result: Value,
    converted_objects: Vec<RawObject>,
}

impl TryFrom<Box<RawValue>> for RawObject {
    type Error = &'static str;

    fn try_from(json: Box<RawValue>) -> Result<Self, Self::Error> {
        OBJECT_SIZES.contains(&json.get().len()).then_some(Self(json)).ok_or("no object has that size")
    }
}

impl RawObject {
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
    post(convert)
        .route_layer(DefaultBodyLimit::max(MAX_LIST_SIZE))
        .route_layer(from_fn(serialise_large_requests))
}

/// Lets only one large request run at a time, to bound memory.
async fn serialise_large_requests(request: Request, next: Next) -> Response {
    static LOCK: Mutex<()> = Mutex::const_new(());
    let is_small = request.body().size_hint().upper().is_some_and(|size| size <= BODY_LIMIT as u64);
    let _guard = if is_small { None } else { Some(LOCK.lock().await) };
    next.run(request).await
}

async fn convert(Json(ConversionReview { request }): Json<ConversionReview>) -> Json<ConversionReply> {
    let ConversionRequest { uid, version, mut objects } = request;
    let result = match objects.iter_mut().try_for_each(|object| object.convert(&version)) {
        Ok(()) => json!({"status": "Success"}),
        Err(error) => json!({"status": "Failure", "message": error.to_string()}),
    };
    let response = ConversionResponse { uid, result, converted_objects: objects };
    Json(ConversionReply { api_version: "apiextensions.k8s.io/v1", kind: "ConversionReview", response })
}
