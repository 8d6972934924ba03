//! Drives headless Chromium through chromedriver.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use pool_testkit::{Tool, eventually};
use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::http::Client;

pub(crate) const ENTER: &str = "\u{e007}";
const ELEMENT_KEY: &str = "element-6066-11e4-a52e-4f735466cecf";

pub(crate) struct Browser {
    session: Client,
    _driver: Driver,
}

struct Driver {
    process: Child,
    /// For the browser's profile.
    _folder: TempDir,
}

impl Driver {
    /// Gives its URL too.
    fn start() -> (Self, String) {
        let folder = TempDir::new().unwrap();
        let mut command = Command::new(Tool::Chromium.path());
        command.arg("--port=0").env("TMPDIR", folder.path()).process_group(0);
        let process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut driver = Self { process, _folder: folder };
        let mut lines = BufReader::new(driver.process.stdout.as_mut().unwrap()).lines();
        let port = lines.find_map(|line| {
            let (_, port) = line.as_ref().ok()?.split_once("successfully on port ")?;
            port.trim_end_matches('.').parse::<u16>().ok()
        });
        (driver, format!("http://127.0.0.1:{}", port.expect("chromedriver's port")))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // Signal the whole process group, which includes the browser.
        let _gone_already = kill_process_group(Pid::from_child(&self.process), Signal::KILL);
        let _reaped = self.process.wait();
    }
}

async fn command(client: &Client, path: &str, body: Value) -> Result<Value, String> {
    let reply = client.send("POST", path, Some(body)).await;
    match reply.status {
        200 => Ok(serde_json::from_str::<Value>(&reply.text).unwrap()["value"].take()),
        _ => Err(reply.text),
    }
}

impl Browser {
    pub(crate) async fn open(url: &str) -> Self {
        let (driver, driver_url) = Driver::start();
        let mut args = vec![
            "--headless",
            "--window-size=1400,1000",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ];
        // Chromium's sandbox does not start under root.
        args.extend(geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({ "capabilities": { "alwaysMatch": {
            "goog:chromeOptions": { "args": args },
            "goog:loggingPrefs": { "browser": "SEVERE" },
        } } });
        let client = Client::new(driver_url);
        let session = command(&client, "/session", wanted).await.unwrap();
        let id = session["sessionId"].as_str().unwrap();
        let session = Client::new(format!("{}/session/{id}", client.base));
        let browser = Self { session, _driver: driver };
        browser.visit(url).await;
        browser
    }

    pub(crate) async fn visit(&self, url: &str) {
        command(&self.session, "/url", json!({ "url": url })).await.unwrap();
    }

    pub(crate) async fn evaluate(&self, expression: &str) -> Value {
        let script = json!({ "script": format!("return {expression}"), "args": [] });
        command(&self.session, "/execute/sync", script).await.unwrap()
    }

    /// Waits until the first element that `selector` matches shows `text`.
    pub(crate) async fn sees(&self, selector: &str, text: &str) {
        let shown = format!("document.querySelector({})?.innerText ?? ''", json!(selector));
        eventually(&format!("{selector} shows {text:?}"), || async {
            self.evaluate(&shown).await.as_str().unwrap().contains(text)
        })
        .await;
    }

    pub(crate) async fn click(&self, selector: &str) {
        self.act_on(selector, "click", json!({})).await;
    }

    pub(crate) async fn type_into(&self, selector: &str, text: &str) {
        self.act_on(selector, "clear", json!({})).await;
        self.act_on(selector, "value", json!({ "text": text })).await;
    }

    /// Waits until the element is there and takes the action.
    async fn act_on(&self, selector: &str, action: &str, body: Value) {
        let attempt = async || {
            let query = json!({ "using": "css selector", "value": selector });
            let element = command(&self.session, "/element", query).await?;
            let path = format!("/element/{}/{action}", element[ELEMENT_KEY].as_str().unwrap());
            command(&self.session, &path, body.clone()).await
        };
        eventually(&format!("{action} on {selector}"), || async { attempt().await.is_ok() }).await;
    }

    /// Exceptions, failed loads and breaches of the content security policy, other than a 401.
    pub(crate) async fn assert_no_errors(&self) {
        let log = command(&self.session, "/se/log", json!({ "type": "browser" })).await.unwrap();
        let messages = log.as_array().unwrap().iter().filter_map(|entry| entry["message"].as_str());
        let errors: Vec<_> = messages.filter(|text| !text.contains("status of 401")).collect();
        assert!(errors.is_empty(), "{errors:#?}");
    }
}
