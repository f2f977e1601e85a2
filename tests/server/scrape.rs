//! `/metrics` with more rules than fit in one piece of a page.

use crate::support::Tollbar;

#[test]
fn a_long_scrape_arrives_whole_and_rules_with_one_name_add_up() {
    // Each name is given to two rules.
    let rule = |number| {
        let limit = format!("{{name: rule-{}, rate: 1/year}}", number / 2);
        format!("- {{key: user, value: u{number}, rate_limit: {limit}}}\n")
    };
    let rules: String = (0..3_000).map(rule).collect();
    let tollbar = Tollbar::start(&format!("domain: edge\ndescriptors:\n{rules}"));
    let used: Vec<_> = (0..2_000).map(|number| format!("user=u{number}")).collect();
    for descriptors in used.chunks(1_000) {
        let descriptors: Vec<_> = descriptors.iter().map(String::as_str).collect();
        assert_eq!(tollbar.client().admitted(2, "edge", &descriptors), 1);
    }

    let metrics = tollbar.metrics();
    for (name, labels, each) in [
        ("tollbar_decisions_total", &[("result", "ok")][..], 2.0),
        ("tollbar_decisions_total", &[("result", "over_limit")], 2.0),
        ("tollbar_refusals_total", &[("reason", "limit")], 2.0),
        ("tollbar_hits_total", &[], 4.0),
    ] {
        let values: Vec<_> = metrics.series(name, labels).iter().map(|it| it.value).collect();
        assert_eq!(values, [each; 1_000], "{name} {labels:?}");
    }
}

#[test]
fn the_process_reports_on_itself() {
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let (before, tollbar) = (now(), Tollbar::builder().flag("--workers", "5").start());
    let metrics = tollbar.metrics();
    let of = |name: &str| metrics.series(&format!("process_{name}"), &[])[0].value;
    assert!((1e6..of("virtual_memory_bytes")).contains(&of("resident_memory_bytes")));
    assert!((5.0..=of("max_fds")).contains(&of("open_fds")));
    assert!((6.0..20.0).contains(&of("threads")));
    assert!((before - 5.0..=now() + 5.0).contains(&of("start_time_seconds")));
    assert!(of("cpu_seconds_total") <= (now() - before + 1.0) * of("threads"));
}
