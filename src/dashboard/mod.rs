//! A web page on loopback that shows the queues, workers and jobs that its user may see.
//!
//! Other users of the machine, and other sites in the browser, can reach loopback too. So every path starts with a
//! secret, which no cookie or referrer gives away, and a request that names another host is refused.

mod job;
mod overview;

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Query, Request, State};
use axum::http::header::{CONTENT_TYPE, HOST};
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use maud::{DOCTYPE, Markup, html};
use roadstead_api::validation::{is_dns_label, is_dns_subdomain};
use roadstead_api::visibility::JobState;
use roadstead_model::cluster::Key;

use crate::visibility_client::display::QuotaBar;
use crate::visibility_client::{Failure, Scope, VisibilityClient};

const SECURITY_HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

pub struct Dashboard {
    listener: TcpListener,
    /// The URL of the front page.
    pub address: String,
    site: Site,
}

struct Site {
    api: VisibilityClient,
    scope: Scope,
    /// The start of every path: the secret, between slashes.
    root: String,
}

impl Dashboard {
    pub fn bind(api: VisibilityClient, scope: Scope, port: u16) -> std::io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        listener.set_nonblocking(true)?;
        let secret = ring::rand::generate::<[u8; 18]>(&ring::rand::SystemRandom::new());
        let secret = secret.map_err(|_| std::io::Error::other("there is no source of randomness"))?.expose();
        let root = format!("/{}/", BASE64_URL_SAFE_NO_PAD.encode(secret));
        let address = format!("http://{}{root}", listener.local_addr()?);
        Ok(Self { address, listener, site: Site { api, scope, root } })
    }

    pub async fn serve(self) -> std::io::Result<()> {
        let under_root = |path: &str| format!("{}{path}", self.site.root);
        let file = |kind: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
        let routes = Router::new()
            .route(&under_root(""), get(show_overview))
            .route(&under_root("jobs/{namespace}/{name}"), get(show_job))
            .route(&under_root("style.css"), file("text/css", include_str!("style.css")))
            .route(&under_root("live.js"), file("text/javascript", include_str!("live.js")))
            .fallback(async || {
                (StatusCode::NOT_FOUND, "Open the whole address that `roadstead dashboard` printed.\n")
            })
            .layer(from_fn(secure))
            .with_state(Arc::new(self.site));
        roadstead_runtime::server::serve(self.listener, routes).await
    }
}

/// Checks a request's host and origin. Any port is allowed, so that the page can be forwarded over SSH. Another site
/// may link to the page, but may not fetch or embed it.
fn is_allowed(headers: &HeaderMap) -> bool {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let host = header(HOST.as_str()).map(|host| host.rsplit_once(':').map_or(host, |(name, _)| name));
    let is_other_site = matches!(header("sec-fetch-site"), Some("cross-site" | "same-site"));
    matches!(host, Some("127.0.0.1" | "localhost"))
        && (!is_other_site || header("sec-fetch-dest") == Some("document"))
}

async fn secure(request: Request, next: Next) -> Response {
    let mut response = match is_allowed(request.headers()) {
        true => next.run(request).await,
        false => StatusCode::FORBIDDEN.into_response(),
    };
    for (name, value) in SECURITY_HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn show_overview(State(site): State<Arc<Site>>, Query(filter): Query<overview::Filter>) -> Response {
    site.page("Roadstead", overview::render(&site, &filter).await)
}

async fn show_job(
    State(site): State<Arc<Site>>,
    Path((namespace, name)): Path<(String, String)>,
) -> Response {
    if !is_dns_label(&namespace) || !is_dns_subdomain(&name) {
        return StatusCode::NOT_FOUND.into_response();
    }
    site.page(&format!("{name} · Roadstead"), job::render(&site, Key::new(&namespace, &name)).await)
}

impl Site {
    /// Renders a whole page. `live.js` fetches the page again, and updates each element that has `data-live`.
    fn page(&self, title: &str, content: Result<Markup, Failure>) -> Response {
        let (code, root) =
            (if content.is_ok() { StatusCode::OK } else { StatusCode::BAD_GATEWAY }, &self.root);
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (title) }
                    link rel="icon" href="data:,";
                    link rel="stylesheet" href={ (root) "style.css" };
                    script type="module" src={ (root) "live.js" } {}
                }
                body {
                    header {
                        a.brand href=(root) { "Roadstead" }
                        span.faint {
                            @match &self.scope {
                                Scope::Namespace(namespace) => { "namespace " (namespace) }
                                Scope::All => "all namespaces",
                            }
                            " · " (self.api.server)
                        }
                    }
                    p #problem role="alert" { @if let Err(failure) = &content { (failure) } }
                    main { @if let Ok(content) = &content { (content) } }
                }
            }
        };
        (code, Html(page.into_string())).into_response()
    }
}

fn badge(text: &str, tone: &str) -> Markup {
    html! { span.badge.(tone) { (text) } }
}

fn state_badge(state: JobState) -> Markup {
    let tone = match state {
        JobState::Starting | JobState::Running => "good",
        JobState::Waiting | JobState::Held | JobState::Stopping => "pending",
        JobState::Failed => "bad",
        JobState::Succeeded => "done",
    };
    badge(&state.to_string(), tone)
}

/// Draws a quota bar as SVG, since the content security policy forbids inline styles.
fn bar(bar: &QuotaBar, foreign_label: &str) -> Markup {
    let ([own, foreign, lent], percent) = (bar.parts(), |part: f64| format!("{:.1}%", 100.0 * part));
    html! {
        div.quota {
            svg.bar role="img" aria-label=(bar.used_of_quota()) {
                rect.own height="100%" width=(percent(own)) {}
                rect.foreign height="100%" x=(percent(own)) width=(percent(foreign)) {}
                rect.lent height="100%" x=(percent(own + foreign)) width=(percent(lent)) {}
            }
            span {
                (bar.used_of_quota()) " " (bar.resource)
                span.faint { " (" (bar.flavor) ")" @for note in bar.notes(foreign_label) { " · " (note) } }
            }
        }
    }
}
