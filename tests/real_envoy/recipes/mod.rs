//! The files in `deploy/recipes`, each on two replicas that share a Valkey.

mod api_plans;
mod llm_gateway;
mod logins;
mod places;

use bytes::Bytes;
use http::{Request, Response};
use serde_json::{Value, json};

use crate::support::backend::Handler;
use crate::support::http::{Reply, send};
use crate::support::{
    Backend, Envoy, EnvoyConfig, Tollbar, Valkey, eventually, repo_file, repo_path, stdout_of,
};

const ADMIN_TOKEN: &str = "for-operators";
const READ_TOKEN: &str = "for-the-dashboard";

struct Recipe {
    /// Its folder in `deploy/recipes`.
    name: &'static str,
    domain: &'static str,
    /// The clusters that the application serves besides `app`.
    more_clusters: &'static [&'static str],
    has_auth_service: bool,
    application: Handler,
}

struct Deployment {
    envoy: Envoy,
    replicas: [Tollbar; 2],
    backend: Backend,
    domain: &'static str,
    _auth_service: Backend,
    _valkey: Valkey,
}

impl Recipe {
    fn file(&self, name: &str) -> String {
        format!("deploy/recipes/{}/{name}", self.name)
    }

    fn start(&self) -> Deployment {
        self.start_on(&repo_file(&self.file("rules.yaml")))
    }

    /// With one change to the rules.
    fn start_with(&self, shipped: &str, changed: &str) -> Deployment {
        let rules = repo_file(&self.file("rules.yaml"));
        assert_eq!(rules.matches(shipped).count(), 1, "{shipped} in {rules}");
        self.start_on(&rules.replace(shipped, changed))
    }

    fn start_on(&self, rules: &str) -> Deployment {
        let valkey = Valkey::start();
        let builder = Tollbar::builder()
            .rules(rules)
            .flag("--store", valkey.url())
            .flag("--admin-token", ADMIN_TOKEN)
            .flag("--admin-read-token", READ_TOKEN);
        let replicas = [(); 2].map(|()| builder.start());
        replicas.iter().for_each(|replica| replica.wait_for_store(true));

        let [backend, auth_service] = [self.application, authenticate].map(Backend::start_with);
        let addresses = replicas.each_ref().map(Tollbar::grpc_address);
        let mut config =
            EnvoyConfig::relocated(&self.file("envoy.yaml"), backend.address(), &addresses);
        for cluster in self.more_clusters {
            config.set_endpoints(cluster, &[backend.address()]);
        }
        if self.has_auth_service {
            config.set_endpoints("auth", &[auth_service.address()]);
        }
        let envoy = config.start();
        eventually("both are in use", || envoy.stat("cluster.tollbar.membership_healthy") == 2);
        let domain = self.domain;
        Deployment {
            envoy,
            replicas,
            backend,
            domain,
            _auth_service: auth_service,
            _valkey: valkey,
        }
    }
}

/// Takes `authorization: plan=pro org=acme` at its word, and answers `x-plan: pro` and `x-org: acme`.
fn authenticate(request: &Request<Bytes>) -> Response<String> {
    let response = match request.headers().get("authorization") {
        None => Response::builder().status(401),
        Some(claims) => {
            let claims = claims.to_str().unwrap().split(' ').filter_map(|it| it.split_once('='));
            claims
                .fold(Response::builder(), |it, (key, value)| it.header(format!("x-{key}"), value))
        }
    };
    response.body(String::new()).unwrap()
}

fn call_with_read_token(replica: &Tollbar, route: &str, body: &Value) -> Reply {
    let token = format!("Bearer {READ_TOKEN}");
    let headers = [("authorization", &*token), ("content-type", "application/json")];
    send("POST", &replica.admin_url(&format!("/api/{route}")), &headers, &body.to_string())
}

impl Deployment {
    /// Waits until both replicas give this value for a field of a limit's usage.
    #[track_caller]
    fn wait_for_usage(&self, descriptor: &str, limit: &str, field: &str, value: usize) {
        let query = json!({ "domain": self.domain, "descriptors": [descriptor] });
        let has_value = |replica| {
            let reply = call_with_read_token(replica, "usage", &query).json();
            let limits = reply["usage"][0]["limits"].as_array();
            limits.into_iter().flatten().any(|it| it["name"] == limit && it[field] == value)
        };
        let what = format!("{limit} of {descriptor} has {field}: {value}");
        eventually(&what, || self.replicas.iter().all(has_value));
    }

    fn refusals(&self, labels: &[(&str, &str)]) -> usize {
        self.replicas.iter().map(|it| it.metric("tollbar_refusals_total", labels) as usize).sum()
    }
}

fn count(statuses: &[u16], wanted: u16) -> usize {
    statuses.iter().filter(|status| **status == wanted).count()
}

#[track_caller]
fn retry_after(refusal: &Reply) -> u64 {
    assert_eq!(refusal.status, 429, "{refusal:?}");
    refusal.header("retry-after").unwrap().parse().unwrap()
}

#[test]
fn the_rules_have_no_warnings() {
    for recipe in [api_plans::RECIPE, llm_gateway::RECIPE, logins::RECIPE] {
        let rules = repo_path(&recipe.file("rules.yaml"));
        let report = stdout_of(Tollbar::command().args(["check", "--strict"]).arg(rules));
        assert!(report.starts_with("ok: "), "{report}");
    }
}
