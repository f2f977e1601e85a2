//! `docs/recipes/api-plans.md`

use super::*;
use crate::support::grpc::{costing, request_of};
use crate::support::{Answer, at_once};

pub(super) const RECIPE: Recipe = Recipe {
    name: "api-plans",
    domain: "api",
    more_clusters: &[],
    has_auth_service: true,
    application: |_| Response::new("ok".into()),
};

const FREE_SPIKE: usize = 20;
const FREE_QUOTA: u64 = 1_000;

fn call(api: &Deployment, claims: &str) -> Reply {
    api.envoy.get("/", &[("authorization", claims)])
}

fn admitted_of_30(api: &Deployment, headers: &[(&str, &str)]) -> usize {
    let statuses = at_once(30, || api.envoy.get("/", headers).status);
    assert_eq!(count(&statuses, 200) + count(&statuses, 429), 30, "{statuses:?}");
    count(&statuses, 200)
}

/// Uses all but two calls of a free quota in one step, which only the pro plan's burst has room for.
fn nearly_spend_the_free_quota(api: &Deployment, org: &str) {
    let calls = costing(&format!("plan=pro,org={org}"), FREE_QUOTA - 2);
    assert!(api.replicas[0].client().call(request_of("api", [calls])).is_ok());
}

#[test]
#[ignore = "needs envoy and valkey"]
fn each_plan_has_its_spike_limit_and_a_refusal_costs_no_quota() {
    let api = RECIPE.start();
    assert_eq!(admitted_of_30(&api, &[("authorization", "plan=free org=small")]), FREE_SPIKE);
    assert_eq!(admitted_of_30(&api, &[("authorization", "plan=pro org=large")]), 30);
    assert_eq!(admitted_of_30(&api, &[("authorization", "plan=misspelt org=odd")]), FREE_SPIKE);
    assert_eq!(api.refusals(&[("rule", "spike")]), 2 * (30 - FREE_SPIKE));
    api.wait_for_usage("plan=free,org=small", "monthly", "used", FREE_SPIKE);
}

#[test]
#[ignore = "needs envoy and valkey"]
fn a_spent_quota_says_so_and_an_upgrade_keeps_the_usage() {
    let api = RECIPE.start();
    nearly_spend_the_free_quota(&api, "small");
    let [first, last, refusal] = [(); 3].map(|()| call(&api, "plan=free org=small"));
    assert_eq!([first.status, last.status, refusal.status], [200, 200, 429]);
    assert_eq!(first.header("x-ratelimit-remaining"), Some("1"));
    assert_eq!(refusal.body, "Your monthly quota is spent.");

    assert_eq!(call(&api, "plan=pro org=small").status, 200);
    api.wait_for_usage("plan=pro,org=small", "monthly", "used", FREE_QUOTA as usize + 1);
}

#[test]
#[ignore = "needs envoy and valkey"]
fn a_client_cannot_name_its_own_plan_or_organisation() {
    let api = RECIPE.start();
    let forged = [("x-plan", "pro"), ("x-org", "victim")];
    assert_eq!(api.envoy.get("/", &forged).status, 401);

    // For the last two, the auth service leaves out headers that the client sends.
    for (claims, org) in [("plan=free org=small", "small"), ("org=new", "new"), ("none", "unknown")]
    {
        let headers = [forged[0], forged[1], ("authorization", claims)];
        assert_eq!(admitted_of_30(&api, &headers), FREE_SPIKE, "{claims}");
        api.wait_for_usage(&format!("plan=free,org={org}"), "monthly", "used", FREE_SPIKE);
    }
    api.wait_for_usage("plan=pro,org=victim", "monthly", "used", 0);
}

#[test]
#[ignore = "needs envoy and valkey"]
fn an_import_from_billing_raises_a_quota_and_the_next_one_takes_it_back() {
    let api = RECIPE.start();
    let import = |file| {
        let mut command = Tollbar::command();
        command.args(["clients", "import", "--prune", "--admin-token", ADMIN_TOKEN]).arg(file);
        stdout_of(command.args(["--admin", &api.replicas[0].listener("admin")]))
    };
    nearly_spend_the_free_quota(&api, "globex");

    import(repo_path(&RECIPE.file("customers.csv")));
    api.wait_for_usage("plan=pro,org=acme", "monthly", "limit", 5_000_000);
    api.wait_for_usage("plan=free,org=globex", "monthly", "limit", 2_500);
    assert_eq!([(); 5].map(|()| call(&api, "plan=free org=globex").status), [200; 5]);

    let shorter = api.replicas[0].folder().join("customers.csv");
    let shipped = repo_file(&RECIPE.file("customers.csv"));
    std::fs::write(&shorter, shipped.split_once("api,org=globex").unwrap().0).unwrap();
    import(shorter);
    api.wait_for_usage("plan=free,org=globex", "monthly", "limit", FREE_QUOTA as usize);
    assert_eq!(call(&api, "plan=free org=globex").status, 429);
}

#[test]
#[ignore = "needs envoy and valkey"]
fn the_read_token_reads_usage_and_changes_nothing() {
    let api = RECIPE.start();
    assert_eq!([(); 3].map(|()| call(&api, "plan=free org=small").status), [200; 3]);

    let client = json!({ "domain": "api", "descriptor": "plan=free,org=small" });
    assert_eq!(call_with_read_token(&api.replicas[0], "reset", &client).status, 403);
    for (field, value) in [("limit", 1_000), ("used", 3), ("remaining", 997)] {
        api.wait_for_usage("plan=free,org=small", "monthly", field, value);
    }
}
