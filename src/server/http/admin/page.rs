//! The page's files, embedded. They hold no data, so anyone may load them.

use axum::Router;
use axum::routing::get;
use http::header::CONTENT_TYPE;

const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("page/style.css")),
    ("/page/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/page/api.js", SCRIPT, include_str!("page/api.js")),
    ("/page/app.js", SCRIPT, include_str!("page/app.js")),
    ("/page/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/page/dialog.js", SCRIPT, include_str!("page/dialog.js")),
    ("/page/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/page/explain.js", SCRIPT, include_str!("page/explain.js")),
    ("/page/format.js", SCRIPT, include_str!("page/format.js")),
    ("/page/refused.js", SCRIPT, include_str!("page/refused.js")),
    ("/page/rules.js", SCRIPT, include_str!("page/rules.js")),
    ("/page/settings.js", SCRIPT, include_str!("page/settings.js")),
    ("/page/status.js", SCRIPT, include_str!("page/status.js")),
    ("/page/traffic.js", SCRIPT, include_str!("page/traffic.js")),
    ("/page/unmatched.js", SCRIPT, include_str!("page/unmatched.js")),
];

pub(super) fn routes() -> Router {
    FILES.iter().fold(Router::new(), |routes, &(path, media_type, content)| {
        routes.route(path, get(async move || ([(CONTENT_TYPE, media_type)], content)))
    })
}
