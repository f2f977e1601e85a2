//! Clients' settings, as they are imported and as they are stored.

use std::sync::Arc;

use serde_json::{Value, json};
use tollbar::limiter::Limiter;
use tollbar::server::http::admin;
use tollbar::tools::sheet;
use tower::ServiceExt;

use super::{RULES, START, ask_every_rule, block, limiter, load};

fn wait_for<Output>(future: impl Future<Output = Output>) -> Output {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

/// Returns whether the admin API took it. It must never be the API's own fault if not.
async fn post(limiter: &Arc<Limiter>, path: &str, body: Value) -> bool {
    let routes = admin::routes(limiter.clone(), &"127.0.0.1:6070".parse().unwrap(), None);
    let request = http::Request::post(path).header("host", "localhost");
    let request = request.header("content-type", "application/json").body(body.to_string());
    let status = routes.oneshot(request.unwrap()).await.unwrap().status();
    assert!(!status.is_server_error(), "{status}");
    status.is_success()
}

/// Decides calls under the settings and lists them, now and after many have ended.
async fn apply(limiter: &Arc<Limiter>) {
    for time in [START, 2 * START] {
        limiter.clock().set(time);
        limiter.clients().upkeep().await;
        ask_every_rule(limiter);
        assert!(post(limiter, "/api/clients/list", json!({})).await);
    }
}

/// Each row is sent alone, so that a bad one does not hide the others.
pub fn import(input: &[u8]) {
    let Ok(sheet) = sheet::read(&String::from_utf8_lossy(input)) else { return };
    let limiter = Arc::new(limiter(load(RULES).unwrap()));
    wait_for(async {
        for row in sheet.rows {
            post(&limiter, "/api/clients/set", json!({ "changes": [row.change] })).await;
        }
        apply(&limiter).await;
    });
}

/// Reads the input as a journal's file, and as one chunk with a right checksum.
pub fn journal(input: &[u8]) {
    for file in [input, &block(input, u32::MAX)] {
        let (folder, limiter) = (tempfile::tempdir().unwrap(), limiter(load(RULES).unwrap()));
        std::fs::write(folder.path().join("state.clients"), file).unwrap();
        limiter.store().journal().open_file(&folder.path().join("state")).unwrap();
        wait_for(apply(&Arc::new(limiter)));
    }
}
