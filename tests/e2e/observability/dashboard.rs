//! The dashboard, in headless Chromium. If `SCREENSHOTS` names a folder, the test saves screenshots there.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;

struct Browser {
    session: String,
    _driver: Background,
}

fn post(address: String, body: &Value) -> Value {
    let mut reply = agent().post(address).send(body.to_string()).unwrap();
    serde_json::from_reader::<_, Value>(reply.body_mut().as_reader()).unwrap()["value"].take()
}

impl Browser {
    fn start() -> Self {
        let driver = Background::start(Command::new("chromedriver").arg("--port=0"), &[]);
        let address = format!(
            "http://127.0.0.1:{}/session",
            driver.until_printed(r"started successfully on port (\d+)\.")
        );
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --no-proxy-server --window-size=1360,900";
        let is_root = driver.path("").metadata().unwrap().uid() == 0;
        let arguments: Vec<_> = flags.split(' ').chain(is_root.then_some("--no-sandbox")).collect();
        let wanted =
            json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "WARNING"}});
        let session = post(address.clone(), &json!({"capabilities": {"alwaysMatch": wanted}}));
        Self {
            session: format!(
                "{address}/{}",
                session["sessionId"].as_str().unwrap_or_else(|| panic!("{session}"))
            ),
            _driver: driver,
        }
    }

    fn command(&self, path: &str, body: Value) -> Value {
        post(format!("{}/{path}", self.session), &body)
    }

    fn run(&self, script: &str) -> Value {
        self.command("execute/sync", json!({"script": format!("return {script}"), "args": []}))
    }

    #[track_caller]
    fn until_shown(&self, selector: &str, pattern: &str) {
        let (script, pattern) =
            (format!("document.querySelector('{selector}')?.innerText"), regex::Regex::new(pattern).unwrap());
        until(|| self.run(&script), |shown| pattern.is_match(text(shown)));
    }

    /// Clicks on an element or types into it, as a user would.
    fn act_on(&self, selector: &str, action: &str, body: Value) {
        let found = self.command("element", json!({"using": "css selector", "value": selector}));
        let id = text(found.as_object().unwrap().values().next().unwrap());
        assert_eq!(self.command(&format!("element/{id}/{action}"), body), Value::Null);
    }

    /// Switches to a colour scheme, saves a screenshot if asked to, and returns the page's background colour.
    fn show_in_scheme(&self, scheme: &str, picture: &str) -> Value {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.command("goog/cdp/execute", json!({"cmd": "Emulation.setEmulatedMedia", "params": features}));
        if let Ok(folder) = std::env::var("SCREENSHOTS") {
            let taken =
                self.command("goog/cdp/execute", json!({"cmd": "Page.captureScreenshot", "params": {}}));
            std::fs::write(
                format!("{folder}/{picture}-{scheme}.png"),
                BASE64_STANDARD.decode(text(&taken["data"])).unwrap(),
            )
            .unwrap();
        }
        self.run("getComputedStyle(document.body).backgroundColor")
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = agent().delete(&self.session).call();
    }
}

#[test]
fn the_page_shows_queues_workers_and_jobs_and_follows_them_live() {
    let fleet = Fleet::new("shown", 2, [Some(3); 2]);
    fleet.home.edit_queue(json!({"cohortName": "campus"}));
    add_queue(&fleet.home, "lender", 1, json!({"cohortName": "campus"}));
    fleet.run("first", 3, json!({}));
    fleet.home.submit("second", 1);
    let markup = "<img src=x onerror=alert(1)>";
    let pod = json!({"containers": [{"resources": {"requests": {markup: 1}}}]});
    let spec = json!({"queueName": "shown-lender", "podSets": [{"template": {"spec": pod}}]});
    fleet.home.cluster.add("Workload", "shown/odd", spec);
    let (dashboard, address) = open_dashboard(fleet.home.cluster, "-n shown");
    let browser = Browser::start();
    browser.command("url", json!({"url": address}));
    browser.until_shown("#queues", r"(?s)campus.*shown.*3 of 2 cpu.*1 borrowed.*shown-lender.*1 lent");
    browser.until_shown("#fleet", r"(?s)worker-1 Ready.*worker-2 Ready");
    browser.until_shown("#jobs", r"(?s)shown/second.*Waiting.*it needs 1 cpu.*shown/first.*Running");
    browser.until_shown("#jobs", "img src=x");
    assert_eq!(browser.run("document.images.length"), 0);
    assert_ne!(browser.show_in_scheme("dark", "overview"), browser.show_in_scheme("light", "overview"));

    browser.act_on("input[type=search]", "value", json!({"text": "sec"}));
    browser.until_shown("#states", r"All 1\s+Waiting 1");
    browser.act_on("#jobs a", "click", json!({}));
    browser.until_shown("#obstacles", r"(?s)What would let it start.*Who holds the quota.*shown/first");
    browser.show_in_scheme("dark", "job");
    browser.run("window.notReloaded = true");
    fleet.until_running("first", 3).end_pods("first", 0);
    browser.until_shown("#timeline", r"(?s)Queued.*WaitingForQuota.*Admitted.*on worker cluster.*PodsReady");
    browser.until_shown("h1", "second Running");
    assert_eq!(browser.run("window.notReloaded"), true);
    assert_eq!(browser.command("se/log", json!({"type": "browser"})), json!([]));

    // Another site on the same host cannot read the dashboard, even if that site knows the address.
    browser.command("url", json!({"url": crate::support::fleet().metrics.replace("/metrics", "/healthz")}));
    let attempt = |mode| {
        browser.run(&format!("fetch('{address}', {{mode: '{mode}'}}).then(() => 'read', () => 'refused')"))
    };
    assert_eq!(["cors", "no-cors"].map(attempt), ["refused"; 2]);

    browser.command("url", json!({"url": address}));
    // After leaving another site, the driver can return before the dashboard has fetched its script.
    until_eq(
        || browser.run("document.querySelector('#problem') !== null && document.readyState"),
        "complete",
    );
    drop(dashboard);
    browser.until_shown("#problem", "does not answer");
}

#[test]
fn the_dashboard_is_served_only_under_its_secret_path_and_its_own_host() {
    let (_dashboard, address) = open_dashboard(&fleet().manager, "-n default");
    let status = |address: &str, headers: &[(&str, &str)]| fetch(address, headers).unwrap().0;
    assert_eq!(status(&address, &[]), 200);
    assert_eq!(status(&address, &[("Host", "rebound.example.org")]), 403);
    assert_eq!(status(&address, &[("Sec-Fetch-Site", "cross-site"), ("Sec-Fetch-Dest", "iframe")]), 403);
    let (bare, _) = address.trim_end_matches('/').rsplit_once('/').unwrap();
    assert_eq!([bare, &format!("{bare}/guess/")].map(|address| status(address, &[])), [404; 2]);
    let (_, page) = fetch(&format!("{address}?search=%22%3E%3Cscript%3E&queue=%3Cb%3E"), &[]).unwrap();
    assert!(page.contains("&quot;&gt;&lt;script&gt;") && !page.contains("<b>"), "{page}");
}
