//! Headless Chromium, driven through WebDriver.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Process, eventually, eventually_some, free_address, http};

/// The one name that resolves, to loopback. The browser can reach nothing outside.
pub const REBOUND_NAME: &str = "rebound.test";
pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";

pub struct Browser {
    session: String,
    _driver: Process,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        let address = free_address();
        let driver =
            Process::spawn(Command::new("chromedriver").arg(format!("--port={}", address.port())));
        driver.wait_for("chromedriver listens", || {
            http::try_get(&format!("http://{address}/status"))
        });
        let names = format!(
            "--host-resolver-rules=MAP {REBOUND_NAME} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        );
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--no-proxy-server",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-dev-shm-usage",
            "--disable-sync",
            "--window-size=1400,1200",
            &names,
        ];
        if rustix::process::geteuid().is_root() {
            args.push("--no-sandbox");
        }
        let wanted = json!({ "goog:chromeOptions": { "args": args }, "goog:loggingPrefs": { "browser": "WARNING" } });
        let sessions = format!("http://{address}/session");
        let reply =
            http::post_json(&sessions, &json!({ "capabilities": { "alwaysMatch": wanted } }));
        let id = super::succeeded(&reply)["value"]["sessionId"].take();
        let browser =
            Self { session: format!("{sessions}/{}", id.as_str().unwrap()), _driver: driver };
        browser.visit(url);
        browser
    }

    fn try_command(&self, path: &str, body: &Value) -> Result<Value, String> {
        let reply = http::post_json(&format!("{}/{path}", self.session), body);
        if reply.status == 200 { Ok(reply.json()["value"].take()) } else { Err(reply.body) }
    }

    #[track_caller]
    pub fn command(&self, path: &str, body: &Value) -> Value {
        self.try_command(path, body).unwrap()
    }

    pub fn visit(&self, url: &str) {
        self.command("url", &json!({ "url": url }));
    }

    /// The value of a JavaScript expression, awaited if it is a promise.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.command(
            "execute/sync",
            &json!({ "script": format!("return {expression}"), "args": [] }),
        )
    }

    /// What the element with this id shows; nothing if it is hidden.
    #[track_caller]
    pub fn text(&self, id: &str) -> String {
        let visible_text = format!(
            "[document.getElementById('{id}')].find((it) => it.checkVisibility())?.innerText"
        );
        self.evaluate(&visible_text).as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn wait_for_text(&self, id: &str, text: &str) {
        eventually(&format!("{id} shows {text:?}"), || self.text(id).contains(text));
    }

    /// Opens the dialog with this button, and presses keys in it.
    #[track_caller]
    pub fn fill_in(&self, id: &str, label: &str, keys: &str) {
        self.press(id, label);
        self.wait_for_text("setting-title", label);
        self.type_keys(keys);
    }

    /// Resets the buckets of the client that is explained.
    #[track_caller]
    pub fn reset_buckets(&self) {
        self.press("explanation", "Reset buckets");
        self.press("explanation", "Really reset?");
    }

    /// Types a descriptor over the last one, and asks for its explanation.
    #[track_caller]
    pub fn explain(&self, descriptor: &str) {
        self.act_on("//*[@id='descriptor']", "clear", &json!({}));
        self.type_into("descriptor", &format!("{descriptor}{ENTER}"));
    }

    /// Clicks twice where a button is, with `between` after the first click. The clicks are counted
    /// here as the system would count them, so that a busy machine cannot part them.
    #[track_caller]
    pub fn double_click(&self, id: &str, label: &str, between: impl FnOnce()) {
        self.wait_for_text(id, label);
        let middle = self.evaluate(&format!(
            "[...document.querySelectorAll('#{id} button')].filter((it) => it.textContent === '{label}') \
             .slice(0, 1).map((it) => (it.scrollIntoView({{ block: 'nearest' }}), it.getBoundingClientRect())) \
             .map((box) => [box.x + box.width / 2, box.y + box.height / 2])[0]"
        ));
        let click = |count: u32| {
            for kind in ["mousePressed", "mouseReleased"] {
                let params = json!({ "type": kind, "x": middle[0], "y": middle[1], "button": "left", "clickCount": count });
                self.command(
                    "goog/cdp/execute",
                    &json!({ "cmd": "Input.dispatchMouseEvent", "params": params }),
                );
            }
        };
        click(1);
        between();
        click(2);
    }

    /// Clicks the button with this label, inside the element with this id.
    #[track_caller]
    pub fn press(&self, id: &str, label: &str) {
        self.act_on(&format!("//*[@id='{id}']//button[.='{label}']"), "click", &json!({}));
    }

    #[track_caller]
    pub fn type_into(&self, id: &str, keys: &str) {
        self.act_on(&format!("//*[@id='{id}']"), "value", &json!({ "text": keys }));
    }

    /// Presses keys on whatever has the focus.
    #[track_caller]
    pub fn type_keys(&self, keys: &str) {
        let strokes: Vec<_> = (keys.chars())
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })))
            .collect();
        let keyboard = json!({ "type": "key", "id": "keyboard", "actions": strokes });
        self.command("actions", &json!({ "actions": [keyboard] }));
    }

    /// Script errors, failed loads and policy violations since the last call.
    pub fn complaints(&self) -> Value {
        self.command("se/log", &json!({ "type": "browser" }))
    }

    #[track_caller]
    fn act_on(&self, xpath: &str, action: &str, body: &Value) {
        eventually_some(&format!("{xpath} takes a {action}"), || {
            let query = json!({ "using": "xpath", "value": xpath });
            let found = self.try_command("element", &query).ok()?;
            let element = found.as_object()?.values().next()?.as_str()?;
            self.try_command(&format!("element/{element}/{action}"), body).ok()
        });
    }
}

impl Drop for Browser {
    /// Killing the driver alone would leave the browser running.
    fn drop(&mut self) {
        let _ = http::try_send(::http::Request::delete(&self.session).body(()).unwrap());
    }
}
