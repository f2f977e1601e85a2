//! The admin API, its page, and the commands that call it.

mod access;
mod blocks;
mod browser;
mod clients;
mod commands;
mod explain;
mod import;
mod in_flight;
mod lifts;
mod overview;
mod page;
mod page_actions;
mod page_setups;
mod page_views;
mod recent;
mod saas;

use std::ops::Deref;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::http::{self, Reply};
use crate::support::{Tollbar, TollbarBuilder, Valkey, eventually, run, stdout_of};

/// The periods are long, so that no room returns during a test.
const RULES: &str = "\
domain: edge
descriptors:
  - key: user
    rate_limit: { rate: 2/day }
  - key: api_key
    rate_limit:
      - { name: spike, rate: 3/day, algorithm: sliding_window }
      - { name: plan, rate: 10/month, burst: 20 }
  - key: plan
    value: free
    descriptors:
      - key: path
        value: /search*
        share_threshold: true
        rate_limit: { rate: 1/day }
  - key: remote_address
    cidr: [192.0.2.0/24]
    rate_limit: { unlimited: true }
  - key: health
";

const TOKEN: &str = "open-sesame";
const SECRET: &str = "hunter2";
/// In the typed form: markup, a comma, invalid UTF-8 and a NUL.
const AWKWARD: &str = r"user=<script>alert(1)</script>\,<img src=x>\xff\x00";

/// A ready server, with shorthand for its admin API and for the commands that call it.
struct Server(Tollbar);

impl Server {
    fn builder() -> TollbarBuilder {
        Tollbar::builder().rules(RULES)
    }

    fn start() -> Self {
        Self(Self::builder().start())
    }

    fn with_token() -> Self {
        Self(Self::builder().flag("--admin-token", TOKEN).start())
    }

    fn with_rules(descriptors: &str) -> Self {
        Self(Tollbar::start(&rules(descriptors)))
    }

    fn on(valkey: &Valkey) -> Self {
        Self::on_store(&valkey.url())
    }

    fn on_store(url: &str) -> Self {
        let server = Self(Self::builder().flag("--store", url).start());
        server.wait_for_store(true);
        server
    }

    /// Returns once the new rules are in force.
    fn reload(&self, descriptors: &str) {
        let loads = || self.get("status")["rules"]["loads"].take();
        let before = loads();
        self.replace_rules(&rules(descriptors));
        eventually("the rules are reloaded", || loads() != before);
    }

    fn page(&self) -> browser::Browser {
        browser::Browser::open(&self.admin_url("/"))
    }

    fn api_url(&self, route: &str) -> String {
        self.admin_url(&format!("/api/{route}"))
    }

    #[track_caller]
    fn get(&self, route: &str) -> Value {
        succeeded(&http::get(&self.api_url(route)))
    }

    fn try_post(&self, route: &str, body: &Value) -> Reply {
        http::post_json(&self.api_url(route), body)
    }

    #[track_caller]
    fn post(&self, route: &str, body: &Value) -> Value {
        succeeded(&self.try_post(route, body))
    }

    #[track_caller]
    fn explain(&self, descriptor: &str) -> Value {
        self.post("explain", &subject(descriptor))
    }

    #[track_caller]
    fn lift(&self, descriptor: &str, duration: &str) -> Value {
        self.post("lift", &lift_of(descriptor, duration))
    }

    fn lifts(&self) -> Vec<Value> {
        self.get("lifts")["lifts"].as_array().unwrap().clone()
    }

    fn command(&self, line: &str) -> Command {
        tollbar(&self.listener("admin"), line)
    }

    #[track_caller]
    fn output(&self, line: &str) -> String {
        stdout_of(&mut self.command(line))
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        json_of(&mut self.command(line))
    }

    #[track_caller]
    fn fails(&self, line: &str, cause: &str) {
        assert_one_line_error(&mut self.command(line), cause);
    }

    /// How many of `times` calls pass. `tollbar ask` makes them, because it can send any bytes.
    #[track_caller]
    fn admitted(&self, times: usize, descriptor: &str) -> usize {
        let mut ask = Tollbar::command();
        ask.args(["ask", "edge", descriptor, "--server", &self.listener("grpc")]);
        let is_admitted = |_: &usize| {
            let finished = run(&mut ask);
            assert_eq!(finished.stderr, "");
            finished.status.success()
        };
        (0..times).filter(is_admitted).count()
    }
}

impl Deref for Server {
    type Target = Tollbar;

    fn deref(&self) -> &Tollbar {
        &self.0
    }
}

/// `descriptors` is the inside of a YAML list, on line 2.
fn rules(descriptors: &str) -> String {
    format!("domain: edge\ndescriptors: [{descriptors}]\n")
}

fn subject(descriptor: &str) -> Value {
    json!({ "domain": "edge", "descriptor": descriptor })
}

fn lift_of(descriptor: &str, duration: &str) -> Value {
    json!({ "domain": "edge", "descriptor": descriptor, "for": duration })
}

#[track_caller]
fn succeeded(reply: &Reply) -> Value {
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.json()
}

#[track_caller]
fn assert_fails(reply: &Reply, status: u16, cause: &str) {
    assert_eq!(reply.status, status, "{reply:?}");
    assert_mentions(&reply.json()["error"], cause);
}

#[track_caller]
fn assert_mentions(text: &Value, part: &str) {
    assert!(text.to_string().contains(part), "no {part:?} in {text}");
}

#[track_caller]
fn assert_shows(text: &str, parts: &[&str]) {
    assert_eq!(parts.iter().find(|part| !text.contains(**part)), None, "not in {text}");
}

fn tollbar(admin: &str, line: &str) -> Command {
    let mut command = Tollbar::command_line(line);
    command.env("TOLLBAR_ADMIN", admin);
    command
}

fn json_of(command: &mut Command) -> Value {
    serde_json::from_str(&stdout_of(command.arg("--json"))).unwrap()
}

#[track_caller]
fn assert_one_line_error(command: &mut Command, cause: &str) {
    let finished = run(command);
    assert!(!finished.status.success() && finished.stdout.is_empty(), "{finished:?}");
    assert!(
        finished.stderr.contains(cause) && finished.stderr.lines().count() == 1,
        "{finished:?}"
    );
}
