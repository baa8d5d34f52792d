//! A scheduler extender that knows nothing of Roadstead. Pods with the label `data=restricted` go only to
//! nodes with the label `region=eu`, and the lower a node's label `price`, from 0 to 10, the better it scores.
//!
//! To kube-scheduler its nodes are nodes. To Roadstead they are worker clusters.
//!
//!     cargo run --example extender 127.0.0.1:8888

use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;

fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

fn name(node: &Value) -> &str {
    node["metadata"]["name"].as_str().unwrap_or_default()
}

fn nodes(request: &Value) -> impl Iterator<Item = &Value> {
    request["Nodes"]["items"].as_array().into_iter().flatten()
}

async fn filter(Json(request): Json<Value>) -> Json<Value> {
    let is_restricted = label(&request["Pod"], "data") == Some("restricted");
    let (passed, failed): (Vec<_>, Vec<_>) =
        nodes(&request).partition(|node| !is_restricted || label(node, "region") == Some("eu"));
    let reasons: Value =
        failed.into_iter().map(|node| (name(node), "restricted data stays in the EU")).collect();
    Json(json!({"Nodes": {"items": passed}, "FailedAndUnresolvableNodes": reasons}))
}

async fn prioritize(Json(request): Json<Value>) -> Json<Value> {
    let price = |node| label(node, "price").and_then(|text| text.parse().ok()).unwrap_or(10_u8);
    Json(nodes(&request).map(|node| json!({"Host": name(node), "Score": 10 - price(node).min(10)})).collect())
}

pub fn routes() -> Router {
    Router::new().route("/filter", post(filter)).route("/prioritize", post(prioritize))
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let listener = TcpListener::bind(std::env::args().nth(1).as_deref().unwrap_or("127.0.0.1:8888")).await?;
    println!("Listening at http://{}", listener.local_addr()?);
    axum::serve(listener, routes()).await
}
