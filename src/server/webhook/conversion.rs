//! Converting Kueue's kinds between their two versions.

use axum::Json;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::manifests::v1beta1;

#[derive(Deserialize)]
pub struct Review {
    request: Request,
}

#[derive(Deserialize)]
struct Request {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    version: String,
    objects: Vec<Value>,
}

pub async fn convert(Json(Review { request }): Json<Review>) -> Json<Value> {
    let Request { uid, version, mut objects } = request;
    for object in objects.iter_mut().filter(|object| object["apiVersion"] != *version) {
        let kind = object["kind"].as_str().unwrap_or_default().to_owned();
        if version.ends_with("/v1beta1") {
            v1beta1::revert(&kind, object)
        } else {
            v1beta1::convert(&kind, object)
        }
        json_patch::merge(object, &json!({"apiVersion": version}));
    }
    let mut response = json!({"uid": uid, "result": {"status": "Success"}});
    response["convertedObjects"] = objects.into();
    Json(Value::from_iter([
        ("apiVersion", json!("apiextensions.k8s.io/v1")),
        ("kind", json!("ConversionReview")),
        ("response", response),
    ]))
}
